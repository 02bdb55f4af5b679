"""Names and units, from envs/, then `env.metadata`, then the user's description."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
import pydantic

from treepolicy.documents import Document, read_yaml, validate
from treepolicy.environments import highway, minigrid
from treepolicy.environments.environment import Env, Environment, time_limit
from treepolicy.environments.inheritance import (
    layers_of,
    plain_schema,
    through_wrapper,
    warn_of_running_statistics,
)
from treepolicy.environments.spaces import MAX_CATEGORIES
from treepolicy.environments.task import Task
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.files import PathLike
from treepolicy.graph import Feature, Schema
from treepolicy.graph.schema import Kind, frame_name, split_frame_name, whole_entry
from treepolicy.phrasing import did_you_mean
from treepolicy.resources import data_folder, yaml_files

DescriptionLike = PathLike | Mapping[str, Any]

_BARE_NAME = pydantic.BeforeValidator(lambda v: v if isinstance(v, dict) else {"name": v})


class ActionDescription(Document):
    name: str
    unit: str = ""


class DigitDescription(ActionDescription):
    """`size` is how many values it takes, or an attribute of the environment that says so."""

    size: Annotated[int, pydantic.Field(ge=1, le=MAX_CATEGORIES)] | str | None = None
    kind: Literal["integer", "flag", "category"] | None = None
    categories: tuple[str, ...] = ()
    exclude: bool = False


class FeatureDescription(ActionDescription):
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
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    best_return: float | None = None


def describe_task(environment: Environment, describe: DescriptionLike | None = None) -> Task:
    with environment.make() as env:
        warn_of_running_statistics(env)
        schema, best_return = _of_layers(env, environment)
        for source, description in _given(describe):
            schema = _applied(source, description, schema, env)
            if description.best_return is not None:
                best_return = description.best_return
        action_space, limit = env.action_space, time_limit(env)
    return Task(environment, schema, action_space, limit, best_return)


def _of_layers(env: Env, environment: Environment) -> tuple[Schema, float | None]:
    """The schema and the best return, carried from the bare environment through each wrapper."""
    outermost, source = plain_schema(env), f"The metadata of {environment.name}"
    schema: Schema | None = None
    best_return, metadata, waiting = None, _from_metadata({}), None
    for layer in layers_of(env):
        if isinstance(layer, gym.Wrapper):
            schema, best_return = through_wrapper(layer, schema, best_return)
        else:
            with contextlib.suppress(UnsupportedError):  # A wrapper may yet make it readable.
                schema = apply_packaged(
                    _built_in(layer, environment.name), plain_schema(layer), layer
                )
            best_return = _packaged_best_return(environment)
        inherited, metadata = (
            metadata,
            _from_metadata({**layer.unwrapped.metadata, **layer.metadata}),
        )
        if own := {key: value for key, value in metadata.items() if value != inherited[key]}:
            waiting = validate(Description, own, source=source)
        # Metadata that does not fit its own layer is meant for what a wrapper makes of it.
        if waiting is not None:
            with contextlib.suppress(*() if layer is env else (InputError, UnsupportedError)):
                schema = _applied(source, waiting, schema or plain_schema(layer), layer)
                best_return = best_return if waiting.best_return is None else waiting.best_return
                waiting = None
    return schema or outermost, best_return


def _built_in(env: Env, name: str) -> Description:
    """By its id, also where a factory made it."""
    name = env.spec.id if env.spec else name
    written = minigrid.description(env) or highway.description(env)
    return validate(Description, written, source=name) if written else packaged_description(name)


def _packaged_best_return(environment: Environment) -> float | None:
    """It holds for the registered arguments and time limit."""
    spec = gym.registry.get(environment.reference or "")
    if (
        spec is None
        or environment.kwargs
        or (environment.max_episode_steps and spec.max_episode_steps)
    ):
        return None
    return packaged_description(spec.id).best_return


def _given(describe: DescriptionLike | None) -> list[tuple[str, Description]]:
    """The user's description, if there is one, with what to call it in an error."""
    if describe is None:
        return []
    if isinstance(describe, Mapping):
        return [("describe", validate(Description, dict(describe), source="describe"))]
    return [(str(describe), validate(Description, read_yaml(describe), source=str(describe)))]


def declared_features(env_name: str, describe: DescriptionLike | None) -> set[str]:
    """The names of the features whose kind is settled, so that it is not for the states to tell."""
    names = {feature.name for feature in packaged_description(env_name).features}
    return names | {f.name for _, given in _given(describe) for f in given.features if f.kind}


def named_schema(
    schema: Schema, env_name: str, metadata: Mapping[str, Any], describe: DescriptionLike | None
) -> tuple[Schema, float | None]:
    """Without an environment to look at: the schema with every description applied, and the best
    return if the user states one.
    """
    source = f"The metadata of {env_name}"
    stated = [(source, validate(Description, _from_metadata(metadata), source=source))]
    schema, best_return = apply_packaged(packaged_description(env_name), schema), None
    for source, description in stated + _given(describe):
        schema = _applied(source, description, schema)
        if description.best_return is not None:
            best_return = description.best_return
    return schema, best_return


def renamed(schema: Schema, describe: DescriptionLike) -> Schema:
    """A finished policy's schema with the description's names. Its rules keep their columns."""
    return with_names_of(named_schema(schema, "", {}, describe)[0], schema)


def with_names_of(named: Schema, schema: Schema) -> Schema:
    """Whatever `named` excludes, decodes or turns into categories, `x` stays as in `schema`."""
    features: list[Feature] = []
    for ours, theirs in zip(schema.entries, named.entries, strict=True):
        name = theirs[0].digit_of or theirs[0].name
        if len(ours) != len(theirs) or (len(ours) > 1 and _ranges(ours) != _ranges(theirs)):
            features += [
                replace(f, digit_of=name) if f.digit_of else replace(f, name=name) for f in ours
            ]
            continue
        features += [
            replace(described, excluded=feature.excluded)
            if bool(described.categories) == bool(feature.categories)
            else replace(feature, name=described.name, digit_of=described.digit_of)
            for feature, described in zip(ours, theirs, strict=True)
        ]
    return replace(named, features=tuple(features))


def is_excluded(source: int, schema: Schema, described: Schema) -> bool:
    """Whether `described` excludes an input of `schema`. They need not decode the same states."""
    entry = schema.entry_of[source]
    ours, theirs = schema.entries[entry], described.entries[entry]
    if len(ours) == len(theirs):
        return theirs[ours.index(schema.features[source])].excluded
    return all(feature.excluded for feature in theirs)


def _ranges(digits: tuple[Feature, ...]) -> list[tuple[float, float]]:
    return [digit.bounds for digit in digits]


def packaged_description(env_id: str) -> Description:
    file = yaml_files(data_folder("envs")).get(env_id)
    return validate(Description, read_yaml(file), source=file.name) if file else Description()


def apply_packaged(description: Description, schema: Schema, env: Env | None = None) -> Schema:
    """Arguments can change an environment's spaces, so use only the parts that still fit."""
    for part in ({"features": ()}, {"actions": ()}):
        with contextlib.suppress(InputError):
            schema = _apply(description.model_copy(update=part), schema, env)
    return schema


def _from_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    description = {"best_return": metadata.get("best_return")}
    for kind in ("feature", "action"):
        names = list(metadata.get(f"{kind}_names", ()))
        units = list(metadata.get(f"{kind}_units", [""] * len(names)))
        if len(units) != len(names):
            raise InputError(
                f"The metadata has {len(names)} {kind}_names but {len(units)} {kind}_units."
            )
        description[f"{kind}s"] = [
            {"name": name, "unit": unit or ""} for name, unit in zip(names, units, strict=True)
        ]
    return description


def _applied(
    source: str, description: Description, schema: Schema, env: Env | None = None
) -> Schema:
    try:
        return _apply(description, schema, env)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _apply(description: Description, schema: Schema, env: Env | None) -> Schema:
    if description.features:
        schema = replace(schema, features=_listed(description.features, schema, env))
    features, actions = list(schema.features), schema.actions
    for verb, names in (("include", description.include), ("exclude", description.exclude)):
        for name in names:
            for place in _places(name, schema, verb):
                features[place] = replace(features[place], excluded=verb == "exclude")
    if description.actions:
        _check_count("actions", len(description.actions), len(actions.names))
        described = description.actions
        actions = actions.renamed(
            tuple(a.name for a in described), tuple(a.unit for a in described)
        )
    return replace(schema, features=tuple(features), actions=actions)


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
