"""The algorithms by name, and their arguments from the plain values of a recipe."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from treepolicy.documents import first_problem
from treepolicy.errors import InputError, TreePolicyError, UnsupportedError, import_extra
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Schema
from treepolicy.sb3.actions import NetworkActions
from treepolicy.sb3.fused import FusedSAC
from treepolicy.sb3.on_policy import MixedMlpPolicy
from treepolicy.sb3.top_k import TopKSAC

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "sac": FusedSAC,
    "topk-sac": TopKSAC,
    "td3": TD3,
    "ddpg": DDPG,
    "dqn": DQN,
}

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}
_SET_BY_TRAIN = {"policy", "env", "seed", "device", "verbose", "tensorboard_log", "action_noise"}
_SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf"}
_SHARES = {"gamma", "gae_lambda", "tau"}
_COUNTS = {"n_steps", "batch_size", "n_epochs", "buffer_size", "train_freq"}


# One of `ALGORITHMS`, or a user's own class.
Algorithm = str | type[BaseAlgorithm]


def family_of(algorithm: Any) -> str:
    """The name whose recipe suits a user's class: the one that it derives from, or is most like."""
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)):
        raise InputError(
            f"algo is a name, or a class of Stable-Baselines3 such as PPO, not {algorithm!r:.60}."
        )
    names = {SAC: "sac"} | {known: name for name, known in ALGORITHMS.items()}
    if name := next((names[base] for base in algorithm.__mro__ if base in names), None):
        return name
    if issubclass(algorithm, OnPolicyAlgorithm):
        return "ppo"
    return "dqn" if "exploration_fraction" in _parameters(algorithm) else "sac"


def _parameters(algo: Algorithm) -> dict[str, inspect.Parameter]:
    """Of its constructor, and of its bases' as far as `**kwargs` passes them on."""
    parameters: dict[str, inspect.Parameter] = {}
    for base in (ALGORITHMS[algo] if isinstance(algo, str) else algo).__mro__:
        own = inspect.signature(base).parameters.values()
        named = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        parameters = named | parameters
        if all(p.kind != p.VAR_KEYWORD for p in own):
            break
    return parameters


def _title(algo: Algorithm) -> str:
    return algo.upper() if isinstance(algo, str) else algo.__name__


def argument_types(algo: Algorithm) -> dict[str, Any]:
    """What a recipe may set on this algorithm."""
    types = {name: parameter.annotation for name, parameter in _parameters(algo).items()}
    if "action_noise" in types:
        types["noise_std"] = float
    return {name: types[name] for name in types if name not in _SET_BY_TRAIN and name[0] != "_"}


def checked_hyperparams(algo: Algorithm, hyperparams: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their proper types, so that `buffer_size: 1e5` is a whole number."""
    types = argument_types(algo)
    checked = {}
    for name, value in hyperparams.items():
        if name not in types:
            raise InputError(f"{_title(algo)} has no setting '{name}'.{did_you_mean(name, types)}")
        try:
            checked[name] = _checked(name, value, types[name])
        except pydantic.ValidationError as error:
            raise InputError(f"{name}: {first_problem(error)}") from error
    if checked.get("optimize_memory_usage"):
        raise UnsupportedError(
            "optimize_memory_usage makes a replay buffer that a run can neither save nor resume "
            "from. Drop it, and lower buffer_size to save memory."
        )
    return checked


def _checked(name: str, value: Any, kind: Any) -> Any:
    def as_type(kind: Any, value: Any) -> Any:
        return pydantic.TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(value)

    if name in _SCHEDULES and value is not None:
        number = as_type(pydantic.PositiveFloat, str(value).removeprefix("lin_"))
        return f"lin_{number}" if str(value).startswith("lin_") else number
    if name in _SHARES:
        return as_type(Annotated[float, pydantic.Field(ge=0, le=1)], value)
    if name == "train_freq" and isinstance(value, list | tuple):
        count, unit = as_type(tuple[pydantic.PositiveInt, Literal["step", "episode"]], value)
        return count if unit == "step" else [count, unit]
    if name in _COUNTS:
        return as_type(pydantic.PositiveInt, value)
    return as_type(kind, value) if kind in (int, float, bool) else value


def counts_episodes(hyperparams: Mapping[str, Any]) -> bool:
    """Whether it trains after whole episodes, which SB3 can do with one environment only."""
    return isinstance(hyperparams.get("train_freq"), list)


def for_one_copy(algo: Algorithm, hyperparams: Mapping[str, Any], n_envs: int) -> dict[str, Any]:
    """As many steps between updates from one environment as `n_envs` would have given."""
    parameters = _parameters(algo)
    name = "train_freq" if "train_freq" in parameters else "n_steps"
    return {**hyperparams, name: n_envs * hyperparams.get(name, parameters[name].default)}


def make_model(
    algo: Algorithm,
    venv: VecEnv,
    hyperparams: Mapping[str, Any],
    *,
    tree: Mapping[str, Any] | None,
    schema: Schema,
    seed: int,
    device: str,
) -> BaseAlgorithm:
    """A model with a tree of the given `TreeOptions`, or an MLP if there are none."""
    algorithm = _class_for(algo, schema, is_tree=tree is not None)
    # A packaged recipe may set what a user's own class does not take.
    arguments = {key: value for key, value in hyperparams.items() if key in argument_types(algo)}
    for name in _SCHEDULES & arguments.keys():
        if isinstance(arguments[name], str):
            arguments[name] = LinearSchedule(float(arguments[name].removeprefix("lin_")), 0.0, 1.0)
    if counts_episodes(arguments):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    if noise := arguments.pop("noise_std", None):
        zeros = np.zeros(venv.action_space.shape or ())
        arguments["action_noise"] = NormalActionNoise(zeros, zeros + noise)
    try:
        policy_kwargs = dict(arguments.pop("policy_kwargs", None) or {}) | dict(tree or {})
        if "activation_fn" in policy_kwargs:
            policy_kwargs["activation_fn"] = _activation(policy_kwargs["activation_fn"])
        policy: Any = "MlpPolicy" if tree is None else "DTSemNetPolicy"
        if (actions := NetworkActions(schema.actions)).is_mixed:
            policy_kwargs["heads"] = actions.shapes
            policy = MixedMlpPolicy if tree is None else policy
        return algorithm(
            policy, venv, policy_kwargs=policy_kwargs, seed=seed, device=device, **arguments
        )
    except TreePolicyError:
        raise
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{_title(algo)} refuses these settings: {error}") from error


def _class_for(algo: Algorithm, schema: Schema, *, is_tree: bool) -> type[BaseAlgorithm]:
    if schema.masked:
        purpose = "Learning with --action-mask"
        maskable = import_extra("sb3_contrib", extra="contrib", purpose=purpose).MaskablePPO
        if not issubclass(algo := maskable if isinstance(algo, str) else algo, maskable):
            raise UnsupportedError(
                f"{_title(algo)} would ignore the action mask. Derive it from MaskablePPO."
            )
    algo = ALGORITHMS[algo] if isinstance(algo, str) else algo
    if is_tree and "DTSemNetPolicy" not in algo.policy_aliases:
        raise UnsupportedError(
            f'{algo.__name__} has no "DTSemNetPolicy" among its policy_aliases, so it cannot train '
            'a tree. With policy="em" it trains a network, which then teaches one.'
        )
    return algo


def _activation(name: str) -> type[nn.Module]:
    key = str(name).lower().rpartition("nn.")[2]
    if key not in _ACTIVATIONS:
        raise InputError(f"activation_fn must be one of {', '.join(_ACTIVATIONS)}, not '{name}'.")
    return _ACTIVATIONS[key]
