"""From Gymnasium spaces to a `Schema` with default names, or to a refusal."""

import math
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from treepolicy.errors import PolicyError, UnsupportedError
from treepolicy.graph import Actions, ContinuousActions, DiscreteActions, Feature, Part, Schema
from treepolicy.graph.schema import Kind

Space = spaces.Space[Any]

MAX_ARRAY_SIZE = 4_096
MAX_CATEGORIES = 10_000

# Environments write "unbounded" as infinity or as the largest float32.
_UNBOUNDED_FROM = 1e30


def schema_of_spaces(observation_space: Space, action_space: Space) -> Schema:
    actions = _actions(action_space)
    if isinstance(observation_space, spaces.Dict):
        members = {str(key): space for key, space in observation_space.spaces.items()}
    elif isinstance(observation_space, spaces.Tuple):
        members = {f"obs{index}": space for index, space in enumerate(observation_space.spaces)}
    else:
        name = "state" if isinstance(observation_space, spaces.Discrete) else "obs"
        features = _features(observation_space, name)
        return Schema(features, actions, "array", (Part(observation_space.shape or ()),))
    is_dict = isinstance(observation_space, spaces.Dict)
    features = tuple(f for name, space in members.items() for f in _features(space, name))
    parts = tuple(Part(s.shape or (), name if is_dict else None) for name, s in members.items())
    return Schema(features, actions, "dict" if is_dict else "tuple", parts)


def _features(space: Space, name: str) -> tuple[Feature, ...]:
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UnsupportedError(
            f"A {type(space).__name__} space as '{name}' has no fixed list of numbers for rules to "
            "read. Use Box, Discrete, MultiDiscrete or MultiBinary, alone or in one flat Tuple or "
            "Dict; gymnasium.wrappers.FlattenObservation flattens nested ones."
        )
    shape = space.shape or ()
    is_image = (
        len(shape) >= 2
        and isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and space.high.max() == 255
    )
    if is_image or math.prod(shape) > MAX_ARRAY_SIZE:
        raise UnsupportedError(
            f"The observation '{name}' of shape {shape} is an image, or has more than "
            f"{MAX_ARRAY_SIZE:,} numbers. Rules over pixels cannot be read: wrap the environment "
            "so that it gives a few meaningful features."
        )
    names = ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]
    names = [name] if len(names) == 1 else names
    if isinstance(space, spaces.MultiBinary):
        return tuple(Feature(name, kind="flag") for name in names)
    if isinstance(space, spaces.Box):
        bounds = zip(names, space.low.flat, space.high.flat, strict=True)
        kind: Kind = "integer" if np.issubdtype(space.dtype, np.integer) else "number"
        return tuple(
            Feature(n, kind=kind, low=_bound(low), high=_bound(high)) for n, low, high in bounds
        )
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    if sum(sizes) > MAX_CATEGORIES:
        raise UnsupportedError(
            f"'{name}' has {sum(sizes):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Declare it as a Box to treat it as a number."
        )
    return tuple(
        Feature(
            n, kind="category", categories=tuple(map(str, range(start, start + size))), start=start
        )
        for n, size, start in zip(names, sizes, np.ravel(space.start).tolist(), strict=True)
    )


def _bound(value: Any) -> float | None:
    return float(value) if abs(float(value)) < _UNBOUNDED_FROM else None


def _actions(space: Space) -> Actions:
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        names = (f"action_{value}".replace("-", "minus_") for value in values)
        return DiscreteActions.named(names, values.start)
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UnsupportedError(
            f"The actions are {space}, but a leaf holds one choice or one linear controller. "
            "Wrap the environment so that its actions are Discrete, or a Box of floats."
        )
    low, high = (tuple(map(float, bound.flat)) for bound in (space.low, space.high))
    is_bounded = max(map(abs, low + high)) < _UNBOUNDED_FROM
    return ContinuousActions(
        names=tuple(f"action_{index}" for index in range(len(low))),
        rule="clip" if is_bounded else "identity",
        low=low if is_bounded else None,
        high=high if is_bounded else None,
        shape=None if len(space.shape) == 1 else space.shape,
        dtype="float64" if space.dtype == np.float64 else "float32",
    )


def check_fits(schema: Schema, needed: Schema, *, policy: str = "The policy", env: str) -> None:
    """Refuse a policy whose observations or actions are not the environment's."""
    if _observations(schema) != _observations(needed) or any(
        ours.categories and ours.bounds != theirs.bounds
        for ours, theirs in zip(schema.features, needed.features, strict=True)
    ):
        problem = f"it reads {_summary(schema)}, but {env} gives {_summary(needed)}"
    elif not schema.actions.fits(needed.actions):
        problem = f"it takes {schema.actions}, but {env} has {needed.actions}"
    else:
        ours, theirs = _places(schema), _places(needed)
        if moved := [key[1] for key, place in ours.items() if theirs.get(key, place) != place]:
            warnings.warn(
                f"{policy} has {', '.join(moved)} in other places than {env} has. Features and "
                "actions are matched by place, not by name: check their order.",
                stacklevel=2,
            )
        return
    raise PolicyError(f"{policy} does not fit {env}: {problem}. Check --env and --env-kwargs.")


def _places(schema: Schema) -> dict[tuple[str, str], int]:
    places = {("feature", feature.name): place for place, feature in enumerate(schema.features)}
    return places | {("action", name): at for name, at in schema.actions.places.items()}


def _observations(schema: Schema) -> object:
    return schema.container, [(part.key, math.prod(part.shape)) for part in schema.parts]


def _summary(schema: Schema) -> str:
    text = f"{len(schema.features)} features"
    if categories := sum(len(feature.categories) for feature in schema.features):
        text += f" with {categories} categories"
    if schema.container == "dict":
        return f"{text} under the keys {[part.key for part in schema.parts]}"
    return text + (" in a tuple" if schema.container == "tuple" else "")
