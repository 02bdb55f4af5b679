"""A gymnax environment as a vector environment, whose copies all step in one compiled call.

The episode with seed `s` is reset with `jax.random.PRNGKey(s)`, whose two words are 0 and `s`.
Step `t` has the key of the words `t` and `s`: splitting keys would cost more than most plants do.
"""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import cloudpickle
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from gymnax.environments.environment import Environment
from gymnax.environments.spaces import gymnax_space_to_gym_space
from jaxlib import xla_client

from treepolicy.errors import EnvError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats

_PROGRAMS_KEPT = 16
_COPIES_ON_A_CPU, _COPIES_ON_AN_ACCELERATOR = 128, 1_024


class GymnaxVectorEnv(gym.vector.VectorEnv[Any, Any, Any]):
    """`fields` replace those of `params`. Where one is a float, each copy can have its own."""

    steps_past_the_end = True
    _observations: Any
    _states: Any

    def __init__(self, env: Any, params: Any, fields: Mapping[str, Any], num_envs: int = 1) -> None:
        self._env, self._fields, self.num_envs = env, fields, num_envs
        self._params = _replaced(env.default_params if params is None else params, fields)
        leaves, structure = jax.tree.flatten(self._params)
        fixed = [None if _is_float(leaf) else leaf for leaf in leaves]
        self.program = _program_of(cloudpickle.dumps((env, jax.tree.unflatten(structure, fixed))))
        self.program.trace(env, self._params)
        self.single_action_space = gymnax_space_to_gym_space(env.action_space(self._params))
        space: Any = gymnax_space_to_gym_space(env.observation_space(self._params))
        if isinstance(space, gym.spaces.Box) and space.shape != self.program.observation.shape:
            # gymnax never checks the declared shape, so some environments have it wrong.
            space = gym.spaces.Box(-np.inf, np.inf, self.program.observation.shape, np.float32)
        self.single_observation_space = space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.metadata = {**getattr(env, "metadata", {}), "autoreset_mode": AutoresetMode.DISABLED}
        self.max_episode_steps = int(self._params.max_steps_in_episode)

    def resized(self, num_envs: int) -> "GymnaxVectorEnv":
        return GymnaxVectorEnv(self._env, self._params, self._fields, num_envs)

    @property
    def free_fields(self) -> frozenset[str]:
        """Those of `fields` that can differ between the copies."""
        leaves = jax.tree.leaves_with_path(self._params)
        floats = {path[0].name for path, leaf in leaves if len(path) == 1 and _is_float(leaf)}
        return frozenset(floats.intersection(self._fields))

    @property
    def best_size(self) -> int:
        """Each number of copies costs a compilation, so episodes are played in waves of this."""
        return _COPIES_ON_A_CPU if _device() else _COPIES_ON_AN_ACCELERATOR

    @property
    def carry(self) -> tuple[Any, Any, Any]:
        """The observations, and the states and floats that `program.step` takes."""
        return self._observations, self._states, self._floats

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options` may hold a `reset_mask`, or each copy's own `fields`."""
        options = options or {}
        if (mask := options.get("reset_mask")) is None:
            seeds = np.asarray(seed) if np.ndim(seed) else (seed or 0) + np.arange(self.num_envs)
            self._np_random = np.random.default_rng(seeds)
            # Whatever reads these runs on their device.
            self._floats = jax.device_put(self._floats_of(options.get("fields")), _device())
        else:
            seeds = self.np_random.integers(2**31, 2**32, self.num_envs)
        keys = np.column_stack([np.zeros_like(seeds), seeds % 2**32]).astype(np.uint32)
        fresh = self.program.reset(keys, self._floats)
        if mask is not None:
            fresh = _where(mask, fresh, (self._observations, self._states))
        self._observations, self._states = fresh
        return _on_host(self._observations), {}

    def _floats_of(self, fields: Sequence[Mapping[str, Any]] | None) -> Floats:
        if not fields or not any(fields):
            return _floats(self._params)
        distinct = {repr(own): own for own in fields}
        rows = {key: _floats(_replaced(self._params, own)) for key, own in distinct.items()}
        return np.transpose([rows[repr(own)] for own in fields])

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        program = self.program
        self._observations, self._states, numbers = program.step(
            self._states, actions, self._floats
        )
        rewards, terminated, truncated, *measures = np.asarray(numbers)
        info = dict(zip(program.info_keys, measures, strict=True))
        return _on_host(self._observations), rewards, terminated, truncated, info


class _Program:
    """The compiled reset and step. The floats among the parameters are their arguments, so that
    JAX compiles them once for each number of copies, whatever is varied.
    """

    _env: Any = None

    def __init__(self) -> None:
        self.reset = jax.jit(lambda *arguments: self._for_copies(self._reset, *arguments))
        self.step = jax.jit(lambda *arguments: self._for_copies(self._step, *arguments))

    def trace(self, env: Any, params: Any) -> None:
        """Finds the shapes and types, which a reset often gives otherwise than a step."""
        if self._env is not None:
            return
        self._leaves, self._structure = jax.tree.flatten(params)
        key = jax.random.PRNGKey(0)

        def first_step(floats: Any) -> Any:
            own = self._params(floats)
            action = env.action_space(params).sample(key)
            return action, _transition(env, key, _start(env, key, own)[1], action, own)

        shapes = jax.eval_shape(first_step, _floats(params))
        self.action, (self.observation, self._state, _, info) = shapes
        self._env, self.info_keys = env, list(_numbers_in(info))

    @staticmethod
    def _for_copies(function: Any, *arguments: Any) -> Any:
        """The last argument holds the floats: for all copies, or a column for each."""
        *own, floats = arguments
        axes = [0] * len(own) + [1 if floats.ndim == 2 else None]
        observations, states, *numbers = jax.vmap(function, axes)(*arguments)
        # In one array, since fetching each takes as long as a small plant's step.
        return observations, states, *(jnp.stack(rows) for rows in numbers)

    def _params(self, floats: Any) -> Any:
        given = iter(floats)
        leaves = [next(given) if _is_float(leaf) else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    def _reset(self, key: Any, floats: Any) -> Any:
        return self._carried(key, *_start(self._env, key, self._params(floats)))

    def _step(self, carried: list[Any], action: Any, floats: Any) -> Any:
        key, action = carried[0] + np.array([1, 0], np.uint32), _like(action, self.action)
        state = jax.tree.unflatten(jax.tree.structure(self._state), carried[1:])
        *reached, numbers, info = _transition(self._env, key, state, action, self._params(floats))
        rows = [jnp.reshape(one, ()) for one in (*numbers, *_numbers_in(info).values())]
        return *self._carried(key, *reached), rows

    def _carried(self, key: Any, observation: Any, state: Any) -> tuple[Any, list[Any]]:
        """With the shapes and types of a step, and the key before the state's leaves."""
        leaves = jax.tree.leaves(_like(state, self._state))
        return _like(observation, self.observation), [key, *leaves]


@functools.lru_cache(_PROGRAMS_KEPT)
def _program_of(fingerprint: bytes) -> _Program:
    """Environments that pickle alike share what is compiled."""
    return _Program()


@functools.cache
def _device() -> Any:
    """None for an accelerator. JAX's own CPU client hands each call, and parts of it, to other
    threads, which takes five times as long as a step. Its settings are global and are read once,
    before we are called, so we have a client of our own.
    """
    if jax.default_backend() != "cpu":
        return None
    with mock.patch.dict(os.environ, PJRT_NPROC="1"):
        client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def _is_plain(env: Any) -> bool:
    """A wrapper changes `step` and `reset`, and would be bypassed by `step_env`."""
    return type(env).step is Environment.step and type(env).reset is Environment.reset


def _start(env: Any, key: Any, params: Any) -> Any:
    return env.reset_env(key, params) if _is_plain(env) else env.reset(key, params)


def _transition(env: Any, key: Any, state: Any, action: Any, params: Any) -> Any:
    """Without the reset that `step` computes every time, where that can be had."""
    if _is_plain(env):
        observation, state, reward, terminated, info = env.step_env(key, state, action, params)
        return observation, state, (reward, terminated, env.is_truncated(state, params)), info
    _, state, *results, info = env.step(key, state, action, params)
    return info.pop("final_observation"), state, results, info


def _numbers_in(info: Any) -> dict[str, Any]:
    """Each single number. One within a nested part is named as in `state.level`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(info)
        if np.shape(leaf) in ((), (1,))
        and not jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
    }


def _like(tree: Any, model: Any) -> Any:
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(model), strict=True)
    leaves = [jnp.broadcast_to(jnp.asarray(leaf, like.dtype), like.shape) for leaf, like in pairs]
    return jax.tree.unflatten(jax.tree.structure(model), leaves)


@jax.jit
@jax.vmap
def _where(is_first: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, is_first), first, second)


def _on_host(tree: Any) -> Any:
    return np.asarray(tree) if isinstance(tree, jax.Array) else jax.tree.map(np.asarray, tree)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | np.floating)


def _floats(params: Any) -> Floats:
    return np.array([leaf for leaf in jax.tree.leaves(params) if _is_float(leaf)], np.float64)


def _replaced(params: Any, fields: Mapping[str, Any]) -> Any:
    names = [field.name for field in dataclasses.fields(params)]
    changes = {}
    for name, value in fields.items():
        if name not in names:
            raise EnvError(
                f"Neither the factory nor {type(params).__name__} takes '{name}'."
                f"{did_you_mean(name, names)}"
            )
        old = getattr(params, name)
        # As the command line gives them, 2.0 may be an integer and a tuple is a list.
        is_recast = (_is_float(old) and type(value) is int) or isinstance(old, tuple)
        changes[name] = type(old)(value) if is_recast else value
        if isinstance(old, jax.Array | np.ndarray) and old.ndim:
            changes[name] = jnp.asarray(value, old.dtype)
    return dataclasses.replace(params, **changes)
