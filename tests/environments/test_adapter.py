import json
import os
import socket
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import treepolicy as tp
from tests.tasks import Sign
from tests.walk import WALK, Walk, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.errors import TreePolicyError
from treepolicy.sb3.environments import EncodedEnv
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe

UNRULY = f"{__file__}:Unruly"


class Unruly(Walk):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def reset(self, seed=None):
        observation, info = super().reset(seed=seed or 0)
        return observation if self.how == "old" else (observation, info)

    def step(self, action):
        observation, reward, _, done, info = super().step(action)
        if self.how == "exit":
            sys.exit()
        if self.how == "print":
            print("from Python")
            os.write(1, b"from C\n")
        return {
            "old": (observation, reward, done, info),
            "array reward": (observation, np.array([reward]), False, done, info),
            "tensors": (observation, torch.tensor([reward]), torch.tensor(done), False, info),
            "array flag": (observation, reward, np.array([done]), False, info),
            "no info": (observation, reward, False, done, None),
            "two rewards": (observation, np.zeros(2), False, done, info),
            "two flags": (observation, reward, np.array([done, done]), False, info),
            "huge": (observation * 1e200, reward, False, done, info),
        }.get(self.how, (observation, reward, False, done, info))


def return_from_4(env, **options):
    return tp.evaluate(homing_policy(), env, episodes=1, seed=4, quiet=True, **options).mean


@pytest.mark.parametrize("how", ["old", "array reward", "tensors", "array flag", "no info"])
def test_loose_steps_play_and_train_as_proper_ones(how, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Unruly-v0", Unruly, max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert return_from_4(Unruly(how)) == -3 - 2 - 1
    assert return_from_4(spec.id, env_kwargs={"how": how}) == -3 - 2
    task = load_task(Unruly(how))
    env = EncodedEnv(task.environment.make(), task, seed=4, guards=None)
    assert env.reset()[0].tolist() == [4, 0]
    assert env.step(0)[1:] == (-3.0, False, False, {})


def test_the_old_api_is_seeded_and_tells_a_time_limit_from_an_end():
    class Old(Walk):
        def reset(self):
            return self.np_random.normal(size=2)

        def step(self, action):
            return np.zeros(2), 0, True, {"TimeLimit.truncated": bool(action)}

    env = load_task(Old).environment.make()
    assert env.reset(seed=7)[0].tolist() == np.random.default_rng(7).normal(size=2).tolist()
    assert [env.step(action)[2:4] for action in (0, 1)] == [(True, False), (False, True)]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("two rewards", "reward must be one value"),
        ("two flags", "terminated must be one value"),
        ("exit", r"sys.exit\(\)"),
        ("huge", "'position' reached .*e.200"),
    ],
)
def test_what_cannot_be_adapted_is_named(how, cause):
    with pytest.raises(TreePolicyError, match=cause):
        tp.train(Unruly(how), n_timesteps=100, quiet=True)


def test_an_exit_is_a_failure_and_prints_stay_out_of_the_json(capfd):
    from treepolicy.cli import main

    command = ["evaluate", "constant:left", "--episodes", "1", "--seed", "4", "--json"]
    command += ["--env", UNRULY, "--env-kwargs"]
    assert main([*command, "how:print"]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["returns"] == [-6] and "from Python" in err and "from C" in err
    assert main([*command, "how:exit"]) == 2


def test_a_comparison_shows_its_arguments_and_names_a_policy_made_with_others():
    short, long = (
        homing_policy().with_provenance(env=WALK, env_kwargs={"length": n}) for n in (1, 2)
    )
    options = {"episodes": 1, "seed": 4, "quiet": True}
    with pytest.warns(UserWarning, match="'long' was made with .*2.*played with .*1"):
        both = tp.evaluate({"short": short, "long": long}, WALK, **options)
    assert both["long"].mean == -3 and 'Walk with {"length": 1}' in str(both)
    assert both.to_dict()["policies"][1]["env_kwargs"] == {"length": 1}


@pytest.mark.parametrize("env", ["CartPole-v1", Walk])
def test_max_episode_steps_may_be_one_of_the_arguments(env):
    played = tp.evaluate("random", env, env_kwargs={"max_episode_steps": 2}, episodes=1, quiet=True)
    assert played.lengths.tolist() == [2]


def test_a_socket_among_the_arguments_is_passed_as_it_is_and_left_open():
    class Connected(Walk):
        def __init__(self, link):
            super().__init__()
            self.link = link

        def step(self, action):
            self.link.send(b".")
            return super().step(action)

        def close(self):
            self.link.close()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert return_from_4(Connected, env_kwargs={"link": ours}) == -6
        assert theirs.recv(100) == b"...." and ours.fileno() >= 0


@pytest.mark.parametrize("buffer", [np.zeros(2), [0.0, 0.0], torch.zeros(2)], ids=type)
def test_an_observation_that_is_rewritten_in_place_keeps_its_past(buffer):
    def rewrite(observation):
        buffer[0], buffer[1] = observation.tolist()
        return buffer

    def make():
        return gym.wrappers.TransformObservation(Walk(), rewrite, None)

    played = tp.evaluate(homing_policy(), make, episodes=1, seed=4, trace=True, quiet=True)
    assert played.steps()["position"].tolist() == [4, 3, 2, 1]
    stacked = load_task(make, frame_stack=2).environment.make()
    stacked.reset(seed=4)
    assert stacked.step(0)[0].tolist() == [[4, 0], [3, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "buffer"), [("ppo", "rollout_buffer"), ("dqn", "replay_buffer")])
def test_whole_numbers_reach_the_buffers_as_floats_do(algo, buffer):
    def stored(dtype):
        space = gym.spaces.Box(0, 200, (2,), dtype)
        task = load_task(
            lambda: gym.wrappers.TransformObservation(
                Sign(), lambda x: np.floor(100 * (x + 1)).astype(dtype), space
            )
        )
        brief = {"n_steps": 8, "batch_size": 8} if algo == "ppo" else {"buffer_size": 8}
        recipe = resolve_recipe("mlp", task, overrides=brief | {"algo": algo, "n_envs": 1})
        model = TrainingModel(task, recipe, seed=0, is_tree=False).model.learn(8)
        return (
            getattr(model, buffer).observations
            if algo == "ppo"
            else (
                model.replay_buffer._get_samples(np.arange(8), model.get_env()).observations.numpy()
            )
        )

    whole = stored(np.uint8)
    assert (whole == stored(np.float32)).all() and (whole < 0).any() and (whole % 1).any()
