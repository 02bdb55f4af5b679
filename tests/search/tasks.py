"""Small tasks of the kinds that users bring, each with a rule that an expert would write."""

import gymnasium as gym
import numpy as np


class Shop(gym.Env):
    """Order for a demand that is shown among other numbers. The answer is a tenth of the range."""

    observation_space = gym.spaces.Box(0, 200, (3,), np.float64)
    action_space = gym.spaces.Box(0, 2000, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.day = self.np_random.uniform(20, 200, 3), 0
        return self.seen, {}

    def step(self, action):
        self.day += 1
        profit = 3 * min(action[0], self.seen[1]) - 2 * action[0]
        return self.seen, profit, False, self.day == 2, {}


class Tank(gym.Env):
    """Hold a level at its set-point against a drain that is not measured."""

    observation_space = gym.spaces.Box(-10, 10, (2,), np.float64)
    action_space = gym.spaces.Box(0, 2, (1,), np.float64)
    metadata = {"feature_names": ["level", "target"], "action_names": ["inflow"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.drain = self.np_random.uniform([2, 0.2], [5, 1.6])
        self.level, self.flow, self.steps = self.target, 0.9, 0
        return np.array([self.level, self.target]), {}

    def step(self, action):
        self.level += 0.5 * (self.flow - self.drain)
        self.flow, self.steps = float(action[0]), self.steps + 1
        reward = -abs(self.level - self.target)
        return np.array([self.level, self.target]), reward, False, self.steps == 30, {}


class Puck(gym.Env):
    """Bring a puck to rest at zero. Its speed is hidden."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    metadata = {"feature_names": ["place"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.steps = self.np_random.uniform(-2, 2), 0.0, 0
        return np.array([self.place]), {}

    def step(self, action):
        self.speed += 0.05 if action else -0.05
        self.place, self.steps = self.place + self.speed, self.steps + 1
        return np.array([self.place]), -abs(self.place), False, self.steps == 40, {}


class Corner(gym.Env):
    """Only the far end of a bent corridor pays, so every short rule ties."""

    observation_space = gym.spaces.Box(0, 5, (2,), np.int64)
    action_space = gym.spaces.Discrete(4)
    cells = {(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (3, 2), (4, 2), (4, 1), (4, 0)}

    def reset(self, *, seed=None, options=None):
        self.cell, self.steps = (0, 0), 0
        return np.array(self.cell), {}

    def step(self, action):
        right, up = [(0, 1), (1, 0), (0, -1), (-1, 0)][action]
        moved, self.steps = (self.cell[0] + right, self.cell[1] + up), self.steps + 1
        self.cell = moved if moved in self.cells else self.cell
        return np.array(self.cell), -1.0, self.cell == (4, 0), self.steps == 20, {}


class Room(gym.Env):
    """A heater that is on or off. The best return needs it to switch at almost every step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    metadata = {"feature_names": ["temp"], "action_names": ["off", "on"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temp, self.last, self.steps = self.np_random.uniform(19, 21), 0, 0
        return np.array([self.temp]), {}

    def step(self, action):
        info, self.last, self.steps = {"starts": float(action > self.last)}, action, self.steps + 1
        self.temp += 0.3 if action else -0.3
        return np.array([self.temp]), -abs(self.temp - 20), False, self.steps == 40, info


def in_other_units(env_class, reward=(1.0, 0.0), feature=(1.0, 0.0), action=(1.0, 0.0)):
    """Each pair is a factor and then an offset."""

    def moved(space, factor, offset):
        return gym.spaces.Box(
            space.low * factor + offset, space.high * factor + offset, dtype=float
        )

    class Converted(env_class):
        observation_space = moved(env_class.observation_space, *feature)
        action_space = moved(env_class.action_space, *action)

        def reset(self, **arguments):
            seen, info = super().reset(**arguments)
            return seen * feature[0] + feature[1], info

        def step(self, taken):
            seen, earned, *rest = super().step((taken - action[1]) / action[0])
            return seen * feature[0] + feature[1], earned * reward[0] + reward[1], *rest

    return Converted
