"""Every way of playing gives the same episodes, and the same `x`, as the plain loop."""

import functools

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_graph
from tests.tasks import SEVERAL_HEADS, Paid, Sign, Slots
from tests.vectors import MODES, Countdown, many
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.environments.loading import load_task
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.errors import EnvError, InputError
from treepolicy.policy import (
    ClassLeaves,
    ProductGraph,
    TreePolicy,
)
from treepolicy.policy.product import shared
from treepolicy.rollouts import vector_backend
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, VISITS
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.vector_backend import VectorBackend
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.verification.requirements.scenarios import Scenario

MEMORY = {"signals": {"total": "integral(left, 0, 12)", "worked": "previous(action == work)"}}
HEAT = {"exclude": ["heat", "price"], "signals": {"rise": "change(heat)"}}


def graph_for(head, n_columns, rng, *, ranked):
    n = len(head.names)
    graph = random_graph(rng, 3, n_columns, n, linear=head.is_regression, shared=True)
    orders = [rng.permutation(n)[:2] for _ in range(graph.n_leaves)]
    return graph.replace(leaves=ClassLeaves.ranked(orders)) if ranked else graph


def random_policies(schema, count=6):
    """Of those with several heads, half have one shared graph."""
    rng, policies = np.random.default_rng(0), []
    for number in range(count):
        heads, n_columns = schema.actions.heads, len(schema.columns)
        graphs = [graph_for(head, n_columns, rng, ranked=schema.masked) for head in heads]
        graph = ProductGraph(graphs, schema.actions) if len(heads) > 1 else graphs[0]
        policies.append(TreePolicy(shared(graph) if number % 2 else graph, schema))
    return policies


def on_copies(task, env, mode, policies, seeds):
    backend = VectorBackend(
        resolve_vector_env(many(env, mode), task.environment), task, [Scenario()]
    )
    assert backend.can_play(policies)
    return backend.run(task, policies, seeds, STEPS)


TASKS = {
    "memory": (Countdown, {"describe": MEMORY}),
    **{
        f"masks by {how}": (functools.partial(Slots, how), {"action_mask": True})
        for how in ("method", "info", "list")
    },
    **{
        kind: (functools.partial(Paid, space), {"describe": {"signals": {"s": "smooth(obs_0, 3)"}}})
        for kind, space in SEVERAL_HEADS.items()
    },
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", TASKS)
def test_copies_play_the_very_episodes_of_the_single_form(name, mode):
    env, options = TASKS[name]
    task = load_task(env, **options)
    policies = random_policies(task.schema)
    with Evaluator(task) as evaluator:
        single = evaluator.play_all(policies, range(4), STEPS)
    assert len({episodes.mean for episodes in single}) > 1
    for ours, theirs in zip(on_copies(task, env, mode, policies, range(4)), single, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["memory", "masks by info", "masks by method", "dict"])
def test_a_copy_starts_each_further_episode_afresh(name, mode, monkeypatch):
    monkeypatch.setattr(vector_backend, "MAX_COPIES", 3)
    env, options = TASKS[name]
    task = load_task(env, **options)
    policies = random_policies(task.schema)
    for policy, played in zip(
        policies, on_copies(task, env, mode, policies, range(5)), strict=True
    ):
        controller, firsts = policy.controller(), played.lengths.cumsum() - played.lengths
        for step, observation in enumerate(played.observations):
            if step in firsts:
                controller.reset()
            action = controller.act(observation, observation if task.schema.masked else None)
            np.testing.assert_equal(played.actions[step], action)


def test_a_vector_environment_without_masks_is_refused():
    task = load_task(Slots, action_mask=True)
    with pytest.raises(EnvError, match="has neither"):
        resolve_vector_env(many(lambda: Slots("none")), task.environment)


def test_recorded_episodes_give_the_signals_worked_out_by_hand():
    task = load_task(Countdown, describe=MEMORY)
    evaluation = tp.evaluate("random", Countdown, describe=MEMORY, episodes=6, quiet=True)
    frame = evaluation.steps()
    by_episode = frame.groupby("seed")
    assert frame["total"].tolist() == by_episode["left"].cumsum().clip(upper=12).tolist()
    assert frame["worked"].tolist() == (by_episode["action"].shift() == "work").tolist()
    with Evaluator(task) as evaluator:
        played = evaluator.play(evaluation._controller, evaluation.seeds, STEPS)
    np.testing.assert_array_equal(played.encoded(task.schema), frame[["left", "total", "worked"]])


@pytest.mark.parametrize("name", ["memory", "dict"])
def test_visits_are_the_edges_that_the_recorded_steps_take(name):
    env, options = TASKS[name]
    task = load_task(env, **options)
    with Evaluator(task) as evaluator:
        for policy in random_policies(task.schema, 2):
            expected = []
            x = evaluator.play(policy, range(5), STEPS).encoded(policy.schema).tolist()
            for graph in policy.graphs:
                counts, path = np.zeros((graph.n_splits, 2), int), []
                for row in x:
                    graph.leaf_of(row, path)
                for split, value in path:
                    counts[split, int(value > graph.thresholds[split])] += 1
                expected += counts.tolist()
            assert evaluator.play(policy, range(5), VISITS).visits.tolist() == expected


def rising():
    return tp.from_rules("if rise > 0:\n  buy\nelse:\n  wait", Sign, describe=HEAT)


def test_signals_read_what_a_noisy_sensor_shows():
    vary = ["sensor heat noise: 5"]
    with pytest.warns(UserWarning, match="left their declared bounds: heat from"):
        trace = tp.evaluate(rising(), Sign, vary=vary, episodes=1, quiet=True).trace()
    heat = trace.inputs[:, 0]
    assert np.abs(heat).max() > 1
    assert trace.actions.tolist() == (np.diff(heat, prepend=heat[0]) > 0).tolist()


def test_a_description_renames_what_signals_read_and_adds_none():
    describe = {"features": ["warmth", "cost"], "signals": {"other": "2 * cost"}}
    policy = tp.load(rising(), describe=describe)
    assert [(s.name, s.expression) for s in policy.schema.signals] == [("rise", "change(warmth)")]
    assert policy.rules_hash == rising().rules_hash


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        ({"signals": {"a": "change(haet)"}}, "haet"),
        ({"signals": {"a": "heat"}, "exclude": ["a"]}, "no feature 'a' to exclude"),
        ({"signals": {"a": {"expresion": "heat"}}}, "unknown key 'expresion'"),
        ({"signals": ["heat"]}, "signals"),
    ],
)
def test_a_mistake_among_the_signals_is_named(describe, message):
    with pytest.raises(InputError, match=f"describe: .*{message}"):
        load_task(Sign, describe=describe)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["memory", "masks by method", "dict"])
def test_workers_play_the_same_episodes(name):
    env, options = TASKS[name]
    task = load_task(env, **options)
    policy = random_policies(task.schema, 1)[0]
    with Evaluator(task) as here, Evaluator(task, Resources(workers=2)) as pool:
        ours, theirs = (one.play(policy, range(6), STEPS) for one in (pool, here))
    np.testing.assert_equal(vars(ours), vars(theirs))


def played_behind(claim, task, player):
    constraints = Constraints(read_requirements(task.schema, require=[claim]), task.schema)
    with Evaluator(task, constraints=constraints) as evaluator:
        return evaluator.play(resolve_teacher(player, task), range(8), STEPS)


def test_a_guard_around_a_function_remembers_the_action_that_it_put_in_its_place():
    task = load_task(Countdown, describe=MEMORY)
    played = played_behind("when worked then action == rest", task, lambda _: "work")
    assert played.actions == [4 - step % 2 for length in played.lengths for step in range(length)]


def test_a_guard_around_a_function_keeps_to_the_mask():
    task = load_task(Slots, action_mask=True)
    played = played_behind("always action != d", task, lambda _: [0, 1, 2, 3])
    assert (np.array(played.actions) == 3).tolist() == (~played.masks[:, :3].any(axis=1)).tolist()
