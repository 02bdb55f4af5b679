"""From a trained model, live or saved, to the exact tree, in the environment's own units."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from treepolicy.controllers.model_files import find_model
from treepolicy.controllers.sb3.archive import read_archive
from treepolicy.controllers.sb3.inputs import Inputs
from treepolicy.controllers.sb3.modules import build_own
from treepolicy.controllers.sb3.normalisation import (
    given_normalisation,
    own_normalisation,
    saved_normalisation,
)
from treepolicy.environments.descriptions import (
    DescriptionLike,
    named_schema,
    renamed,
    with_names_of,
)
from treepolicy.environments.environment import EnvLike, environment_of_spec
from treepolicy.environments.inheritance import trusted_metadata
from treepolicy.environments.loading import load_task
from treepolicy.environments.spaces import check_fits, schema_of_spaces
from treepolicy.errors import TeacherError, UnsupportedError
from treepolicy.files import PathLike, opening
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.editing import to_raw_units
from treepolicy.policy.storage import SCHEMA_ATTRIBUTE, UNIT_RANGE_ATTRIBUTE, schema_from_json
from treepolicy.resources import versions
from treepolicy.sb3.actions import NetworkActions
from treepolicy.sb3.base import TreeBasePolicy

_NO_TREE = (
    'Only a model trained with "DTSemNetPolicy" holds a tree. '
    'To distil any other, use train(env, policy="em", teacher=model).'
)


def extract(
    model: BaseAlgorithm | PathLike,
    *,
    vec_normalize: VecNormalize | PathLike | Literal[False] | None = None,
    env: EnvLike | None = None,
    describe: DescriptionLike | None = None,
) -> TreePolicy:
    """The tree that a model with "DTSemNetPolicy" has learned. `model` may be its checkpoint.

    A checkpoint's statistics are found beside it. A model that you have loaded has lost them: pass
    the `VecNormalize` that it was trained with, or its file, or False if there was none. Pass `env`
    for the features' names.
    """
    network: Any
    if isinstance(model, str | os.PathLike):
        saved = find_model(model)
        archive, venv = read_archive(saved.zip), None
        with opening(saved.zip, "a Stable-Baselines3 model", TeacherError):
            network = archive.policy_module == "treepolicy.sb3" and build_own(archive)
            algorithm, data = archive.algorithm, archive.data
            if not isinstance(network, TreeBasePolicy):
                raise UnsupportedError(f"{saved.zip} holds no tree. {_NO_TREE}")
            found = saved_normalisation(saved, archive) if vec_normalize is None else None
    else:
        if not isinstance(network := getattr(model, "policy", None), TreeBasePolicy):
            raise UnsupportedError(_NO_TREE)
        algorithm, data, venv = type(model).__name__, vars(model), model.get_env()
        found = own_normalisation(model) if vec_normalize is None else None

    schema, origin = _schema_and_origin(network, data, venv, env, describe)
    inputs = Inputs(schema, found or given_normalisation(vec_normalize))
    has_unit_range = bool(data.get(UNIT_RANGE_ATTRIBUTE) or network.options.heads)
    statistics = inputs.mean, inputs.deviation, inputs.clip
    policy = tree_of(network, schema, *statistics, has_unit_range=has_unit_range)
    return policy.with_provenance(
        **origin,
        method=f"dtsemnet ({algorithm.lower()})",
        seed=data.get("seed"),
        env_steps=data.get("num_timesteps"),
        versions=versions("gymnasium", "stable-baselines3", "torch"),
    )


def tree_of(
    network: BasePolicy,
    schema: Schema,
    mean: Any,
    scale: Any,
    clip: Any = math.inf,
    *,
    has_unit_range: bool = False,
) -> TreePolicy:
    """The policy of a network that reads `clip((x - mean) / scale, ±clip)`."""
    assert isinstance(network, TreeBasePolicy)
    features, actions = list(schema.features), schema.actions.with_rule(network.output_rule)
    reach = clip * scale
    for index in np.flatnonzero(np.isfinite(reach)):
        source = schema.columns[index].source
        clamp = float(mean[index] - reach[index]), float(mean[index] + reach[index])
        features[source] = dataclasses.replace(features[source], clamp=clamp)
    schema = dataclasses.replace(
        schema, features=tuple(features), actions=actions, masked=network.takes_masks
    )
    trees = [to_raw_units(tree, mean, scale) for tree in network.to_graphs()]
    graph = NetworkActions(actions).from_network(trees, has_unit_range=has_unit_range)
    return TreePolicy(graph, schema)


def _schema_and_origin(
    network: BasePolicy,
    data: Mapping[str, Any],
    venv: VecEnv | None,
    env: EnvLike | None,
    describe: DescriptionLike | None,
) -> tuple[Schema, dict[str, Any]]:
    task = None if env is None else load_task(env, describe=describe)
    if recorded := data.get(SCHEMA_ATTRIBUTE):  # `train` made it, and it reads the encoded row.
        schema = schema_from_json(recorded, source="The model")
        schema = schema if describe is None else renamed(schema, describe)
        return schema, task.environment.provenance() if task else {}
    plain = schema_of_spaces(network.observation_space, network.action_space)
    if task is not None:
        check_fits(plain, task.schema, policy="The model", env=task.environment.name)
        return with_names_of(task.schema, plain), task.environment.provenance()
    environment, metadata = None, {}
    if venv is not None and venv.get_attr("observation_space", 0)[0] == network.observation_space:
        environment = environment_of_spec(venv.get_attr("spec", 0)[0])
        metadata = venv.get_attr("metadata", 0)[0]
        if isinstance(venv.unwrapped, DummyVecEnv):
            metadata = trusted_metadata(venv.unwrapped.envs[0])
    name = environment.name if environment else "the environment"
    schema = named_schema(plain, name, metadata, describe)
    return with_names_of(schema, plain), environment.provenance() if environment else {}
