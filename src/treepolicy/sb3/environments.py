"""Any task as Stable-Baselines3 needs it: a flat vector in, actions counted from 0, seeded."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from treepolicy.environments.copies import BatchEnv, BatchStep
from treepolicy.environments.environment import Env
from treepolicy.environments.masks import MASK_KEY, MASK_METHOD
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import LARGEST, Space, check_magnitudes
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError
from treepolicy.policy import BatchEncoder, EpisodeEncoder, Flags, Floats, Ints
from treepolicy.rollouts.remote import RemoteEnvs
from treepolicy.verification.guards.guards import Guards

_ROLLOUT = ("observations", "actions", "values", "log_probs", "advantages", "returns")
_REPLAY = ("observations", "next_observations", "actions", "rewards")


def _network_spaces(task: Task, own: Space) -> tuple[Space, Space]:
    """From the environment's `own` observations. Boxes hold floats even where the task's are whole
    numbers: SB3 would truncate what it draws and stores.
    """
    schema, actions = task.schema, task.schema.actions
    if not (schema.is_plain and _holds_floats(own) and own.shape == (len(schema.columns),)):
        is_wide = any(feature.dtype == "float64" for feature in schema.features)
        dtype = np.float64 if is_wide else np.float32
        own = spaces.Box(-np.inf, np.inf, (len(schema.columns),), dtype)
    if all(actions.is_choice):
        sizes = [len(head.names) for head in actions.heads]
        is_one = not actions.is_composite
        return own, spaces.Discrete(sizes[0]) if is_one else spaces.MultiDiscrete(sizes)
    box: Any = task.action_space
    if not _holds_floats(box):
        box = spaces.Box(*actions.counted_from_zero().bounds, dtype=np.float64)
    # SB3's noise needs an axis, and its scaling a range. The task's own bounds clip afterwards.
    low, high = np.atleast_1d(box.low, box.high)
    return own, spaces.Box(low, high + (low == high), dtype=box.dtype)


def _holds_floats(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype in (np.float32, np.float64)


@contextlib.contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else describe_failure(error)
        raise EnvError(f"The environment failed during training. {cause}") from error


class EncodedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the network `x`, and uses its own first seed in place of SB3's `seed + index`.

    `guards` overrule the network's action, and the signals remember the action that was taken.
    """

    def __init__(self, env: Env, task: Task, seed: int, guards: Guards | None) -> None:
        super().__init__(env)
        self._schema, self._seed, self._guards = task.schema, seed, guards
        # The guards may read further signals, which come last and are not shown.
        self._encoder = EpisodeEncoder(guards.schema if guards else task.schema)
        self._clipping = task.schema.actions.with_rule("clip")  # SB3 has done any squashing.
        self._is_seeded = False
        self.observation_space, self.action_space = _network_spaces(
            task, self.env.observation_space
        )

    def action_masks(self) -> Any:
        return self._schema.actions.allowed(self._mask)

    def reseed(self) -> None:
        """Where others have seeded the simulator, its next episodes would follow from theirs."""
        self._seed, self._is_seeded = derived_seeds(self._seed, "restart", 1)[0], False

    def _observe(self, observation: Any, info: dict[str, Any]) -> Floats:
        self._x = self._encoder.encode(observation)
        self._mask = info[MASK_KEY] if self._schema.masked else None
        shown = self._x[: len(self._schema.columns)]
        if math.hypot(*shown) > LARGEST:
            check_magnitudes(shown, self._schema)
        return np.array(shown)

    @_reporting_failures()
    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        seed, self._is_seeded = None if self._is_seeded else self._seed, True
        self._encoder.reset()
        return self._observe(*self.env.reset(seed=seed)), {}

    def taken(self, action: Any) -> Any:
        """What the environment gets for the network's action."""
        action = self._clipping.decode_one(action.ravel().tolist() if np.ndim(action) else action)
        return self._guards.override(self._x, action, self._mask) if self._guards else action

    @_reporting_failures()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._encoder.record(action := self.taken(action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not math.isfinite(reward):
            raise InputError(f"The reward is {reward}; it must be finite.")
        # SB3 deep-copies every info, and reads only this key of the environment's.
        kept = {"is_success": info["is_success"]} if "is_success" in info else {}
        return self._observe(observation, info), float(reward), terminated, truncated, kept


class SinglesVecEnv(DummyVecEnv):
    """If they are `remote`, all steps are begun before any is waited for."""

    def __init__(self, envs: Sequence[EncodedEnv], remote: RemoteEnvs | None) -> None:
        super().__init__([lambda env=env: Monitor(env) for env in envs])  # type: ignore[misc]
        self._encoded, self.remote = envs, remote

    def step_async(self, actions: Any) -> None:
        super().step_async(actions)
        if self.remote is not None:
            for env, remote, action in zip(self._encoded, self.remote.envs, actions, strict=True):
                remote.start_step(env.taken(action))

    def close(self) -> None:
        with contextlib.closing(self.remote) if self.remote else contextlib.nullcontext():
            super().close()


class BatchVecEnv(VecEnv):
    """Shows the network `x`, for as many of the copies as there are `seeds`.

    SB3 expects a reset within the step. Where a copy spends a step on it, that step is shown as an
    episode of its own, marked in `was_resetting`, and `ReplaceResetSteps` takes it out again.
    Not every vector environment can reset a single copy, so when one runs past the task's time
    limit, all are truncated.
    """

    def __init__(self, copies: BatchEnv, task: Task, seeds: Sequence[int]) -> None:
        self._copies, self._schema, self._first_seeds = copies, task.schema, list(seeds)
        self._limit, self._rewards = task.time_limit or math.inf, np.zeros(len(seeds))
        self._returns, self._lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
        self._is_resetting = self.was_resetting = np.zeros(len(seeds), bool)
        self._encoder = BatchEncoder(task.schema, len(seeds))
        self._clipping = task.schema.actions.with_rule("clip")  # SB3 has done any squashing.
        super().__init__(len(seeds), *_network_spaces(task, copies.env.single_observation_space))

    @_reporting_failures()
    def reset(self) -> Any:
        self._encoder.reset()
        return self._encode(self._copies.reset(self._first_seeds))

    def _encode(self, observations: Any) -> Any:
        x = self._encoder.encode_inputs(self._schema.flatten_batch(observations)[: self.num_envs])
        check_magnitudes(x, self._schema)
        return x.astype(self.observation_space.dtype)

    def step_async(self, actions: Any) -> None:
        rows = np.resize(actions, (self._copies.size, self._clipping.size)).astype(float)
        self._encoder.record(self._clipping.decode_rows(rows[: self.num_envs]))
        self._actions = self._clipping.decode_rows(rows)

    def step_wait(self) -> Any:
        with _reporting_failures():
            step = self._copies.step(self._actions)
            ended = (step.terminated | step.truncated)[: self.num_envs] & ~self._is_resetting
            x, last = self._next_and_last(step, np.flatnonzero(ended))
            rewards = step.rewards[: self.num_envs]
            if not np.isfinite(rewards).all():
                raise InputError("A reward is not finite.")
        self.was_resetting = self._is_resetting
        self._is_resetting = ended & self._copies.spends_a_step_on_reset
        self._returns += np.where(self.was_resetting, 0.0, rewards)
        self._lengths += ~self.was_resetting
        # A step that only resets repeats the last reward, since a 0 could be far from any.
        self._rewards = np.where(self.was_resetting, self._rewards, rewards)
        terminals = dict(zip(np.flatnonzero(ended).tolist(), last, strict=True))
        if (self._lengths[~ended] >= self._limit).any():
            terminals = {int(copy): x[copy] for copy in np.flatnonzero(self._lengths)} | terminals
            self._first_seeds = derived_seeds(self._first_seeds[0], "restart", self.num_envs)
            x, self._is_resetting = self.reset(), np.zeros_like(ended)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        dones = self.was_resetting.copy()
        for copy, terminal in terminals.items():
            infos[copy] = {
                "terminal_observation": np.array(terminal, self.observation_space.dtype),
                "TimeLimit.truncated": not step.terminated[copy],
                "episode": {"r": self._returns[copy], "l": self._lengths[copy]},
            }
            dones[copy], self._returns[copy], self._lengths[copy] = True, 0, 0
        return x, self._rewards.astype(np.float32), dones, infos

    def _next_and_last(self, step: BatchStep, ended: Ints) -> tuple[Any, Any]:
        """`x` of each copy, and the last `x` of each episode that has ended."""
        if step.final is None or not len(ended):
            self._encoder.reset(self._is_resetting)
            x = self._encode(step.observations)
            return x, x[ended]
        last = self._encoder.encode([step.final[copy] for copy in ended], ended)
        self._encoder.reset(ended)
        return self._encode(step.observations), last

    def close(self) -> None:
        self._copies.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("The copies of a vector environment have no attributes to set.")

    def env_method(self, method_name: str, *_: Any, **__: Any) -> list[Any]:
        if method_name != MASK_METHOD:
            raise NotImplementedError("The copies of a vector environment give only their masks.")
        return list(self._schema.actions.allowed(self._copies.masks()[: self.num_envs]))


class ReplaceResetSteps(BaseCallback):
    """Before each update, overwrites every step that only reset a copy with a random real one."""

    def __init__(self, env: BatchVecEnv, seed: int) -> None:
        super().__init__()
        self._env, self._rng = env, np.random.default_rng(seed)
        self._resets: list[Flags] = []

    def _on_rollout_start(self) -> None:
        self._resets = []

    def _on_step(self) -> bool:
        self._resets.append(self._env.was_resetting)
        return True

    def _on_rollout_end(self) -> None:
        is_reset, model = np.array(self._resets), self.model
        is_on_policy = isinstance(model, OnPolicyAlgorithm)
        buffer = getattr(model, "rollout_buffer" if is_on_policy else "replay_buffer")
        rows = np.arange(buffer.pos - len(is_reset), buffer.pos) % buffer.buffer_size
        (step, copy), real = np.nonzero(is_reset), np.argwhere(~is_reset)
        if not len(step):
            return
        if len(real):
            from_step, from_copy = real[self._rng.integers(len(real), size=len(step))].T
        else:  # Every copy was reset at once: the steps before were their last real ones.
            rows, from_step, from_copy = np.append(rows, rows[0] - 1), np.full_like(step, -1), copy
        target, source = (rows[step], copy), (rows[from_step], from_copy)
        masks = ("action_masks",) * hasattr(buffer, "action_masks")
        for name in _ROLLOUT + masks if is_on_policy else _REPLAY:
            getattr(buffer, name)[target] = getattr(buffer, name)[source]
        if not is_on_policy:  # It stays an episode of one step, cut short unless its source ended.
            buffer.timeouts[target] = np.maximum(buffer.timeouts[source], 1 - buffer.dones[source])
