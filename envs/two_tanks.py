"""A worked plant in two forms: one at a time, and many at once for `--vector-env`.

    treepolicy train --env envs/two_tanks.py:TwoTanks --vector-env envs/two_tanks.py:ManyTwoTanks

A pump fills the upper tank, which drains into the lower one, whose level must follow a set-point.
Both forms share `advance`, which takes numbers and arrays alike, so they cannot drift apart.
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

STEPS = 200
SECONDS = 5.0  # Of one step.
AREA = 0.05  # m²
MAX_FLOW, OUTLET = 0.0012, 0.0008  # m³/s: of the pump, and of an outlet under 1 m of water.
OBSERVATIONS = spaces.Box(0.0, 1.0, (3,), np.float64)
ACTIONS = spaces.Box(0.0, 1.0, (1,), np.float32)


def draw_episode(rng: np.random.Generator) -> tuple[Any, Any]:
    """The upper level, the lower level and the set-point; and the outflow's noise at each step."""
    return rng.uniform([0.1, 0.1, 0.3], [0.6, 0.6, 0.7]), rng.normal(size=STEPS)


def advance(state: Any, pump: Any, noise: Any) -> tuple[Any, Any, dict[str, Any]]:
    upper, lower, target = state.T
    between, out = OUTLET * np.sqrt(upper), OUTLET * np.sqrt(lower) * (1 + 0.2 * noise)
    upper = upper + (MAX_FLOW * np.clip(pump, 0, 1) - between) * SECONDS / AREA
    lower = lower + (between - out) * SECONDS / AREA
    spilled = np.maximum(upper - 1, 0) * AREA * 1000
    state = np.stack([np.clip(upper, 0, 1), np.clip(lower, 0, 1), target], axis=-1)
    return state, -np.abs(lower - target) - spilled, {"spilled_litres": spilled}


class TwoTanks(gym.Env[Any, Any]):
    metadata: ClassVar[dict[str, Any]] = {
        "feature_names": ["upper", "lower", "target"],
        "feature_units": ["m", "m", "m"],
        "action_names": ["pump"],
    }
    observation_space, action_space = OBSERVATIONS, ACTIONS

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        (self._state, self._noise), self._step = draw_episode(self.np_random), 0
        return self._state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, reward, info = advance(self._state, action[0], self._noise[self._step])
        self._step += 1
        return self._state, reward, False, self._step == STEPS, info


class ManyTwoTanks(gym.vector.VectorEnv[Any, Any, Any]):
    """Episodes are equally long, so all copies are reset together, in the step after the last."""

    metadata: ClassVar[dict[str, Any]] = TwoTanks.metadata | {
        "autoreset_mode": AutoresetMode.NEXT_STEP
    }
    single_observation_space, single_action_space = OBSERVATIONS, ACTIONS

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.observation_space = batch_space(OBSERVATIONS, num_envs)
        self.action_space = batch_space(ACTIONS, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """With a seed for each copy, policies are compared on the same episodes: far less noise."""
        is_list = isinstance(seed, list)
        super().reset(seed=seed[0] if is_list else seed)
        seeds = seed if is_list else self.np_random.integers(2**31, 2**32, self.num_envs)
        distinct, places = np.unique(seeds, return_inverse=True)
        states, noises = zip(
            *(draw_episode(np.random.default_rng(s)) for s in distinct), strict=True
        )
        self._state, self._noise, self._step = np.array(states)[places], np.array(noises)[places], 0
        return self._state, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        no = np.zeros(self.num_envs, bool)
        if self._step == STEPS:
            return self.reset()[0], np.zeros(self.num_envs), no, no, {}
        self._state, rewards, info = advance(self._state, actions[:, 0], self._noise[:, self._step])
        self._step += 1
        return self._state, rewards, no, no | (self._step == STEPS), info
