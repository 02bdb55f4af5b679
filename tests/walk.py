"""An environment whose episodes can be worked out by hand, and policies for it."""

import gymnasium as gym
import numpy as np

from tests.policies import AWKWARD_NAMES, GraphBuilder
from treepolicy.policy import (
    ContinuousActions,
    DiscreteActions,
    Feature,
    Schema,
    TreePolicy,
)

WALK = f"{__file__}:Walk"


class Walk(gym.Env):
    """Starts at `seed % 5` and steps left or right. The reward is minus the distance from 0."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=4):
        self.metadata = {"feature_names": ["position", "time"], "action_names": ["left", "right"]}
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = seed % 5, 0
        return np.array([self.position, self.time], float), {}

    def step(self, action):
        self.position += 1 if action else -1
        self.time += 1
        info = {"position": self.position, "note": "text"}
        if self.position == 3:
            info["at_three"] = True
        observation = np.array([self.position, self.time], float)
        return observation, -abs(self.position), False, self.time == self.length, info


def homing_policy():
    """Leaf 0 goes left while the position is above 0; leaf 1 goes right."""
    build = GraphBuilder(2)
    root = build.split([1, 0], 0, yes=build.class_leaf(0), no=build.class_leaf(1))
    schema = Schema.of_numbers(["position", "time"], DiscreteActions.named(["left", "right"]))
    return TreePolicy(build.build(root), schema)


class Noise(gym.Env):
    """Random observations, one number for each awkward name, so that every path is taken."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (len(AWKWARD_NAMES),), np.float64)

    def __init__(self, continuous=False):
        size = len(AWKWARD_NAMES)
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        info = dict.fromkeys(AWKWARD_NAMES, self.time)
        return self._observe(), self.np_random.normal(), False, self.time == 40, info

    def _observe(self):
        return self.np_random.normal(size=len(AWKWARD_NAMES))


def awkward_policy(graph, continuous=False):
    """For `Noise`, with awkward names and units for every feature and action."""
    features = tuple(Feature(name, unit=name) for name in AWKWARD_NAMES)
    if continuous:
        actions = ContinuousActions(AWKWARD_NAMES[-2:], "clip", (-1, -1), (1, 1))
    else:
        actions = DiscreteActions.named(AWKWARD_NAMES)
    return TreePolicy(graph, Schema(features, actions))
