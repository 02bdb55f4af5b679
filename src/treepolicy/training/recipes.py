"""Recipes: the defaults in configs/, then the user's file, then the user's flags."""

import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, NonNegativeInt, PositiveInt

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.documents import Document, read_yaml, validate
from treepolicy.environments.descriptions import Task
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.graph import DiscreteActions
from treepolicy.learners.dtsemnet.router import MAX_TREE_DEPTH, MAX_TREE_SPLITS
from treepolicy.phrasing import did_you_mean
from treepolicy.resources import data_folder, yaml_files
from treepolicy.sb3.algorithms import argument_types, checked_hyperparams
from treepolicy.search.settings import SimplificationSettings
from treepolicy.training.small_budgets import for_budget

# The last two are baselines: CART in the same distillation loop, and a stock MLP.
Method = Literal["dtsemnet", "em", "tnt", "viper", "mlp"]
Layer = dict[str, Any]

_POLICY_KWARGS = ("net_arch", "activation_fn", "log_std_init", "n_critics", "ortho_init")
_TREE_KWARGS = ("hidden", "critic_lr_scale")
_SIZES = ("depth", "max_splits")
# What still holds when a recipe's algorithm is replaced by another.
_ANY_ALGORITHM = (*_SIZES, "simplification", "distillation")


class Recipe(Document):
    """For a distilled policy, the keys from `algo` to `hyperparams` train its MLP teacher."""

    depth: Annotated[int, Field(ge=1, le=MAX_TREE_DEPTH)] | None = None
    max_splits: Annotated[int, Field(ge=1, le=MAX_TREE_SPLITS)] | None = None
    algo: str = "ppo"
    n_timesteps: PositiveInt = 100_000
    n_envs: Annotated[int, Field(ge=1, le=1024)] = 8
    normalize: bool = True
    normalize_reward: bool = True
    validations: PositiveInt = 25
    validation_episodes: PositiveInt = 60
    critic_warmup: NonNegativeInt = 10_000
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    distillation: DistillationSettings = DistillationSettings()
    simplification: SimplificationSettings = SimplificationSettings()


def resolve_recipe(
    method: Method,
    task: Task,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any],
    has_teacher: bool = False,
    suitable_algorithms: tuple[str, ...] | None = None,
) -> Recipe:
    """The packaged recipe is used if its algorithm is suitable, and else the first that is."""
    source = str(config) if config and not isinstance(config, Mapping) else "The recipe"
    written = config if isinstance(config, Mapping) or config is None else read_yaml(config)
    if not isinstance(written, Mapping | None):
        raise InputError(f"{source} must hold lines of the form key: value.")
    distils = has_teacher or method not in ("dtsemnet", "mlp")
    family = "mlp" if distils else method
    is_discrete = isinstance(task.schema.actions, DiscreteActions)
    own = _packaged(family, task.environment.name)
    usual = own.get("algo", "ppo" if is_discrete else "sac")
    fallback = (
        usual if not suitable_algorithms or usual in suitable_algorithms else suitable_algorithms[0]
    )
    algo = str(overrides.get("algo") or (written or {}).get("algo") or fallback).lower()
    _check_algorithm(algo, is_discrete)

    if algo.removeprefix("topk-") != usual:  # Top-k takes every setting of SAC.
        own = {key: own[key] for key in _ANY_ALGORITHM if key in own}
    layers = [] if has_teacher else [_packaged(family, f"default-{algo}"), own]
    if distils:
        folder = "tnt" if method in ("tnt", "viper") else "em"
        default = "default-discrete" if is_discrete else "default-continuous"
        layers += [_packaged(folder, default), _packaged(folder, task.environment.name)]
    place = functools.partial(_placed, algo=algo, distils=distils, has_teacher=has_teacher)
    layers = [place(layer, "A packaged recipe") for layer in layers]
    asked = overlay(place(written or {}, source), place(overrides, "The arguments"))

    def merged(*more: Layer) -> Recipe:
        keys = functools.reduce(overlay, [*layers, *more])
        return validate(Recipe, keys | {"algo": algo}, source=source)

    recipe = merged(asked)
    if "n_timesteps" in asked:
        recipe = merged(for_budget(merged().model_dump(), recipe.n_timesteps), asked)
    return recipe.model_copy(update={"hyperparams": checked_hyperparams(algo, recipe.hyperparams)})


def recipe_keys(recipe: Recipe, method: Method, *, has_teacher: bool) -> Layer:
    """The keys that matter to this run, as a file that `--config` takes."""
    keys = {*_SIZES, "simplification"} if method != "mlp" else set()
    if has_teacher or method not in ("dtsemnet", "mlp"):
        keys.add("distillation")
    if not has_teacher:
        keys |= Recipe.model_fields.keys() - _ANY_ALGORITHM
    return recipe.model_dump(mode="json", include=keys, exclude_none=True)


def check_method(method: str) -> Method:
    methods: tuple[Method, ...] = get_args(Method)
    for known in methods:
        if known == str(method).lower():
            return known
    hint = did_you_mean(str(method), methods) or f" Choose from {', '.join(methods)}."
    raise InputError(f"There is no policy '{method}'.{hint}")


def _check_algorithm(algo: str, is_discrete: bool) -> None:
    fitting = ["ppo", "a2c", *(["dqn"] if is_discrete else ["sac", "topk-sac", "td3", "ddpg"])]
    if algo not in fitting:
        kind = "discrete" if is_discrete else "continuous"
        raise InputError(
            f"For {kind} actions the algorithms are {', '.join(fitting)}, not '{algo}'."
        )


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
