"""The environment as reinforcement learning meets it under limits."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.environment import Env
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.metrics import Metric, Metrics, read_measure
from treepolicy.verification.requirements.penalties import Price

_FIRST = np.zeros(1, np.int64)


class PenalisedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """A step pays for what it adds to the episode's penalty, so the learner feels a start or a
    trip when it causes one, and not at the episode's end.
    """

    def __init__(self, env: Env, constraints: Constraints) -> None:
        super().__init__(env)
        self._constraints = constraints

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        constraints = self._constraints
        scenario = self.env.get_wrapper_attr("scenario") if constraints.n_scenarios > 1 else 0
        self._charges = [_Charge(one) for one in constraints.penalties.by_scenario[scenario]]
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        penalty = sum(charge.of_step(float(reward), info) for charge in self._charges)
        return observation, float(reward) - penalty, terminated, truncated, info


class _Charge:
    def __init__(self, price: Price) -> None:
        key, _, reduction = price.limit.measure.rpartition(":")
        self._price, self._metric = price, Metric(key, reduction if key else "sum")  # Of rewards.
        self._metrics = Metrics([self._metric], 1)
        self._value = 0.0 if self._metric.reduction == "sum" else math.nan

    def of_step(self, reward: float, info: dict[str, Any]) -> float:
        key = self._metric.key
        if math.isnan(value := read_measure(info, key) if key else reward):
            return 0.0
        self._metrics.add(key, _FIRST, np.array([value]))
        before, self._value = self._value, self._metrics.so_far(self._metric)[0]
        if before == self._value:
            return 0.0
        return float(self._price.cost(self._value) - self._price.cost(before))
