"""From Gymnasium spaces to a `Schema` with default names, and whether a policy fits one."""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.policy import (
    MASK_KEY,
    ActionPart,
    Actions,
    DiscreteActions,
    Feature,
    Head,
    MultiActions,
    Part,
    Schema,
)
from treepolicy.policy.heads import default_action_name
from treepolicy.policy.heads.continuous import box_bounds
from treepolicy.policy.heads.multi import KINDS

Space = spaces.Space[Any]

MAX_ARRAY_SIZE = 4_096
MAX_CATEGORIES = 10_000
_MULTI_SPACES: dict[type, Any] = {
    spaces.MultiDiscrete: "multi_discrete",
    spaces.MultiBinary: "multi_binary",
}

LARGEST = float(np.finfo(np.float32).max)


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
    return Schema(tuple(features), actions, _container(observation_space), tuple(parts))


def _container(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return "dict"
    return "tuple" if isinstance(space, spaces.Tuple) else "array"


def is_declared_as_image(space: Space) -> bool:
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) >= 2
        and space.dtype == np.uint8
        and space.high.max() == 255
    )


def _check_readable(space: Space, name: str, *, is_symbolic: bool) -> None:
    if not isinstance(space, (spaces.Box, spaces.Discrete, *_MULTI_SPACES)):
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


def _features(space: Space, names: list[str]) -> tuple[Feature, ...]:
    if isinstance(space, spaces.MultiBinary):
        return tuple(Feature(name, kind="flag") for name in names)
    if isinstance(space, spaces.Box):
        kind: Any = "number" if space.low.dtype.kind == "f" else "integer"
        dtype: Any = {"e": "float32", "f": "float32", "d": "float64"}.get(space.low.dtype.char)
        return tuple(
            Feature(name, kind=kind, low=low, high=high, dtype=dtype)
            for name, low, high in zip(names, *box_bounds(space), strict=True)
        )
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return tuple(map(Feature.numbered, names, _sizes(space), np.ravel(space.start).tolist()))


def actions_of(space: Space) -> Actions:
    """A head is named after its key in a Dict, or else after its place among all the numbers."""
    heads: list[Head] = []
    parts = []
    for key, member in members_of(space).items():
        shape, first = member.shape or (), sum(head.size for head in heads)
        names = [default_action_name(first + place) for place in range(math.prod(shape))]
        if isinstance(key, str):
            names = Part(shape, key).default_names(key)
        if not (own := _heads(member, names)):
            raise UnsupportedError(
                f"The actions are {space}, but a leaf holds choices and linear controllers. Wrap "
                "the environment so that its actions are Discrete, MultiDiscrete, MultiBinary or "
                "a Box, alone or in one flat Tuple or Dict."
            )
        heads += own
        kinds = (kind for base, kind in _MULTI_SPACES.items() if isinstance(member, base))
        kind = next(kinds, own[0].parts[0].space)
        parts.append(ActionPart(kind, shape, key if isinstance(space, spaces.Dict) else None))
    if isinstance(space, (spaces.Tuple, spaces.Dict, *_MULTI_SPACES)):
        return MultiActions(tuple(heads), _container(space), tuple(parts))
    if type(head := heads[0]) is DiscreteActions:  # Alone, it is the choices that are numbered.
        return DiscreteActions(tuple(map(default_action_name, head.values)), head.values)
    return head


def _heads(space: Space, names: list[str]) -> list[Head]:
    """Of the kinds that declare a space the last is asked first, since its space may be a Box."""
    if isinstance(space, spaces.MultiBinary):
        return [DiscreteActions(("off", "on"), (0, 1), name=name) for name in names]
    if isinstance(space, spaces.MultiDiscrete):
        entries = _features(space, names)
        return [DiscreteActions.named(one.categories, one.start, one.name) for one in entries]
    for kind in reversed(KINDS.values()):
        if "of_space" in vars(kind) and (head := kind.of_space(space, tuple(names))):
            return [head]
    return []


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


def _sizes(space: Space) -> list[int]:
    """How many values each of its numbered choices has."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def without_mask(schema: Schema) -> Schema:
    """Without the part of a Dict that is the mask of the actions, if there is any other."""
    if len(schema.parts) < 2 or all(part.key != MASK_KEY for part in schema.parts):
        return schema
    groups = zip(schema.entries, locations(schema), strict=True)
    features = tuple(f for group, (key, _) in groups if key != MASK_KEY for f in group)
    parts = tuple(part for part in schema.parts if part.key != MASK_KEY)
    return dataclasses.replace(schema, features=features, parts=parts, signals=())


def locations(schema: Schema) -> list[tuple[str | int, int]]:
    """For each entry, the key or the place of its array, and its place in that."""
    return [
        (place if part.key is None else part.key, index)
        for place, part in enumerate(schema.parts)
        for index in range(math.prod(part.shape))
    ]


def check_fits(schema: Schema, needed: Schema, *, policy: str = "The policy", env: str) -> None:
    """Refuse a policy whose observations or actions are not the environment's, in its order."""
    schema, needed = without_mask(schema), without_mask(needed)
    sizes, needed_sizes = (
        {s.features[source].name: digit.size for source, digit in s.digits.items()}
        for s in (schema, needed)
    )
    schema, needed = schema.undecoded, needed.undecoded
    places = _places(needed)
    moved = [key[1] for key, place in _places(schema).items() if places.get(key, place) != place]
    if (schema.container, locations(schema)) != (needed.container, locations(needed)) or any(
        ours.categories and not (ours.inferred or theirs.inferred) and ours.bounds != theirs.bounds
        for ours, theirs in zip(schema.features, needed.features, strict=True)
    ):
        problem = f"it reads {_summary(schema)}, but {env} gives {_summary(needed)}"
    elif sizes.keys() == needed_sizes.keys() and sizes != needed_sizes:
        problem = f"its digits have the sizes {sizes}, but those of {env} have {needed_sizes}"
    elif not schema.actions.fits(needed.actions):
        problem = f"it takes {schema.actions}, but {env} has {needed.actions}"
    elif crossed := _crossed_shapes(schema, needed):
        problem = (
            "it reads an array of shape {}, but {env} gives {}, whose numbers are in another order"
        ).format(*crossed, env=env)
    elif moved:
        problem = f"it has {', '.join(moved)} in other places, and cannot be matched by name"
    else:
        return
    raise PolicyError(f"{policy} does not fit {env}: {problem}. Check --env and --env-kwargs.")


def _crossed_shapes(schema: Schema, needed: Schema) -> list[tuple[int, ...]]:
    """As where SB3 has joined frames along their last axis. A flat array fits any shape."""
    for ours, theirs in zip(schema.parts, needed.parts, strict=True):
        is_matrix = sum(length > 1 for length in ours.shape) > 1 and len(theirs.shape) > 1
        if is_matrix and ours.shape[-1] != theirs.shape[-1]:
            return [ours.shape, theirs.shape]
    return []


def _places(schema: Schema) -> dict[tuple[str, str], int]:
    """Without default names, such as obs_3, which say nothing once frames are stacked."""
    names = enumerate(zip(schema.features, schema.default_names, strict=True))
    places = {("feature", f.name): place for place, (f, default) in names if f.name != default}
    return places | {("action", name): at for name, at in schema.actions.places.items()}


def _summary(schema: Schema) -> str:
    text = f"{len(schema.features)} features"
    if categories := sum(len(feature.categories) for feature in schema.features):
        text += f" with {categories} categories"
    if schema.container == "dict":
        return f"{text} under the keys {[part.key for part in schema.parts]}"
    return text + (" in a tuple" if schema.container == "tuple" else "")


def check_magnitudes(x: ArrayLike, schema: Schema) -> None:
    """`x` is one encoded observation, or rows of them."""
    sizes = np.abs(np.atleast_2d(x)).max(axis=0, initial=0)
    if sizes.max(initial=0) > LARGEST:
        raise InputError(
            f"The observation '{schema.column_names[sizes.argmax()]}' reached {sizes.max():.3g}, "
            f"which is too large to learn from (the limit is {LARGEST:.2g}). If the simulation "
            "diverges, end the episode sooner; otherwise rescale it."
        )
