"""Any task as Stable-Baselines3 needs it: a flat vector in, actions counted from 0, seeded."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from treepolicy.environments.magnitudes import LARGEST, check_magnitudes
from treepolicy.environments.masks import MASK_KEY
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import Space
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError
from treepolicy.learners.samples import spread
from treepolicy.policy import EpisodeEncoder, Floats, Schema
from treepolicy.sb3.actions import NetworkActions
from treepolicy.verification.requirements.guards import Guards

# SB3's 1e-8 would swamp the variance of a feature as small as a price of 1e-4.
_EPSILON = 1e-30
# Against a count this large, no new observation moves the statistics.
_FROZEN_COUNT = 1e30


def network_spaces(task: Task, own: Space) -> tuple[Space, Space]:
    """Observations are floats even if the task's `own` are not: SB3's buffers would truncate."""
    schema = task.schema
    is_kept = (
        schema.is_plain and isinstance(own, spaces.Box) and own.shape == (len(schema.columns),)
    )
    if not (is_kept and own.dtype in (np.float32, np.float64)):
        own = spaces.Box(-np.inf, np.inf, (len(schema.columns),), np.float32)
    return own, NetworkActions(schema.actions).space(task.action_space)


class EncodedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the network `x`, and uses its own first seed in place of SB3's `seed + index`.

    `guards` overrule the network's action, and the signals remember the action that was taken.
    """

    def __init__(self, task: Task, seed: int, guards: Guards | None = None) -> None:
        super().__init__(task.environment.make())
        self._schema, self._seed, self._guards = task.schema, seed, guards
        self._encoder, self._actions = (
            EpisodeEncoder(task.schema),
            NetworkActions(task.schema.actions),
        )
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
        if math.hypot(*self._x) > LARGEST:
            check_magnitudes(self._x, self._schema)
        return np.array(self._x)

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        seed, self._is_seeded = None if self._is_seeded else self._seed, True
        try:
            self._encoder.reset()
            return self._observe(*self.env.reset(seed=seed)), {}
        except Exception as error:
            raise training_failure(error) from error

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            action = self._actions.decode_one(action)
            if self._guards is not None:
                action = self._guards.override(self._x, action, self._mask)
            self._encoder.record(action)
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


def one_at_a_time(task: Task, seeds: Sequence[int], guards: Guards | None = None) -> VecEnv:
    envs = [Monitor(EncodedEnv(task, seed, guards)) for seed in seeds]
    return DummyVecEnv([lambda env=env: env for env in envs])  # type: ignore[misc]


def normalized(
    venv: VecEnv, schema: Schema, *, gamma: float, normalize: bool, normalize_reward: bool
) -> VecNormalize:
    """Without a clip on observations, so that the tree needs no clamp."""
    has_numbers = not all(column.is_binary for column in schema.columns)
    return VecNormalize(
        venv,
        norm_obs=normalize and has_numbers,
        norm_reward=normalize_reward,
        clip_obs=np.inf,
        gamma=gamma,
        epsilon=_EPSILON,
    )


def start_statistics(venv: VecNormalize, schema: Schema, x: Floats, *, frozen: bool) -> None:
    """Start from real states. SB3 starts from mean 0 and variance 1, and is slow to forget it.

    Flags stay 0 or 1. Standardised, a rare one is so large an input that the agent learns to
    avoid it: a lander hovers rather than touch the ground.
    """
    if venv.norm_obs:
        moments = venv.obs_rms
        assert not isinstance(moments, dict)
        is_flag = np.array([column.is_binary for column in schema.columns])
        mean, scale = spread(x)
        moments.mean, moments.var = np.where(is_flag, 0, mean), np.where(is_flag, 1, scale**2)
        moments.count = np.where(is_flag | frozen, _FROZEN_COUNT, len(x))


def statistics_of(venv: VecNormalize) -> tuple[Floats, Floats]:
    """The mean and scale that the network's inputs are standardised with."""
    if not venv.norm_obs:
        shape = venv.observation_space.shape or ()
        return np.zeros(shape), np.ones(shape)
    assert not isinstance(venv.obs_rms, dict)
    return venv.obs_rms.mean, np.sqrt(venv.obs_rms.var + venv.epsilon)
