"""The forms in which a user's network may take a batch of observations."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from treepolicy.environments.members import Space
from treepolicy.environments.minigrid import without_mission
from treepolicy.environments.task import Task


def observation_space(task: Task) -> Space:
    """A network saw the environment's own observation, whatever a description makes of it."""
    with task.environment.make() as env:
        space = without_mission(env)
    return copy.deepcopy(space)


def parts(space: Space, observations: Any) -> dict[Any, NDArray[Any]]:
    """A batched array for each key of a Dict or place of a Tuple, or else for the key None."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {None: np.asarray(observations)}
    keys: Any = space.spaces if isinstance(space, spaces.Dict) else range(len(space))
    if isinstance(observations, Mapping | tuple):  # As a vector environment gives them.
        return {key: np.asarray(observations[key]) for key in keys}
    return {key: np.array([one[key] for one in observations]) for key in keys}


def joined(space: Space, observations: Sequence[Any]) -> NDArray[Any]:
    """Each observation's numbers in one row."""
    return np.hstack([part.reshape(len(part), -1) for part in parts(space, observations).values()])


def one_hot(space: Space, observations: Sequence[Any]) -> NDArray[Any]:
    """As `joined`, with the discrete parts encoded as Gymnasium's `flatten` does."""
    members: Any = space
    return np.hstack(
        [
            np.array([spaces.flatten(space if key is None else members[key], one) for one in part])
            for key, part in parts(space, observations).items()
        ]
    )
