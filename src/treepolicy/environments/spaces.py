"""From Gymnasium spaces to a `Schema` with default names, or to a refusal."""

import math
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from treepolicy.errors import PolicyError, UnsupportedError
from treepolicy.graph import Actions, ContinuousActions, DiscreteActions, Feature, Part, Schema
from treepolicy.graph.features import Kind
from treepolicy.graph.heads import default_action_name

Space = spaces.Space[Any]

MAX_ARRAY_SIZE = 4_096
MAX_CATEGORIES = 10_000

# Environments write "unbounded" as infinity or as the largest float32.
_UNBOUNDED_FROM = 1e30
# Version 0.1 had these two the wrong way round.
_LANDER_LEGS = {"left_leg_contact", "right_leg_contact"}


def schema_of_spaces(
    observation_space: Space, action_space: Space, *, is_symbolic: bool = False
) -> Schema:
    """`is_symbolic` says that what is declared as an image holds codes, and not pixels."""
    actions, members = _actions(action_space), members_of(observation_space)
    parts: list[Part] = []
    features: list[Feature] = []
    for key, space in members.items():
        part = Part(space.shape or (), key if isinstance(observation_space, spaces.Dict) else None)
        stem = "state" if isinstance(observation_space, spaces.Discrete) else "obs"
        name = key if isinstance(key, str) else stem + ("" if key is None else str(key))
        _check_readable(space, name, is_symbolic=is_symbolic)
        parts.append(part)
        features += _features(space, part.default_names(name))
    if None in members:
        return Schema(tuple(features), actions, "array", tuple(parts))
    is_dict = isinstance(observation_space, spaces.Dict)
    return Schema(tuple(features), actions, "dict" if is_dict else "tuple", tuple(parts))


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
        f"The observation has the key {key!r:.60}, which a policy file cannot hold. "
        "Use text or whole numbers as keys."
    )


def is_declared_as_image(space: Space) -> bool:
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) >= 2
        and space.dtype == np.uint8
        and space.high.max() == 255
    )


def _check_readable(space: Space, name: str, *, is_symbolic: bool) -> None:
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise UnsupportedError(
            f"A {type(space).__name__} space as '{name}' has no fixed list of numbers for rules to "
            "read. Use Box, Discrete, MultiDiscrete or MultiBinary, alone or in one flat Tuple or "
            "Dict; gymnasium.wrappers.FlattenObservation flattens nested ones."
        )
    shape = space.shape or ()
    if (is_declared_as_image(space) and not is_symbolic) or math.prod(shape) > MAX_ARRAY_SIZE:
        raise UnsupportedError(
            f"The observation '{name}' of shape {shape} is an image, or has more than "
            f"{MAX_ARRAY_SIZE:,} numbers. Rules over pixels cannot be read: wrap the environment "
            "so that it gives a few meaningful features."
        )
    if (count := sum(_sizes(space))) > MAX_CATEGORIES:
        raise UnsupportedError(
            f"'{name}' has {count:,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Declare it as a Box to treat it as a number."
        )


def _sizes(space: Space) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def _features(space: Space, names: list[str]) -> tuple[Feature, ...]:
    if isinstance(space, spaces.MultiBinary):
        return tuple(Feature(name, kind="flag") for name in names)
    if isinstance(space, spaces.Box):
        bounds = zip(names, space.low.flat, space.high.flat, strict=True)
        kind: Kind = "integer" if np.issubdtype(space.dtype, np.integer) else "number"
        return tuple(
            Feature(n, kind=kind, low=_bound(low), high=_bound(high)) for n, low, high in bounds
        )
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return tuple(map(Feature.numbered, names, _sizes(space), np.ravel(space.start).tolist()))


def _bound(value: Any) -> float | None:
    return float(value) if abs(float(value)) < _UNBOUNDED_FROM else None


def _actions(space: Space) -> Actions:
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        return DiscreteActions.named(map(default_action_name, values), values.start)
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UnsupportedError(
            f"The actions are {space}, but a leaf holds one choice or one linear controller. "
            "Wrap the environment so that its actions are Discrete, or a Box of floats."
        )
    low, high = (tuple(map(_bound, bound.flat)) for bound in (space.low, space.high))
    return ContinuousActions(
        names=tuple(map(default_action_name, range(len(low)))),
        rule="clip",
        low=low,
        high=high,
        shape=None if len(space.shape) == 1 else space.shape,
        dtype="float64" if space.dtype == np.float64 else "float32",
    )


def check_fits(schema: Schema, needed: Schema, *, policy: str = "The policy", env: str) -> None:
    """Refuse a policy whose observations or actions are not the environment's."""
    sizes, needed_sizes = (
        {s.features[source].name: digit.size for source, digit in s.digits.items()}
        for s in (schema, needed)
    )
    schema, needed = schema.undecoded, needed.undecoded
    if _observations(schema) != _observations(needed) or any(
        ours.categories and not (ours.inferred or theirs.inferred) and ours.bounds != theirs.bounds
        for ours, theirs in zip(schema.features, needed.features, strict=True)
    ):
        problem = f"it reads {_summary(schema)}, but {env} gives {_summary(needed)}"
    elif sizes.keys() == needed_sizes.keys() and sizes != needed_sizes:
        problem = f"its digits have the sizes {sizes}, but those of {env} have {needed_sizes}"
    elif not schema.actions.fits(needed.actions):
        problem = f"it takes {schema.actions}, but {env} has {needed.actions}"
    else:
        ours, theirs = _places(schema), _places(needed)
        moved = [key[1] for key, place in ours.items() if theirs.get(key, place) != place]
        if set(moved) == _LANDER_LEGS and env.startswith("LunarLander"):
            warnings.warn(
                f"{policy} calls the lander's right leg left_leg_contact, and the reverse, as "
                "version 0.1 did. It acts as it always has. To correct the names, swap them "
                "everywhere in its file.",
                stacklevel=2,
            )
        elif moved:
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
