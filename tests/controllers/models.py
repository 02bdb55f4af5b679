"""Tiny SB3 models with random weights, and SB3's own `predict` as the oracle for reading them."""

import base64
import json
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
import yaml
from sb3_contrib import QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.tasks import Sign, Track
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.environments.loading import load_task

ALGORITHMS = {
    "PPO": (PPO, [Sign, Track]),
    "A2C": (A2C, [Sign, Track]),
    "TRPO": (TRPO, [Sign, Track]),
    "DQN": (DQN, [Sign]),
    "QR-DQN": (QRDQN, [Sign]),
    "SAC": (SAC, [Track]),
    "TD3": (TD3, [Track]),
    "DDPG": (DDPG, [Track]),
    "TQC": (TQC, [Track]),
}


def off_centre():
    """Without its statistics, a network that was normalised on this plays quite differently."""
    return Sign(centre=(280, -3), width=(2, 0.1))


def make_model(algorithm=PPO, env=Sign, *, policy="MlpPolicy", normalize=None, **arguments):
    """`normalize` holds the arguments of a VecNormalize, which then sees a few steps."""
    venv = DummyVecEnv([env])
    if normalize is not None:
        venv = VecNormalize(venv, **normalize)
    if not issubclass(algorithm, OnPolicyAlgorithm):
        arguments["buffer_size"] = 64
    else:
        arguments |= {"n_steps": 32} | ({} if algorithm is A2C else {"batch_size": 32})
    kwargs = {"net_arch": [8, 6]} | arguments.pop("policy_kwargs", {})
    model = algorithm(policy, venv, policy_kwargs=kwargs, seed=0, device="cpu", **arguments)
    if normalize is not None:
        model.learn(32)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(0, 0.9 if parameter.ndim > 1 else 0.1)
    return model


def save(model, path="model.zip", statistics=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    if statistics:
        Path(statistics).parent.mkdir(parents=True, exist_ok=True)
        model.get_vec_normalize_env().save(statistics)
    return Path(path)


def write_zoo_yaml(path, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.dump(OrderedDict(settings)))


def read(source, env=Sign, **options):
    return resolve_teacher(source, load_task(env), **options)


def assert_plays_as(teacher, model, env=Sign):
    space = env().observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(60)]
    statistics = model.get_vec_normalize_env()
    normalise = statistics.normalize_obs if statistics else lambda observation: observation
    expected = np.array([model.predict(normalise(o), deterministic=True)[0] for o in observations])
    assert len(np.unique(expected, axis=0)) > 1, "a constant model would prove little"
    np.testing.assert_allclose([teacher.act(o) for o in observations], expected, atol=1e-4)
    outputs = teacher.outputs(observations)
    together = teacher.actions.decode(outputs.argmax(axis=1) if expected.ndim == 1 else outputs)
    np.testing.assert_allclose(together, expected, atol=1e-4)


def replace_member(path, name, content):
    """None removes the member."""
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (members | {name: content}).items():
            if data is not None:
                archive.writestr(member, data)


def replace_pickles(path, change):
    """Pass each pickle in the zip's `data` through `change(key, pickle)`."""
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    for key, entry in data.items():
        if isinstance(entry, dict) and ":serialized:" in entry:
            changed = change(key, base64.b64decode(entry[":serialized:"]))
            entry[":serialized:"] = base64.b64encode(changed).decode()
    replace_member(path, "data", json.dumps(data))
