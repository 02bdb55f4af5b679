"""What a description may say, and what that does to a schema."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from treepolicy.documents import Document, read_mapping, validate
from treepolicy.environments.adapter import Env
from treepolicy.environments.spaces import MAX_CATEGORIES
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Actions, Feature, Schema, Signal
from treepolicy.policy.features import Kind, frame_name, split_frame_name, whole_entry
from treepolicy.policy.signals.scope import with_constants

DescriptionLike = PathLike | Mapping[str, Any]

_BARE_NAME = pydantic.BeforeValidator(lambda v: v if isinstance(v, dict) else {"name": v})
_BARE_EXPRESSION = pydantic.BeforeValidator(
    lambda v: v if isinstance(v, dict) else {"expression": v}
)


class Named(Document):
    name: str
    unit: str = ""


class Bounded(Named):
    low: float | None = None
    high: float | None = None


class ActionDescription(Bounded):
    """`choices` names the values of one head among several."""

    choices: tuple[str, ...] = ()


class SignalDescription(Document):
    expression: str
    unit: str = ""


class DigitDescription(Named):
    """`size` is how many values it takes, or an attribute of the environment that says so."""

    size: Annotated[int, pydantic.Field(ge=1, le=MAX_CATEGORIES)] | str | None = None
    kind: Literal["integer", "flag", "category"] | None = None
    categories: tuple[str, ...] = ()
    exclude: bool = False


class FeatureDescription(Bounded):
    kind: Kind | None = None
    categories: tuple[str, ...] = ()
    exclude: bool = False
    digits: tuple[DigitDescription, ...] = ()


class Simulation(Document):
    """The episodes of an FMU. It speaks of variables by the FMU's own names."""

    step_seconds: pydantic.PositiveFloat
    steps: pydantic.PositiveInt
    act: tuple[str, ...] = ()
    observe: tuple[str, ...] = ()
    draw: dict[str, str] = {}
    reward: str
    metrics: dict[str, str] = {}
    end_when: str = "0"


class Description(Document):
    features: tuple[Annotated[FeatureDescription, _BARE_NAME], ...] = ()
    actions: tuple[Annotated[ActionDescription, _BARE_NAME], ...] = ()
    constants: dict[str, float] = {}
    signals: dict[str, Annotated[SignalDescription, _BARE_EXPRESSION]] = {}
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    best_return: float | None = None
    step_seconds: pydantic.PositiveFloat | None = None
    simulation: Simulation | None = None
    _source: str = ""  # What to call it in an error.

    @classmethod
    def read(cls, given: DescriptionLike | None, source: str = "describe") -> Self:
        """A file is its own `source`."""
        source = source if isinstance(given, Mapping | None) else str(given)
        description = validate(cls, read_mapping(given), source=source)
        description._source = source
        return description

    def applied(self, schema: Schema, env: Env | None = None, **changes: Any) -> Schema:
        """`schema` has no signals yet, since they are written in the names that this gives."""
        try:
            return _applied(self.model_copy(update=changes), schema, env)
        except InputError as error:
            raise InputError(f"{self._source}: {error}") from error


def _applied(description: Description, schema: Schema, env: Env | None) -> Schema:
    listed = description.features
    features = _listed(listed, schema, env) if listed else list(schema.features)
    named = unhidden(schema, features)
    for verb, names in (("include", description.include), ("exclude", description.exclude)):
        for name in names:
            for place in _places(name, named, verb):
                features[place] = replace(features[place], excluded=verb == "exclude")
    actions = _named_actions(description.actions, schema.actions)
    signals = tuple(Signal(name, s.expression, s.unit) for name, s in description.signals.items())
    if signals and description.constants:
        signals = with_constants(signals, features, actions, description.constants)
    return replace(
        schema,
        features=tuple(features),
        actions=actions,
        signals=signals,
        step_seconds=description.step_seconds or schema.step_seconds,
    )


def unhidden(schema: Schema, features: Sequence[Feature]) -> Schema:
    """For naming alone: without signals, and with the first of these features included.

    Where rules read only signals, no schema can hold the exclusions without them.
    """
    first = replace(features[0], excluded=False)
    return replace(schema, features=(first, *features[1:]), signals=())


def _named_actions(listed: Sequence[ActionDescription], actions: Actions) -> Actions:
    if not listed:
        return actions
    if not actions.is_composite and any(one.choices for one in listed):
        raise InputError(
            "`choices` is for one of several heads. Name the choices of a Discrete action "
            "directly, as in `actions: [off, on]`."
        )
    _check_count("actions", len(listed), len(actions.names))
    if actions.container == "dict":
        check_order(listed, actions.names, "the Dict")
    actions = actions.renamed(tuple(a.name for a in listed), tuple(a.unit for a in listed))
    heads = list(actions.heads)
    for one, output in zip(listed, actions.outputs, strict=False):
        if one.low not in (None, output.low) or one.high not in (None, output.high):
            raise InputError(
                f"'{one.name}' runs from {output.low:g} to {output.high:g}. Only the inputs of an "
                "FMU take other bounds."
            )
        if one.choices and not output.choices:
            raise InputError(f"'{one.name}' is a number, so it has no choices.")
        if one.choices:
            _check_count(f"choices of '{one.name}'", len(one.choices), len(output.choices))
            heads[heads.index(output.head)] = output.head.renamed(one.choices, ())
    return actions.with_heads(heads)


def _places(name: str, schema: Schema, verb: str) -> list[int]:
    """Of the feature in every frame, or of a state's digits."""
    places = [
        place
        for place, feature in enumerate(schema.features)
        for own in (feature.name, feature.digit_of or "")
        if name in (own, split_frame_name(own)[0])
    ] or [
        place for place, entry in enumerate(schema.entry_of) if schema.default_names[entry] == name
    ]
    if not places:
        hint = did_you_mean(name, [feature.name for feature in schema.features])
        raise InputError(f"there is no feature '{name}' to {verb}.{hint}")
    return places


def _listed(listed: Sequence[FeatureDescription], schema: Schema, env: Env | None) -> list[Feature]:
    """A list describes the entries of the observation, or else the digits that it is known by."""
    for groups in (schema.entries, [(feature,) for feature in schema.features]):
        wholes = [whole_entry(group) if len(group) > 1 else group[0] for group in groups]
        frames = [split_frame_name(whole.name) for whole in wholes]
        latest = {name: group for (name, age), group in zip(frames, groups, strict=True) if not age}
        if schema.container == "dict":  # Gymnasium sorts the keys, which few expect.
            for names in ([whole.name for whole in wholes], list(latest)):
                check_order(listed, names, "the Dict")
        if len(listed) == len(groups):
            pairs = zip(groups, listed, strict=True)
            return [f for group, one in pairs for f in _entry(group, one, env)]
        # A list for one frame serves every frame of a stack.
        if len(listed) == len(latest) and latest.keys() == dict(frames).keys():
            pairs = zip(latest.values(), listed, strict=True)
            described = dict(zip(latest, (_entry(*pair, env) for pair in pairs), strict=True))
            each = zip(frames, wholes, strict=True)
            return [f for (name, age), own in each for f in in_frame(described[name], age, own)]
    raise InputError(
        f"it lists {len(listed)} features, but the environment has {len(schema.entries)}."
    )


def _entry(group: tuple[Feature, ...], one: FeatureDescription, env: Env | None) -> list[Feature]:
    if one.digits:
        return _digits(group, one, env)
    return [_described(whole_entry(group) if len(group) > 1 else group[0], one)]


def in_frame(group: Sequence[Feature], age: int, declared: Feature) -> list[Feature]:
    """One entry as it was `age` steps ago. If a stack `declared` it so, it may be a padding 0."""
    (low, high), (least, most) = whole_entry(tuple(group)).bounds, declared.bounds
    if age and least <= 0 <= most and not low <= 0 <= high:
        kind: Kind = "number" if group[0].kind == "number" else "integer"
        ends = {"low": declared.low, "high": declared.high}
        group = [replace(group[0], kind=kind, categories=(), start=0, **ends)]  # type: ignore[arg-type]
    aged = functools.partial(frame_name, age=age)
    return [replace(f, name=aged(f.name), digit_of=f.digit_of and aged(f.digit_of)) for f in group]


def _digits(
    group: tuple[Feature, ...], state: FeatureDescription, env: Env | None
) -> list[Feature]:
    whole, sizes = whole_entry(group), [_size(digit, env) for digit in state.digits]
    if 0 in sizes:  # Only the environment knows, so a finished policy keeps the sizes that it has.
        if len(group) != len(sizes):
            return [replace(whole, name=state.name)]
        sizes = [digit.n_values for digit in group]
    count = math.prod(sizes)
    if whole.kind not in ("category", "integer") or whole.bounds != (0, count - 1):
        raise InputError(
            f"the digits of '{state.name}' make the whole numbers from 0 to {count - 1}, but the "
            "environment declares a {} from {:g} to {:g}.".format(whole.kind, *whole.bounds)
        )
    features = []
    for digit, size in zip(state.digits, sizes, strict=True):
        kind = digit.kind or ("category" if digit.categories else "integer")
        own: Any = {"kind": kind, "exclude": digit.exclude or state.exclude}
        described = FeatureDescription(**digit.model_dump(exclude={"size"}) | own)
        features.append(_described(Feature.numbered(digit.name, size), described, state.name))
    return features


def _size(digit: DigitDescription, env: Env | None) -> int:
    """0 if it takes an environment to tell."""
    size: Any = digit.size or len(digit.categories) or 2 * (digit.kind == "flag")
    if isinstance(size, str):
        if env is None:
            return 0
        size = getattr(env.unwrapped, size, None)
    if not isinstance(size, int | np.integer) or size < 1:
        raise InputError(
            f"the digit '{digit.name}' needs categories, or a size: a whole number, or the name "
            "of an attribute of the environment that holds one."
        )
    return int(size)


def _described(
    feature: Feature, description: FeatureDescription, digit_of: str | None = None
) -> Feature:
    feature = replace(feature, **description.model_dump(include={"low", "high"}, exclude_none=True))
    kind = description.kind or ("category" if description.categories else feature.kind)
    categories, start = description.categories or feature.categories, feature.start
    low, high = feature.bounds
    if feature.kind == "category":
        _check_count(
            f"categories of '{description.name}'", len(categories), len(feature.categories)
        )
        if kind == "flag" and (low, high) != (0, 1):
            raise InputError(
                f"'{description.name}' takes other values than 0 and 1: it is no flag."
            )
    elif kind == "category":
        start = int(feature.low or 0)
    if kind in ("number", "integer") and not feature.is_numeric:
        feature = replace(feature, low=float(low), high=float(high))
    return replace(
        feature,
        name=description.name,
        unit=description.unit or feature.unit,
        kind=kind,
        categories=categories if kind == "category" else (),
        start=start if kind == "category" else 0,
        excluded=description.exclude,
        digit_of=digit_of or feature.digit_of,
        inferred=feature.inferred and description.kind is None and kind == feature.kind,
    )


def check_order(listed: Sequence[Named], names: Sequence[str], owner: str) -> None:
    """A list goes by place, so one of the owner's own names must not land on another's."""
    for one, name in zip(listed, names, strict=True) if len(listed) == len(names) else ():
        if one.name != name and one.name in names:
            raise InputError(
                f"'{one.name}' is listed where {owner} has '{name}'. List them in its order: "
                f"{', '.join(names):.200}."
            )


def _check_count(what: str, described: int, actual: int) -> None:
    if described != actual:
        raise InputError(f"it lists {described} {what}, but the environment has {actual}.")
