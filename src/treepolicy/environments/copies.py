"""`Copies`: a `VectorEnv` of any autoreset mode, behind one way to step it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

from treepolicy.graph import Floats

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]
Flags = NDArray[np.bool_]
Seeded = Callable[[Sequence[int]], VectorEnv]


class Step(NamedTuple):
    """`final` holds the last observation of each copy that has been reset already."""

    observations: Any
    rewards: Floats
    terminated: Flags
    truncated: Flags
    info: dict[str, Any]
    final: Any = None


class Copies:
    """If `spends_a_step_on_reset`, a copy whose episode has ended ignores its next action, and
    answers it with a new episode's first observation. Otherwise it is reset within the step.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size = env, int(env.num_envs)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.spends_a_step_on_reset = self._mode is AutoresetMode.NEXT_STEP
        self._takes_a_seed_each = True

    def reset(self, seeds: Sequence[int]) -> Any:
        """Where copies cannot be seeded one by one, the first seed serves them all."""
        if self._takes_a_seed_each:
            with contextlib.suppress(Exception):
                each: Any = np.resize(seeds, self.size).tolist()
                return self.env.reset(seed=each)[0]
            self._takes_a_seed_each = False
        return self.env.reset(seed=int(seeds[0]))[0]

    def step(self, actions: Any, playing: Flags | None = None) -> Step:
        """The results of the copies that are not `playing` mean nothing."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        final = None
        if self._mode is AutoresetMode.SAME_STEP:
            final = info.get("final_obs")
        elif self._mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            # Copied, since a reset may write into the arrays of the step.
            final, info = self.each(observations), {key: _copied(v) for key, v in info.items()}
            rewards, terminated, truncated = map(np.array, (rewards, terminated, truncated))
            observations = self.env.reset(options={"reset_mask": ended})[0]
        return Step(observations, np.asarray(rewards, float), terminated, truncated, info, final)

    def each(self, observations: Any) -> Any:
        """A copy of a batch, as a sequence of observations."""
        if isinstance(observations, np.ndarray):
            return observations.copy()
        return list(iterate(self.env.observation_space, _copied(observations)))

    def measure(self, step: Step, key: str) -> Floats:
        """Each copy's `info[key]` for this step, and NaN where it has none."""
        values = self._read(step.info, key)
        if isinstance(last := step.info.get("final_info"), dict):
            values = np.where(step.terminated | step.truncated, self._read(last, key), values)
        return values

    def _read(self, info: dict[str, Any], key: str) -> Floats:
        values = np.asarray(info.get(key, np.nan), dtype=np.float64).reshape(-1)
        return np.broadcast_to(np.where(info.get(f"_{key}", True), values, np.nan), self.size)

    def close(self) -> None:
        self.env.close()


class EnvPoolCopies(Copies):
    """EnvPool steps and resets just the copies that it is asked to. It takes seeds only when a
    pool is made, so each reset calls `seeded` for a new one, if there is such a function.
    """

    def __init__(self, env: VectorEnv, seeded: Seeded | None = None) -> None:
        super().__init__(env)
        self.spends_a_step_on_reset, self._seeded = False, seeded
        self._pool: Any = env

    def reset(self, seeds: Sequence[int]) -> Any:
        if self._seeded is not None:
            self.close()
            self.env = self._pool = self._seeded(np.resize(seeds, self.size).tolist())
        self._observations = self._pool.reset()[0]
        return self._observations

    def step(self, actions: Any, playing: Flags | None = None) -> Step:
        if playing is None or playing.all():
            self._observations, rewards, terminated, truncated, info = self._pool.step(actions)
        else:
            ids = np.flatnonzero(playing).astype(np.int32)
            *some, some_info = self._pool.step(actions[ids], ids)
            self._observations[ids] = some[0]
            rewards, terminated, truncated = (self._spread(part, ids) for part in some[1:])
            arrays = {key: v for key, v in some_info.items() if isinstance(v, np.ndarray)}
            info = {key: self._spread(values, ids) for key, values in arrays.items()}
        final = None
        if len(ended := np.flatnonzero(terminated | truncated)):
            final = self._observations.copy()
            self._observations[ended] = self._pool.reset(ended.astype(np.int32))[0]
        return Step(self._observations, rewards.astype(float), terminated, truncated, info, final)

    def _spread(self, values: NDArray[Any], ids: NDArray[np.int32]) -> NDArray[Any]:
        spread = np.zeros((self.size, *values.shape[1:]), values.dtype)
        spread[ids] = values
        return spread


def copies_of(env: VectorEnv) -> Copies:
    is_envpool = any(base.__module__.startswith("envpool.") for base in type(env).__mro__)
    return EnvPoolCopies(env) if is_envpool else Copies(env)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(part) for key, part in value.items()}
    return tuple(map(_copied, value)) if isinstance(value, tuple) else np.array(value)


class FirstCopy(gym.Env[Any, Any]):
    """The single form of a simulator that has only a batched one."""

    def __init__(self, env: VectorEnv) -> None:
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = dict(env.metadata) | {"render_modes": []}
        self._copies = copies_of(env)
        self._first = np.arange(self._copies.size) == 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31, 2**32)) if seed is None else seed
        return self._copies.each(self._copies.reset([seed]))[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copies = self._copies
        step = copies.step(np.repeat(np.asarray(action)[None], copies.size, axis=0), self._first)
        has_ended = bool(step.terminated[0] or step.truncated[0])
        is_reset = has_ended and step.final is not None
        observation = step.final[0] if is_reset else copies.each(step.observations)[0]
        source = step.info.get("final_info", step.info) if has_ended else step.info
        info = {
            key: values[0]
            for key, values in source.items()
            if isinstance(values, np.ndarray) and values.ndim and source.get(f"_{key}", [True])[0]
        }
        return observation, step.rewards[0], bool(step.terminated[0]), bool(step.truncated[0]), info

    def close(self) -> None:
        self._copies.close()
