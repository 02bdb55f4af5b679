"""`--env-wrapper`: wrappers named in RL Zoo's forms, and how a policy records them."""

import copy
import inspect
import json
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from treepolicy.documents import as_json, parse_yaml
from treepolicy.environments import user_code
from treepolicy.errors import EnvError, InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.privacy import is_withheld

_PREFIX = "gymnasium.wrappers."
_GYMNASIUMS: dict[str, Callable[..., Any]] = {
    name: value
    for name, value in vars(gym.wrappers).items()
    if inspect.isclass(value) and issubclass(value, gym.Wrapper)
}
# A policy file must not make these write files or open windows.
_WITH_SIDE_EFFECTS = ("RecordVideo", "HumanRendering")
_NORMALISES_REWARDS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


@dataclass(frozen=True)
class Wrapper:
    name: str
    factory: Callable[..., Any]
    kwargs: Mapping[str, Any]

    @property
    def entry(self) -> str | dict[str, Any]:
        """As a recipe names it. One that no file can hold stands as a placeholder."""
        kwargs = as_json(self.kwargs)
        if kwargs is None or "<" in self.name:
            return f"<{self.name.rpartition('.')[2].strip('<>')}>"
        return {self.name: kwargs} if kwargs else self.name

    def around(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        with user_code.failing_as(EnvError, f"Cannot apply the wrapper {self.name}"):
            wrapped = self.factory(env, **self.kwargs)
        if not isinstance(wrapped, gym.Env):
            raise EnvError(f"The wrapper {self.name} gave a {type(wrapped).__name__}, not an Env.")
        return wrapped


def resolve_wrappers(given: Any) -> tuple[Wrapper, ...]:
    """One entry or a list, innermost first: a name or a class, alone or as {name: arguments}."""
    entries = given if isinstance(given, list | tuple) else [given]
    return tuple(_load(*_split(entry)) for entry in entries)


def recorded_wrappers(entries: Sequence[Any]) -> tuple[Wrapper, ...]:
    """Code is imported only when the user names it, never because a policy file does."""
    if needs_naming(entries):
        words = list(map(as_word, entries))
        raise EnvError(
            "This policy was made with wrappers whose code is imported only when you name it, or "
            "whose private arguments were not stored. "
            + (
                f"In Python, pass them again as env_wrapper=: {', '.join(words)}."
                if any(word.startswith("<") for word in words)
                else "If you trust that code, run the command again with: "
                + shlex.join(["--env-wrapper", *words])
            )
        )
    return resolve_wrappers(entries)


def needs_naming(entries: Sequence[Any]) -> bool:
    harmless = {_PREFIX + name for name in _GYMNASIUMS if name not in _WITH_SIDE_EFFECTS}
    return any(_split(entry)[0] not in harmless or is_withheld(entry) for entry in entries)


def missing_from(env: gym.Env[Any, Any], entries: Sequence[Any]) -> list[Any]:
    """The entries whose class is not among its wrappers."""
    present = {base.__name__ for layer in layers_of(env) for base in type(layer).__mro__}
    return [entry for entry in entries if short_name(entry) not in present]


def short_name(entry: Any) -> str:
    return re.split("[.:]", str(_split(entry)[0]))[-1].strip("<>")


def as_word(entry: Any) -> str:
    """As `--env-wrapper` takes it."""
    return entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)


def _split(entry: Any) -> tuple[Any, Mapping[str, Any]]:
    if isinstance(entry, str) and entry.startswith("{"):
        entry = parse_yaml(entry, source="--env-wrapper")
    elif isinstance(entry, str) and (found := re.fullmatch(r"(.+?):\s*(\{.*\})", entry, re.S)):
        entry = {found[1]: parse_yaml(found[2], source="--env-wrapper")}
    name, kwargs = entry, None
    if isinstance(entry, Mapping) and len(entry) == 1:
        ((name, kwargs),) = entry.items()
    if not (isinstance(name, str) or callable(name)) or not isinstance(kwargs, Mapping | None):
        raise InputError(
            f"{entry!r:.80} is not a wrapper. Write NAME or 'NAME: {{key: value}}'; in a recipe, "
            "indent the arguments under the name."
        )
    return name, kwargs or {}


def _load(name: Any, kwargs: Mapping[str, Any]) -> Wrapper:
    factory = name if callable(name) else _find(name)
    if _GYMNASIUMS.get(short := getattr(factory, "__name__", "")) is factory:
        name = _PREFIX + short
    elif callable(name):
        name = f"{factory.__module__}.{getattr(factory, '__qualname__', '<function>')}"
    return Wrapper(name, factory, kwargs)


def _find(name: str) -> Any:
    if user_code.names_a_file(name):
        return user_code.load_callable(name)
    package, _, short = name.replace(":", ".").rpartition(".")
    known: Mapping[str, Any] = _GYMNASIUMS
    if package:
        user_code.import_package(package)
        known = vars(sys.modules[package])
    if not callable(known.get(short)):
        hint = did_you_mean(short, known) or " Name it as package.Name or file.py:Name."
        raise InputError(f"There is no wrapper '{name}'.{hint}")
    return known[short]


def layers_of(env: Any) -> list[Any]:
    """The bare environment, single or vector, and then each wrapper from the inside out."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [*layers_of(env.env), env] if is_wrapper else [env]


def with_true_rewards(env: Any) -> Any:
    """Without `NormalizeReward`, or what reshapes the rewards after it, such as CleanRL's clip.

    Returns on a moving scale could not be compared. The caller's wrappers are left as they are.
    """
    bare, *wrappers = layers_of(env)
    if isinstance(bare, gym.vector.SyncVectorEnv):
        bare.envs = list(map(with_true_rewards, bare.envs))
    elif isinstance(bare, gym.vector.AsyncVectorEnv) and any(
        bare.call("has_wrapper_attr", "return_rms")
    ):
        raise EnvError(
            "The copies are wrapped in NormalizeReward, which hides their returns. Remove it."
        )
    if not any(isinstance(wrapper, _NORMALISES_REWARDS) for wrapper in wrappers):
        return env
    if isinstance(env, (*_NORMALISES_REWARDS, gym.RewardWrapper, gym.vector.VectorRewardWrapper)):
        return with_true_rewards(env.env)
    twin = copy.copy(env)
    twin.env = with_true_rewards(env.env)
    return twin
