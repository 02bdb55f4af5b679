"""A task in its scenarios: other arguments for the environment, and errors in its sensors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.environment import Env, Environment
from treepolicy.environments.instances import Instance
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.policy import Schema
from treepolicy.verification.requirements.scenarios import Scenario


def in_scenarios(task: Task, scenarios: Sequence[Scenario]) -> Task:
    """The episode with seed `s` is played in scenario `s % len(scenarios)`."""
    if not any(scenario.name for scenario in scenarios):
        return task
    wrap = functools.partial(ScenarioEnv, scenarios=tuple(scenarios), schema=task.schema)
    environment = dataclasses.replace(
        _environment_of(task.environment, scenarios[0]), around=(wrap,)
    )
    return dataclasses.replace(task, environment=environment, best_return=None)


def spread_over(seeds: Sequence[int], n_scenarios: int) -> list[int]:
    """Seeds near these that take the scenarios in turn."""
    first = seeds[0] if seeds else 0
    return [seed - (seed - first - place) % n_scenarios for place, seed in enumerate(seeds)]


def check_scenarios(task: Task, scenarios: Sequence[Scenario]) -> None:
    """Make each once, so that a wrong argument shows before any work."""
    if task.environment.frame_stack and any(s.sensor_bias or s.sensor_noise for s in scenarios):
        raise InputError(
            "A sensor's error would reach only one of the stacked frames. Add it in the "
            "environment, and vary that argument."
        )
    varied = {repr(scenario.env_kwargs): scenario for scenario in scenarios if scenario.env_kwargs}
    if varied and isinstance(task.environment.source, Instance):
        raise InputError("'vary' cannot change an instance. Pass its class or a factory.")
    for scenario in varied.values():
        _environment_of(task.environment, scenario).make().close()


def _environment_of(environment: Environment, scenario: Scenario) -> Environment:
    return dataclasses.replace(environment, kwargs={**environment.kwargs, **scenario.env_kwargs})


class ScenarioEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps one environment open, and makes another when an episode needs other arguments."""

    def __init__(
        self, env: Env, environment: Environment, scenarios: Sequence[Scenario], schema: Schema
    ) -> None:
        """`env` has the first scenario's arguments."""
        super().__init__(env)
        self._environment, self._scenarios, self._schema = environment, scenarios, schema
        self.scenario, self._rng = 0, np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._rng.integers(2**31, 2**32))
        self._rng = np.random.default_rng(derived_seeds(seed % 2**32, "sensors", 1))
        before, self.scenario = self._scenarios[self.scenario], seed % len(self._scenarios)
        scenario = self._scenarios[self.scenario]
        if scenario.env_kwargs != before.env_kwargs:
            self.env.close()
            self.env = _environment_of(self._environment, scenario).make()
        self._bias, self._noise = np.zeros((2, len(self._schema.features)))
        self._bias[list(scenario.sensor_bias)] = list(scenario.sensor_bias.values())
        self._noise[list(scenario.sensor_noise)] = list(scenario.sensor_noise.values())
        self._is_exact = not (self._bias.any() or self._noise.any())
        observation, info = self.env.reset(seed=seed, options=options)
        return self._sensed(observation), info

    def step(self, action: Any) -> Any:
        if self._is_exact:
            return self.env.step(action)
        observation, *rest = self.env.step(action)
        return self._sensed(observation), *rest

    def _sensed(self, observation: Any) -> Any:
        if self._is_exact:
            return observation
        errors = self._bias + self._noise * self._rng.standard_normal(len(self._noise))
        sensed = self._schema.unflatten(self._schema.flatten(observation) + errors)
        is_float = isinstance(observation, np.ndarray) and observation.dtype.kind == "f"
        return sensed.astype(observation.dtype) if is_float else sensed
