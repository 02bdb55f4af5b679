"""`--env-wrapper`, in RL Zoo's forms, and `--frame-stack`; and how a policy records them."""

import copy
import inspect
import json
import re
import shlex
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from treepolicy.documents import as_json, parse_yaml
from treepolicy.environments import user_code
from treepolicy.environments.adapter import Env
from treepolicy.environments.packages import without_mission
from treepolicy.environments.spaces import Space, members_of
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

MAX_FRAMES = 1_024
# The value of each option that switches it off.
UNWRAPPED = {"env_wrapper": (), "frame_stack": 1}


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

    def around(self, env: Env) -> Env:
        with user_code.failing_as(EnvError, f"Cannot apply the wrapper {self.name}"):
            wrapped = self.factory(env, **self.kwargs)
        if not isinstance(wrapped, gym.Env):
            raise EnvError(f"The wrapper {self.name} gave a {type(wrapped).__name__}, not an Env.")
        return wrapped


def resolve_wrappers(given: Any) -> tuple[Wrapper, ...]:
    """One entry or a list, innermost first: a name or a class, alone or as {name: arguments}."""
    entries = given if isinstance(given, list | tuple) else [given]
    return tuple(_load(*split_entry(entry)) for entry in entries)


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
    return any(split_entry(entry)[0] not in harmless or is_withheld(entry) for entry in entries)


def missing_from(env: Env, entries: Sequence[Any]) -> list[Any]:
    """The entries whose class is not among its wrappers."""
    present = {base.__name__ for layer in layers_of(env) for base in type(layer).__mro__}
    return [entry for entry in entries if short_name(entry) not in present]


def short_name(entry: Any) -> str:
    return re.split("[.:]", str(split_entry(entry)[0]))[-1].strip("<>")


def as_word(entry: Any) -> str:
    """As `--env-wrapper` takes it."""
    return entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)


def split_entry(entry: Any) -> tuple[Any, Mapping[str, Any]]:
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
        user_code.import_packages(package)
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


class FrameStack(gym.ObservationWrapper[Any, Any, Any]):
    """The last few observations as one, oldest first. The keys in `unstacked` keep only the latest.

    An episode starts after frames of zeros, as in Stable-Baselines3's `VecFrameStack`. Gymnasium's
    own pads with a Box's bound where 0 lies outside it.
    """

    def __init__(self, env: Env, stack_size: int, unstacked: Collection[str] = ()) -> None:
        super().__init__(env)
        self.stack_size, frame = stack_size, without_mission(env)
        members = members_of(frame)
        stacks = {k: _stack_of(one, stack_size) for k, one in members.items() if k not in unstacked}
        self._empty = {
            key: getattr(stack, "start", np.zeros(stack.shape or (), stack.dtype))
            for key, stack in stacks.items()
        }
        self._is_tuple = isinstance(frame, gym.spaces.Tuple)
        self._unstacked = members.keys() - stacks.keys()
        if isinstance(frame, gym.spaces.Dict):
            self.observation_space = gym.spaces.Dict(list((members | stacks).items()))  # type: ignore[arg-type]
        else:
            self.observation_space = stacks.get(None, gym.spaces.Tuple(stacks.values()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._frames = {key: empty.copy() for key, empty in self._empty.items()}
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        stacks = {key: observation[key] for key in self._unstacked}
        for key, frames in self._frames.items():
            frames[:-1] = frames[1:]
            latest = np.asarray(observation if key is None else observation[key])
            frames[-1] = latest.reshape(frames.shape[1:])  # Or one number would fill the frame.
            stacks[key] = frames.copy()
        return tuple(stacks.values()) if self._is_tuple else stacks.get(None, stacks)


def _stack_of(frame: Space, size: int) -> Space:
    stack = batch_space(frame, size)
    if not isinstance(stack, gym.spaces.Box):
        return stack
    low, high = stack.low.copy(), stack.high.copy()
    low[:-1], high[:-1] = np.minimum(low[:-1], 0), np.maximum(high[:-1], 0)
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


FRAME_STACKS = (FrameStack, gym.wrappers.FrameStackObservation)
