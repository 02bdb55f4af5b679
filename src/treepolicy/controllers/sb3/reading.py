"""From an SB3 model, saved or live, to a controller for a task, or to a refusal."""

import dataclasses
import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from treepolicy.controllers.model_files import find_model
from treepolicy.controllers.sb3.archive import Archive, read_archive, reading
from treepolicy.controllers.sb3.inputs import Actor, ActorController, Inputs
from treepolicy.controllers.sb3.mlp import Mlp, custom_part
from treepolicy.controllers.sb3.modules import TorchNetwork, build_own, build_trusted, is_maskable
from treepolicy.controllers.sb3.normalisation import (
    Normalisation,
    live_normalisation,
    saved_normalisation,
    was_normalised,
)
from treepolicy.controllers.sb3.records import check_live_wrappers, check_reproducible
from treepolicy.environments.spaces import Space, check_fits, schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.errors import PolicyError, TeacherError, UnsupportedError
from treepolicy.files import PathLike
from treepolicy.policy import MASK_KEY, Schema
from treepolicy.policy.storage import SCHEMA_ATTRIBUTE, UNIT_RANGE_ATTRIBUTE, schema_from_json


def read_network(source: Any, task: Task, *, trust: bool) -> ActorController:
    if isinstance(source, str | os.PathLike):
        return _from_files(source, task, trust=trust)
    if not isinstance(source, BaseAlgorithm | BasePolicy):
        raise TeacherError(f"A {type(source).__name__} is neither a model nor a model's policy.")
    return _from_live_model(source, task)


def _from_files(path: PathLike, task: Task, *, trust: bool) -> ActorController:
    model = find_model(path)
    archive = read_archive(model.zip)
    with reading(model.zip, "a Stable-Baselines3 model"):
        own = _own_schema(archive.space("observation_space"), archive.space("action_space"), path)
        frames = check_reproducible(model, task.environment)
        normalisation, name = saved_normalisation(model, archive), f"The teacher {path}"
        if model.recipe is None:
            inputs, has_unit_range = _inputs(own, task, name, normalisation, frames), False
        else:
            task = _as_trained(archive, own, task, name)
            inputs = Inputs(task.schema, normalisation, frames)
            # Version 0.2 rescaled numbers only beside a choice.
            heads = archive.policy_kwargs.get("heads")
            has_unit_range = bool(archive.data.get(UNIT_RANGE_ATTRIBUTE) or heads)
        actor, actions = _saved_network(archive, trust=trust), task.schema.actions
        name = f"{archive.algorithm} {model.zip.absolute().parent.name}/{model.zip.name}"
        controller = ActorController(name, actor, inputs, actions, has_unit_range=has_unit_range)
        controller.needs_mask = archive.is_maskable
        return controller


def _as_trained(archive: Archive, own: Schema, task: Task, name: str) -> Task:
    """With the columns that a run's own model read. Its space of actions may be flattened."""
    if recorded := archive.data.get(SCHEMA_ATTRIBUTE):
        schema, flat = schema_from_json(recorded, source=str(archive.path)), own.actions
        _check_fits(schema, task.schema, name, task)
    else:  # Version 0.1 read every state whole, and counted actions from 0.
        schema = dataclasses.replace(task.schema, signals=()).undecoded
        flat = task.schema.actions.counted_from_zero()
    schema = schema.renamed(features=schema.features, actions=task.schema.actions)
    _check_fits(own, Schema.of_numbers(schema.column_names, flat), name, task)
    return dataclasses.replace(task, schema=schema)


def _saved_network(archive: Archive, *, trust: bool) -> Actor:
    custom = custom_part(archive)
    if custom is None:
        return Mlp(archive)
    if trust:
        return TorchNetwork(build_trusted(archive))
    if archive.policy_module == "treepolicy.sb3":
        return TorchNetwork(build_own(archive))
    raise TeacherError(
        f"{archive.path} has a custom architecture ({custom}), and rebuilding it runs code from "
        "the file. If you trust the file, add --trust (trust=True in Python)."
    )


def _from_live_model(model: BaseAlgorithm | BasePolicy, task: Task) -> ActorController:
    kind, env, wrapper = type(model).__name__, None, None
    if isinstance(model, BaseAlgorithm):
        policy, env, wrapper = model.policy, model.get_env(), model.get_vec_normalize_env()
        if not wrapper and was_normalised(model):
            raise TeacherError(
                f"This {kind} was trained on normalised observations, but the statistics are "
                "missing. Pass the path of its zip, or load it with env=VecNormalize.load(...)."
            )
    else:
        policy = model
    own = _own_schema(policy.observation_space, policy.action_space, kind)
    frames = check_live_wrappers(f"This {kind}", env, task.environment)
    inputs = _inputs(own, task, f"This {kind}", live_normalisation(wrapper), frames)
    actor, actions = TorchNetwork(policy), task.schema.actions
    controller = ActorController(kind, actor, inputs, actions, has_unit_range=False)
    controller.needs_mask = is_maskable(type(policy))
    return controller


def _own_schema(observations: Space, actions: Space, name: object) -> Schema:
    if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete) and np.any(actions.start):
        raise TeacherError(
            f"The teacher {name} was trained on {actions}, whose start Stable-Baselines3 ignores. "
            "Pass a function that maps its actions to the environment's."
        )
    try:
        return schema_of_spaces(observations, actions)
    except UnsupportedError as error:
        raise TeacherError(f"The teacher {name} cannot be distilled. {error}") from error


def _inputs(
    own: Schema, task: Task, name: str, normalisation: Normalisation | None, frames: int
) -> Inputs:
    """For a model that read the environment's own observation, whatever a description made."""
    space, keys = task.observation_space, [part.key for part in own.parts]
    if isinstance(space, spaces.Dict) and set(keys) <= space.keys():  # In the model's order.
        space = spaces.Dict([(str(key), space[str(key)]) for key in keys])
    given = schema_of_spaces(space, task.action_space, is_symbolic=True)
    # Default names, such as obs_3, say nothing once frames are stacked.
    numbered = (dataclasses.replace(f, name=f"#{k}") for k, f in enumerate(own.features))
    own = dataclasses.replace(own, features=tuple(numbered))
    _check_fits(own, given, name, task)
    shapes = [part.shape for part in own.parts]
    if len(own.features) != len(given.features):
        raise TeacherError(f"{name} reads '{MASK_KEY}' otherwise. Add --no-action-mask.")
    return Inputs(dataclasses.replace(own, parts=given.parts), normalisation, frames, shapes)


def _check_fits(schema: Schema, given: Schema, name: str, task: Task) -> None:
    try:
        check_fits(schema, given, policy=name, env=task.environment.name)
    except PolicyError as error:
        frames, rest = divmod(len(schema.features), len(given.features))
        is_stacked = frames > 1 and rest == 0
        hint = f" If it was trained on a stack of {frames} frames, add --frame-stack {frames}."
        raise TeacherError(f"{error}{hint if is_stacked else ''}") from error
