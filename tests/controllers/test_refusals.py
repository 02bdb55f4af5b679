import functools
import json
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

import treepolicy as tp
from tests.controllers.models import (
    assert_plays_as,
    make_model,
    off_centre,
    read,
    replace_member,
    save,
    write_zoo_yaml,
)
from tests.policies import cartpole_policy
from tests.tasks import Sign, Spaces, Track
from treepolicy.controllers.sb3 import archive
from treepolicy.errors import TeacherError


class Level(Spaces):
    def mark(self, question, action):
        return 0


def refused(source, env=Sign):
    with pytest.raises(TeacherError) as refusal:
        read(source, env)
    return str(refusal.value)


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_missing_statistics_show_in_the_zip_alone(algorithm):
    path = save(make_model(algorithm, off_centre, normalize={}))
    assert "statistics are missing" in refused(path, off_centre)


@pytest.mark.parametrize("setting", [True, "{'norm_obs': True, 'norm_reward': False}"])
def test_missing_statistics_show_in_the_config(setting, model):
    write_zoo_yaml("config.yml", normalize=setting)
    assert "statistics are missing" in refused(save(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        (PPO, Track.observation_space),
        (SAC, spaces.Box(100, 101, (2,))),
        (SAC, spaces.Box(-np.inf, np.inf, (2,), np.float64)),
        (SAC, spaces.Dict(a=spaces.Box(100, 101, (2,)))),
    ],
)
def test_a_model_that_was_loaded_without_its_statistics(algorithm, space):
    env = functools.partial(Level, space, Track.action_space)
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    path = save(make_model(algorithm, env, policy=policy, normalize={}))
    for source in (path, algorithm.load(path, device="cpu")):
        assert "statistics are missing" in refused(source, env)
    plain = make_model(algorithm, env, policy=policy).learn(32)
    assert read(algorithm.load(save(plain), device="cpu"), env).name == algorithm.__name__


def test_statistics_of_another_size_with_nan_or_of_unclear_ownership():
    model = make_model(normalize={})
    moments = model.get_env().obs_rms
    moments.mean[0] = np.nan
    assert "NaN" in refused(save(model, statistics="norm_a.pkl"))
    moments.mean, moments.var = np.zeros(3), np.ones(3)
    assert "3 values, but the teacher reads 2" in refused(save(model, statistics="norm_a.pkl"))
    assert "norm_a.pkl, norm_b.pkl" in refused(save(model, statistics="norm_b.pkl"))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("CartPole-v1", "reads 2 features, but CartPole-v1 gives 4"),
        (Track, "2 discrete actions"),
        (functools.partial(Sign, start=1), "from 1"),
        (functools.partial(Spaces, spaces.Box(0, 1, (1,))), "stack of 2 frames"),
    ],
)
def test_spaces_that_do_not_match(env, cause, model):
    assert cause in refused(save(model), env)
    assert cause in refused(model, env)


def test_other_action_bounds_and_a_tree_for_another_task():
    env = functools.partial(Spaces, Track.observation_space, spaces.Box(-1, 1, (2,)))
    assert "[0, -3] to [5, 1]" in refused(save(make_model(SAC, Track)), env)
    assert "reads 4 features" in refused(cartpole_policy())


def test_actions_whose_start_sb3_ignored():
    env = functools.partial(Sign, start=-1)
    assert "start" in refused(save(make_model(env=env)), env)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"env_wrapper": "sb3_contrib.common.wrappers.TimeFeatureWrapper"}, "TimeFeatureWrapper"),
        ({"env_wrapper": ["a.Monitor", {"rl_zoo3.History": {"horizon": 2}}]}, "rl_zoo3.History"),
        ({"vec_env_wrapper": "mine.VecDelay"}, "mine.VecDelay"),
        ({"frame_stack": 4}, "frame_stack: 4"),
    ],
)
def test_a_wrapper_or_frame_stack_in_the_config_is_named(config, named, model):
    write_zoo_yaml("config.yml", **config)
    message = refused(save(model))
    assert named in message and "Monitor" not in message


def test_a_wrapper_is_accepted_once_the_environment_has_it():
    def wrapped():
        return gym.wrappers.TransformObservation(Sign(), np.negative, None)

    model = make_model(env=wrapped)
    write_zoo_yaml("config.yml", env_wrapper="gymnasium.wrappers.TransformObservation")
    for source in (save(model), model):
        assert "TransformObservation" in refused(source)
        assert_plays_as(read(source, wrapped), model)


def test_the_frame_stack_of_a_live_model_is_named():
    assert "VecFrameStack" in refused(PPO("MlpPolicy", VecFrameStack(DummyVecEnv([Sign]), 3)))


def test_image_teachers():
    pixels = make_model(env=lambda: Spaces(spaces.Box(0, 255, (3, 8, 8), np.uint8)))
    assert "image" in refused(pixels) and "image" in refused(save(pixels))


def test_a_model_that_needs_action_masks_is_not_played_without_them():
    masked = make_model(MaskablePPO)
    for source in (masked, masked.policy, masked.predict, save(masked)):
        with pytest.raises(tp.TreePolicyError, match="Action masks need a method"):
            tp.evaluate(source, Sign, trust=True, quiet=True)
    remedy = read(lambda seen: masked.predict(seen, action_masks=np.array([False, True])))
    assert remedy.act(np.zeros(2)) == 1


def test_a_plain_wrapper_that_the_environment_lacks_is_named(recwarn):
    class FrameSkip(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    model = make_model(env=lambda: FrameSkip(gym.make("CartPole-v1")))
    read(model, lambda: FrameSkip(gym.make("CartPole-v1")))
    assert not recwarn
    with pytest.warns(UserWarning, match="the wrapper FrameSkip, which"):
        read(model, "CartPole-v1")
    with closing(SubprocVecEnv([lambda: FrameSkip(gym.make("CartPole-v1"))], "fork")) as remote:
        model.set_env(remote)
        with pytest.warns(UserWarning, match="the wrapper FrameSkip, which"):
            read(model, "CartPole-v1")


@pytest.mark.parametrize(
    ("member", "content"),
    [
        ("policy.pth", None),
        ("policy.pth", b"junk"),
        ("data", None),
        ("data", b"{"),
        ("data", json.dumps({"gamma": 1})),
    ],
)
def test_a_damaged_member(member, content, model):
    replace_member(save(model), member, content)
    assert "model.zip is damaged" in refused("model.zip")


def test_a_download_that_went_wrong(model):
    path = save(model)
    path.write_bytes(path.read_bytes()[:-500])
    assert "model.zip is damaged" in refused(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n")
    assert "git lfs pull" in refused(path)


def test_a_damaged_config(model):
    Path("config.yml").write_text("just text")
    assert "config.yml is damaged" in refused(save(model))


def test_an_oversized_zip_however_small_it_is_on_disk(model, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBER_BYTES", 2_000_000)
    replace_member(save(model), "data", bytes(3_000_000))
    assert "the limit is" in refused("model.zip")
    torch.save({"weight": torch.zeros(1).expand(10**6, 10**6)}, "repeated.pth")
    replace_member(save(model), "policy.pth", Path("repeated.pth").read_bytes())
    assert "the limit is" in refused("model.zip")


def test_weights_that_diverged():
    diverged = make_model()
    diverged.policy.action_net.bias.data[0] = np.nan
    assert "NaN" in refused(save(diverged))


def test_no_model_or_several(model):
    assert "no file or folder 'nowhere.zip'" in refused("nowhere.zip")
    assert "holds no policy.json" in refused(".")
    save(model, "a.zip"), save(model, "b.zip")
    assert "a.zip, b.zip" in refused(".")


@pytest.mark.parametrize(
    ("source", "env", "cause"),
    [
        (3, Sign, "not a teacher"),
        (lambda _: 1 / 0, Sign, "ZeroDivisionError"),
        (lambda _: 2, Sign, "wait (0), buy (1)"),
        (lambda _: None, Sign, "None is not an action"),
        (lambda _: [1.0], Track, "one finite number for each"),
        (lambda _: [1.0, np.nan], Track, "one finite number for each"),
        (lambda _: "left", Track, "gave no action"),
    ],
)
def test_a_function_is_tried_at_once(source, env, cause):
    assert cause in refused(source, env)
