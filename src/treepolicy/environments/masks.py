"""`--action-mask`: which actions an environment allows, read one way and checked."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from treepolicy.errors import InputError, UnsupportedError

Masks = NDArray[np.bool_]

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
NO_MASK = (
    "--action-mask needs a method action_masks(), or info['action_mask'] from reset() and step(), "
    "and the environment has neither."
)


class MaskLayout:
    """As in sb3-contrib: a flag for each choice of each head, end to end."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        if isinstance(space, spaces.Discrete):
            sizes = [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete):
            sizes = space.nvec.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            sizes = [2] * int(np.prod(space.shape))
        else:
            raise UnsupportedError(
                "--action-mask needs Discrete, MultiDiscrete or MultiBinary actions, and these "
                f"are {space}."
            )
        self.size, self._starts = sum(sizes), np.cumsum([0, *sizes[:-1]])

    def checked(self, mask: Any) -> Masks:
        """A copy. It may come as Gymnasium's tuple, with an array for each head."""
        try:
            values = np.hstack(mask) if isinstance(mask, tuple | list) else np.asarray(mask)
        except ValueError:
            values = np.zeros(0)
        flags = values.ravel().astype(bool)
        if flags.size != self.size or (values.dtype != bool and (flags != values.ravel()).any()):
            raise InputError(
                f"The action mask must hold {self.size} flags, each true or false, 1 or 0, but "
                f"it is {mask!r:.60}."
            )
        self.check_not_empty(flags)
        return flags

    def check_not_empty(self, masks: Masks) -> None:
        if not np.logical_or.reduceat(masks, self._starts, axis=-1).all():
            raise InputError(
                "The action mask is empty: it allows no action. End the episode there, or allow "
                "an action that does nothing."
            )


class ActionMask(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the mask both ways. Once an episode is over it allows everything, as nothing acts."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._layout = MaskLayout(env.action_space)
        self._mask = self._everything = np.ones(self._layout.size, bool)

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
        if callable(self._method):
            return self._layout.checked(self._method())
        if MASK_KEY not in info:
            raise InputError(NO_MASK)
        return self._layout.checked(info[MASK_KEY])
