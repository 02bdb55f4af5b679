"""A boiler in which the reward asks for just what the requirements forbid."""

import gymnasium as gym
import numpy as np

BOILER = f"{__file__}:Boiler"
NO_HEAT_WHEN_HOT = '"too hot": when level > 8 then action == off'
FUEL = "require mean fuel:sum <= 6"


class Boiler(gym.Env):
    """Twelve independent steps. Heating pays more at a higher level, and burns `burn` of fuel."""

    observation_space = gym.spaces.Box(0, 10, (2,), np.float64)

    def __init__(self, burn=1.0, continuous=False):
        self.burn = burn
        self.action_space = gym.spaces.Box(0, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        names = ["power"] if continuous else ["off", "on"]
        self.metadata = {"feature_names": ["level", "other"], "action_names": names}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.states = list(self.np_random.uniform(0, 10, (13, 2)))
        return self.states[-1], {}

    def step(self, action):
        level, power = self.states.pop()[0], float(np.ravel(action)[0])
        info = {"fuel": self.burn * power, "scalded": float(power > 0 and level > 9)}
        return self.states[-1], power * level / 10, len(self.states) == 1, False, info
