"""What a description may say, and what that does to a schema."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from treepolicy.documents import Document
from treepolicy.environments.environment import Env
from treepolicy.environments.members import MAX_CATEGORIES
from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import (
    Actions,
    ContinuousActions,
    DiscreteActions,
    Feature,
    MultiActions,
    Schema,
    Signal,
)
from treepolicy.policy.features import Kind, frame_name, split_frame_name, whole_entry

_BARE_NAME = pydantic.BeforeValidator(lambda v: v if isinstance(v, dict) else {"name": v})
_BARE_EXPRESSION = pydantic.BeforeValidator(
    lambda v: v if isinstance(v, dict) else {"expression": v}
)


class Named(Document):
    name: str
    unit: str = ""


class ActionDescription(Named):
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


class FeatureDescription(Named):
    kind: Kind | None = None
    categories: tuple[str, ...] = ()
    exclude: bool = False
    digits: tuple[DigitDescription, ...] = ()

    def of_frame(self, age: int) -> "FeatureDescription":
        digits = tuple(d.model_copy(update={"name": frame_name(d.name, age)}) for d in self.digits)
        return self.model_copy(update={"name": frame_name(self.name, age), "digits": digits})


class Description(Document):
    features: tuple[Annotated[FeatureDescription, _BARE_NAME], ...] = ()
    actions: tuple[Annotated[ActionDescription, _BARE_NAME], ...] = ()
    signals: dict[str, Annotated[SignalDescription, _BARE_EXPRESSION]] = {}
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    best_return: float | None = None
    step_seconds: pydantic.PositiveFloat | None = None


def apply_description(description: Description, schema: Schema, env: Env | None) -> Schema:
    """`schema` has no signals yet, since they are written in the names that this gives."""
    features = list(schema.features)
    if description.features:
        features = list(_listed(description.features, schema, env))
    # Where rules read only signals, no schema can hold the exclusions without them.
    unhidden = replace(schema, features=_with_the_first_included(features))
    for verb, names in (("include", description.include), ("exclude", description.exclude)):
        for name in names:
            for place in _places(name, unhidden, verb):
                features[place] = replace(features[place], excluded=verb == "exclude")
    signals = (Signal(name, s.expression, s.unit) for name, s in description.signals.items())
    return replace(
        schema,
        features=tuple(features),
        actions=_named_actions(description.actions, schema.actions),
        signals=tuple(signals),
    )


def without_signals(schema: Schema) -> Schema:
    """For naming alone: it may include a feature that `schema` excludes."""
    if not schema.signals:
        return schema
    return replace(schema, features=_with_the_first_included(schema.features), signals=())


def _with_the_first_included(features: Sequence[Feature]) -> tuple[Feature, ...]:
    return replace(features[0], excluded=False), *features[1:]


def _named_actions(listed: Sequence[ActionDescription], actions: Actions) -> Actions:
    if not listed:
        return actions
    if not isinstance(actions, MultiActions) and any(one.choices for one in listed):
        raise InputError(
            "`choices` is for one of several heads. Name the choices of a Discrete action "
            "directly, as in `actions: [off, on]`."
        )
    _check_count("actions", len(listed), len(actions.names))
    if not isinstance(actions, MultiActions):
        return actions.renamed(tuple(a.name for a in listed), tuple(a.unit for a in listed))
    heads = [
        _named_choice(listed[own][0], head)
        if isinstance(head, DiscreteActions)
        else _named_numbers(listed[own], head)
        for head, own in zip(actions.heads, actions.slices, strict=True)
    ]
    return actions.with_heads(heads)


def _named_choice(description: ActionDescription, head: DiscreteActions) -> DiscreteActions:
    choices = description.choices or head.names
    _check_count(f"choices of '{description.name}'", len(choices), len(head.names))
    return replace(head, name=description.name, names=choices)


def _named_numbers(
    listed: Sequence[ActionDescription], head: ContinuousActions
) -> ContinuousActions:
    for description in listed:
        if description.choices:
            raise InputError(f"'{description.name}' is a number, so it has no choices.")
    return head.renamed(tuple(a.name for a in listed), tuple(a.unit for a in listed))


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


def _listed(
    listed: Sequence[FeatureDescription], schema: Schema, env: Env | None
) -> tuple[Feature, ...]:
    """A list describes the entries of the observation, or else the digits that it is known by."""
    if each := _for_each(listed, [group[0].digit_of or group[0].name for group in schema.entries]):
        features: list[Feature] = []
        for group, description in zip(schema.entries, each, strict=True):
            if description.digits:
                features += _digits(group, description, env)
            else:
                features.append(_described(whole_entry(group), description))
        return tuple(features)
    if each := _for_each(listed, [feature.name for feature in schema.features]):
        return tuple(map(_described, schema.features, each))
    raise InputError(
        f"it lists {len(listed)} features, but the environment has {len(schema.entries)}."
    )


def _for_each(
    listed: Sequence[FeatureDescription], names: list[str]
) -> Sequence[FeatureDescription]:
    """Empty if the count is wrong. A list for one frame serves every frame of a stack."""
    if len(listed) == len(names):
        return listed
    frames = list(map(split_frame_name, names))
    latest = [name for name, age in frames if not age]
    if len(listed) != len(latest) or {name for name, _ in frames} != set(latest):
        return ()
    by_name = dict(zip(latest, listed, strict=True))
    return [by_name[name].of_frame(age) for name, age in frames]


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
    return [
        _described(
            Feature.numbered(digit.name, size),
            FeatureDescription(
                name=digit.name,
                unit=digit.unit,
                kind=digit.kind or ("category" if digit.categories else "integer"),
                categories=digit.categories,
                exclude=digit.exclude or state.exclude,
            ),
            digit_of=state.name,
        )
        for digit, size in zip(state.digits, sizes, strict=True)
    ]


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


def _check_count(what: str, described: int, actual: int) -> None:
    if described != actual:
        raise InputError(f"it lists {described} {what}, but the environment has {actual}.")
