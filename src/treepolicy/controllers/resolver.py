"""From anything that acts, as a user names it, to a `Controller`.

`evaluate`, `report` and `--teacher` all come here. Only a network imports torch.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

from treepolicy.controllers.foreign import FunctionController, instance_of
from treepolicy.controllers.model_files import find_model, holds_model
from treepolicy.controllers.onnx_models import OnnxController
from treepolicy.environments import loading, user_code
from treepolicy.environments.baselines import ConstantController, RandomController
from treepolicy.environments.descriptions import DescriptionLike
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import PolicyLike
from treepolicy.environments.task import Task
from treepolicy.errors import PolicyError, TeacherError, TreePolicyError, UnsupportedError
from treepolicy.learners.scikit import is_scikit_tree
from treepolicy.policy import MASK_KEY, Controller, Provenance, TreeController, TreePolicy


class Model(Protocol):
    """A Stable-Baselines3 model or policy."""

    def predict(self, observation: Any, /) -> Any: ...


ControllerLike = PolicyLike | Callable[[Any], Any] | Model
Kind = Literal["tree", "network", "module", "onnx", "function", "random", "constant"]

_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".cleanrl_model")


def kind_of(source: Any) -> Kind:
    """A "network" is Stable-Baselines3's, and a "module" any other of torch."""
    if isinstance(source, TreePolicy):
        return "tree"
    if not isinstance(source, str | os.PathLike):
        if is_scikit_tree(source):
            return "tree"
        packages = {base.__module__.split(".")[0] for base in type(_model_behind(source)).__mro__}
        if "stable_baselines3" in packages:
            return "network"
        return "module" if "torch" in packages and hasattr(source, "forward") else "function"
    if source == "random":
        return "random"
    if isinstance(source, str) and source.startswith("constant:"):
        return "constant"
    if user_code.names_a_file(os.fspath(source)):
        return "function"
    if Path(source).suffix.lower() == ".onnx":
        return "onnx"
    return "network" if holds_model(source) else "tree"


def _model_behind(source: Any) -> Any:
    """On its own, a model's `predict` samples its actions and does not normalise."""
    is_predict = getattr(source, "__name__", None) == "predict"
    return getattr(source, "__self__", source) if is_predict else source


def default_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return str(os.fspath(source))
    if isinstance(source, TreePolicy):
        return source.provenance.method or "policy"
    return str(getattr(source, "__name__", type(source).__name__)).strip("<>")


def is_several(sources: object) -> bool:
    return isinstance(sources, Sequence | Mapping) and not isinstance(sources, str)


def by_name(sources: Any, spell: Callable[[str], str] = str) -> dict[str, Any]:
    """A mapping's keys, or else what each was called. Names that `spell` alike are numbered."""
    if isinstance(sources, Mapping):
        names, listed = [spell(str(name)) for name in sources], list(sources.values())
    else:
        listed = list(sources) if is_several(sources) else [sources]
        names = [spell(default_name(source)) for source in listed]
    return {
        name if names.count(name) == 1 else f"{name} #{place}": source
        for place, (name, source) in enumerate(zip(names, listed, strict=True), 1)
    }


def resolve_players(
    sources: Mapping[str, Any], env: EnvLike | None, *, trust: bool, **options: Any
) -> tuple[list[Controller], Task]:
    """With the task that all play: that of `env`, or else the first that one of them records."""
    task = loading.load_task(env, recorded_environment(sources.values(), env, **options), **options)
    players = [
        resolve_controller(source, task, name=name, trust=trust, describe=options.get("describe"))
        for name, source in sources.items()
    ]
    if any(
        part.key == MASK_KEY for one in players if one.policy for part in one.policy.schema.parts
    ):
        # Rules that read the mask as features need it in every frame.
        task = replace(task, environment=replace(task.environment, unstacked=()))
    return players, with_masks_for(task, players)


def resolve_controller(
    source: Any,
    task: Task,
    *,
    name: str | None = None,
    trust: bool = False,
    describe: DescriptionLike | None = None,
    as_teacher: bool = False,
) -> Controller:
    """Checked to fit the task. Without a `name`, a tree or a network says what it is.

    Nothing in a model's file is run, unless `trust` is set and its architecture is a custom one.
    """
    controller: Controller
    label, actions = name or default_name(source), task.schema.actions
    if kind_of(source) == "function":
        is_file = isinstance(source, str | os.PathLike)
        source = instance_of(user_code.load_object(os.fspath(source)) if is_file else source, label)
    if isinstance(source, str | os.PathLike) and Path(source).suffix in _TORCH_SUFFIXES:
        raise TeacherError(
            f"{source} holds weights, but not the code of their network. Write a function that "
            "returns the module with its weights loaded, and name it: file.py:name."
        )
    match kind_of(source):
        case "random":
            controller = RandomController(task)
        case "constant":
            controller = ConstantController(source.removeprefix("constant:"), actions)
        case "function":
            controller = FunctionController(source, actions, name=label, clips=as_teacher)
        case "module":
            from treepolicy.controllers.torch_modules import read_module

            controller = read_module(source, task, name=label, clips=as_teacher)
        case "onnx":
            controller = OnnxController(source, task)
        case "network":
            from treepolicy.controllers.sb3.reading import read_network

            controller = read_network(_model_behind(source), task, trust=trust)
        case "tree":
            policy = loading.load_for_task(source, task, name=f"'{label}'", describe=describe)
            controller = TreeController(policy, actions)
    controller.name = name or controller.name
    return controller


def resolve_teacher(source: Any, task: Task, *, trust: bool = False) -> Controller:
    """It is asked for one action, so that a fault shows before any run is started."""
    try:
        teacher = resolve_controller(source, task, trust=trust, as_teacher=True)
    except PolicyError as error:
        raise TeacherError(f"The teacher cannot be used. {error}") from error
    if isinstance(teacher, FunctionController):
        teacher.reset()
        teacher.act(*with_masks_for(task, [teacher]).first_step())
    return teacher


def with_masks_for(task: Task, controllers: Iterable[Controller]) -> Task:
    """With masks if any of them was made with masks, or cannot be called without one."""
    for one in controllers:
        if one.policy.schema.masked if one.policy else getattr(one, "needs_mask", False):
            try:
                return task.with_masks()
            except UnsupportedError as error:
                raise TeacherError(f"'{one.name}' plays with action masks. {error}") from error
    return task


def recorded_environment(
    sources: Iterable[Any], env: EnvLike | None, **options: Any
) -> Provenance | None:
    """What the first of them that records an environment says of it.

    One that was made on a class records none, but its wrappers and frames hold for `env`.
    """
    failures, unnamed = [], []
    for source in sources:
        recorded = Provenance()
        if kind_of(source) == "tree":
            try:
                recorded = loading.read_policy(source, env, **options).provenance
            except TreePolicyError as error:
                failures.append(error)  # Rules without a header may borrow a later environment.
        elif kind_of(source) == "network" and isinstance(source, str | os.PathLike):
            model = find_model(source)
            # What others saved beside a model is a guess, and gives way to the user's word.
            if env is None or model.recipe:
                recorded = model.provenance()
        if recorded.env is not None:
            return recorded
        unnamed.append(recorded)
    if failures:
        raise failures[0]
    return None if env is None else unnamed[0]
