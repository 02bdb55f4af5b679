"""Recognises a gymnax environment. JAX is imported only once there is one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym


def is_gymnax(given: object) -> bool:
    """Whether it is a gymnax environment, or a pair of one and its parameters."""
    env = given[0] if isinstance(given, tuple) and len(given) == 2 else given
    return any(base.__module__.startswith("gymnax.") for base in type(env).__mro__)


def call_source(source: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    """What a factory gives. A gymnax environment comes as a vector environment of one copy, and
    the arguments that its factory does not take set the fields of its parameters.
    """
    if isinstance(source, type) and issubclass(source, gym.Env):
        return source(**kwargs)
    fields = {key: value for key, value in kwargs.items() if not takes_keyword(source, key)}
    made = source(**{key: value for key, value in kwargs.items() if key not in fields})
    if is_gymnax(made):
        from treepolicy.environments.gymnax_env import GymnaxVectorEnv

        env, params = made if isinstance(made, tuple) else (made, None)
        return GymnaxVectorEnv(env, params, fields)
    if fields:
        getattr(made, "close", lambda: None)()
        raise TypeError(f"It got an unexpected keyword argument '{next(iter(fields))}'")
    return made


def takes_keyword(factory: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(factory).bind_partial(**{keyword: None})
    except TypeError:
        return False
    except ValueError:  # A built-in has no signature, and will answer for itself.
        pass
    return True
