"""`BatchEnv`: a `VectorEnv` of any autoreset mode, behind one way to step it."""

import contextlib
import ctypes
import functools
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from treepolicy.environments.masks import MASK_KEY, MASK_METHOD, NO_MASK, Masks, maskable_actions
from treepolicy.environments.user_code import comes_from
from treepolicy.errors import InputError
from treepolicy.policy import DiscreteActions, Flags, Floats

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]
Seeded = Callable[[Sequence[int]], VectorEnv]


class BatchStep(NamedTuple):
    """`final` holds the last observation of each copy that has been reset already."""

    observations: Any
    rewards: Floats
    terminated: Flags
    truncated: Flags
    info: dict[str, Any]
    final: Any = None


class BatchEnv:
    """If `spends_a_step_on_reset`, a copy whose episode has ended ignores its next action, and
    answers it with a new episode's first observation. Otherwise it is reset within the step.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size = env, int(env.num_envs)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.spends_a_step_on_reset = self._mode is AutoresetMode.NEXT_STEP
        self._steps_past_the_end = getattr(env, "steps_past_the_end", False)
        self.info: dict[str, Any] = {}
        self._observations: Any = None
        self._reset_info: tuple[Flags, dict[str, Any]] | None = None
        self._last: BatchStep | None = None

    def reset(self, seeds: Sequence[int], fields: Sequence[Mapping[str, Any]] = ()) -> Any:
        """Where copies cannot be seeded one by one, the first seed serves them all.

        `fields` holds each copy's own arguments, for a source that has `free_fields`.
        """
        each: Any = (np.resize(seeds, self.size) % 2**32).tolist()
        self._observations, self.info = self._seeded_reset(each, fields)
        self._last = self._reset_info = None
        return self._observations

    def _seeded_reset(self, seeds: Any, fields: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        if any(fields):
            return self.env.reset(seed=seeds, options={"fields": fields})
        with contextlib.suppress(Exception):
            return self.env.reset(seed=seeds)
        return self.env.reset(seed=seeds[0])

    def step(self, actions: Any, playing: Flags | None = None) -> BatchStep:
        """Given the copies that are `playing`, the others mean nothing, and none need restart."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        final = self._reset_info = None
        must_reset = playing is None or not self._steps_past_the_end
        if self._mode is not AutoresetMode.DISABLED:
            final = None if self.spends_a_step_on_reset else info.get("final_obs")
        elif must_reset and (ended := terminated | truncated).any():
            # Copied, since a reset may write into the arrays of the step.
            final, info = self.each(observations), _copied(info)
            rewards, terminated, truncated = map(np.array, (rewards, terminated, truncated))
            observations, reset_info = self.env.reset(options={"reset_mask": ended})
            self._reset_info = ended, reset_info
        self._observations, self.info, rewards = observations, info, np.asarray(rewards, float)
        self._last = BatchStep(observations, rewards, terminated, truncated, info, final)
        return self._last

    def masks(self) -> Masks:
        """What each copy allows now. One that is about to be reset allows everything."""
        masks = np.array(self._given_masks()).reshape(self.size, -1)
        if self.spends_a_step_on_reset and self._last is not None:
            masks[self._last.terminated | self._last.truncated] = True
        return self._maskable.allowed(masks)

    @functools.cached_property
    def _maskable(self) -> DiscreteActions:
        return maskable_actions(self.env.single_action_space)

    @functools.cached_property
    def mask_method(self) -> Any:
        """The vector environment's own, or that of the single ones within it, or None."""
        bare = self.env.unwrapped
        method = getattr(self.env, MASK_METHOD, None) or getattr(bare, MASK_METHOD, None)
        if not method and isinstance(bare, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            has_each = all(bare.call("has_wrapper_attr", MASK_METHOD))
            return functools.partial(bare.call, MASK_METHOD) if has_each else None
        return method

    def _given_masks(self) -> Any:
        if self.mask_method is not None:
            return self.mask_method()
        if isinstance(self._observations, Mapping) and MASK_KEY in self._observations:
            return self._observations[MASK_KEY]
        if self._reset_info is None:
            return _masks_in(self.info)
        ended, info = self._reset_info
        if ended.all():
            return _masks_in(info)
        return np.where(ended[:, None], _masks_in(info), _masks_in(self.info))

    def each(self, batch: Any, space: gym.spaces.Space[Any] | None = None) -> Any:
        """A copy of a batch, as a sequence of observations, or of members of another `space`."""
        if isinstance(batch, np.ndarray):
            return batch.copy()
        return list(iterate(self.env.observation_space if space is None else space, _copied(batch)))

    def measure(self, step: BatchStep, key: str) -> tuple[Floats, Flags]:
        """Each copy's `info[key]` for this step, and whether it has one."""
        values, is_given = self._read(step.info, key)
        if isinstance(last := step.info.get("final_info"), dict):
            ended, final = step.terminated | step.truncated, self._read(last, key)
            return np.where(ended, final[0], values), np.where(ended, final[1], is_given)
        return values, is_given

    def _read(self, info: dict[str, Any], key: str) -> tuple[Floats, Flags]:
        given = np.asarray(info.get(key)).reshape(-1)
        is_given = np.ones(self.size, bool) & info.get(f"_{key}", True)
        if given.dtype == object:
            is_given &= [value is not None for value in given]
        return np.where(is_given, given, np.nan).astype(np.float64), is_given

    def close(self) -> None:
        self.env.close()


class EnvPoolBatch(BatchEnv):
    """EnvPool steps and resets just the copies that it is asked to. It takes seeds only when a
    pool is made, so each reset calls `seeded` for a new one, if there is such a function.
    """

    def __init__(self, env: VectorEnv, seeded: Seeded | None = None) -> None:
        super().__init__(env)
        self.spends_a_step_on_reset, self._seeded = False, seeded
        self._pool: Any = env

    def reset(self, seeds: Sequence[int], fields: Sequence[Mapping[str, Any]] = ()) -> Any:
        if self._seeded is not None:
            self.close()
            _release_freed_memory()
            self.env = self._pool = self._seeded(np.resize(seeds, self.size).tolist())
        self._observations = self._pool.reset()[0]
        return self._observations

    def step(self, actions: Any, playing: Flags | None = None) -> BatchStep:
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
        if playing is None and len(ended := np.flatnonzero(terminated | truncated)):
            final = self._observations.copy()
            self._observations[ended] = self._pool.reset(ended.astype(np.int32))[0]
        rewards = rewards.astype(float)
        return BatchStep(self._observations, rewards, terminated, truncated, info, final)

    def _spread(self, values: NDArray[Any], ids: NDArray[np.int32]) -> NDArray[Any]:
        spread = np.zeros((self.size, *values.shape[1:]), values.dtype)
        spread[ids] = values
        return spread


def _release_freed_memory() -> None:
    """glibc keeps what the threads of closed pools freed, and that adds up to a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def batch_env(env: VectorEnv) -> BatchEnv:
    return EnvPoolBatch(env) if comes_from(env, "envpool") else BatchEnv(env)


def batched(space: gym.spaces.Space[Any], values: Sequence[Any]) -> Any:
    """Members of `space`, as a vector environment takes them."""
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def _masks_in(info: dict[str, Any]) -> Any:
    if MASK_KEY not in info:
        raise InputError(NO_MASK)
    masks = np.asarray(info[MASK_KEY])
    if masks.dtype != object:
        return masks
    # Gymnasium leaves lists as they are, with None for a copy that gave no mask.
    size = max(len(mask) for mask in masks if mask is not None)
    return np.array([[False] * size if mask is None else mask for mask in masks])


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
        self.vector_env, self._copies = env, batch_env(env)
        self._first = np.arange(self._copies.size) == 0
        if limit := getattr(env, "max_episode_steps", None):
            self._max_episode_steps = limit  # Where `time_limit` looks.
        if self._copies.mask_method is not None:
            self.action_masks = lambda: self._copies.masks()[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31, 2**32)) if seed is None else seed
        return self._copies.each(self._copies.reset([seed]))[0], _of_first(self._copies.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copies = self._copies
        is_array = isinstance(action, np.ndarray) and copies.size == 1
        actions = action[None] if is_array else batched(self.action_space, [action] * copies.size)
        step = copies.step(actions, self._first)
        has_ended = bool(step.terminated[0] or step.truncated[0])
        is_reset = has_ended and step.final is not None
        observation = step.final[0] if is_reset else copies.each(step.observations)[0]
        info = _of_first(step.info.get("final_info", step.info) if has_ended else step.info)
        return observation, step.rewards[0], bool(step.terminated[0]), bool(step.truncated[0]), info

    def close(self) -> None:
        self._copies.close()


def _of_first(info: dict[str, Any]) -> dict[str, Any]:
    arrays = {key: one for key, one in info.items() if isinstance(one, np.ndarray) and one.ndim}
    return {key: values[0] for key, values in arrays.items() if info.get(f"_{key}", [True])[0]}
