"""`--vector-env`: where many copies of a task come from, and whether their spaces are its own."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from treepolicy.environments import user_code
from treepolicy.environments.compiled import takes_keyword
from treepolicy.environments.copies import BatchEnv, EnvPoolBatch, FirstCopy, VectorEnv, batch_env
from treepolicy.environments.environment import Environment
from treepolicy.environments.spaces import Space
from treepolicy.environments.wrappers import with_true_rewards
from treepolicy.errors import EnvError, InputError, TreePolicyError, import_extra

VectorEnvLike = str | Callable[..., VectorEnv]
BUILT_IN = ("off", "envpool")
# From the environment, a number of copies, and a seed for those that take none at reset.
# It gives a vector environment, or its `BatchEnv`.
Factory = Callable[[Environment, int, int], Any]


@dataclass(frozen=True)
class VectorSource:
    """The user's own batch simulator `is_the_task`, and so needs no check against it.

    Each copy of a compiled one can have its own value of the arguments in `free_fields`.
    """

    name: str
    factory: Factory
    is_the_task: bool = False
    kind: Literal["vector", "compiled"] = "vector"
    free_fields: frozenset[str] = frozenset()
    size: int | None = None  # The one size in which it plays episodes.

    def make(self, environment: Environment, size: int, seed: int) -> BatchEnv:
        """It may hold another number of copies than `size`."""
        try:
            env = self.factory(environment, size, seed)
        except TreePolicyError:
            raise
        except Exception as error:
            cause = user_code.describe_failure(error)
            raise EnvError(f"Cannot make {self.name}: {cause}") from error
        if isinstance(env, BatchEnv):
            return env
        if not isinstance(env, gym.vector.VectorEnv):
            raise EnvError(f"{self.name} is a {type(env).__name__}, not a gymnasium VectorEnv.")
        return batch_env(with_true_rewards(env))


def resolve_vector_env(
    asked: VectorEnvLike | None,
    environment: Environment,
    *,
    varied: Mapping[str, Any] | None = None,
) -> VectorSource | None:
    """One that was asked for and does not fit is refused. A default one is then left out.

    `varied` holds the arguments of one scenario, which it must take.
    """
    varied = varied or {}
    environment = dataclasses.replace(environment, kwargs={**environment.kwargs, **varied})
    if asked == "off" or (source := _source(asked, environment, varied)) is None:
        return None
    try:
        if not source.is_the_task:
            _check_spaces(source, environment)
    except EnvError as error:
        if asked is not None:
            raise
        warnings.warn(f"{error} Episodes are played one at a time.", stacklevel=2)
        return None
    return source


def _source(asked: Any, environment: Environment, varied: Mapping[str, Any]) -> VectorSource | None:
    spec = environment.source
    if asked is None:
        if environment.is_wrapped:
            return None
        if isinstance(spec, EnvSpec):
            is_usable = spec.vector_entry_point and not spec.additional_wrappers
            return VectorSource(f"the vector form of {spec.id}", _registered) if is_usable else None
        with environment.make() as env:
            if not isinstance(bare := env.unwrapped, FirstCopy):
                return None
            if (fields := getattr(batch := bare.vector_env, "free_fields", None)) is not None:
                return VectorSource(
                    environment.name, _resized, True, "compiled", fields, cast(Any, batch).best_size
                )
        return VectorSource(environment.name, _own, is_the_task=True, size=1)
    if asked == "envpool":
        if not isinstance(spec, EnvSpec) or environment.is_wrapped:
            raise InputError("--vector-env envpool needs a Gymnasium id as --env, and no wrappers.")
        return VectorSource(f"EnvPool's {spec.id}", _envpool)
    if isinstance(asked, str | os.PathLike) and user_code.names_a_file(os.fspath(asked)):
        asked = user_code.load_callable(os.fspath(asked))
    if not callable(asked):
        raise InputError(
            "--vector-env takes off, envpool or file.py:factory, where factory(num_envs) gives a "
            f"gymnasium VectorEnv; {asked!r:.60} is none of these."
        )

    name = f"the vector environment {getattr(asked, '__name__', 'given')}"
    if refused := [key for key in varied if not takes_keyword(asked, key)]:
        raise InputError(
            f"'{refused[0]}' is varied, but {name} does not take it. Give its factory that "
            "argument, or leave out --vector-env."
        )

    def make(environment: Environment, size: int, _: int) -> Any:
        kwargs = {key: v for key, v in environment.kwargs.items() if takes_keyword(asked, key)}
        return asked(size, **kwargs)

    return VectorSource(name, make)


def _resized(environment: Environment, size: int, _: int) -> Any:
    return environment.construct().resized(size)


def _own(environment: Environment, *_: int) -> Any:
    return environment.construct()


def _arguments(environment: Environment) -> dict[str, Any]:
    limit = environment.max_episode_steps
    return dict(environment.kwargs) | ({"max_episode_steps": limit} if limit else {})


def _registered(environment: Environment, size: int, _: int) -> Any:
    assert isinstance(environment.source, EnvSpec)
    return gym.make_vec(environment.source, size, "vector_entry_point", **_arguments(environment))


def _envpool(environment: Environment, size: int, seed: int) -> Any:
    envpool = import_extra("envpool", extra="envpool", purpose="--vector-env envpool")
    if environment.name not in envpool.list_all_envs():
        raise EnvError(f"EnvPool has no {environment.name}. Leave out --vector-env.")

    def seeded(seeds: Sequence[int]) -> Any:
        each = [int(one) % 2**31 for one in seeds]
        settings = {"num_envs": size, "num_threads": 1, "seed": each, **_arguments(environment)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            pool = envpool.make_gymnasium(environment.name, **settings)
            _ = pool.single_observation_space, pool.single_action_space  # Made on first use.
        return pool

    return EnvPoolBatch(seeded([seed] * size), seeded)


def _check_spaces(source: VectorSource, environment: Environment) -> None:
    with environment.make() as env:
        own = env.observation_space, env.action_space
    with closing(source.make(environment, 2, 0)) as copies:
        theirs = copies.env.single_observation_space, copies.env.single_action_space
        if environment.action_mask and own[1] == theirs[1]:
            _check_masks(copies, source)
    for what, ours, other, is_same in (
        ("observations", own[0], theirs[0], _layout(own[0]) == _layout(theirs[0])),
        ("actions", own[1], theirs[1], _are_same_actions(own[1], theirs[1])),
    ):
        if not is_same:
            raise EnvError(
                f"The {what} of {source.name} are {other}, but those of {environment.name} are "
                f"{ours}."
            )


def _are_same_actions(ours: Space, theirs: Space) -> bool:
    """Apart from a Box's precision, which EnvPool has higher for MuJoCo."""
    if isinstance(ours, gym.spaces.Box) and isinstance(theirs, gym.spaces.Box):
        return ours.shape == theirs.shape and np.allclose(
            [ours.low, ours.high], [theirs.low, theirs.high]
        )
    return ours == theirs


def _check_masks(copies: BatchEnv, source: VectorSource) -> None:
    copies.reset([2**31])
    try:
        copies.masks()
    except InputError as error:
        raise EnvError(f"In {source.name}: {error}") from error


def _layout(space: Space) -> object:
    """A Box's bounds and type are left out: EnvPool states others for the same numbers."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _layout(part) for key, part in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_layout, space.spaces))
    return space.shape if isinstance(space, gym.spaces.Box) else space
