"""Which actions an environment allows, read one way and checked."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.policy import MASK_KEY as MASK_KEY
from treepolicy.policy import DiscreteActions, Floats

Masks = NDArray[np.bool_]

MASK_METHOD = "action_masks"
NO_MASK = (
    "Action masks need a method action_masks(), or 'action_mask' in the observation or the info "
    "of reset() and step(), and the environment has neither."
)
_MOST_REMEMBERED = 4_096


def offers_masks(env: gym.Env[Any, Any]) -> bool:
    """In a way that binds. One in `info` may be only a hint, as Taxi's is."""
    has_choices = not isinstance(env.action_space, gym.spaces.Box)
    return has_choices and (mask_method(env) is not None or _observes_mask(env))


def mask_method(env: gym.Env[Any, Any]) -> Any:
    method = env.has_wrapper_attr(MASK_METHOD) and env.get_wrapper_attr(MASK_METHOD)
    return method if callable(method) else None


def _observes_mask(env: gym.Env[Any, Any]) -> bool:
    space = env.observation_space
    return isinstance(space, gym.spaces.Dict) and MASK_KEY in space.spaces


def maskable_actions(space: gym.spaces.Space[Any]) -> DiscreteActions:
    """In the environment's order, which is that of its masks."""
    if not isinstance(space, gym.spaces.Discrete):
        raise UnsupportedError(
            f"An action mask needs Discrete actions, and these are {space}. Wrap the environment "
            "to give it those, or add --no-action-mask to play without its masks."
        )
    return DiscreteActions.named(map(str, range(int(space.n))))


def masked(scores: Floats, masks: Any) -> Floats:
    """Rows of scores, in which a forbidden action is just below the worst that is allowed.

    With -inf there, its state would weigh more than all the others in a student's fit.
    """
    if masks is None:
        return scores
    worst = np.where(masks, scores, np.inf).min(axis=-1, keepdims=True)
    return np.where(masks, scores, np.nextafter(worst - 1, -np.inf))


class ActionMask(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the mask by method and in `info`. After an episode's end it allows everything."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._actions = maskable_actions(env.action_space)
        self._mask = self._everything = np.ones(len(self._actions.names), bool)
        self._is_observed = _observes_mask(env)
        self._checked: dict[tuple[str, bytes], Masks] = {}

    def action_masks(self) -> Masks:
        return self._mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._method = mask_method(self.env)  # A single simulator may have been opened again.
        self._mask = self._read(observation, info)
        return observation, {**info, MASK_KEY: self._mask}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._mask = self._everything if terminated or truncated else self._read(observation, info)
        return observation, reward, terminated, truncated, {**info, MASK_KEY: self._mask}

    def _read(self, observation: Any, info: dict[str, Any]) -> Masks:
        holder = observation if self._is_observed else info
        given = self._method() if self._method else holder.get(MASK_KEY)
        if given is None:
            raise InputError(NO_MASK)
        given = np.asarray(given)
        if self._is_observed and given.shape[1:] == self._mask.shape:  # A stack of frames.
            given = given[-1]
        # Checking one takes longer than many a step.
        if (key := (given.dtype.char, given.tobytes())) not in self._checked:
            if len(self._checked) > _MOST_REMEMBERED:
                self._checked.clear()
            self._checked[key] = self._actions.allowed(given.flatten())
        return self._checked[key]
