"""Names and units, from envs/, then `env.metadata`, then the user's description."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from treepolicy.documents import Document, read_yaml, validate
from treepolicy.environments.environment import Environment, time_limit
from treepolicy.environments.spaces import schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.graph import Feature, Schema
from treepolicy.graph.schema import Kind
from treepolicy.phrasing import did_you_mean
from treepolicy.resources import data_folder, yaml_files

DescriptionLike = PathLike | Mapping[str, Any]

_BARE_NAME = pydantic.BeforeValidator(lambda v: v if isinstance(v, dict) else {"name": v})


class ActionDescription(Document):
    name: str
    unit: str = ""


class FeatureDescription(ActionDescription):
    kind: Kind | None = None
    categories: tuple[str, ...] = ()
    exclude: bool = False


class Description(Document):
    features: tuple[Annotated[FeatureDescription, _BARE_NAME], ...] = ()
    actions: tuple[Annotated[ActionDescription, _BARE_NAME], ...] = ()
    exclude: tuple[str, ...] = ()
    best_return: float | None = None


def describe_task(environment: Environment, describe: DescriptionLike | None = None) -> Task:
    with environment.make() as env:
        schema = schema_of_spaces(env.observation_space, env.action_space)
        metadata = {**env.unwrapped.metadata, **env.metadata}
        action_space, limit = env.action_space, time_limit(env)
    schema, best_return = named_schema(schema, environment.name, metadata, describe)
    if best_return is None and not environment.kwargs and not environment.max_episode_steps:
        best_return = packaged_description(environment.reference or "").best_return
    return Task(environment, schema, action_space, limit, best_return)


def named_schema(
    schema: Schema, env_name: str, metadata: Mapping[str, Any], describe: DescriptionLike | None
) -> tuple[Schema, float | None]:
    """The schema with every description applied, and the best return if the user states one."""
    descriptions = {f"The metadata of {env_name}": _from_metadata(metadata)}
    if isinstance(describe, Mapping):
        descriptions["describe"] = dict(describe)
    elif describe is not None:
        descriptions[str(describe)] = read_yaml(describe)

    schema, best_return = apply_packaged(packaged_description(env_name), schema), None
    for source, data in descriptions.items():
        description = validate(Description, data, source=source)
        try:
            schema = _apply(description, schema)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
        if description.best_return is not None:
            best_return = description.best_return
    return schema, best_return


def renamed(schema: Schema, describe: DescriptionLike) -> Schema:
    """A finished policy's schema with the description's names. Its rules keep their columns."""
    return with_names_of(named_schema(schema, "", {}, describe)[0], schema)


def with_names_of(named: Schema, schema: Schema) -> Schema:
    """Whatever `named` excludes or turns into categories, `x` stays as `schema` encodes it."""
    features = tuple(
        dataclasses.replace(described, excluded=feature.excluded)
        if bool(described.categories) == bool(feature.categories)
        else dataclasses.replace(feature, name=described.name)
        for feature, described in zip(schema.features, named.features, strict=True)
    )
    return dataclasses.replace(named, features=features)


def packaged_description(env_id: str) -> Description:
    file = yaml_files(data_folder("envs")).get(env_id)
    return validate(Description, read_yaml(file), source=file.name) if file else Description()


def apply_packaged(description: Description, schema: Schema) -> Schema:
    """Arguments can change an environment's spaces, so use only the parts that still fit."""
    for part in ({"features": ()}, {"actions": ()}):
        with contextlib.suppress(InputError):
            schema = _apply(description.model_copy(update=part), schema)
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


def _apply(description: Description, schema: Schema) -> Schema:
    features, actions = schema.features, schema.actions
    if description.features:
        _check_count("features", len(description.features), len(features))
        features = tuple(map(_described, features, description.features))
    names = [feature.name for feature in features]
    for name in description.exclude:
        if name not in names:
            raise InputError(f"there is no feature '{name}' to exclude.{did_you_mean(name, names)}")
    features = tuple(
        dataclasses.replace(f, excluded=True) if f.name in description.exclude else f
        for f in features
    )
    if description.actions:
        _check_count("actions", len(description.actions), len(actions.names))
        described = description.actions
        actions = actions.renamed(
            tuple(a.name for a in described), tuple(a.unit for a in described)
        )
    return dataclasses.replace(schema, features=features, actions=actions)


def _described(feature: Feature, description: FeatureDescription) -> Feature:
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
        feature = dataclasses.replace(feature, low=float(low), high=float(high))
    return dataclasses.replace(
        feature,
        name=description.name,
        unit=description.unit or feature.unit,
        kind=kind,
        categories=categories if kind == "category" else (),
        start=start if kind == "category" else 0,
        excluded=description.exclude,
    )


def _check_count(what: str, described: int, actual: int) -> None:
    if described != actual:
        raise InputError(f"it lists {described} {what}, but the environment has {actual}.")
