"""Recipes: the defaults in configs/, then the user's file, then the user's flags."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.documents import Document, format_yaml, parse_literal, read_mapping, validate
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.files import PathLike, write_file
from treepolicy.learners.registry import LEARNERS
from treepolicy.learners.settings import MAX_TREE_DEPTH, MAX_TREE_SPLITS
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Schema, TreePolicy
from treepolicy.privacy import redact
from treepolicy.resources import data_folder, yaml_files
from treepolicy.search import SearchSettings
from treepolicy.training.methods import ESTIMATOR, GENERAL_KEYS, GROWN, WRAPPING, Method

Layer = dict[str, Any]

# For each kind of action, with the usual one first.
_ALGORITHMS = {
    "discrete": ("ppo", "a2c", "dqn"),
    "continuous": ("sac", "topk-sac", "td3", "ddpg", "ppo", "a2c"),
    "multi-head": ("ppo", "a2c"),
    "unbounded": ("ppo", "a2c"),
    "masked": ("ppo",),
}

_POLICY_KWARGS = ("net_arch", "activation_fn", "log_std_init", "n_critics", "ortho_init")
_TREE_KWARGS = ("hidden", "critic_lr_scale")
_VALIDATIONS_WITHOUT_GAIN, _ROUNDS_WITHOUT_GAIN = 4, 5
_SIZES = ("depth", "max_splits")
# For fitting the packaged values to a small budget, as an environment with slow steps needs.
_LEAST_ROLLOUTS = 20
_STEPS_A_VALIDATION = 2_000
_SEARCH_OVER_LEARNING = 5
_SMALL_BUDGET = 400_000
# What still holds when a recipe's algorithm is replaced by another.
_ANY_ALGORITHM = (*_SIZES, *WRAPPING, "simplification", "distillation")


class Recipe(Document):
    """For a distilled policy, the keys from `algo` to `hyperparams` train its MLP teacher."""

    depth: Annotated[int, Field(ge=1, le=MAX_TREE_DEPTH)] | None = None
    max_splits: Annotated[int, Field(ge=1, le=MAX_TREE_SPLITS)] | None = None
    env_wrapper: Any = None
    frame_stack: PositiveInt | None = None
    algo: str = "ppo"
    n_timesteps: PositiveInt = 100_000
    n_envs: Annotated[int, Field(ge=1, le=1024)] = 8
    normalize: bool = True
    normalize_reward: bool = True
    validations: PositiveInt = 25
    validation_episodes: PositiveInt = 60
    patience: NonNegativeInt | None = None
    critic_warmup: NonNegativeInt = 10_000
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    distillation: DistillationSettings = DistillationSettings()
    simplification: SearchSettings = SearchSettings()


def resolve_recipe(
    method: str,
    task: Task,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any],
    has_teacher: bool = False,
    has_limits: bool = False,
    init: TreePolicy | None = None,
) -> Recipe:
    """The packaged recipe is used if its algorithm suits `init`, and else the first that does."""
    source = str(config) if config and not isinstance(config, Mapping) else "The recipe"
    written = read_mapping(config)
    wrapping = {key: task.environment.provenance()[key] or None for key in WRAPPING}
    if method in GROWN:
        return _grown_recipe(method, [written, overrides], source).model_copy(update=wrapping)
    from treepolicy.sb3 import algorithms  # It imports torch.

    distils = Method(method, has_teacher=has_teacher).is_distilled
    family = "mlp" if distils else method
    named = overrides.get("algo") or written.get("algo")
    algorithm, algo, own = _algorithm(named, family, task, init)
    limited = _packaged("dtsemnet", f"default-{algo}-limits") if has_limits else {}
    layers = [] if has_teacher else [_packaged(family, f"default-{algo}"), limited, own]
    student, layers = (None, layers) if not distils else _with_student(layers, method, task)
    place = functools.partial(_placed, distils=distils, has_teacher=has_teacher)
    usual_keys, keys = algorithms.argument_types(algo), algorithms.argument_types(algorithm)
    layers = [place(layer, "A packaged recipe", usual_keys) for layer in layers]
    for layer in filter(lambda layer: "hyperparams" in layer, layers):
        # The user's own class may take fewer arguments than the others of its family.
        layer["hyperparams"] = {k: v for k, v in layer["hyperparams"].items() if k in keys}
    asked = overlay(place(written, source, keys), place(overrides, "The arguments", keys))

    def merged(*more: Layer) -> Recipe:
        values = functools.reduce(overlay, [*layers, *more])
        return validate(Recipe, values | {"algo": algo}, source=source)

    # A run stops at a plateau unless a recipe for this task, or the user, has set its length.
    if not has_teacher and "n_timesteps" not in own | asked:
        layers.insert(0, {"patience": _VALIDATIONS_WITHOUT_GAIN})
    merged(asked)  # Refuses a section of the wrong shape, before it is read.
    has_length = student or {"rounds", "max_env_steps"} & set(asked.get("distillation", ()))
    if distils and not has_length:
        layers.insert(0, {"distillation": {"patience": _ROUNDS_WITHOUT_GAIN}})
    recipe = merged(asked)
    if "n_timesteps" in asked:
        recipe = merged(_for_budget(merged(), recipe.n_timesteps), asked)
    elif has_teacher and "max_env_steps" in asked.get("distillation", {}):
        recipe = merged(_for_budget(merged(), recipe.distillation.max_env_steps), asked)
    hyperparams = algorithms.checked_hyperparams(algorithm, recipe.hyperparams)
    if algorithms.counts_episodes(hyperparams):
        if asked.get("n_envs", 1) != 1:
            raise InputError("A train_freq in episodes needs n_envs: 1.")
        # The packaged number suits an update every few steps; -1 makes one for each step played.
        hyperparams["gradient_steps"] = asked["hyperparams"].get("gradient_steps", -1)
        recipe = recipe.model_copy(update={"n_envs": 1})
    return recipe.model_copy(update={"hyperparams": hyperparams, **wrapping})


def _algorithm(
    asked: Any, family: str, task: Task, init: TreePolicy | None
) -> tuple[Any, str, Layer]:
    """The algorithm's name or class, the name of its kind, and the task's recipe for it."""
    from treepolicy.sb3.algorithms import family_of
    from treepolicy.training import warm_start

    kind, own = _kind_of_actions(task.schema), _packaged(family, task.environment.name)
    usual = own.get("algo", _ALGORITHMS[kind][0])
    suitable = warm_start.algorithms_for(init) if init else _ALGORITHMS[kind]
    algorithm = asked or (usual if usual in suitable else suitable[0])
    algorithm = algorithm.lower() if isinstance(algorithm, str) else algorithm
    algo = algorithm if isinstance(algorithm, str) else family_of(algorithm)
    if algo not in _ALGORITHMS[kind]:
        fitting = ", ".join(_ALGORITHMS[kind])
        raise InputError(f"For {kind} actions the algorithms are {fitting}, not '{algo}'.")
    if init is not None:
        warm_start.check_algorithm(init, algo)
    if algo.removeprefix("topk-") != usual:  # Top-k takes every setting of SAC.
        own = {key: own[key] for key in _ANY_ALGORITHM if key in own}
    return algorithm, algo, own


def _grown_recipe(method: str, layers: Iterable[Mapping[str, Any]], source: str) -> Recipe:
    """`n_timesteps` is the search's budget, and the most that DTSemNet learns for if it races."""
    keys: Layer = {"simplification": {"find_signals": True}}
    for layer in layers:
        if "n_timesteps" in layer:  # First, so that the search's own budget goes over it.
            keys = overlay(keys, _nested(["simplification", "n_timesteps"], layer["n_timesteps"]))
        for key, value in layer.items():
            path = ["simplification", key] if key == "max_splits" else str(key).split(".")
            if path[0] not in GENERAL_KEYS:
                raise InputError(
                    f"'{key}' is no setting of --policy {method}, which has only the search's. "
                    "Leave it out, or use --policy dtsemnet."
                )
            keys = overlay(keys, _nested(path, value))
    return validate(Recipe, keys, source=source)


def _with_student(layers: list[Layer], method: str, task: Task) -> tuple[Layer, list[Layer]]:
    """The student's recipe for this task, and the layers with all of the student's."""
    folder = LEARNERS["viper" if method == ESTIMATOR else method].recipes
    leaves = "discrete" if all(task.schema.actions.is_choice) else "continuous"
    own = _packaged(folder, task.environment.name)
    layers = [*layers, _packaged(folder, f"default-{leaves}"), own]
    if method == ESTIMATOR:  # It has a size of its own.
        layers = [{k: v for k, v in layer.items() if k not in _SIZES} for layer in layers]
    return own, layers


def _for_budget(recipe: Recipe, steps: int) -> Layer:
    """The values that are too large for `steps`, made smaller."""
    hyperparams, n_envs = dict(recipe.hyperparams), recipe.n_envs
    if recipe.algo == "ppo" and hyperparams.keys() >= {"n_steps", "batch_size"}:
        while n_envs > 1 and n_envs * hyperparams["n_steps"] * _LEAST_ROLLOUTS > steps:
            n_envs //= 2
            hyperparams["batch_size"] //= 2
    if "learning_starts" in hyperparams:
        hyperparams["learning_starts"] = min(hyperparams["learning_starts"], steps // 10)
    search = recipe.simplification.n_timesteps
    if steps < _SMALL_BUDGET:
        search = min(filter(None, [search, _SEARCH_OVER_LEARNING * steps]))
    return {
        "n_envs": n_envs,
        "hyperparams": hyperparams,
        "validations": min(recipe.validations, max(4, steps // _STEPS_A_VALIDATION)),
        "simplification": {"n_timesteps": search},
    }


def _kind_of_actions(schema: Schema) -> str:
    """Heads that are all numbers are one vector to an algorithm."""
    if schema.masked:
        return "masked"
    if not any(schema.actions.is_choice):
        return "continuous" if np.isfinite(schema.actions.bounds).all() else "unbounded"
    return "multi-head" if schema.actions.is_composite else "discrete"


def recipe_keys(recipe: Recipe, method: Method) -> Layer:
    """The keys that matter to this run, as a file that `--config` takes."""
    keys = {*WRAPPING, "simplification"} if method.searches else {*WRAPPING}
    if method.is_grown:
        keys |= recipe.model_fields_set
    elif method.name != "mlp":
        keys |= {*_SIZES, "distillation"} if method.is_distilled else {*_SIZES}
    if not (method.has_teacher or method.is_grown):
        keys |= Recipe.model_fields.keys() - _ANY_ALGORITHM
    stored: Layer = redact(recipe.model_dump(mode="json", include=keys, exclude_none=True))
    if method.searches:  # Even if None, which leaves the budget to the search.
        stored["simplification"]["n_timesteps"] = recipe.simplification.n_timesteps
    return stored


def write_recipe(path: Path, recipe: Recipe, method: Method) -> None:
    write_file(path, format_yaml(recipe_keys(recipe, method)))


def _packaged(folder: str, name: str) -> Layer:
    return read_mapping(yaml_files(data_folder("configs") / folder).get(name))


def _placed(
    layer: Mapping[str, Any],
    source: str,
    arguments: Iterable[str],
    *,
    distils: bool,
    has_teacher: bool,
) -> Layer:
    """Put each key where it belongs: as in RL Zoo, `gamma: 0.9` may stand at the top level."""
    homes: dict[str, tuple[str, ...]] = {}
    if distils:
        homes |= dict.fromkeys(DistillationSettings.model_fields, ("distillation",))
    if has_teacher:
        homes |= dict.fromkeys(_ANY_ALGORITHM, ())
    else:
        homes |= dict.fromkeys(arguments, ("hyperparams",))
        homes |= dict.fromkeys(_POLICY_KWARGS + _TREE_KWARGS, ("hyperparams", "policy_kwargs"))
        homes |= dict.fromkeys(Recipe.model_fields, ())
    if all(layer.get(size) is not None for size in _SIZES):
        raise InputError(f"{source}: give either depth or max_splits, not both.")

    placed: Layer = {}
    for key, value in layer.items():
        path = str(key).split(".")
        if isinstance(value, str) and key not in WRAPPING and value.startswith(("dict(", "(", "{")):
            value = parse_literal(value, source=f"{source}: {key}")
        if has_teacher and key == "n_timesteps":
            path = ["max_env_steps"]
        if path[0] not in homes:
            why = f"unknown key '{path[0]}'." + (
                did_you_mean(path[0], homes) or f" The keys are {', '.join(sorted(homes))}."
            )
            if has_teacher and path[0] in (*Recipe.model_fields, *arguments):
                why = f"'{key}' is for reinforcement learning, and a run with a teacher does none."
            raise InputError(f"{source}: {why}")
        placed = overlay(placed, _nested([*homes[path[0]], *path], value))
    return placed


def _nested(path: list[str], value: Any) -> Layer:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def overlay(under: Layer, over: Mapping[str, Any]) -> Layer:
    """Merge mappings key by key. A size replaces the other kind of size."""
    is_resized = any(over.get(size) is not None for size in _SIZES)
    merged = {key: value for key, value in under.items() if not (is_resized and key in _SIZES)}
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = overlay(merged[key], value) if both else value
    return merged
