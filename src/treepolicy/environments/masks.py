"""`--action-mask`: which actions an environment allows, read one way and checked."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.policy import DiscreteActions, Floats

Masks = NDArray[np.bool_]

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
NO_MASK = (
    "Action masks need a method action_masks(), or info['action_mask'] from reset() and step(), "
    "and the environment has neither."
)


def maskable_actions(space: gym.spaces.Space[Any]) -> DiscreteActions:
    """In the environment's order, which is that of its masks."""
    if not isinstance(space, gym.spaces.Discrete):
        raise UnsupportedError(f"An action mask needs Discrete actions, and these are {space}.")
    return DiscreteActions.named(map(str, range(space.n)))


def masked(scores: Floats, masks: Any) -> Floats:
    """Rows of scores, in which a forbidden action is just below the worst that is allowed.

    With -inf there, its state would weigh more than all the others in a student's fit.
    """
    if masks is None:
        return scores
    worst = np.where(masks, scores, np.inf).min(axis=-1, keepdims=True)
    return np.where(masks, scores, np.nextafter(worst - 1, -np.inf))


class ActionMask(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the mask both ways. Once an episode is over it allows everything, as nothing acts."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._actions = maskable_actions(env.action_space)
        self._mask = self._everything = np.ones(len(self._actions.names), bool)

    def action_masks(self) -> Masks:
        return self._mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        # Looked up each time, since a single simulator may have been opened again.
        has_method = self.env.has_wrapper_attr(MASK_METHOD)
        self._method = self.env.get_wrapper_attr(MASK_METHOD) if has_method else None
        self._mask = self._read(info)
        return observation, {**info, MASK_KEY: self._mask}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._mask = self._everything if terminated or truncated else self._read(info)
        return observation, reward, terminated, truncated, {**info, MASK_KEY: self._mask}

    def _read(self, info: Mapping[str, Any]) -> Masks:
        mask = self._method() if callable(self._method) else info.get(MASK_KEY)
        if mask is None:
            raise InputError(NO_MASK)
        return self._actions.allowed(mask).reshape(self._everything.shape)
