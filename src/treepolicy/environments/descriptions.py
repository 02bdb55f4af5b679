"""Names and units, from envs/, then each layer's `metadata`, then the user's description."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from treepolicy.environments import packages
from treepolicy.environments.description_format import Description, unhidden
from treepolicy.environments.description_format import DescriptionLike as DescriptionLike
from treepolicy.environments.environment import Env, Environment, time_limit
from treepolicy.environments.inheritance import plain_schema, through_wrapper
from treepolicy.environments.masks import maskable_actions
from treepolicy.environments.seeds import own_generators, seed_generators
from treepolicy.environments.simulation import FmuEnv, Plant
from treepolicy.environments.spaces import without_mask
from treepolicy.environments.task import Task
from treepolicy.environments.wrappers import layers_of
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.policy import Feature, Schema
from treepolicy.resources import data_folder, yaml_files


def describe_task(environment: Environment, given: Description) -> Task:
    if given.simulation and not isinstance(environment.source, Plant):
        raise InputError("A description's `simulation` is for an FMU, as in --env plant.fmu.")
    with own_generators(), environment.make() as env:
        seed_generators(0)
        own, best_return = _of_layers(env, environment)
        if is_masked := environment.is_masked(env):
            maskable_actions(env.action_space)
            # A description may list the numbers of a Dict's mask, or leave them out.
            if len(given.features) != len(own.entries):
                own = without_mask(own)
        schema = given.applied(own, env)
        both_spaces, limit = (packages.without_mission(env), env.action_space), time_limit(env)
    if is_masked:
        schema = replace(without_mask(schema), signals=schema.signals, masked=True)
        own = replace(without_mask(own), masked=True)
    best_return = best_return if given.best_return is None else given.best_return
    environment = replace(environment, action_mask=is_masked)
    return Task(environment, schema, *both_spaces, limit, best_return, own)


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
                built_in = _built_in(layer, environment.name)
                schema = _apply_packaged(built_in, plain_schema(layer), layer)
            best_return = _packaged_best_return(environment)
        inherited = metadata
        metadata = _from_metadata({**layer.unwrapped.metadata, **layer.metadata})
        if own := {key: value for key, value in metadata.items() if value != inherited[key]}:
            waiting = Description.read(own, source)
        # Metadata that does not fit its own layer is meant for what a wrapper makes of it.
        if waiting is not None:
            with contextlib.suppress(*() if layer is env else (InputError, UnsupportedError)):
                schema = waiting.applied(schema or plain_schema(layer), layer)
                best_return = best_return if waiting.best_return is None else waiting.best_return
                waiting = None
    return schema or outermost, best_return


def _built_in(env: Env, name: str) -> Description:
    """By its id, also where a factory made it."""
    name = env.spec.id if env.spec else name
    written = env.plant.description if isinstance(env, FmuEnv) else packages.description(env)
    return Description.read(written, name) if written else packaged_description(name)


def _packaged_best_return(environment: Environment) -> float | None:
    """It holds for the registered arguments and time limit."""
    spec = gym.registry.get(environment.reference or "")
    if spec is None or environment.kwargs:
        return None
    has_another_limit = environment.max_episode_steps and spec.max_episode_steps
    return None if has_another_limit else packaged_description(spec.id).best_return


def declared_features(env_name: str, describe: DescriptionLike | None) -> set[str]:
    """The names of the features whose kind is settled, so that it is not for the states to tell."""
    names = {feature.name for feature in packaged_description(env_name).features}
    return names | {f.name for f in Description.read(describe).features if f.kind}


def named_schema(
    schema: Schema, env_name: str, metadata: Mapping[str, Any], describe: DescriptionLike | None
) -> Schema:
    """With every description applied, where there is no environment to look at."""
    stated = Description.read(_from_metadata(metadata), f"The metadata of {env_name}")
    schema = stated.applied(_apply_packaged(packaged_description(env_name), schema))
    return Description.read(describe).applied(schema)


def renamed(schema: Schema, describe: DescriptionLike) -> Schema:
    """A finished policy's schema with the description's names. Its rules keep their columns,
    and so their signals, whichever the description has.
    """
    given = Description.read(describe)
    plain = unhidden(schema, schema.features) if schema.signals else schema
    given.applied(plain)  # Only to show its mistakes.
    return with_names_of(given.applied(plain, signals={}, exclude=(), include=()), schema)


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
            replace(described, excluded=feature.excluded, dtype=feature.dtype)
            if bool(described.categories) == bool(feature.categories)
            else replace(feature, name=described.name, digit_of=described.digit_of)
            for feature, described in zip(ours, theirs, strict=True)
        ]
    schema = schema.renamed(features=tuple(features), actions=named.actions)
    return replace(schema, step_seconds=named.step_seconds or schema.step_seconds)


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
    return Description.read(yaml_files(data_folder("envs")).get(env_id))


def _apply_packaged(description: Description, schema: Schema, env: Env | None = None) -> Schema:
    """Arguments can change an environment's spaces, so use only the parts that still fit."""
    for left_out in ("features", "actions"):
        with contextlib.suppress(InputError):
            schema = description.applied(schema, env, **{left_out: ()})
    return schema


def _from_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    description = {key: metadata.get(key) for key in ("best_return", "step_seconds")}
    for kind in ("feature", "action"):
        names = _list_in(metadata, f"{kind}_names")
        units = _list_in(metadata, f"{kind}_units") or [""] * len(names)
        if len(units) != len(names):
            raise InputError(
                f"The metadata has {len(names)} {kind}_names but {len(units)} {kind}_units."
            )
        description[f"{kind}s"] = [
            {"name": name, "unit": unit or ""} for name, unit in zip(names, units, strict=True)
        ]
    return description


def _list_in(metadata: Mapping[str, Any], key: str) -> list[Any]:
    given = metadata.get(key)
    if isinstance(given, str | Mapping | set | frozenset) or not isinstance(given, Iterable | None):
        raise InputError(f"The metadata's {key} must be a list, in order, not {given!r:.60}.")
    return [] if given is None else list(given)
