"""A worked custom environment: keep a cold room in its band while paying little for power.

    treepolicy train --env envs/cold_room.py:ColdRoom --env-kwargs high:280

Temperatures are near 280 K and prices near 1e-4, and neither needs scaling by hand.
"""

import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS_A_DAY = 96
LEAK = 0.02  # The share of the gap to the outside that the room closes in a step.
COOLING = (0.0, 0.45, 0.9)  # Kelvin a step, for each action.
ENERGY = (0.0, 1_000.0, 2_600.0)  # Watt hours a step: full power is less efficient.


class ColdRoom(gym.Env[Any, Any]):
    """An episode is one day in steps of 15 minutes. Power is dearest in the early evening."""

    metadata: ClassVar[dict[str, Any]] = {
        "feature_names": ["room_temperature", "outside_temperature", "price"],
        "feature_units": ["K", "K", "EUR/Wh"],
        "step_seconds": 900,
        "action_names": ["off", "half_power", "full_power"],
    }

    def __init__(self, low: float = 275.0, high: float = 279.0, spoilage_cost: float = 1.0) -> None:
        self.low, self.high, self.spoilage_cost = low, high, spoilage_cost
        self.observation_space = spaces.Box(
            np.array([230.0, 270.0, 0.0]), np.array([320.0, 320.0, 1e-3]), dtype=np.float64
        )
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._step = 0
        self._room = self.np_random.uniform(self.low, self.high + 1)
        self._weather = self.np_random.uniform(290, 300)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, outside, price = self._observe()
        self._room += (
            LEAK * (outside - self._room) - COOLING[action] + self.np_random.normal(0, 0.1)
        )
        self._step += 1
        excess = max(self._room - self.high, self.low - self._room, 0.0)
        cost = price * ENERGY[action]
        info = {"energy_cost": cost, "out_of_band": float(excess > 0)}
        reward = -cost - self.spoilage_cost * excess
        return self._observe(), reward, False, self._step == STEPS_A_DAY, info

    def _observe(self) -> Any:
        hour = 24 * self._step / STEPS_A_DAY
        outside = self._weather + 4 * math.cos(2 * math.pi * (hour - 15) / 24)
        price = 1e-4 + 2e-4 * math.exp(-((hour - 18) ** 2) / 8)
        return np.array([self._room, outside, price])
