"""`train --init`."""

from dataclasses import replace

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_graph
from tests.tasks import QUICK, Sign, Track
from treepolicy.environments.loading import load_task
from treepolicy.errors import UnsupportedError
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe

SHAPELESS = {key: value for key, value in QUICK.items() if key != "depth"} | {"critic_warmup": 500}
X = np.random.default_rng(0).uniform(-1, 1, (400, 2))


def policy_for(env, rule=None):
    """Unbalanced, and with shared nodes."""
    schema = load_task(env).schema
    graph = random_graph(np.random.default_rng(3), 4, 2, 2, linear=bool(rule))
    graph = graph.replace(children=[[1, 2], [4, 2], [3, 5], [6, 7]])
    actions = replace(schema.actions, rule=rule) if rule else schema.actions
    return TreePolicy(graph, replace(schema, actions=actions))


def agent_from(policy, env, algo, **overrides):
    task = load_task(env)
    recipe = resolve_recipe("dtsemnet", task, overrides={"algo": algo} | overrides)
    return TrainingModel(task, recipe, seed=0, is_tree=True, init=policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "rule", "algo"),
    [
        (Sign, None, "ppo"),
        (Sign, None, "a2c"),
        (Track, "clip", "ppo"),
        *((Track, "tanh", algo) for algo in ("sac", "topk-sac", "td3", "ddpg")),
    ],
)
def test_while_the_critic_warms_up_the_network_acts_as_the_tree(env, rule, algo):
    policy = policy_for(env, rule)
    agent = agent_from(policy, env, algo, learning_rate=0.05)
    before = agent.model.policy.parameters_to_vector()
    agent.model.policy.hold_actor(True)
    agent.model.learn(32)
    assert (agent.model.policy.parameters_to_vector() != before).any()
    actions, _ = agent.model.predict(agent.venv.normalize_obs(X), deterministic=True)
    if rule == "clip":  # PPO's -1 and 1 stand for the bounds.
        low, high = policy.schema.actions.bounds
        actions = low + (actions + 1) * (high - low) / 2
    np.testing.assert_allclose(actions, policy.act_batch(X), atol=1e-4)


@pytest.mark.parametrize(("recipe", "weight"), [({}, 0.01), ({"ent_coef": "auto_0.5"}, 0.5)])
def test_sac_from_a_tree_starts_with_little_reward_for_noise_unless_asked(recipe, weight):
    agent = agent_from(policy_for(Track, "tanh"), Track, "sac", **recipe)
    assert agent.model.log_ent_coef.exp().item() == pytest.approx(weight)


def test_an_action_without_a_leaf_is_never_tried():
    agent = agent_from(tp.from_rules("wait", env=Sign), Sign, "ppo")
    assert not agent.model.predict(X, deterministic=False)[0].any()


@pytest.mark.slow
def test_a_rough_rule_gets_better_and_keeps_its_shape():
    rough = tp.from_rules("if heat > 0.3:\n    buy\nelse:\n    wait", env=Sign)
    recipe = SHAPELESS | {"n_timesteps": 6_000, "learning_rate": 0.1}
    run = tp.train(Sign, init=rough, hyperparams=recipe, simplify=False, quiet=True)
    assert run.evaluation["mean_return"] > tp.evaluate(rough, env=Sign).mean + 1
    assert run.policy.n_splits == 1


@pytest.mark.slow
def test_the_given_tree_comes_back_if_learning_only_harms_it():
    best = tp.from_rules("if heat + price > 0:\n    buy\nelse:\n    wait", env=Sign)
    run = tp.train(Sign, init=best, hyperparams=SHAPELESS | {"learning_rate": 30}, quiet=True)
    assert run.evaluation["mean_return"] == 8


@pytest.mark.slow
def test_a_size_limit_holds_although_the_given_tree_earns_more():
    best = tp.from_rules("if heat + price > 0:\n    buy\nelse:\n    wait", env=Sign)
    recipe = SHAPELESS | {"n_timesteps": 256, "simplification.n_timesteps": 3_000}
    run = tp.train(Sign, init=best, max_terms=1, hyperparams=recipe, test_episodes=10, quiet=True)
    assert run.policy.n_terms <= 1 < best.n_terms


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "family"), [("clip", "ppo"), ("tanh", "sac")])
def test_the_output_rule_picks_the_algorithm_and_the_other_family_is_refused(rule, family):
    policy, other = policy_for(Track, rule), {"ppo": "sac", "sac": "ppo"}[family]
    recipe = {"n_timesteps": 64, "n_envs": 2, "validations": 1, "n_steps": 4, "batch_size": 8}
    run = tp.train(Track, init=policy, hyperparams=recipe, simplify=False, quiet=True)
    assert run.policy.provenance.method == f"dtsemnet ({family})"
    with pytest.raises(UnsupportedError, match=f"output rule '{rule}'.*--algo {family}"):
        tp.train(Track, init=policy, algo=other)


def test_a_graph_that_unfolds_too_far_is_refused():
    children = [[split + 1, split + 2] for split in range(40)]
    ladder = Graph(np.ones((40, 2)), np.arange(40), children, ClassLeaves([0, 1]))
    with pytest.raises(UnsupportedError, match="Simplify it first"):
        tp.train(Sign, init=policy_for(Sign).with_graph(ladder))


@pytest.mark.slow
def test_the_search_keeps_the_given_terms_too():
    start = tp.from_rules("if heat > 0.5:\n  buy\nelse:\n  wait", Sign)
    recipe = {"n_timesteps": 256, "simplification.n_timesteps": 10_000}
    asked = {"require": "mean return >= 7", "test_episodes": 2, "workers": 1, "quiet": True}
    run = tp.train(Sign, init=start, keep_terms=True, hyperparams=recipe, **asked)
    assert run.policy.n_terms == 1 and "price" not in str(run).partition("Test")[0]
