"""From a trained model to the exact tree, in the environment's own units."""

import dataclasses
import math
import warnings
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from treepolicy.environments.descriptions import (
    DescriptionLike,
    describe_task,
    named_schema,
    with_names_of,
)
from treepolicy.environments.environment import EnvLike, environment_of_spec, resolve_environment
from treepolicy.environments.inheritance import trusted_metadata
from treepolicy.environments.spaces import check_fits, schema_of_spaces
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.policy import Provenance, Schema, TreePolicy
from treepolicy.policy.editing import to_raw_units
from treepolicy.resources import versions
from treepolicy.sb3.actions import NetworkActions
from treepolicy.sb3.base import TreeBasePolicy


def extract(
    model: BaseAlgorithm,
    *,
    vec_normalize: VecNormalize | Literal[False] | None = None,
    env: EnvLike | None = None,
    describe: DescriptionLike | None = None,
) -> TreePolicy:
    """The tree that a model with "DTSemNetPolicy" has learned.

    A loaded model knows neither its normalisation nor its environment. Pass the `VecNormalize`
    that it was trained with (or False, if there was none), and `env` for the features' names.
    """
    if not isinstance(getattr(model, "policy", None), TreeBasePolicy):
        raise UnsupportedError(
            'Only a model trained with "DTSemNetPolicy" holds a tree. '
            'To distil any other, use train(env, policy="em", teacher=model).'
        )
    if vec_normalize is None:
        vec_normalize = model.get_vec_normalize_env() or _check_trained_without(model)
    elif vec_normalize is not False and not isinstance(vec_normalize, VecNormalize):
        raise InputError("vec_normalize must be a VecNormalize: read it with VecNormalize.load.")
    schema, origin = _schema_and_origin(model, env, describe)
    normalizer = vec_normalize if vec_normalize and vec_normalize.norm_obs else None
    if normalizer and normalizer.observation_space != model.observation_space:
        raise InputError("These VecNormalize statistics were made for another observation space.")
    policy = tree_of(model, schema, *_undo_normalisation(schema, normalizer))
    provenance = Provenance(
        **origin,
        method=f"dtsemnet ({type(model).__name__.lower()})",
        seed=model.seed,
        env_steps=model.num_timesteps,
        versions=versions("gymnasium", "stable-baselines3", "torch"),
    )
    return dataclasses.replace(policy, provenance=provenance)


def tree_of(
    model: BaseAlgorithm, schema: Schema, mean: Any, scale: Any, clip: Any = math.inf
) -> TreePolicy:
    """The policy of a model whose network reads `clip((x - mean) / scale, ±clip)`."""
    assert isinstance(model.policy, TreeBasePolicy)
    features, actions = list(schema.features), schema.actions.with_rule(model.policy.output_rule)
    reach = clip * scale
    for index in np.flatnonzero(np.isfinite(reach)):
        source = schema.columns[index].source
        clamp = float(mean[index] - reach[index]), float(mean[index] + reach[index])
        features[source] = dataclasses.replace(features[source], clamp=clamp)
    schema = dataclasses.replace(
        schema, features=tuple(features), actions=actions, masked=model.policy.takes_masks
    )
    graphs = [to_raw_units(graph, mean, scale) for graph in model.policy.to_graphs()]
    return TreePolicy(NetworkActions(actions).from_network(graphs), schema)


def _undo_normalisation(schema: Schema, normalizer: VecNormalize | None) -> tuple[Any, Any, Any]:
    """The mean, scale and clip of each column. In a Dict, only some keys may be normalised."""
    per_input = np.tile([[0.0], [1.0], [np.inf]], len(schema.features))
    start = 0
    for part in schema.parts:
        inputs = slice(start, start := start + math.prod(part.shape))
        if normalizer is None:
            continue
        moments = normalizer.obs_rms
        if statistics := moments.get(part.key or "") if isinstance(moments, dict) else moments:
            per_input[0, inputs] = statistics.mean.ravel()
            per_input[1, inputs] = np.sqrt(statistics.var.ravel() + normalizer.epsilon)
            per_input[2, inputs] = normalizer.clip_obs
    mean, scale, clip = per_input[:, [column.source for column in schema.columns]]
    return mean, scale, clip


def _check_trained_without(model: BaseAlgorithm) -> Literal[False]:
    if model._last_original_obs is None:
        return False
    if isinstance(model, OnPolicyAlgorithm) or _saw_impossible_observations(model):
        raise InputError(
            "This model was trained under VecNormalize, whose statistics are not in its zip. "
            "Pass vec_normalize=VecNormalize.load(path, venv)."
        )
    if _is_loaded(model):
        warnings.warn(
            f"A saved {type(model).__name__} does not record whether it used VecNormalize; "
            "assuming that it did not. Pass vec_normalize=, or False, to be sure.",
            stacklevel=3,
        )
    return False


def _is_loaded(model: BaseAlgorithm) -> bool:
    """Loading with an environment clears the last observation."""
    return model.get_env() is None or model._last_obs is None


def _saw_impossible_observations(model: BaseAlgorithm) -> bool:
    """Whether the network last saw something outside the space while the environment did not."""
    space = model.observation_space
    if not isinstance(space, spaces.Box) or model.get_env() is not None:
        return False
    seen, original = (
        np.all((space.low <= observations) & (observations <= space.high))
        for observations in (np.asarray(model._last_obs), np.asarray(model._last_original_obs))
    )
    return bool(original and not seen)


def _schema_and_origin(
    model: BaseAlgorithm, env: EnvLike | None, describe: DescriptionLike | None
) -> tuple[Schema, dict[str, Any]]:
    plain = schema_of_spaces(model.observation_space, model.action_space)
    venv = model.get_env()
    if env is not None:
        task = describe_task(resolve_environment(env), describe)
        check_fits(plain, task.schema, policy="The model", env=task.environment.name)
        schema, origin = task.schema, task.environment.provenance()
    elif venv is not None and venv.get_attr("observation_space", 0)[0] == model.observation_space:
        environment = environment_of_spec(venv.get_attr("spec", 0)[0])
        inner = venv.unwrapped
        metadata = (
            trusted_metadata(inner.envs[0])
            if isinstance(inner, DummyVecEnv)
            else venv.get_attr("metadata", 0)[0]
        )
        schema, _ = named_schema(
            plain, environment.name if environment else "the environment", metadata, describe
        )
        origin = environment.provenance() if environment else {}
    else:
        schema, origin = named_schema(plain, "", {}, describe)[0], {}
    return with_names_of(schema, plain), origin
