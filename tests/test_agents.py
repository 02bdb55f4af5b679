"""The shipped agents: what their files claim is what they do."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from treepolicy.resources import data_folder, shipped_agents

MOST_TERMS = {
    "Acrobot-v1": 4,
    "Ant-v5": 60,
    "BipedalWalker-v3": 30,
    "CartPole-v1": 2,
    "HalfCheetah-v5": 36,
    "Hopper-v5": 22,
    "LunarLander-v3": 17,
    "LunarLanderContinuous-v3": 16,
    "MountainCar-v0": 4,
    "MountainCarContinuous-v0": 1,
    "Pendulum-v1": 20,
    "Swimmer-v5": 6,
    "TargetGym-boiler_drum": 9,
    "TargetGym-cstr": 6,
    "TargetGym-ph_neutralization": 6,
    "Walker2d-v5": 40,
}
ENGINES = {("Bipedal", "Lunar"): "Box2D", ("Ant", "Half", "Hopper", "Swimmer", "Walker"): "mujoco"}
PLANTS = [name for name in MOST_TERMS if name.startswith("TargetGym")]
REPLAYED_STEPS = 4_000

each_agent = pytest.mark.parametrize("name", MOST_TERMS)


def evaluation_of(name):
    return json.loads(shipped_agents()[name].with_name("evaluation.json").read_text("utf-8"))


def test_the_list_shows_every_agent():
    assert tp.catalog().agents.keys() == MOST_TERMS.keys()


@each_agent
def test_an_agent_is_small(name):
    assert tp.load(name).n_terms <= MOST_TERMS[name]


@each_agent
def test_its_files_agree(name):
    policy, evaluation = tp.load(name), evaluation_of(name)
    result, folder = policy.provenance.result, shipped_agents()[name].parent
    assert result.first_seed in (50_000, 60_000, 70_000)
    assert result.episodes == len(evaluation["returns"])
    assert result.mean_return == pytest.approx(np.mean(evaluation["returns"]))
    assert (policy.n_splits, policy.n_terms) == (evaluation["n_splits"], evaluation["n_terms"])

    readme = (folder / "README.md").read_text("utf-8")
    assert f"Test return {result.mean_return:.1f}" in readme
    assert ("rl-trained-agents" in readme) == (policy.provenance.teacher is not None)
    assert not re.search(r"[ '\"]/\w", "\n".join(policy.provenance.commands))
    assert f"{policy.n_terms} term" in (folder / "policy.svg").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MOST_TERMS if name not in PLANTS])
@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_a_plain_gymnasium_loop_earns_the_recorded_returns(name):
    for prefix, engine in ENGINES.items():
        if name.startswith(prefix):
            pytest.importorskip(engine)
    policy, evaluation, env = tp.load(name), evaluation_of(name), gym.make(name)
    count = round(REPLAYED_STEPS / evaluation["mean_length"]) + 1
    returns, first_seed = np.zeros(count), policy.provenance.result.first_seed
    for episode in range(count):
        (observation, _), done = env.reset(seed=first_seed + episode), False
        while not done:
            observation, reward, *ends, _ = env.step(policy.act(observation))
            returns[episode], done = returns[episode] + reward, any(ends)
    # Not each episode: on another processor, a last bit can grow into another landing.
    assert np.median(returns) == pytest.approx(np.median(evaluation["returns"][:count]), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_played_step_by_step_gives_the_recorded_returns(name):
    pytest.importorskip("target_gym")
    plant = f"{data_folder('envs') / 'process_plants.py'}:plant"
    returns = tp.evaluate(name, plant, episodes=3, quiet=True).returns
    assert returns == pytest.approx(evaluation_of(name)["returns"][:3], rel=0.02)
