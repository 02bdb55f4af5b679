"""`--vector-env`: where many copies of a task come from, and whether their spaces are its own."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from treepolicy.environments import user_code
from treepolicy.environments.copies import BatchEnv, EnvPoolBatch, FirstCopy, VectorEnv, batch_env
from treepolicy.environments.environment import Environment
from treepolicy.environments.spaces import Space, members_of
from treepolicy.environments.wrappers import with_true_rewards
from treepolicy.errors import EnvError, InputError, import_extra

VectorEnvLike = str | Callable[..., VectorEnv]
BUILT_IN = ("off", "envpool")


@dataclass(frozen=True)
class VectorSource:
    """`factory` takes the environment, a number of copies, and a seed for those that take none at
    reset. The user's own batch simulator `is_the_task`, and so needs no check against it.

    Each copy of a compiled one can have its own value of the arguments in `free_fields`.
    """

    name: str
    factory: Callable[[Environment, int, int], Any]
    is_the_task: bool = False
    size: int | None = None  # The one size in which it plays episodes.
    kind: Literal["vector", "compiled"] = "vector"
    free_fields: frozenset[str] = frozenset()

    def make(self, environment: Environment, size: int, seed: int) -> BatchEnv:
        """It may hold another number of copies than `size`."""
        with user_code.failing_as(EnvError, f"Cannot make {self.name}"):
            env = self.factory(environment, size, seed)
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
    if asked == "off":
        return None
    environment = environment.with_kwargs(varied := varied or {})
    source = _default(environment) if asked is None else _named(asked, environment, varied)
    try:
        if source is not None and not source.is_the_task:
            _check_spaces(source, environment)
    except EnvError as error:
        if asked is not None:
            raise
        warnings.warn(f"{error} Episodes are played one at a time.", stacklevel=2)
        return None
    return source


def _default(environment: Environment) -> VectorSource | None:
    spec, name = environment.source, environment.name
    if environment.is_wrapped:
        return None
    if isinstance(spec, EnvSpec):
        is_usable = spec.vector_entry_point and not spec.additional_wrappers
        return VectorSource(f"the vector form of {spec.id}", _registered) if is_usable else None
    with environment.make() as env:
        if not isinstance(env.unwrapped, FirstCopy):
            return None
        batch: Any = env.unwrapped.vector_env
    if not hasattr(batch, "free_fields"):
        return VectorSource(name, lambda own, *_: own.construct(), is_the_task=True, size=1)
    compiled: Any = batch.best_size, "compiled", batch.free_fields
    return VectorSource(name, lambda own, size, _: own.construct().resized(size), True, *compiled)


def _named(asked: Any, environment: Environment, varied: Mapping[str, Any]) -> VectorSource:
    if asked == "envpool":
        if not isinstance(environment.source, EnvSpec) or environment.is_wrapped:
            raise InputError("--vector-env envpool needs a Gymnasium id as --env, and no wrappers.")
        return VectorSource(f"EnvPool's {environment.source.id}", _envpool)
    if isinstance(asked, str | os.PathLike) and user_code.names_a_file(os.fspath(asked)):
        asked = user_code.load_callable(os.fspath(asked))
    if not callable(asked):
        raise InputError(
            "--vector-env takes off, envpool or file.py:factory, where factory(num_envs) gives a "
            f"gymnasium VectorEnv; {asked!r:.60} is none of these."
        )
    name = f"the vector environment {getattr(asked, '__name__', 'given')}"
    if refused := [key for key in varied if not user_code.takes(asked, key)]:
        raise InputError(
            f"'{refused[0]}' is varied, but {name} does not take it. Give its factory that "
            "argument, or leave out --vector-env."
        )

    def make(own: Environment, size: int, _: int) -> Any:
        return asked(size, **{k: v for k, v in own.kwargs.items() if user_code.takes(asked, k)})

    return VectorSource(name, make)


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
        observations, actions = env.observation_space, env.action_space
    with closing(source.make(environment, 2, 0)) as copies:
        for what, ours, theirs in (
            ("observations", observations, copies.env.single_observation_space),
            ("actions", actions, copies.env.single_action_space),
        ):
            if not _are_alike(ours, theirs, in_bounds=what == "actions"):
                raise EnvError(
                    f"The {what} of {source.name} are {theirs}, but those of {environment.name} "
                    f"are {ours}."
                )
        if environment.action_mask:
            copies.reset([2**31])
            try:
                copies.masks()
            except InputError as error:
                raise EnvError(f"In {source.name}: {error}") from error


def _are_alike(ours: Space, theirs: Space, *, in_bounds: bool) -> bool:
    """EnvPool states another precision for the same numbers, and other bounds for observations."""
    if isinstance(ours, gym.spaces.Box) and isinstance(theirs, gym.spaces.Box):
        ends = [ours.low, ours.high], [theirs.low, theirs.high]
        return ours.shape == theirs.shape and (not in_bounds or np.allclose(*ends))
    own, other = members_of(ours), members_of(theirs)
    if None in own or own.keys() != other.keys():
        return ours == theirs
    return all(_are_alike(own[key], other[key], in_bounds=in_bounds) for key in own)
