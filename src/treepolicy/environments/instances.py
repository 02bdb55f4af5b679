"""`Instance`: the caller's live environment, copied with all that was changed on it, or shared."""

import contextlib
import copy
import inspect
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.errors import EnvError

_DEPTH = 12
_COPYING = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
# No seeded episode depends on these.
_IGNORED = {
    *("_np_random", "_np_random_seed", "spec", "_cached_spec", "_ezpickle_args"),
    *("_ezpickle_kwargs", "render_mode", "mujoco_renderer", "screen", "surf", "clock", "isopen"),
}


@dataclass(frozen=True)
class Instance:
    """Box2D and MuJoCo tasks copy themselves from their constructor's arguments, so `changes` holds
    the attributes to set again. One that cannot be copied truly `is_shared`, and is itself played.
    """

    env: Any
    changes: Mapping[str, Any] = field(default_factory=dict)
    is_shared: bool = False

    def __call__(self, render_mode: str | None = None, **kwargs: Any) -> Any:
        if kwargs:
            raise EnvError("env_kwargs cannot change an instance. Pass its class or a factory.")
        if self.is_shared:
            return self.env
        twin = copy.deepcopy(self.env)
        if self.changes:
            vars(twin.unwrapped).update(copy.deepcopy(dict(self.changes)))
        if isinstance(twin, gym.vector.VectorEnv):
            # A copy may name the same connection as the original.
            vars(twin)["close"] = vars(twin.unwrapped)["close"] = lambda **_: None
        return twin


def instance_of(env: Any) -> Instance:
    with contextlib.suppress(Exception):  # Copying can fail in any way.
        if (instance := _copyable(env)) is not None:
            return instance
    if isinstance(env, gym.vector.VectorEnv):
        raise EnvError(
            f"This {type(env).__name__} cannot be copied as it is. Pass a function that makes a "
            f"new one, as in tp.train(lambda: {type(env).__name__}(...))."
        )
    return Instance(env, is_shared=True)


def _copyable(env: Any) -> Instance | None:
    parts: dict[int, Any] = {}
    state = _state(env, parts)
    if any(map(_is_tied, parts.values())):
        return None
    twin = Instance(env)()
    if not any(map(_rebuilds_itself, parts.values())):
        return Instance(env)
    ours, theirs = vars(env.unwrapped), vars(twin.unwrapped)
    changes = {
        key: value
        for key, value in ours.items()
        if key not in _IGNORED and (key not in theirs or _state(value) != _state(theirs[key]))
    }
    instance = Instance(env, changes)
    return instance if _state(instance()) == state else None


def _is_tied(part: Any) -> bool:
    """A copy would release the original's resources when collected, or call its patched methods."""
    finaliser = getattr(type(part), "__del__", None)
    if inspect.isfunction(finaliser) and not finaliser.__module__.startswith("gymnasium."):
        return True
    return isinstance(part, gym.Env) and bool(vars(part).keys() & {"step", "reset"})


def _rebuilds_itself(part: Any) -> bool:
    return isinstance(part, gym.Env | gym.vector.VectorEnv) and any(
        getattr(type(part), name, None) is not getattr(object, name, None) for name in _COPYING
    )


def is_unchanged(instance: Instance, fresh: gym.Env[Any, Any]) -> bool:
    """Whether it is as `fresh` is, apart from the episode that it may be in."""
    if _state(instance.env.unwrapped) == _state(fresh.unwrapped):
        return True
    actions = copy.deepcopy(fresh.action_space)
    actions.seed(0)
    action, states = actions.sample(), []
    with contextlib.suppress(Exception):
        for bare in instance().unwrapped, fresh.unwrapped:
            bare.reset(seed=2**31)
            states.append(_state([bare.step(action)[:4], bare]))
        return bool(states[0] == states[1])
    return False


def _state(value: Any, parts: dict[int, Any] | None = None, depth: int = _DEPTH) -> Any:
    """All that can be seen of it, in a form that compares. `parts` collects the objects met."""
    parts = {} if parts is None else parts
    kind = type(value)
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, repr(value) if value.dtype == object else value.tobytes()
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return getattr(value, "__qualname__", kind.__name__)
    if kind.__name__ == "MjModel":
        return pickle.dumps(value)
    if kind.__name__ == "b2World":
        return tuple(value.gravity)
    if depth == 0 or id(value) in parts:
        return kind.__name__
    if isinstance(value, list | tuple):
        return [_state(item, parts, depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if not isinstance(value, dict):
        parts[id(value)] = value
        value = getattr(value, "__dict__", {})
    keys = sorted(value.keys() - _IGNORED, key=repr)
    return kind.__name__, {repr(key): _state(value[key], parts, depth - 1) for key in keys}
