"""A jacketed exothermic reactor, whose temperature is held with a coolant valve.

An episode is 150 steps of 10 s. The set-point steps, then the feed, which is measured, and then the
coolant's temperature, which is not. The valve has a dead time and a lag, and the sensors are noisy.
"""

import math
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

STEP_SECONDS, STEPS = 10.0, 150
_SUBSTEPS = 2
_VALVE_LAG = 15.0  # s
_FEED_TEMP, _COOLANT_TEMP = 320.0, 290.0  # K
# In 1/s: from the reactor to its jacket, and from the jacket to the coolant at a full valve.
_WALL_RATE, _COOLANT_RATE = 0.004, 0.012
_CAPACITY_RATIO = 3  # The reactor's heat capacity over the jacket's.
_TRAVEL_PRICE = 0.05


class Reactor(gym.Env[Any, Any]):
    """`ua` scales the wall's heat transfer and `heat` the reaction's heat. `delay` is the coolant's
    dead time in steps, and `noise` the thermocouple's standard deviation in K.
    """

    metadata = {
        "feature_names": ["temp", "setpoint", "pressure", "feed"],
        "feature_units": ["K", "K", "Pa", "kg/s"],
        "action_names": ["valve"],
        "action_units": ["%"],
        "step_seconds": STEP_SECONDS,
    }

    def __init__(
        self, ua: float = 1.0, delay: int = 3, heat: float = 1.0, noise: float = 0.15
    ) -> None:
        self.ua, self.delay, self.heat, self.noise = ua, int(delay), heat, noise
        low, high = np.array([[280, 340, 0, 0], [420, 360, 1.5e6, 2]], np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(0.0, 100.0, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self.setpoint, self.feed = rng.uniform(346, 352), rng.uniform(0.9, 1.1)
        self.next_setpoint = self.setpoint + rng.choice([-1, 1]) * rng.uniform(3, 5)
        self.setpoint_step = int(rng.integers(20, 35))
        self.next_feed = self.feed + rng.uniform(-0.2, 0.2)
        self.feed_step = int(rng.integers(70, 85))
        self.next_coolant = _COOLANT_TEMP + rng.uniform(-6, 8)
        self.coolant_step = int(rng.integers(105, 120))
        self.sensor_errors = rng.standard_normal((STEPS + 1, 2)).tolist()

        # It starts at rest on the set-point, as far as the valve can hold it there.
        self.steps, self.temp, self.coolant = 0, self.setpoint, _COOLANT_TEMP
        heating = self._heating(self.temp)
        self.jacket = self.temp - heating / (_WALL_RATE * self.ua)
        full_cooling = _COOLANT_RATE * max(self.jacket - self.coolant, 1.0)
        self.opening = min(100.0, max(0.0, 100 * _CAPACITY_RATIO * heating / full_cooling))
        self.pipe = deque([self.opening] * self.delay)
        self.command: float | None = None
        self.direction = 0.0  # Of the set-point's step, once it has come.
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        command = min(100.0, max(0.0, float(action[0])))
        travel = 0.0 if self.command is None else abs(command - self.command)
        self.command = command
        self.pipe.append(command)
        self._advance(self.pipe.popleft())
        error = self.temp - self.setpoint
        overshoot = max(0.0, self.direction * error) if self.steps < self.feed_step else 0.0

        self.steps += 1
        if self.steps == self.setpoint_step:
            self.direction = math.copysign(1, self.next_setpoint - self.setpoint)
            self.setpoint = self.next_setpoint
        if self.steps == self.feed_step:
            self.feed = self.next_feed
        if self.steps == self.coolant_step:
            self.coolant = self.next_coolant
        info = {
            "abs_error": abs(error),
            "overshoot": overshoot,
            "travel": travel,
            "true_temp": self.temp,
        }
        reward = -(abs(error) + _TRAVEL_PRICE * travel)
        return self._observation(), reward, False, self.steps >= STEPS, info

    def _heating(self, temp: float) -> float:
        """The reaction's heat, less what the cold feed takes, in K/s."""
        reaction = self.heat * 0.10 * self.feed * math.exp(0.012 * (min(temp, 400.0) - 350.0))
        return reaction - 0.001 * self.feed * (temp - _FEED_TEMP)

    def _advance(self, command: float) -> None:
        seconds, temp, jacket = STEP_SECONDS / _SUBSTEPS, self.temp, self.jacket
        for _ in range(_SUBSTEPS):
            through_wall = _WALL_RATE * self.ua * (temp - jacket)
            self.opening += seconds * (command - self.opening) / _VALVE_LAG
            temp += seconds * (self._heating(temp) - through_wall)
            cooling = _COOLANT_RATE * self.opening / 100 * (jacket - self.coolant)
            jacket += seconds * (_CAPACITY_RATIO * through_wall - cooling)
        self.temp, self.jacket = min(temp, 415.0), jacket

    def _observation(self) -> Any:
        temp_error, pressure_error = self.sensor_errors[self.steps]
        pressure = 3.0e5 * math.exp(0.035 * (min(self.temp, 395.0) - 350.0))
        temp = self.temp + self.noise * temp_error
        readings = [temp, self.setpoint, pressure + 2000 * pressure_error, self.feed]
        return np.array(readings, np.float32)
