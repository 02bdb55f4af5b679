"""Recipes: the defaults in configs/, then the user's file, then the user's flags."""

import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.documents import Document, parse_literal, read_yaml, validate
from treepolicy.environments.loading import EnvOptions
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.learners.dtsemnet.router import MAX_TREE_DEPTH, MAX_TREE_SPLITS
from treepolicy.learners.registry import LEARNERS
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import MultiActions, Schema
from treepolicy.resources import data_folder, yaml_files
from treepolicy.sb3.algorithms import argument_types, checked_hyperparams, counts_episodes
from treepolicy.search.settings import (
    STEPS_FOR_MAX_TERMS,
    STEPS_UNDER_LIMITS,
    SimplificationSettings,
)
from treepolicy.training.small_budgets import for_budget

METHODS = (*LEARNERS, "mlp")  # The last is a baseline: a stock network.
Layer = dict[str, Any]

# For each kind of action, with the usual one first.
_ALGORITHMS = {
    "discrete": ("ppo", "a2c", "dqn"),
    "continuous": ("sac", "topk-sac", "td3", "ddpg", "ppo", "a2c"),
    "multi-head": ("ppo", "a2c"),
    "masked": ("ppo",),
}

_POLICY_KWARGS = ("net_arch", "activation_fn", "log_std_init", "n_critics", "ortho_init")
_TREE_KWARGS = ("hidden", "critic_lr_scale")
_VALIDATIONS_WITHOUT_GAIN, _ROUNDS_WITHOUT_GAIN = 4, 5
_LONG_LEARNING, _LONG_SEARCH = 500_000, 1_700_000
_SIZES = ("depth", "max_splits")
MAX_TERMS = "simplification.max_terms"
WRAPPING = ("env_wrapper", "frame_stack")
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
    simplification: SimplificationSettings = SimplificationSettings()


def resolve_recipe(
    method: str,
    task: Task,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any],
    has_teacher: bool = False,
    has_limits: bool = False,
    suitable_algorithms: tuple[str, ...] | None = None,
) -> Recipe:
    """The packaged recipe is used if its algorithm is suitable, and else the first that is."""
    source, written = _written(config)
    distils = is_distilled(method, has_teacher=has_teacher)
    family = "mlp" if distils else method
    kind = _kind_of_actions(task.schema)
    own = _packaged_for(task, family, given={*written, *overrides})
    usual = own.get("algo", _ALGORITHMS[kind][0])
    suitable = suitable_algorithms or _ALGORITHMS[kind]
    fallback = usual if usual in suitable else suitable[0]
    algo = str(overrides.get("algo") or written.get("algo") or fallback).lower()
    if algo not in _ALGORITHMS[kind]:
        fitting = ", ".join(_ALGORITHMS[kind])
        raise InputError(f"For {kind} actions the algorithms are {fitting}, not '{algo}'.")

    if algo.removeprefix("topk-") != usual:  # Top-k takes every setting of SAC.
        own = {key: own[key] for key in _ANY_ALGORITHM if key in own}
    limited = _packaged("dtsemnet", f"default-{algo}-limits") if has_limits else {}
    layers = [] if has_teacher else [_packaged(family, f"default-{algo}"), limited, own]
    student = _packaged(LEARNERS[method].recipes, task.environment.name) if distils else {}
    if distils:
        leaves = "discrete" if all(task.schema.actions.is_choice) else "continuous"
        layers += [_packaged(LEARNERS[method].recipes, f"default-{leaves}"), student]
    place = functools.partial(_placed, algo=algo, distils=distils, has_teacher=has_teacher)
    layers = [place(layer, "A packaged recipe") for layer in layers]
    asked = overlay(place(written, source), place(overrides, "The arguments"))

    def merged(*more: Layer) -> Recipe:
        keys = functools.reduce(overlay, [*layers, *more])
        return validate(Recipe, keys | {"algo": algo}, source=source)

    # A run stops at a plateau unless a recipe for this task, or the user, has set its length.
    if not has_teacher and "n_timesteps" not in own | asked:
        layers.insert(0, {"patience": _VALIDATIONS_WITHOUT_GAIN})
    if (
        distils
        and not student
        and not {"rounds", "max_env_steps"} & set(asked.get("distillation", ()))
    ):
        layers.insert(0, {"distillation": {"patience": _ROUNDS_WITHOUT_GAIN}})
    budget = _search_budget(merged(asked), has_limits=has_limits, has_teacher=has_teacher)
    layers.insert(0, {"simplification": {"n_timesteps": budget}})
    recipe = merged(asked)
    if "n_timesteps" in asked:
        recipe = merged(for_budget(merged().model_dump(), recipe.n_timesteps), asked)
    elif has_teacher and "max_env_steps" in asked.get("distillation", {}):
        steps = recipe.distillation.max_env_steps
        recipe = merged(for_budget(merged().model_dump(), steps), asked)
    wrapping = {key: task.environment.provenance()[key] or None for key in WRAPPING}
    hyperparams = checked_hyperparams(algo, recipe.hyperparams)
    if counts_episodes(hyperparams):
        if asked.get("n_envs", 1) != 1:
            raise InputError("A train_freq in episodes needs n_envs: 1.")
        # The packaged number suits an update every few steps; -1 makes one for each step played.
        hyperparams["gradient_steps"] = asked["hyperparams"].get("gradient_steps", -1)
        recipe = recipe.model_copy(update={"n_envs": 1})
    return recipe.model_copy(update={"hyperparams": hyperparams, **wrapping})


def _search_budget(recipe: Recipe, *, has_limits: bool, has_teacher: bool) -> int:
    """Where no recipe sets one. A task that takes long to learn also takes long to search."""
    if recipe.simplification.max_terms is not None:
        return STEPS_FOR_MAX_TERMS
    if has_limits:
        return STEPS_UNDER_LIMITS
    is_long = not has_teacher and recipe.n_timesteps >= _LONG_LEARNING
    return _LONG_SEARCH if is_long else SimplificationSettings().n_timesteps


def _kind_of_actions(schema: Schema) -> str:
    """Heads that are all numbers are one vector to an algorithm."""
    if schema.masked:
        return "masked"
    if not any(schema.actions.is_choice):
        return "continuous"
    return "multi-head" if isinstance(schema.actions, MultiActions) else "discrete"


def with_wrapping(
    options: EnvOptions, config: PathLike | Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> EnvOptions:
    """With the recipe keys that make the task, which is needed first. The flags go over them."""
    keys: Any = {
        key: layer[key]
        for layer in (_written(config)[1], overrides, dict(options))
        for key in WRAPPING
        if layer.get(key) is not None
    }
    merged: EnvOptions = options | keys
    return merged


def term_limit(max_terms: int | None, *, simplify: bool) -> Layer:
    """`--max-terms` as a recipe key."""
    if max_terms is None:
        return {}
    if not simplify:
        raise InputError("--max-terms is met by the search, which --no-simplify skips. Drop one.")
    return {MAX_TERMS: max_terms}


def _written(config: PathLike | Mapping[str, Any] | None) -> tuple[str, Mapping[str, Any]]:
    source = str(config) if config and not isinstance(config, Mapping) else "The recipe"
    written = config if isinstance(config, Mapping) or config is None else read_yaml(config)
    if not isinstance(written, Mapping | None):
        raise InputError(f"{source} must hold lines of the form key: value.")
    return source, written or {}


def recipe_keys(recipe: Recipe, method: str, *, has_teacher: bool) -> Layer:
    """The keys that matter to this run, as a file that `--config` takes."""
    keys = {*_SIZES, "simplification"} if method != "mlp" else set()
    keys.update(WRAPPING)
    if is_distilled(method, has_teacher=has_teacher):
        keys.add("distillation")
    if not has_teacher:
        keys |= Recipe.model_fields.keys() - _ANY_ALGORITHM
    return recipe.model_dump(mode="json", include=keys, exclude_none=True)


def is_distilled(method: str, *, has_teacher: bool) -> bool:
    return has_teacher or method not in ("dtsemnet", "mlp")


def check_method(method: str) -> str:
    if str(method).lower() not in METHODS:
        hint = did_you_mean(str(method), METHODS) or f" Choose from {', '.join(METHODS)}."
        raise InputError(f"There is no policy '{method}'.{hint}")
    return str(method).lower()


def _packaged_for(task: Task, family: str, *, given: set[str]) -> Layer:
    """A recipe that is `only_unchanged` gives way to any setting of the default algorithm."""
    recipe = _packaged(family, task.environment.name)
    settings = {"hyperparams", *argument_types(_ALGORITHMS[_kind_of_actions(task.schema)][0])}
    return {} if recipe.pop("only_unchanged", False) and given & settings else recipe


def _packaged(folder: str, name: str) -> Layer:
    file = yaml_files(data_folder("configs") / folder).get(name)
    return read_yaml(file) or {} if file else {}


def _placed(
    layer: Mapping[str, Any], source: str, *, algo: str, distils: bool, has_teacher: bool
) -> Layer:
    """Put each key where it belongs: as in RL Zoo, `gamma: 0.9` may stand at the top level."""
    homes: dict[str, tuple[str, ...]] = dict.fromkeys(
        DistillationSettings.model_fields if distils else (), ("distillation",)
    )
    if has_teacher:
        homes |= dict.fromkeys(_ANY_ALGORITHM, ())
    else:
        homes |= dict.fromkeys(argument_types(algo), ("hyperparams",))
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
            raise InputError(f"{source}: {_why_unknown(path[0], homes, algo, has_teacher)}")
        for name in reversed((*homes[path[0]], *path)):
            value = {name: value}
        placed = overlay(placed, value)
    return placed


def _why_unknown(key: str, known: Iterable[str], algo: str, has_teacher: bool) -> str:
    if has_teacher and (key in Recipe.model_fields or key in argument_types(algo)):
        return f"'{key}' is for reinforcement learning, and a run with a teacher does none."
    return f"unknown key '{key}'." + (
        did_you_mean(key, known) or f" The keys are {', '.join(sorted(known))}."
    )


def overlay(under: Layer, over: Mapping[str, Any]) -> Layer:
    """Merge mappings key by key. A size replaces the other kind of size."""
    is_resized = any(over.get(size) is not None for size in _SIZES)
    merged = {key: value for key, value in under.items() if not (is_resized and key in _SIZES)}
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = overlay(merged[key], value) if both else value
    return merged
