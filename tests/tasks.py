"""Tiny environments whose best policy is known, and that take seconds to learn."""

import contextlib
import importlib

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from treepolicy.resources import data_folder, yaml_files

SIGN, TRACK = f"{__file__}:Sign", f"{__file__}:Track"
LENGTH = 8

# A recipe that learns `Sign` in about a second.
QUICK = {
    "depth": 1,
    "n_timesteps": 3_072,
    "n_envs": 8,
    "n_steps": 32,
    "batch_size": 256,
    "learning_rate": 0.05,
    "gamma": 0.0,
    "validations": 6,
    "validation_episodes": 20,
    "simplification.n_timesteps": 6_000,
}


def flags(recipe):
    return ["--hyperparams", *(f"{key}:{value}" for key, value in recipe.items())]


class Quiz(gym.Env):
    """Each step is a fresh question, so the reward of a step says how good its action was."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.question = 0, self.ask()
        return self.question, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.question = self.mark(self.question, action), self.ask()
        self.time += 1
        return self.question, float(reward), self.time == LENGTH, False, {}

    def ask(self):
        space = self.observation_space
        return self.np_random.uniform(space.low, space.high).astype(space.dtype)


class Sign(Quiz):
    """The right action says whether the two features, scaled to ±1, add up to more than 0."""

    def __init__(self, centre=(0.0, 0.0), width=(1.0, 1.0), start=0):
        self.centre, self.width = np.array(centre), np.array(width)
        low, high = self.centre - self.width, self.centre + self.width
        self.observation_space = spaces.Box(low, high, dtype=np.float64)
        self.action_space = spaces.Discrete(2, start=start)
        self.metadata = {"feature_names": ["heat", "price"], "action_names": ["wait", "buy"]}

    def mark(self, question, action):
        is_high = ((question - self.centre) / self.width).sum() > 0
        return action == self.action_space.start + is_high


class Track(Quiz):
    """The right action is a linear map of the features. Its bounds are not centred on 0."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Box(np.float32([0, -3]), np.float32([5, 1]))

    def mark(self, question, action):
        return -np.square(action - [2 + question[0], -1 - question[1]]).sum()


class Wide(Quiz):
    """32 features and 30 actions. The right action has the largest feature."""

    observation_space = spaces.Box(0, 1, (32,), np.float32)
    action_space = spaces.Discrete(30)

    def ask(self):
        question = self.np_random.uniform(0, 0.1, 32).astype(np.float32)
        question[self.np_random.integers(30)] = 1
        return question

    def mark(self, question, action):
        return action == question.argmax()


class Spaces(Quiz):
    """Any pair of spaces. Action 1 is right when the first flattened number is above 0.5."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def ask(self):
        return self.observation_space.sample()

    def mark(self, question, action):
        return action == (spaces.flatten(self.observation_space, question)[0] > 0.5)


OBSERVATION_SPACES = {
    "box": spaces.Box(0, 1, (3,)),
    "matrix": spaces.Box(0, 1, (2, 2)),
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(3),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    "dict": spaces.Dict(z=spaces.Box(0, 1, (2,)), a=spaces.Discrete(3)),
}


def installed_tasks_with_a_recipe(method):
    """Other packages register some of the tasks, and CI does not install them all."""
    for package in ("minigrid", "highway_env"):
        with contextlib.suppress(ImportError):
            importlib.import_module(package)
    names = [n for n in yaml_files(data_folder("configs") / method) if not n.startswith("default")]
    return [n for n in names if n in gym.registry or not n.startswith(("MiniGrid", "highway"))]


class Slots(gym.Env):
    """Take the highest free slot; a taken one fails. `how` is the way that it shows its mask."""

    observation_space = spaces.MultiBinary(4)
    action_space = spaces.Discrete(4)
    metadata = {"feature_names": ["f0", "f1", "f2", "f3"], "action_names": ["a", "b", "c", "d"]}

    def __init__(self, how="method"):
        self.how, self.free = how, np.ones(4, np.int8)
        if how == "method":
            self.action_masks = lambda: self.free

    def draw(self):
        """Into the same array each time, and with nothing free once the episode is over."""
        self.free[:] = self.np_random.random(4) < 0.4
        self.free[self.np_random.integers(4)] = 1
        self.free *= self.left > 0
        masks = {"info": self.free, "list": self.free.astype(bool).tolist()}
        return self.free.copy(), {"action_mask": masks[self.how]} if self.how in masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(2, 7))
        return self.draw()

    def step(self, action):
        assert self.free[action], "a forbidden action"
        self.left -= 1
        observation, info = self.draw()
        return observation, float(action), self.left == 0, False, info


class Paid(Quiz):
    """Any action space, with episodes of several lengths. Each number of the action is paid."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.time = int(self.np_random.integers(LENGTH - 2))
        return first

    def mark(self, question, action):
        numbers = spaces.flatten(self.action_space, action)
        return numbers @ np.arange(1, len(numbers) + 1) * question[0]


SEVERAL_HEADS = {
    "multi_discrete": spaces.MultiDiscrete([2, 3], start=[0, -1]),
    "multi_binary": spaces.MultiBinary(3),
    "tuple": spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=1)]),
    "dict": spaces.Dict(
        valves=spaces.MultiBinary(2), enable=spaces.Discrete(2), speed=spaces.Box(2, 5, (1,))
    ),
}
