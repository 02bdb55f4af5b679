"""The environment as reinforcement learning meets it under limits."""

import dataclasses
import math
from typing import Any

import gymnasium as gym

from treepolicy.environments.environment import Env
from treepolicy.environments.task import Task
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.metrics import Running, read_measure
from treepolicy.verification.requirements.penalties import Price


def penalised(task: Task, constraints: Constraints) -> Task:
    """`task` is in its scenarios already."""
    if not constraints.limits:
        return task
    around = (*task.environment.around, lambda env, _: PenalisedEnv(env, constraints))
    environment = dataclasses.replace(task.environment, around=around)
    return dataclasses.replace(task, environment=environment)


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
        self._price, self._running = price, Running()
        self._key, _, self._reduction = price.limit.measure.rpartition(":")
        if not self._key:
            self._reduction = "sum"  # Of the rewards.
        self._value = 0.0 if self._reduction == "sum" else math.nan

    def of_step(self, reward: float, info: dict[str, Any]) -> float:
        if math.isnan(value := read_measure(info, self._key) if self._key else reward):
            return 0.0
        self._running.add(value)
        before, self._value = self._value, getattr(self._running, self._reduction)
        if before == self._value:
            return 0.0
        return float(self._price.cost(self._value) - self._price.cost(before))
