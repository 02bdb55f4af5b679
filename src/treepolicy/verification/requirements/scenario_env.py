"""A task in its scenarios: with other arguments, and with faulty sensors and actuators."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.environment import Env, Environment
from treepolicy.environments.instances import Instance
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.policy import Floats, Schema
from treepolicy.privacy import is_withheld
from treepolicy.verification.requirements.scenarios import RESET_SEEDS, Scenario, scenario_at

_LONGEST_HORIZON = 100_000


def in_scenarios(task: Task, scenarios: Sequence[Scenario], fallback: Any = None) -> Task:
    """The episode with seed `s` is played in `scenario_at(scenarios, s)`.

    A network cannot learn from NaN. So given the `fallback`, as a row, the environment itself takes
    it while a reading is lost, and shows the last one.
    """
    if not any(scenario.values for scenario in scenarios):
        return task
    wrap = functools.partial(
        ScenarioEnv,
        scenarios=tuple(scenarios),
        schema=task.schema,
        horizon=horizon_of(task, scenarios),
        fallback=fallback,
    )
    environment = dataclasses.replace(task.environment, around=(wrap,))
    return dataclasses.replace(task, environment=environment, best_return=None)


def horizon_of(task: Task, scenarios: Sequence[Scenario]) -> int:
    """The steps within which a sensor fails: the time limit, or else one random episode's."""
    if task.time_limit or not any(scenario.by_place("fault") for scenario in scenarios):
        return task.time_limit or 1
    with task.environment.make() as env:
        env.action_space.seed(0)
        _, info = env.reset(seed=0)
        for step in itertools.count(1):
            mask = (np.asarray(info["action_mask"], np.int8),) if task.schema.masked else ()
            *_, terminated, truncated, info = env.step(env.action_space.sample(*mask))
            if terminated or truncated or step == _LONGEST_HORIZON:
                break
    return step


def check_scenarios(task: Task, scenarios: Sequence[Scenario], read_on: Schema) -> None:
    """Make each once, at both ends of its ranges, so that a mistake shows before any work."""
    kinds = {factor.kind for scenario in scenarios for factor in scenario.values}
    has_sensors = kinds - {"argument", "delay"}
    if has_sensors and read_on.digits != task.schema.digits:
        raise InputError(
            "The policy and the environment split a state into other digits, so 'vary sensor' "
            "would reach another feature. Pass the policy's own description with --describe."
        )
    if has_sensors and task.environment.frame_stack:
        raise InputError(
            "A sensor's error would reach only one of the stacked frames. Add it in the "
            "environment, and vary that argument."
        )
    if "argument" in kinds and isinstance(task.environment.source, Instance):
        raise InputError("'vary' cannot change an instance. Pass its class or a factory.")
    for key, value in (item for scenario in scenarios for item in scenario.env_kwargs.items()):
        if is_withheld(value):
            raise InputError(
                f"The values of 'vary {key}' are private, so the policy does not hold them. Give "
                "them again, with --vary or --requirements."
            )
    ends = (one.at([end] * len(one.ranges)).env_kwargs for one in scenarios for end in (0, 1))
    for kwargs in {repr(kwargs): kwargs for kwargs in ends if kwargs}.values():
        task.environment.with_kwargs(kwargs).make().close()


class Faults:
    """What sensors and actuators do wrong in `n_copies` episodes, side by side.

    `copies` has the index of the episode that each row belongs to.
    """

    def __init__(self, schema: Schema, n_copies: int) -> None:
        shape = (n_copies, len(schema.features))
        self._bias, self._noise, self._steps_left, self.last_readings = np.zeros((4, *shape))
        self._is_lost = np.zeros(shape, dtype=np.bool_)
        self._rngs: dict[int, np.random.Generator] = {}
        self._delays = np.zeros((n_copies, schema.actions.size), dtype=np.int64)
        self._history = np.zeros((n_copies, 1, schema.actions.size))  # The latest action first.

    def reset(self, copy: int, scenario: Scenario, seed: int, horizon: int) -> None:
        """`scenario` has its ranges drawn. The first reading is never stuck or lost."""
        seed %= RESET_SEEDS
        self._rngs[copy] = np.random.default_rng(derived_seeds(seed, "sensors", 1))
        arrays: Any = {"bias": self._bias, "noise": self._noise, "delay": self._delays}
        for kind, array in arrays.items():
            values = scenario.by_place(kind)
            array[copy] = [values.get(place, 0) for place in range(array.shape[1])]
        self._steps_left[copy] = np.inf
        for place, fault in scenario.by_place("fault").items():
            if fault != "none":
                (draw,) = derived_seeds(seed, f"fault {place}", 1)
                self._steps_left[copy, place] = 1 + draw % max(horizon - 1, 1)
                self._is_lost[copy, place] = fault == "lost"
        if (lacking := self._delays.max() + 1 - self._history.shape[1]) > 0:
            self._history = np.pad(self._history, [(0, 0), (0, lacking), (0, 0)])
        self._history[copy] = np.nan

    def sensed(self, inputs: Floats, copies: Any) -> Floats:
        """What the policy sees, after a reset or a step."""
        errors, noise = self._bias[copies], self._noise[copies]
        for row in np.flatnonzero(noise.any(axis=1)):
            errors[row] += noise[row] * self._rngs[copies[row]].standard_normal(noise.shape[1])
        has_failed = self._steps_left[copies] <= 0
        self._steps_left[copies] -= 1
        readings = np.where(has_failed, self.last_readings[copies], inputs + errors)
        self.last_readings[copies] = readings
        return np.where(has_failed & self._is_lost[copies], np.nan, readings)

    def delivered(self, actions: Any, copies: Any) -> Any:
        """What the plant gets for these rows. Until a delay has passed, it is the first action."""
        latest = np.reshape(actions, (len(copies), 1, -1))
        history = np.concatenate([latest, self._history[copies, :-1]], axis=1)
        self._history[copies] = history = np.where(np.isnan(history), latest, history)
        delayed = np.take_along_axis(history, self._delays[copies, None], axis=1)
        return delayed.reshape(np.shape(actions)).astype(np.asarray(actions).dtype)


class ScenarioEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps one environment open, and makes another when an episode needs other arguments."""

    def __init__(
        self,
        env: Env,
        environment: Environment,
        scenarios: Sequence[Scenario],
        schema: Schema,
        horizon: int,
        fallback: Any,
    ) -> None:
        super().__init__(env)
        self._environment, self._scenarios, self._schema = environment, scenarios, schema
        self._horizon, self._fallback = horizon, fallback
        self.scenario, self._drawn = 0, Scenario()
        self._faults, self._rng = Faults(schema, 1), np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._rng.integers(RESET_SEEDS // 2, RESET_SEEDS))
        self._rng = np.random.default_rng(seed)
        self.scenario, drawn = seed % len(self._scenarios), scenario_at(self._scenarios, seed)
        if drawn.env_kwargs != self._drawn.env_kwargs:
            render_mode = self.env.render_mode
            self.env.close()
            self.env = self._environment.with_kwargs(drawn.env_kwargs).make(render_mode)
        self._drawn, self._has_faults, self._takes_fallback = drawn, drawn.has_faults, False
        observation, info = self.env.reset(seed=seed % RESET_SEEDS, options=options)
        if not self._has_faults:
            return observation, info
        self._faults.reset(0, drawn, seed, self._horizon)
        self._is_delayed = any(drawn.by_place("delay").values())
        return self._sensed(observation), info

    def step(self, action: Any) -> Any:
        if not self._has_faults:
            return self.env.step(action)
        actions = self._schema.actions
        if self._takes_fallback:
            action = actions.from_row(self._fallback)
        if self._is_delayed:
            action = actions.from_row(self._faults.delivered(actions.as_rows(action), [0]).ravel())
        observation, *rest = self.env.step(action)
        return self._sensed(observation), *rest

    def _sensed(self, observation: Any) -> Any:
        (inputs,) = self._faults.sensed(self._schema.flatten(observation)[None], [0])
        if self._fallback is not None and np.isnan(inputs).any():
            self._takes_fallback, inputs = True, self._faults.last_readings[0].copy()
        return _typed_like(observation, self._schema.unflatten(inputs))


def _typed_like(original: Any, sensed: Any) -> Any:
    """Whole numbers become floats only if they must. A mask in a Dict stays as it is."""
    if isinstance(original, Mapping):
        return {**original, **{key: _typed_like(original[key], sensed[key]) for key in sensed}}
    if isinstance(original, tuple) and isinstance(sensed, tuple):
        return tuple(map(_typed_like, original, sensed))
    dtype = np.asarray(original).dtype
    return sensed.astype(dtype)[()] if dtype.kind == "f" or np.all(sensed % 1 == 0) else sensed
