import dataclasses
import threading

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.tasks import OBSERVATION_SPACES, QUICK, Sign, Spaces, Track
from tests.vectors import MODES, Countdown, many
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.loading import load_task
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.errors import EnvError, InputError
from treepolicy.policy import ClassLeaves, Graph, LinearLeaves, TreePolicy
from treepolicy.resources import data_folder
from treepolicy.rollouts import vector_backend
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import RETURNS_ONLY, STEPS, Recording, parse_metrics
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.population import Population
from treepolicy.rollouts.vector_backend import VectorBackend
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.verification.requirements.scenarios import Scenario

TANKS = data_folder("envs") / "two_tanks.py"


def working_above(left):
    return tp.from_rules(f"if left > {left}:\n  work\nelse:\n  rest", Countdown)


def trusting(env, vector_env, player, **options):
    task = load_task(env, **options)
    evaluator = Evaluator(task, Resources(vector=resolve_vector_env(vector_env, task.environment)))
    assert evaluator.trust_vector_env(player, 0)
    return evaluator


def random_policy(schema, rng):
    n_splits, n_columns, n = rng.integers(5), len(schema.columns), len(schema.actions.names)
    children = [rng.integers(split + 1, 2 * n_splits + 1, 2) for split in range(n_splits)]
    leaves = ClassLeaves(rng.integers(n, size=n_splits + 1))
    if schema.actions.is_regression:
        weights = rng.normal(size=(n_splits + 1, n, n_columns)).round()
        leaves = LinearLeaves(weights, rng.normal(size=(n_splits + 1, n)))
    weights = rng.normal(size=(n_splits, n_columns)).round()
    return TreePolicy(Graph(weights, rng.normal(size=n_splits), children, leaves), schema)


@pytest.mark.parametrize("actions", [None, Track.action_space])
@pytest.mark.parametrize("kind", OBSERVATION_SPACES)
def test_a_population_acts_as_each_of_its_policies_does(kind, actions):
    space, rng = OBSERVATION_SPACES[kind], np.random.default_rng(0)
    schema = load_task(lambda: Spaces(space, actions)).schema
    policies = [random_policy(schema, rng) for _ in range(12)]
    batched = gym.vector.utils.batch_space(space, 60)
    batched.seed(0)
    batch, owners = batched.sample(), rng.integers(12, size=60)
    each = zip(gym.vector.utils.iterate(batched, batch), owners, strict=True)
    expected = [policies[owner].act(observation) for observation, owner in each]
    population = Population(policies)
    population.reset(owners)
    actions = population.act(schema.flatten_batch(batch), np.ones(60, bool))
    np.testing.assert_array_equal(actions, expected)


@pytest.mark.parametrize("mode", MODES)
def test_copies_that_take_seeds_play_the_very_episodes_of_the_single_form(mode):
    policies = [working_above(0), working_above(3)]
    hows = ("sum", "mean", "max", "min", "last")
    recording = Recording(parse_metrics([f"odd:{how}" for how in hows]), steps=True)
    with trusting(Countdown, many(mode=mode), policies[0]) as evaluator:
        fast = evaluator.play_all(policies, range(9), recording, fast=True)
        for ours, theirs in zip(
            fast, evaluator.play_all(policies, range(9), recording), strict=True
        ):
            np.testing.assert_equal(vars(ours), vars(theirs))


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("mode", MODES)
def test_copies_play_further_episodes_whole_and_without_favouring_short_ones(
    mode, limit, monkeypatch
):
    monkeypatch.setattr(vector_backend, "MAX_COPIES", 7)
    policies = [working_above(0), working_above(9)]
    with trusting(Countdown, many(mode=mode), policies[0], max_episode_steps=limit) as evaluator:
        before = evaluator.steps
        busy, idle = evaluator.play_all(policies, range(300), STEPS, fast=True)
        assert evaluator.steps - before == busy.steps + idle.steps
    firsts = np.ravel(busy.observations)[busy.lengths.cumsum() - busy.lengths].astype(int)
    assert busy.returns.tolist() == [sum(range(first, 0, -1)[:limit]) for first in firsts]
    assert firsts.mean() == pytest.approx(3.5, abs=0.3) and not idle.returns.any()


def test_a_registered_vector_form_is_the_default_and_keeps_the_arguments():
    policy, options = tp.load("CartPole-v1"), {"max_episode_steps": 30}
    with trusting("CartPole-v1", None, policy, **options) as evaluator:
        assert evaluator.play(policy, range(20), fast=True).returns.tolist() == [30] * 20
        assert not evaluator.fast_is_exact
    assert resolve_vector_env("off", evaluator.task.environment) is None


def test_another_task_is_noticed_by_its_return_and_not_used():
    task, policy = load_task(Countdown), working_above(0)
    source = resolve_vector_env(many(lambda: Countdown(pay=3)), task.environment)
    with Evaluator(task, Resources(vector=source)) as evaluator:
        with pytest.warns(UserWarning, match="more than noise"):
            assert not evaluator.trust_vector_env(policy, 0)
        assert evaluator.play(policy, range(30), fast=True).returns.max() == 21


@pytest.mark.parametrize(
    ("asked", "error", "message"),
    [
        (many(Sign), EnvError, "observations of .* but those of Countdown"),
        (lambda n: Countdown(), EnvError, "not a gymnasium VectorEnv"),
        (lambda n: 1 / 0, EnvError, "ZeroDivisionError"),
        ("envpol", InputError, "off, envpool or file.py:factory"),
        ("envpool", InputError, "Gymnasium id"),
    ],
)
def test_a_wrong_vector_environment_is_refused_before_any_work(asked, error, message):
    with pytest.raises(error, match=message):
        tp.simplify(working_above(0), env=Countdown, vector_env=asked)


@pytest.mark.slow
def test_the_worked_plant_is_polished_on_its_vector_form_and_validated_on_its_own(recwarn):
    env, rough = f"{TANKS}:TwoTanks", "pump = clip(0.3 + 0.2 * target - 0.1 * lower, 0, 1)"
    policy, vector_env = tp.from_rules(rough, env), f"{TANKS}:ManyTwoTanks"
    settings = {"polish_only": True, "n_timesteps": 200_000, "workers": 1, "test": False}
    result = tp.simplify(policy, env=env, vector_env=vector_env, **settings)
    before, after = tp.evaluate([policy, result.policy], env, episodes=5)
    assert after.mean > 0.6 * before.mean and not recwarn


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dtsemnet", "viper"])
def test_learning_collects_from_the_copies_and_the_test_does_not(method):
    seen = {"copies": 0}

    class Counted(Sign):
        def step(self, action):
            seen["copies"] += 1
            return super().step(action)

    settings = {"hyperparams": QUICK}
    if method == "viper":
        teacher = tp.from_rules("if heat + price > 0:\n  buy\nelse:\n  wait", Sign)
        settings = {"teacher": teacher, "hyperparams": {"rounds": 2, "steps_per_round": 1_500}}
    run = tp.train(Sign, method, vector_env=many(Counted), simplify=False, quiet=True, **settings)
    assert run.evaluation["returns"] == tp.evaluate(run, Sign).returns.tolist()
    assert run.evaluation["mean_return"] > 7 and seen["copies"] > 2_900


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "size"), [(MODES[0], 9), (MODES[1], 2), (MODES[2], 8)])
def test_a_batch_simulator_without_a_single_form_trains(mode, size):
    brief = QUICK | {"n_timesteps": 1_536, "validations": 3, "simplification.n_timesteps": 600}
    run = tp.train(many(Sign, mode)(size), hyperparams=brief, quiet=True)
    assert run.policy.schema.column_names == ["heat", "price"]
    assert tp.evaluate(run.policy, Sign).mean > 7


@pytest.mark.parametrize("mode", MODES)
def test_the_first_copy_is_the_single_form(mode):
    ours, theirs = (
        tp.evaluate(working_above(2), env, episodes=6, metrics="odd:sum", trace=True).steps()
        for env in (many(mode=mode)(3), Countdown)
    )
    assert ours.equals(theirs)


def test_a_batch_simulator_that_cannot_be_copied_names_the_line_that_works():
    simulator = many()(2)
    simulator.lock = threading.Lock()
    with pytest.raises(EnvError, match=r"tp.train\(lambda: SyncVectorEnv\(...\)\)"):
        tp.evaluate("random", simulator)


@pytest.mark.slow
def test_envpool_plays_whole_episodes_of_each_policy():
    pytest.importorskip("envpool")
    good = tp.load("CartPole-v1")
    bad = dataclasses.replace(good, graph=good.graph.replace(thresholds=[9.0]))
    with trusting("CartPole-v1", "envpool", good, max_episode_steps=60) as evaluator:
        long, short = evaluator.play_all([good, bad], range(600), fast=True)
    assert set(long.returns) == {60} and 8 <= short.returns.min() <= short.returns.max() <= 11


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*precision lowered")
@pytest.mark.parametrize("env", ["Pendulum-v1", "Hopper-v5", "Swimmer-v5", "HalfCheetah-v5"])
def test_envpool_gives_the_same_episode_for_the_same_seed(env):
    pytest.importorskip("envpool")
    if env != "Pendulum-v1":
        pytest.importorskip("mujoco")
    task = load_task(env, max_episode_steps=20)
    shape = task.schema.actions.size, len(task.schema.columns)
    leaves = LinearLeaves(np.full((1, *shape), 0.1), np.zeros((1, shape[0])))
    policy = TreePolicy(Graph(np.zeros((0, shape[1])), [], np.zeros((0, 2)), leaves), task.schema)
    backend = VectorBackend(resolve_vector_env("envpool", task.environment), task, [Scenario()])
    seeds, players = [2**31 + 5, 2**31 + 9, 2**32 - 1], [policy] * 2
    first, second = backend.run(task, players, seeds, RETURNS_ONLY)
    (backwards,) = backend.run(task, players[:1], seeds[::-1], RETURNS_ONLY)
    backend.close()
    assert len(set(first.returns)) == 3
    assert first.returns.tolist() == second.returns.tolist() == backwards.returns.tolist()[::-1]


@pytest.mark.parametrize(
    "line", ["vary pay: 1, 2, 5", "vary pay: 1 to 3", "vary sensor left noise: 2"]
)
def test_scenarios_play_on_the_copies_as_in_the_single_form(line):
    def copies(num_envs, pay=1.0):
        return many(lambda: Countdown(pay))(num_envs)

    task, policies = load_task(Countdown), [working_above(0), working_above(3)]
    required = read_requirements(task.schema, require=[line])
    source = resolve_vector_env(copies, task.environment, varied={"pay": 1})
    with Evaluator(task, Resources(vector=source), Constraints(required, task.schema)) as evaluator:
        assert evaluator.trust_vector_env(policies[0], 0)
        assert (evaluator.backend_kind, evaluator.fast_is_exact) == ("vector", True)
        fast, single = (evaluator.play_all(policies, range(7), fast=f) for f in (True, False))
    assert [one.returns.tolist() for one in fast] == [one.returns.tolist() for one in single]
    with pytest.raises(InputError, match=r"'pay' is varied, but .* does not take it"):
        resolve_vector_env(many(), task.environment, varied={"pay": 1})


@pytest.mark.parametrize(
    ("scale", "message"), [(None, "missing from the info"), (3, "mean wear:sum")]
)
def test_copies_that_hide_or_change_a_limited_metric_are_not_used(scale, message):
    class Worn(Countdown):
        def __init__(self, scale=1):
            super().__init__()
            self.scale = scale

        def step(self, action):
            return *super().step(action)[:4], {"wear": self.scale} if self.scale else {}

    task = load_task(Worn)
    limits = Constraints(read_requirements(task.schema, require=["wear:sum <= 9"]), task.schema)
    source = resolve_vector_env(many(lambda: Worn(scale)), task.environment)
    with Evaluator(task, Resources(vector=source), limits) as evaluator:
        with pytest.warns(UserWarning, match=message):
            assert not evaluator.trust_vector_env(working_above(0), 0)
        assert evaluator.backend_kind == "single"


@pytest.mark.parametrize("line", ["when left > 5 then action == rest", "vary sensor left noise: 2"])
def test_another_task_is_noticed_also_by_a_player_that_cannot_play_the_copies(line):
    task = load_task(Countdown)
    constraints = Constraints(read_requirements(task.schema, require=[line]), task.schema)
    source = resolve_vector_env(many(lambda: Countdown(pay=3)), task.environment)
    with Evaluator(task, Resources(vector=source), constraints) as evaluator:
        with pytest.warns(UserWarning, match="more than noise"):
            assert not evaluator.trust_vector_env(RandomController(task), 0)
        assert evaluator.backend_kind == "single"
