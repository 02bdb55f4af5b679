"""From Gymnasium spaces to a `Schema` with default names, or to a refusal."""

import math
import warnings

import numpy as np
from gymnasium import spaces

from treepolicy.environments.action_spaces import actions_of
from treepolicy.environments.members import MAX_CATEGORIES, Space, bound_of, members_of, sizes_of
from treepolicy.errors import PolicyError, UnsupportedError
from treepolicy.policy import Feature, Part, Schema
from treepolicy.policy.features import Kind

MAX_ARRAY_SIZE = 4_096

# Version 0.1 had these two the wrong way round.
_LANDER_LEGS = {"left_leg_contact", "right_leg_contact"}


def schema_of_spaces(
    observation_space: Space, action_space: Space, *, is_symbolic: bool = False
) -> Schema:
    """`is_symbolic` says that what is declared as an image holds codes, and not pixels."""
    actions, members = actions_of(action_space), members_of(observation_space)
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
    if (count := sum(sizes_of(space))) > MAX_CATEGORIES:
        raise UnsupportedError(
            f"'{name}' has {count:,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Declare it as a Box to treat it as a number."
        )


def _features(space: Space, names: list[str]) -> tuple[Feature, ...]:
    if isinstance(space, spaces.MultiBinary):
        return tuple(Feature(name, kind="flag") for name in names)
    if isinstance(space, spaces.Box):
        bounds = zip(names, space.low.flat, space.high.flat, strict=True)
        kind: Kind = "integer" if np.issubdtype(space.dtype, np.integer) else "number"
        return tuple(
            Feature(n, kind=kind, low=bound_of(low), high=bound_of(high)) for n, low, high in bounds
        )
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return tuple(map(Feature.numbered, names, sizes_of(space), np.ravel(space.start).tolist()))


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
