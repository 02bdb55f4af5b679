"""From an SB3 model, saved or live, to a controller for a task, or to a refusal.

Its folder's records or its live wrappers tell what it was trained in. A teacher that saw the
environment through something that is not there now is refused.
"""

import dataclasses
import math
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
)

from treepolicy.controllers.model_files import SavedModel, find_model
from treepolicy.controllers.sb3.archive import ModelZip, read_archive
from treepolicy.controllers.sb3.inputs import ActorController, Inputs
from treepolicy.controllers.sb3.modules import TorchNetwork, is_maskable, saved_actor
from treepolicy.controllers.sb3.normalisation import (
    Normalisation,
    normalisation_of,
    saved_normalisation,
    was_normalised,
)
from treepolicy.environments.environment import Environment
from treepolicy.environments.spaces import Space, check_fits, schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.environments.wrappers import (
    FRAME_STACKS,
    FrameStack,
    as_word,
    layers_of,
    short_name,
    split_entry,
)
from treepolicy.errors import PolicyError, TeacherError, UnsupportedError
from treepolicy.files import PathLike, opening
from treepolicy.policy import MASK_KEY, Part, Schema
from treepolicy.policy.storage import SCHEMA_ATTRIBUTE, UNIT_RANGE_ATTRIBUTE, schema_from_json
from treepolicy.privacy import redact

# These change neither what a policy sees nor what its actions do, or the reader does the same.
_HARMLESS = {
    *("ClipAction", "Monitor", "RecordEpisodeStatistics", "RecordVideo", "TimeLimit"),
    *("VecCheckNan", "VecFrameStack", "VecMonitor", "VecNormalize", "VecVideoRecorder"),
    *("Autoreset", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RenderCollection"),
    *("ClipReward", "NormalizeReward", "TransformReward"),
}
_LIBRARIES = ("gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3")


def read_network(source: Any, task: Task, *, trust: bool) -> ActorController:
    if isinstance(source, str | os.PathLike):
        return _from_files(source, task, trust=trust)
    if not isinstance(source, BaseAlgorithm | BasePolicy):
        raise TeacherError(f"A {type(source).__name__} is neither a model nor a model's policy.")
    return _from_live_model(source, task)


def _from_files(path: PathLike, task: Task, *, trust: bool) -> ActorController:
    model = find_model(path)
    archive = read_archive(model.zip)
    with opening(model.zip, "a Stable-Baselines3 model", TeacherError):
        own = _own_schema(archive.space("observation_space"), archive.space("action_space"), path)
        frames = _check_saved_wrappers(model, task.environment)
        normalisation, name = saved_normalisation(model, archive), f"The teacher {path}"
        if model.recipe is None:
            inputs, has_unit_range = _inputs(own, task, name, normalisation, frames), False
        else:
            inputs = Inputs(_as_trained(archive, own, task, name), normalisation, frames)
            # Version 0.2 rescaled numbers only beside a choice.
            heads = archive.policy_kwargs.get("heads")
            has_unit_range = bool(archive.data.get(UNIT_RANGE_ATTRIBUTE) or heads)
        actor, actions = saved_actor(archive, trust=trust), task.schema.actions
        name = f"{archive.algorithm} {model.zip.absolute().parent.name}/{model.zip.name}"
        controller = ActorController(name, actor, inputs, actions, has_unit_range=has_unit_range)
        controller.needs_mask = archive.is_maskable
        return controller


def _as_trained(archive: ModelZip, own: Schema, task: Task, name: str) -> Schema:
    """With the columns that a run's own model read. Its space of actions may be flattened."""
    if recorded := archive.data.get(SCHEMA_ATTRIBUTE):
        schema, flat = schema_from_json(recorded, source=str(archive.path)), own.actions
        _check_fits(schema, task.schema, name, task)
    else:  # Version 0.1 read every state whole, and counted actions from 0.
        schema = dataclasses.replace(task.schema, signals=()).undecoded
        flat = task.schema.actions.counted_from_zero()
    schema = schema.renamed(features=schema.features, actions=task.schema.actions)
    _check_fits(own, Schema.of_numbers(schema.column_names, flat), name, task)
    return schema


def _from_live_model(model: BaseAlgorithm | BasePolicy, task: Task) -> ActorController:
    kind, env, normalisation = type(model).__name__, None, None
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    if isinstance(model, BaseAlgorithm):
        env = model.get_env()
        if wrapper := model.get_vec_normalize_env():
            normalisation = normalisation_of(wrapper)
        elif was_normalised(model):
            raise TeacherError(
                f"This {kind} was trained on normalised observations, but the statistics are "
                "missing. Pass the path of its zip, or load it with env=VecNormalize.load(...)."
            )
    own = _own_schema(policy.observation_space, policy.action_space, kind)
    frames = _check_live_wrappers(f"This {kind}", env, task.environment)
    inputs = _inputs(own, task, f"This {kind}", normalisation, frames)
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
    flat = tuple(Part((math.prod(part.shape),), part.key) for part in given.parts)
    _check_fits(own, dataclasses.replace(given, parts=flat), name, task)  # `Inputs` arranges them.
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


def _check_saved_wrappers(model: SavedModel, environment: Environment) -> int:
    """As `_check_wrappers`, and with a warning if arguments of the environment are missing."""
    recorded = model.provenance()
    wrappers = model.zoo_wrappers("env_wrapper") + model.zoo_wrappers("vec_env_wrapper")
    frames = None if model.recipe else recorded.frame_stack  # A run's is checked with its schema.
    size = _check_wrappers(str(model.zip), wrappers, frames, environment)
    changed = {k: v for k, v in (recorded.env_kwargs or {}).items() if k not in environment.kwargs}
    if changed and environment.reference:
        warnings.warn(
            f"{model.zip} was trained with the environment arguments {redact(changed)}, which this "
            "run does not set. Pass them with --env-kwargs.",
            stacklevel=2,
        )
    return size


def _check_wrappers(
    teacher: str, entries: Sequence[Any], frames: int | None, environment: Environment
) -> int:
    """Gives the frames that the teacher gets. `frames` is the size of its VecFrameStack, if known.

    Each entry is a class's name or {name: arguments}, as in RL Zoo, innermost first.
    """
    with environment.make() as env:
        layers = layers_of(env)
    wrappers = dict(map(split_entry, entries))
    if missing := _missing(wrappers, layers):
        words = [as_word(entry) for entry in entries if short_name(entry) not in _HARMLESS]
        remedy = f"Add {shlex.join(['--env-wrapper', *words])}"
        if any(short_name(name).startswith("Vec") for name in missing):
            remedy = "Pass a function that does the same"
        raise TeacherError(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which "
            f"{environment.name} lacks here. {remedy} or wrap the environment yourself, and name "
            "it with --env file.py:function."
        )
    given = {short_name(wrapper.name): dict(wrapper.kwargs) for wrapper in environment.wrappers}
    for name, kwargs in wrappers.items():
        if kwargs and (here := given.get(short_name(name), kwargs)) != kwargs:
            warnings.warn(
                f"{teacher} was trained with {name} and the arguments {kwargs}, but here it has "
                f"{here}. Give --env-wrapper {shlex.quote(as_word({name: kwargs}))}",
                stacklevel=2,
            )
    stack = next((one for one in layers if isinstance(one, FRAME_STACKS)), None)
    size = 1 if stack is None else stack.stack_size
    if frames not in (None, 1) and not (size == frames and _pads_with_zeros(stack)):
        raise TeacherError(
            f"{teacher} was trained with VecFrameStack (frame_stack: {frames}), which starts an "
            f"episode with frames of zeros. Add --frame-stack {frames} in place of any other stack."
        )
    return size


def _pads_with_zeros(stack: Any) -> bool:
    """Gymnasium's "zero" is a Box's bound where 0 lies outside it."""
    if isinstance(stack, FrameStack) or stack.padding_type == "reset":
        return isinstance(stack, FrameStack)
    padding: Any = spaces.flatten(stack.env.observation_space, stack.padding_value)
    return not np.any(padding)


def _check_live_wrappers(teacher: str, env: VecEnv | None, environment: Environment) -> int:
    """As `_check_wrappers`. A plain wrapper of the user's own may only log or shape rewards, so it
    draws a warning.
    """
    layers: list[Any] = []
    while isinstance(env, VecEnvWrapper):
        layers.append(env)
        env = env.venv
    frames = next((e.stacked_obs.n_stack for e in layers if isinstance(e, VecFrameStack)), None)
    if isinstance(env, DummyVecEnv):
        layers += [e for e in layers_of(env.envs[0])[:0:-1] if not isinstance(e, gym.RewardWrapper)]
    if environment.frame_stack:  # It stands in for a stack that pads alike.
        layers = [e for e in layers if not (isinstance(e, FRAME_STACKS) and _pads_with_zeros(e))]
    kinds = [type(one) for one in layers]
    known = [f"{kind.__module__}.{kind.__name__}" for kind in filter(_is_known_to_matter, kinds)]
    size = _check_wrappers(teacher, known[::-1], frames, environment)
    names = [kind.__name__ for kind in kinds if not kind.__module__.startswith("treepolicy.")]
    if isinstance(env, SubprocVecEnv) and not env.closed:
        # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>, where the last two are no wrappers.
        names += re.findall(r"<(\w+)(?=<(?![^<]+-v\d+>))", env.env_method("__str__", indices=0)[0])
    with environment.make() as made:
        missing = _missing(names, layers_of(made))
    if missing:
        warnings.warn(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which "
            f"{environment.name} lacks here. If it changes what the teacher sees or what its "
            "actions do, add it with --env-wrapper (env_wrapper= in Python).",
            stacklevel=2,
        )
    return size


def _is_known_to_matter(wrapper: type) -> bool:
    is_changing = issubclass(wrapper, gym.ObservationWrapper | gym.ActionWrapper)
    return is_changing or wrapper.__module__.partition(".")[0] in _LIBRARIES


def _missing(wrappers: Iterable[str], layers: Iterable[object]) -> list[str]:
    present = _HARMLESS | {type(layer).__name__ for layer in layers}
    return [name for name in dict.fromkeys(wrappers) if short_name(name) not in present]
