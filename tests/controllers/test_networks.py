import functools

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from torch import nn

import treepolicy.sb3  # noqa: F401
from tests.controllers.models import (
    ALGORITHMS,
    assert_plays_as,
    make_model,
    off_centre,
    read,
    save,
)
from tests.tasks import OBSERVATION_SPACES, Sign, Spaces, Track


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env"), [(name, env) for name, (_, envs) in ALGORITHMS.items() for env in envs]
)
def test_each_algorithm_is_detected_and_plays_as_it_does_in_sb3(name, env):
    model = make_model(ALGORITHMS[name][0], env)
    saved, live = read(save(model), env), read(model, env)
    assert saved.name.split()[0] == name
    assert_plays_as(saved, model, env)
    assert_plays_as(live, model, env)
    assert saved.n_parameters == live.n_parameters
    if env is Track:
        rule = "clip" if name in ("PPO", "A2C", "TRPO") else "tanh"
        assert saved.actions.rule == live.actions.rule == rule


def test_the_size_counts_only_what_computes_the_action():
    assert read(save(make_model())).n_parameters == (2 + 1) * 8 + (8 + 1) * 6 + (6 + 1) * 2


@pytest.mark.parametrize(
    "activation",
    [nn.ELU, nn.GELU, nn.LeakyReLU, nn.Mish, nn.ReLU, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Tanh],
)
def test_activations(activation):
    model = make_model(PPO, Track, policy_kwargs={"activation_fn": activation, "net_arch": [8]})
    assert_plays_as(read(save(model), Track), model, Track)


@pytest.mark.parametrize(
    ("algorithm", "arguments"),
    [
        (PPO, {"policy_kwargs": {"net_arch": []}}),
        (PPO, {"policy_kwargs": {"net_arch": {"pi": [5] * 7, "vf": [3]}}}),
        (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (SAC, {"use_sde": True}),
        (SAC, {"use_sde": True, "policy_kwargs": {"clip_mean": 0.5}}),
        (SAC, {"policy": "DTSemNetPolicy", "policy_kwargs": {"depth": 2}}),
        (PPO, {"policy": "DTSemNetPolicy", "policy_kwargs": {"depth": 2}}),
    ],
)
def test_architectures_that_need_no_trust(algorithm, arguments):
    model = make_model(algorithm, Track, **arguments)
    assert_plays_as(read(save(model), Track), model, Track)


@pytest.mark.parametrize("name", ["matrix", "multi_discrete", "multi_binary", "discrete", "dict"])
def test_observations_are_encoded_as_sb3_does(name):
    space = spaces.Discrete(5) if name == "discrete" else OBSERVATION_SPACES[name]
    env = functools.partial(Spaces, space, Track.action_space)
    policy = "MultiInputPolicy" if name == "dict" else "MlpPolicy"
    model = make_model(SAC, env, policy=policy)
    assert_plays_as(read(save(model), env), model, env)
    assert_plays_as(read(model, env), model, env)


@pytest.mark.parametrize("normalize", [{}, {"clip_obs": 0.5, "epsilon": 0.1}, {"norm_obs": False}])
def test_statistics_are_applied_with_their_clip_and_epsilon(normalize):
    env = off_centre if normalize.get("norm_obs", True) else Sign
    model = make_model(env=env, normalize=normalize)
    assert_plays_as(read(save(model, statistics="vecnormalize.pkl"), env), model, env)
    assert_plays_as(read(model, env), model, env)


def test_statistics_of_only_some_keys_of_a_dict():
    env = functools.partial(Spaces, OBSERVATION_SPACES["dict"])
    model = make_model(env=env, policy="MultiInputPolicy", normalize={"norm_obs_keys": ["z"]})
    assert_plays_as(read(save(model, statistics="vecnormalize.pkl"), env), model, env)


def test_a_bound_predict_stands_for_its_model_and_so_neither_samples_nor_skips_statistics():
    model = make_model(env=off_centre, normalize={})
    assert_plays_as(read(model.predict, off_centre), model, off_centre)


def test_reading_leaves_the_global_random_state_alone():
    path = save(make_model())
    np.random.seed(5)
    read(path)
    assert np.random.random() == np.random.RandomState(5).random()


def test_a_normalised_integer_part_of_a_dict_keeps_its_fractions():
    class Stock(Spaces):
        def mark(self, question, action):
            return 0

    space = spaces.Dict(stock=spaces.Box(0, 50, (2,), np.int64), z=spaces.Box(0, 1, (1,)))
    env = functools.partial(Stock, space, Track.action_space)
    model = make_model(env=env, policy="MultiInputPolicy", normalize={})
    assert_plays_as(read(model, env), model, env)
    assert_plays_as(read(save(model, statistics="vecnormalize.pkl"), env), model, env)
