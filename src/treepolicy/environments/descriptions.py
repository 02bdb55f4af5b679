"""Names and units, from envs/, then each layer's `metadata`, then the user's description."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from treepolicy.documents import read_yaml, validate
from treepolicy.environments import highway, minigrid
from treepolicy.environments.description_format import (
    Description,
    apply_description,
    without_signals,
)
from treepolicy.environments.environment import Env, Environment, time_limit
from treepolicy.environments.inheritance import (
    layers_of,
    plain_schema,
    through_wrapper,
    warn_of_running_statistics,
)
from treepolicy.environments.task import Task
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.files import PathLike
from treepolicy.policy import Feature, Schema
from treepolicy.resources import data_folder, yaml_files

DescriptionLike = PathLike | Mapping[str, Any]


def describe_task(environment: Environment, describe: DescriptionLike | None = None) -> Task:
    with environment.make() as env:
        warn_of_running_statistics(env)
        schema, best_return = _of_layers(env, environment)
        seconds = None
        for source, description in _given(describe):
            schema = _applied(source, description, schema, env)
            seconds = description.step_seconds or seconds
            if description.best_return is not None:
                best_return = description.best_return
        action_space, limit = env.action_space, time_limit(env)
    schema = replace(schema, masked=environment.action_mask)
    return Task(environment, schema, action_space, limit, best_return, seconds)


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
        inherited = metadata
        metadata = _from_metadata({**layer.unwrapped.metadata, **layer.metadata})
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
    """A finished policy's schema with the description's names. Its rules keep their columns,
    and so their signals, whichever the description has.
    """
    ((source, description),) = _given(describe)
    names_only = description.model_copy(update={"signals": {}, "exclude": (), "include": ()})
    _applied(source, description, without_signals(schema))  # Only to show its mistakes.
    return with_names_of(_applied(source, names_only, without_signals(schema)), schema)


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
    return schema.renamed(features=tuple(features), actions=named.actions)


def is_excluded(source: int, schema: Schema, described: Schema) -> bool:
    """Whether `described` excludes an input of `schema`. They need not decode the same states."""
    if source >= len(schema.features):
        return False  # A signal, which may read what is excluded.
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
            schema = apply_description(description.model_copy(update=part), schema, env)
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
        return apply_description(description, schema, env)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
