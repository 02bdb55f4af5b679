"""Small tasks for signals, heads and masks, whose episodes can be worked out by hand."""

import gymnasium as gym
import numpy as np

import treepolicy as tp
from tests.walk import Walk

ROOM_NAMES = {
    "features": [{"name": "warmth", "unit": "degC"}, "damp"],
    "actions": [{"name": "heater", "choices": ["off", "on"]}, {"name": "vent", "unit": "m"}],
}
ROOM_RULES = """
signal rise in "K" = change(warmth)  # since the last step
signal heating = previous(heater == on)

decide heater:
    # no frost
    if warmth < 1:
        heater = on
    elif heating and warmth < 3:
        heater = on
    else:
        heater = off

decide vent:
    if rise > 0:
        vent = 0.25 * damp
    else:
        vent = 0
"""
NO_FROST = '"no frost": when warmth < 1 then heater == on'


class Room(gym.Env):
    """The warmth starts at `seed % 3`, and rises by 1 with the heater on or else falls by 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Dict(heater=gym.spaces.Discrete(2), vent=gym.spaces.Box(0, 1, (1,)))

    def __init__(self, length=8):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.warmth, self.time = seed % 3, 0
        return np.array([self.warmth, 0.0]), {}

    def step(self, action):
        self.warmth += 1 if action["heater"] else -1
        self.time += 1
        observation = np.array([self.warmth, self.time % 4], float)
        return observation, -float(action["vent"][0]), False, self.time == self.length, {}


def room_policy(rules=ROOM_RULES):
    policy = tp.from_rules(rules, Room, describe=ROOM_NAMES)
    return policy.with_provenance(requirements=(NO_FROST,))


class Gated(Walk):
    """At every odd step, `left` is forbidden."""

    def action_masks(self):
        return np.array([self.time % 2 == 0, True])


def gated_policy(rules="if position > 0: left\nelse: right"):
    return tp.from_rules(rules, Gated, action_mask=True)


class Dial(gym.Env):
    """Two random numbers within `gain` of 0. The reward is for an action near their sum."""

    metadata = {"feature_names": ["a", "b"], "action_names": ["u"]}
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, gain=1, dtype="float64", api_token=None):
        self.gain, self.action_space = gain, gym.spaces.Box(-20, 20, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        miss = abs(float(action[0]) - self.state.sum())
        return self._observe(), -miss, False, self.time == 12, {"miss": miss}

    def _observe(self):
        self.state = self.gain * self.np_random.uniform(-1, 1, 2)
        return self.state.copy()
