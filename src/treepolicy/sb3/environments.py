"""Any task as Stable-Baselines3 needs it: a flat vector in, actions counted from 0, seeded."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from treepolicy.environments.environment import Env
from treepolicy.environments.magnitudes import LARGEST, check_magnitudes
from treepolicy.environments.masks import MASK_KEY
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import Space
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError
from treepolicy.policy import EpisodeEncoder, Floats
from treepolicy.rollouts.remote import RemoteEnvs
from treepolicy.sb3.actions import NetworkActions
from treepolicy.verification.guards.guards import Guards


def network_spaces(task: Task, own: Space) -> tuple[Space, Space]:
    """Observations are floats even if the task's `own` are not: SB3's buffers would truncate."""
    schema = task.schema
    is_flat = isinstance(own, spaces.Box) and own.shape == (len(schema.columns),)
    if not (schema.is_plain and is_flat and own.dtype in (np.float32, np.float64)):
        is_wide = any(feature.dtype == "float64" for feature in schema.features)
        dtype = np.float64 if is_wide else np.float32
        own = spaces.Box(-np.inf, np.inf, (len(schema.columns),), dtype)
    return own, NetworkActions(schema.actions).space(task.action_space)


class EncodedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the network `x`, and uses its own first seed in place of SB3's `seed + index`.

    `guards` overrule the network's action, and the signals remember the action that was taken.
    """

    def __init__(
        self, task: Task, seed: int, guards: Guards | None = None, env: Env | None = None
    ) -> None:
        super().__init__(task.environment.make() if env is None else env)
        self._schema, self._seed, self._guards = task.schema, seed, guards
        # The guards may read further signals, which come last and are not shown.
        self._encoder = EpisodeEncoder(guards.schema if guards else task.schema)
        self._actions = NetworkActions(task.schema.actions)
        self._is_seeded = False
        self.observation_space, self.action_space = network_spaces(task, self.env.observation_space)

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

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        seed, self._is_seeded = None if self._is_seeded else self._seed, True
        try:
            self._encoder.reset()
            return self._observe(*self.env.reset(seed=seed)), {}
        except Exception as error:
            raise training_failure(error) from error

    def taken(self, action: Any) -> Any:
        """What the environment gets for the network's action."""
        action = self._actions.decode_one(action)
        return self._guards.override(self._x, action, self._mask) if self._guards else action

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            self._encoder.record(action := self.taken(action))
            observation, reward, terminated, truncated, info = self.env.step(action)
            if not math.isfinite(reward):
                raise InputError(f"The reward is {reward}; it must be finite.")
            x = self._observe(observation, info)
        except Exception as error:
            raise training_failure(error) from error
        # SB3 deep-copies every info, and reads only this key of the environment's.
        kept = {"is_success": info["is_success"]} if "is_success" in info else {}
        return x, float(reward), terminated, truncated, kept


def training_failure(error: Exception) -> EnvError:
    cause = error if isinstance(error, InputError) else describe_failure(error)
    return EnvError(f"The environment failed during training. {cause}")


def one_at_a_time(envs: Sequence[EncodedEnv]) -> VecEnv:
    return DummyVecEnv([lambda env=env: Monitor(env) for env in envs])  # type: ignore[misc]


class SpreadVecEnv(DummyVecEnv):
    """Gives what `one_at_a_time` does, but all steps are begun before any is waited for."""

    def __init__(self, envs: Sequence[EncodedEnv], remote: RemoteEnvs) -> None:
        super().__init__([lambda env=env: Monitor(env) for env in envs])  # type: ignore[misc]
        self._encoded, self._remote = envs, remote

    def step_async(self, actions: Any) -> None:
        super().step_async(actions)
        for env, remote, action in zip(self._encoded, self._remote.envs, actions, strict=True):
            remote.start_step(env.taken(action))

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._remote.close()
