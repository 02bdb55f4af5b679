"""Shows a network its task in standard units, so that the task's own do not matter."""

import math
import pickle
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from treepolicy.learners.samples import spread
from treepolicy.policy import Floats, Ints, Schema

# SB3's 1e-8 would swamp the variance of a feature as small as a price of 1e-4.
_EPSILON = 1e-30
# Against a count this large, no new observation moves the statistics.
_FROZEN_COUNT = 1e30
# SB3 needs finite bounds, so this stands for an infinite one.
_FAR = 1e6
# The size of the rewards on which SB3's defaults for SAC and TD3 were chosen, as in Pendulum.
_CRITICS_REWARD = 4.0


class RewardUnits(NamedTuple):
    """A reward is shown as `(reward - shift) / scale` while every episode has had this `length`."""

    shift: float = 0.0
    scale: float = 1.0
    length: int | None = None


class UnitFree(VecNormalize):
    """Standardises observations without a clip, so that the tree needs no clamp.

    With `has_unit_range` the network's -1 and 1 stand for the bounds of each number: PPO and A2C
    begin with a mean of 0 and a deviation of 1, whatever the bounds. The others squash their own.

    With `has_critics`, rewards get a fixed scale and not a running one, which would make the
    values that those algorithms have learned stale.
    """

    def __init__(
        self,
        venv: VecEnv,
        schema: Schema,
        *,
        gamma: float,
        normalize: bool,
        normalize_reward: bool,
        has_unit_range: bool,
        has_critics: bool,
    ) -> None:
        super().__init__(
            venv,
            norm_obs=normalize and not all(column.is_binary for column in schema.columns),
            norm_reward=normalize_reward and not has_critics,
            clip_obs=np.inf,
            gamma=gamma,
            epsilon=_EPSILON,
        )
        self._plain_attributes = set(vars(self))
        self._schema, self._reward_size = schema, _CRITICS_REWARD if has_critics else 1.0
        self._standardises_rewards = normalize_reward
        self.reward_units = [RewardUnits()]  # The first holds now, and any second one after it.
        self.action_scales = schema.actions.unit_scales if has_unit_range else None
        if self.action_scales is not None:
            centre, half = self.action_scales
            bounds = (np.array(schema.actions.counted_from_zero().bounds) - centre) / half
            low, high = bounds.clip(-_FAR, _FAR).astype(np.float32)
            shape = venv.action_space.shape or ()
            self.action_space = spaces.Box(low.reshape(shape), high.reshape(shape))

    def start_observations(self, x: Floats, *, frozen: bool) -> None:
        """Start from real states. SB3 starts from mean 0 and variance 1, and is slow to forget it.

        Flags stay 0 or 1. Standardised, a rare one is so large an input that the agent learns to
        avoid it: a lander hovers rather than touch the ground.
        """
        if not self.norm_obs:
            return
        moments, columns = self.obs_rms, self._schema.columns
        assert not isinstance(moments, dict)
        is_constant = np.ptp(x, axis=0) == 0
        is_flag = np.isin(x, (0, 1)).all(axis=0) & ~is_constant | [c.is_binary for c in columns]
        mean, scale = spread(x)
        ranges = np.ptp([column.feature.bounds for column in columns], axis=1)
        scale = np.where(is_constant & (ranges > 0) & (ranges < _FAR), ranges / 2, scale)
        moments.mean, moments.var = np.where(is_flag, 0, mean), np.where(is_flag, 1, scale**2)
        moments.count = np.where(is_flag | frozen, _FROZEN_COUNT, len(x))

    def start_rewards(self, rewards: Floats, lengths: Ints) -> None:
        """From those of some episodes. Only while all episodes are equally long is a constant in
        the rewards without meaning: otherwise it is the price or the prize of lasting.
        """
        if not self._standardises_rewards:
            return

        def units(shift: float, length: int | None) -> RewardUnits:
            size = math.sqrt(np.mean((rewards - shift) ** 2))
            return RewardUnits(shift, size / self._reward_size or 1.0, length)

        self.reward_units = [units(0.0, None)]
        # Rewards that never vary are those of a goal that has not been reached yet.
        if np.ptp(lengths) == 0 and np.ptp(rewards) > 0:
            self.reward_units.insert(0, units(float(rewards.mean()), int(lengths[0])))

    @property
    def statistics(self) -> tuple[Floats, Floats]:
        """The mean and scale that the network's inputs are standardised with."""
        if not self.norm_obs:
            return np.zeros(len(self._schema.columns)), np.ones(len(self._schema.columns))
        assert not isinstance(self.obs_rms, dict)
        return self.obs_rms.mean, np.sqrt(self.obs_rms.var + self.epsilon)

    def step_async(self, actions: Any) -> None:
        if self.action_scales is not None:
            centre, half = self.action_scales
            actions = centre + half * actions.reshape(len(actions), -1)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        step = super().step_wait()
        if (length := self.reward_units[0].length) is not None and any(
            info["episode"]["l"] != length for info in step[3] if "episode" in info
        ):
            del self.reward_units[0]  # A replay buffer holds raw rewards, so it follows at once.
        return step

    def _update_reward(self, reward: Any) -> None:
        super()._update_reward(self._standard(reward))

    def normalize_reward(self, reward: Any) -> Any:
        return super().normalize_reward(self._standard(reward))

    def _standard(self, reward: Any) -> Any:
        shift, scale, _ = self.reward_units[0]
        return (reward - shift) / scale

    def pickled(self) -> bytes:
        """As SB3's own `VecNormalize`, which is all that a reader of the statistics needs."""
        plain = object.__new__(VecNormalize)
        vars(plain).update({name: vars(self)[name] for name in self._plain_attributes})
        return pickle.dumps(plain)
