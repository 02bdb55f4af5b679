"""The shipped agents: what their files claim is what they do."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from treepolicy.resources import shipped_agents

# The most splits, and the most terms in one split.
SIZES = {
    "Acrobot-v1": (3, 3),
    "BipedalWalker-v3": (7, 8),
    "CartPole-v1": (1, 3),
    "Hopper-v5": (7, 11),
    "LunarLander-v3": (6, 4),
    "LunarLanderContinuous-v3": (3, 4),
    "MountainCar-v0": (3, 2),
    "MountainCarContinuous-v0": (2, 2),
    "Pendulum-v1": (5, 3),
    "Swimmer-v5": (1, 4),
}
ENGINES = {"Bipedal": "Box2D", "Lunar": "Box2D", "Hopper": "mujoco", "Swimmer": "mujoco"}
REPLAYED_STEPS = 4_000

each_agent = pytest.mark.parametrize("name", SIZES)


def evaluation_of(name):
    return json.loads(shipped_agents()[name].with_name("evaluation.json").read_text("utf-8"))


def test_the_list_shows_every_agent():
    assert tp.catalog().agents.keys() == SIZES.keys()


@each_agent
def test_an_agent_is_small(name):
    policy, (splits, terms) = tp.load(name), SIZES[name]
    assert policy.n_splits <= splits
    assert np.count_nonzero(policy.graph.weights, axis=1).max(initial=0) <= terms


@each_agent
def test_its_files_agree(name):
    policy, evaluation = tp.load(name), evaluation_of(name)
    result, folder = policy.provenance.result, shipped_agents()[name].parent
    assert (result.first_seed, result.episodes) == (50_000, len(evaluation["returns"]))
    assert result.mean_return == pytest.approx(np.mean(evaluation["returns"]))
    assert (policy.n_splits, policy.n_terms) == (evaluation["n_splits"], evaluation["n_terms"])

    readme = (folder / "README.md").read_text("utf-8")
    assert f"Test return {result.mean_return:.1f}" in readme
    assert ("rl-trained-agents" in readme) == (policy.provenance.teacher is not None)
    assert not re.search(r"[ '\"]/\w", "\n".join(policy.provenance.commands))
    assert f"{policy.n_terms} terms" in (folder / "policy.svg").read_text("utf-8")


@pytest.mark.slow
@each_agent
@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_a_plain_gymnasium_loop_earns_the_recorded_returns(name):
    for prefix, engine in ENGINES.items():
        if name.startswith(prefix):
            pytest.importorskip(engine)
    policy, evaluation, env = tp.load(name), evaluation_of(name), gym.make(name)
    count = round(REPLAYED_STEPS / evaluation["mean_length"]) + 1
    returns = np.zeros(count)
    for episode in range(count):
        (observation, _), done = env.reset(seed=50_000 + episode), False
        while not done:
            observation, reward, *ends, _ = env.step(policy.act(observation))
            returns[episode], done = returns[episode] + reward, any(ends)
    # Not each episode: on another processor, a last bit can grow into another landing.
    assert np.median(returns) == pytest.approx(np.median(evaluation["returns"][:count]), rel=0.05)
