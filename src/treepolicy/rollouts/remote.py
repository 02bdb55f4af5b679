"""`RemoteEnv`: an environment that lives in another process, so that several can step at once."""

import itertools
import threading
import uuid
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.environment import Env, Environment
from treepolicy.rollouts.executor import IDLE_SECONDS, Executor

_envs: dict[str, Env] = {}  # In a worker.


class RemoteEnv(gym.Env[Any, Any]):
    """A step is begun by `start_step`, and `step` waits for it."""

    def __init__(self, environment: Environment, executor: Executor) -> None:
        self._executor, self._key = executor, uuid.uuid4().hex
        self._pending = executor.submit(_make, self._key, environment)

    def is_made(self) -> bool:
        """Waits for it. It fails if it cannot be sent, or not be opened beside the others."""
        if self._pending.exception() is None:
            self.observation_space, self.action_space = self._pending.result()
        return self._pending.exception() is None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info, self.scenario = self._executor.submit(_reset, self._key, seed).result()
        return observation, info

    def start_step(self, action: Any) -> None:
        self._pending = self._executor.submit(_step, self._key, action)

    def step(self, action: Any) -> Any:
        return self._pending.result()

    def close(self) -> None:
        self._executor.submit(_close, self._key).exception()


class RemoteEnvs:
    """`count` of them, which share `workers` processes."""

    def __init__(self, environment: Environment, count: int, workers: int) -> None:
        self._executors, self._is_closed = [Executor(1) for _ in range(workers)], threading.Event()
        turns = itertools.islice(itertools.cycle(self._executors), count)
        self.envs: Sequence[RemoteEnv] = [RemoteEnv(environment, executor) for executor in turns]
        threading.Thread(target=self._keep_awake, daemon=True).start()

    def _keep_awake(self) -> None:
        """An idle worker would exit, with its episodes, during a long validation."""
        while not self._is_closed.wait(IDLE_SECONDS / 4):
            for executor in self._executors:
                executor.submit(int)

    def close(self) -> None:
        self._is_closed.set()
        for executor in self._executors:
            executor.close()


def _make(key: str, environment: Environment) -> Any:
    env = _envs[key] = environment.make()
    return env.observation_space, env.action_space


def _reset(key: str, seed: int | None) -> Any:
    observation, info = _envs[key].reset(seed=seed)
    return observation, _numbers_in(info), getattr(_envs[key], "scenario", 0)


def _step(key: str, action: Any) -> Any:
    *results, info = _envs[key].step(action)
    return *results, _numbers_in(info)


def _close(key: str) -> None:
    _envs.pop(key).close()


def _numbers_in(info: dict[str, Any]) -> dict[str, Any]:
    """The rest is not read, and may not survive pickling."""
    return {k: v for k, v in info.items() if isinstance(v, int | float | np.generic | np.ndarray)}
