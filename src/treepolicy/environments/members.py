"""What observation and action spaces share: their members, sizes and bounds."""

from typing import Any

import numpy as np
from gymnasium import spaces

from treepolicy.errors import UnsupportedError

Space = spaces.Space[Any]

MAX_CATEGORIES = 10_000
# Environments write "unbounded" as infinity or as the largest float32.
_UNBOUNDED_FROM = 1e30


def members_of(space: Space) -> dict[str | int | None, Space]:
    """A Dict's spaces by key, a Tuple's by place, or any other space under None."""
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    if not isinstance(space, spaces.Dict):
        return {None: space}
    return {_plain_key(key): member for key, member in space.spaces.items()}


def _plain_key(key: object) -> str | int:
    """The equal of an enum's member or a NumPy scalar, which a file can hold."""
    if isinstance(key, str):
        return "".join(key)
    if isinstance(key, int | np.integer):
        return int(key)
    raise UnsupportedError(
        f"A Dict space has the key {key!r:.60}, which a policy file cannot hold. "
        "Use text or whole numbers as keys."
    )


def sizes_of(space: Space) -> list[int]:
    """How many values each of its numbered choices has."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def bound_of(value: Any) -> float | None:
    return float(value) if abs(float(value)) < _UNBOUNDED_FROM else None
