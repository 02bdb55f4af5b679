"""From a Gymnasium action space to its heads with default names, or to a refusal."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from treepolicy.environments.members import Space, bound_of, members_of, sizes_of
from treepolicy.errors import UnsupportedError
from treepolicy.policy import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
    Part,
)
from treepolicy.policy.heads import default_action_name

_KINDS: dict[type, Any] = {
    spaces.Discrete: "discrete",
    spaces.MultiDiscrete: "multi_discrete",
    spaces.MultiBinary: "multi_binary",
    spaces.Box: "box",
}


def actions_of(space: Space) -> Actions:
    """A head is named after its key in a Dict, or else after its place among all the numbers."""
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        return DiscreteActions.named(map(default_action_name, values), values.start)
    heads: list[Head] = []
    parts = []
    for key, member in members_of(space).items():
        kind, shape = _kind(member, space), member.shape or ()
        first = sum(head.size for head in heads)
        names = [default_action_name(first + place) for place in range(math.prod(shape))]
        if isinstance(key, str):
            names = Part(shape, key).default_names(key)
        heads += _heads(member, names)
        parts.append(ActionPart(kind, shape, key if isinstance(space, spaces.Dict) else None))
    if isinstance(space, spaces.Box):
        return heads[0]
    if isinstance(space, spaces.Dict):
        return MultiActions(tuple(heads), "dict", tuple(parts))
    is_tuple = isinstance(space, spaces.Tuple)
    return MultiActions(tuple(heads), "tuple" if is_tuple else "array", tuple(parts))


def _kind(member: Space, whole: Space) -> Any:
    kind = next((kind for base, kind in _KINDS.items() if isinstance(member, base)), None)
    if kind is None or (kind == "box" and not np.issubdtype(member.dtype, np.floating)):
        raise UnsupportedError(
            f"The actions are {whole}, but a leaf holds choices and linear controllers. Wrap the "
            "environment so that its actions are Discrete, MultiDiscrete, MultiBinary or a Box of "
            "floats, alone or in one flat Tuple or Dict."
        )
    return kind


def _heads(space: Space, names: list[str]) -> Sequence[Head]:
    if isinstance(space, spaces.Box):
        head = ContinuousActions(
            names=tuple(names),
            rule="clip",
            low=tuple(map(bound_of, space.low.flat)),
            high=tuple(map(bound_of, space.high.flat)),
            shape=None if len(space.shape) == 1 else space.shape,
            dtype="float64" if space.dtype == np.float64 else "float32",
        )
        return [head]
    if isinstance(space, spaces.MultiBinary):
        return [DiscreteActions(("off", "on"), (0, 1), name=name) for name in names]
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    starts = np.ravel(space.start).tolist()
    values = (range(a, a + size) for a, size in zip(starts, sizes_of(space), strict=True))
    return [
        DiscreteActions(tuple(map(str, own)), tuple(own), name=name)
        for name, own in zip(names, values, strict=True)
    ]
