"""`--frame-stack`: the last few observations as one, oldest first."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from treepolicy.environments.adapter import Env
from treepolicy.environments.packages import without_mission
from treepolicy.environments.spaces import Space, members_of

MAX_FRAMES = 1_024


class FrameStack(gym.ObservationWrapper[Any, Any, Any]):
    """An episode starts after frames of zeros, as in Stable-Baselines3's `VecFrameStack`.

    Gymnasium's own pads with a Box's bound where 0 lies outside it. The keys in `unstacked` keep
    only their latest value.
    """

    def __init__(self, env: Env, stack_size: int, unstacked: Collection[str] = ()) -> None:
        super().__init__(env)
        self.stack_size, frame = stack_size, without_mission(env)
        members = members_of(frame)
        stacks = {k: _stack_of(one, stack_size) for k, one in members.items() if k not in unstacked}
        self._empty = {
            key: getattr(stack, "start", np.zeros(stack.shape or (), stack.dtype))
            for key, stack in stacks.items()
        }
        self._is_tuple = isinstance(frame, spaces.Tuple)
        self._unstacked = members.keys() - stacks.keys()
        if isinstance(frame, spaces.Dict):
            self.observation_space = spaces.Dict(list((members | stacks).items()))  # type: ignore[arg-type]
        else:
            self.observation_space = stacks.get(None, spaces.Tuple(stacks.values()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._frames = {key: empty.copy() for key, empty in self._empty.items()}
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        stacks = {key: observation[key] for key in self._unstacked}
        for key, frames in self._frames.items():
            frames[:-1] = frames[1:]
            frames[-1] = observation if key is None else observation[key]
            stacks[key] = frames.copy()
        return tuple(stacks.values()) if self._is_tuple else stacks.get(None, stacks)


def _stack_of(frame: Space, size: int) -> Space:
    stack = batch_space(frame, size)
    if not isinstance(frame, spaces.Box):
        return stack
    low, high = np.array([frame.low] * size), np.array([frame.high] * size)
    low[:-1], high[:-1] = np.minimum(low[:-1], 0), np.maximum(high[:-1], 0)
    return spaces.Box(low, high, dtype=low.dtype.type)


FRAME_STACKS = (FrameStack, gym.wrappers.FrameStackObservation)
