import json
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import treepolicy as tp
from tests.controllers.models import (
    assert_plays_as,
    make_model,
    off_centre,
    read,
    replace_member,
    replace_pickles,
    save,
    write_zoo_yaml,
)
from treepolicy.controllers.model_files import find_model, holds_model
from treepolicy.controllers.packing import teacher_files, unpack


@pytest.fixture(scope="module")
def normalised():
    return make_model(env=off_centre, normalize={})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "model", "statistics"),
    [
        ("zoo_1", "zoo_1/Sign-v0.zip", "zoo_1/Sign-v0/vecnormalize.pkl"),
        ("zoo_1/Sign-v0.zip", "zoo_1/Sign-v0.zip", "zoo_1/Sign-v0/vecnormalize.pkl"),
        ("zoo_1", "zoo_1/best_model.zip", "zoo_1/Sign-v0/vecnormalize.pkl"),
        ("hub", "hub/ppo-Sign-v0.zip", "hub/vec_normalize.pkl"),
        ("mine", "mine.zip", "mine_vecnormalize.pkl"),
        ("lr0.001", "lr0.001", "norm stats.pkl"),
        ("a b/角度.zip", "a b/角度.zip", "a b/vecnormalize.pkl"),
    ],
)
def test_the_model_and_its_statistics_are_found(source, model, statistics, normalised):
    save(normalised, model, statistics)
    if source.startswith(("zoo", "hub")):
        write_zoo_yaml(Path(statistics).with_name("config.yml"), normalize=True)
    assert holds_model(source)
    assert_plays_as(read(source, off_centre), normalised, off_centre)


def test_a_cluster_gets_a_models_statistics_and_settings_and_nothing_else(normalised):
    save(normalised, "zoo/Sign-v0.zip", "zoo/Sign-v0/vecnormalize.pkl")
    write_zoo_yaml("zoo/Sign-v0/config.yml", normalize=True)
    for other in ("replay_buffer.pkl", "accounts.yaml"):
        Path("zoo", other).write_text("not needed")
    name, files = teacher_files(Path("zoo"))
    assert set(files) == {name, "zoo/Sign-v0/vecnormalize.pkl", "zoo/Sign-v0/config.yml"}
    unpack(files, Path("worker"))
    assert_plays_as(read(Path("worker", name), off_centre), normalised, off_centre)


def test_the_final_model_goes_ahead_of_the_best_of_checkpoints_and_of_the_hubs_metrics():
    model = make_model()
    save(model, "run/ppo-Sign-v0.zip")
    for other in ("best_model", "rl_model_100_steps", "train_eval_metrics"):
        Path(f"run/{other}.zip").write_text("not this one")
    assert_plays_as(read("run"), model)


def test_a_checkpoint_takes_the_statistics_of_its_own_moment(normalised):
    save(normalised, "rl_model_100_steps.zip", "rl_model_vecnormalize_100_steps.pkl")
    for other in ("rl_model_vecnormalize_200_steps.pkl", "vecnormalize.pkl"):
        Path(other).write_text("not this one")
    assert_plays_as(read("rl_model_100_steps.zip", off_centre), normalised, off_centre)


def test_a_neighbours_statistics_are_not_applied_to_a_model_that_used_none(normalised):
    save(normalised, "other.zip", "vecnormalize.pkl")
    model = make_model().learn(32)
    assert_plays_as(read(save(model)), model)


@pytest.mark.parametrize(
    "setting", [False, "{'norm_obs': False}", "dict(norm_obs=False)", {"norm_obs": False}]
)
def test_a_config_that_leaves_observations_alone_needs_no_statistics(setting):
    model = make_model()
    write_zoo_yaml("config.yml", normalize=setting, policy_kwargs={"activation_fn": dict})
    assert_plays_as(read(save(model)), model)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_files_from_gym_are_read_without_it(protocol, normalised, monkeypatch):
    old = types.ModuleType("gym")

    def old_object(name, **state):
        setattr(old, name, vars(old).get(name) or type(name, (), {"__module__": "gym"}))
        made = getattr(old, name)()
        vars(made).update(state)
        return made

    space, moments = off_centre().observation_space, normalised.get_env().obs_rms
    running = old_object("RunningMeanStd", mean=moments.mean, var=moments.var)
    objects = {
        "observation_space": old_object("Box", low=space.low, high=space.high, shape=(2,)),
        "action_space": old_object("Discrete", n=2),
        "statistics": old_object(
            "VecNormalize", obs_rms=running, norm_obs=True, clip_obs=10.0, epsilon=np.float64(1e-8)
        ),
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gym", old)
        pickles = {key: pickle.dumps(value, protocol) for key, value in objects.items()}
    pickles["lr_schedule"] = b"bytecode of another Python"
    replace_pickles(save(normalised), pickles.get)
    Path("vecnormalize.pkl").write_bytes(pickles["statistics"])
    assert_plays_as(read("model.zip", off_centre), normalised, off_centre)


def test_layers_shared_with_the_critic_as_before_sb3_1_8():
    model = make_model()
    weights = OrderedDict(
        (name.replace("policy_net.0", "shared_net.0"), tensor)
        for name, tensor in model.policy.state_dict().items()
    )
    torch.save(weights, "old.pth")
    replace_member(save(model), "policy.pth", Path("old.pth").read_bytes())
    assert_plays_as(read("model.zip"), model)


@pytest.mark.parametrize("name", ["LunarLander-v2", "ppo-LunarLander-v2", "model"])
def test_the_environment_is_known_by_its_current_id(name):
    zipfile.ZipFile(f"{name}.zip", "w").close()
    if name == "model":
        write_zoo_yaml("args.yml", env="LunarLander-v2")
    write_zoo_yaml("env_kwargs.yml", gravity=-5, render_mode="rgb_array")
    recorded = find_model(f"{name}.zip").provenance()
    assert (recorded.env, recorded.env_kwargs) == ("LunarLander-v3", {"gravity": -5})


def test_evaluate_takes_a_zoo_folder_and_needs_no_env(cli):
    model, env = make_model(env=lambda: gym.make("CartPole-v1")), gym.make("CartPole-v1")
    save(model, "ppo/CartPole-v1_1/CartPole-v1.zip")
    lengths = []
    for seed in range(50_000, 50_003):
        observation, is_over, length = env.reset(seed=seed)[0], False, 0
        while not is_over:
            observation, _, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
            is_over, length = any(ends), length + 1
        lengths.append(length)
    code, out, err = cli("evaluate", "ppo/CartPole-v1_1", "--episodes", 3, "--json")
    assert code == 0, err
    assert json.loads(out)["mean_return"] == pytest.approx(np.mean(lengths))
    assert tp.evaluate(model, "CartPole-v1", episodes=3, quiet=True).returns.tolist() == lengths


def test_environment_arguments_of_the_training_that_are_not_set_give_a_warning():
    save(make_model(env=lambda: gym.make("CartPole-v1")))
    write_zoo_yaml("env_kwargs.yml", sutton_barto_reward=True)
    with pytest.warns(UserWarning, match="sutton_barto_reward"):
        read("model.zip", "CartPole-v1")


@pytest.mark.parametrize("name", ["Mine-v0", "ppo-Mine-v0", "model"])
def test_an_older_version_that_still_exists_is_the_one_played(name, monkeypatch):
    for known in ("Mine-v0", "Mine-v1"):
        monkeypatch.setitem(gym.registry, known, gym.envs.registration.EnvSpec(known, off_centre))
    zipfile.ZipFile(f"{name}.zip", "w").close()
    if name == "model":
        write_zoo_yaml("args.yml", env="Mine-v0")
    assert find_model(f"{name}.zip").provenance().env == "Mine-v0"
