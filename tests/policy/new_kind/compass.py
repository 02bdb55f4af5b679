"""An environment whose actions are in none of Gymnasium's own spaces."""

import gymnasium as gym
import numpy as np


class Circle(gym.Space):
    def __init__(self, turn):
        super().__init__((1,), np.float64)
        self.turn = turn

    def sample(self, mask=None):
        return self.np_random.uniform(0, self.turn, 1)

    def contains(self, x):
        return 0 <= x[0] <= self.turn


class Compass(gym.Env):
    """Its one step pays the heading."""

    observation_space = gym.spaces.Box(0, 400, (1,), np.float64)
    action_space = Circle(400.0)

    def reset(self, *, seed=None, options=None):
        return np.array([45.0]), {}

    def step(self, action):
        return np.array([45.0]), float(action[0]), True, False, {}
