"""A task whose episodes differ in length, with a vector form for each autoreset mode."""

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

MODES = list(AutoresetMode)


class Countdown(gym.Env):
    """It shows the steps left, and pays `pay` times that for action 1. It never shows 0 twice."""

    observation_space = gym.spaces.Box(0, 9, (1,), np.float32)
    action_space = gym.spaces.Discrete(2, start=3)
    metadata = {"feature_names": ["left"], "action_names": ["rest", "work"]}

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 7))
        return np.float32([self.left]), {"odd": 100.0}

    def step(self, action):
        assert self.left > 0 and action in (3, 4)
        reward, self.left = self.pay * self.left * (action - 3), self.left - 1
        info = {"odd": float(self.left)} if self.left % 2 == 0 else {}
        return np.float32([self.left]), reward, self.left == 0, False, info


def many(env=Countdown, mode=AutoresetMode.NEXT_STEP):
    return lambda num_envs: SyncVectorEnv([env] * num_envs, autoreset_mode=mode)
