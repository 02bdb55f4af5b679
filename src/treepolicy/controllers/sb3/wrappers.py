"""Refuses a teacher that saw the environment through something that is not there now."""

import re
import shlex
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    unwrap_vec_wrapper,
)

from treepolicy.environments.environment import Environment
from treepolicy.environments.frames import FRAME_STACKS, FrameStack
from treepolicy.environments.wrappers import as_word, layers_of, short_name
from treepolicy.errors import TeacherError

# These change neither what a policy sees nor what its actions do, or the reader does the same.
_HARMLESS = {
    *("ClipAction", "Monitor", "RecordEpisodeStatistics", "RecordVideo", "TimeLimit"),
    *("VecCheckNan", "VecFrameStack", "VecMonitor", "VecNormalize", "VecVideoRecorder"),
    *("Autoreset", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RenderCollection"),
    *("ClipReward", "NormalizeReward", "TransformReward"),
}


_LIBRARIES = ("gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3")


def check_wrappers(teacher: str, entries: Sequence[Any], environment: Environment) -> None:
    """Each entry is a class's name or {name: arguments}, as in RL Zoo, innermost first."""
    wrappers = {name: kwargs for entry in entries for name, kwargs in _named(entry).items()}
    if missing := _missing(list(wrappers), environment):
        words = (
            as_word({n: k} if k else n)
            for n, k in wrappers.items()
            if short_name(n) not in _HARMLESS
        )
        remedy = f"Add {shlex.join(['--env-wrapper', *words])}"
        if any(short_name(name).startswith("Vec") for name in missing):
            remedy = "Pass a function that does the same"
        raise TeacherError(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which "
            f"{environment.name} lacks here. {remedy} or wrap the environment yourself, and name "
            "it with --env file.py:function."
        )
    given = {short_name(wrapper.name): dict(wrapper.kwargs) for wrapper in environment.wrappers}
    for name, kwargs in wrappers.items():
        if kwargs and (here := given.get(short_name(name), kwargs)) != kwargs:
            warnings.warn(
                f"{teacher} was trained with {name} and the arguments {kwargs}, but here it has "
                f"{here}. Give --env-wrapper {shlex.quote(as_word({name: kwargs}))}",
                stacklevel=2,
            )


def _named(entry: Any) -> dict[str, Any]:
    return {str(k): v for k, v in entry.items()} if isinstance(entry, dict) else {str(entry): None}


def stacked_frames(teacher: str, needed: int | None, environment: Environment) -> int:
    """How many frames the teacher gets. `needed` is the size of its VecFrameStack, if known."""
    with environment.make() as env:
        stack = next((one for one in layers_of(env) if isinstance(one, FRAME_STACKS)), None)
    frames = 1 if stack is None else stack.stack_size
    if needed not in (None, 1) and not (frames == needed and _pads_with_zeros(stack)):
        raise TeacherError(
            f"{teacher} was trained with VecFrameStack (frame_stack: {needed}), which starts an "
            f"episode with frames of zeros. Add --frame-stack {needed} in place of any other stack."
        )
    return frames


def _pads_with_zeros(stack: Any) -> bool:
    """Gymnasium's "zero" is a Box's bound where 0 lies outside it."""
    return isinstance(stack, FrameStack) or (
        stack.padding_type != "reset"
        and not np.asarray(
            gym.spaces.flatten(stack.env.observation_space, stack.padding_value)
        ).any()
    )


def check_live_wrappers(teacher: str, env: VecEnv | None, environment: Environment) -> None:
    """A plain wrapper of the user's own may only log or shape rewards, so it draws a warning."""
    layers: list[Any] = []
    while isinstance(env, VecEnvWrapper):
        layers.append(env)
        env = env.venv
    if isinstance(env, DummyVecEnv):
        layers += [
            one for one in layers_of(env.envs[0])[:0:-1] if not isinstance(one, gym.RewardWrapper)
        ]
    if environment.frame_stack:  # It stands in for a stack that pads alike.
        layers = [e for e in layers if not (isinstance(e, FRAME_STACKS) and _pads_with_zeros(e))]
    known = [
        f"{type(one).__module__}.{type(one).__name__}" for one in layers if _is_known_to_matter(one)
    ]
    check_wrappers(teacher, known[::-1], environment)
    names = [
        type(one).__name__ for one in layers if not type(one).__module__.startswith("treepolicy.")
    ]
    if isinstance(env, SubprocVecEnv) and not env.closed:
        # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>, where the last two are no wrappers.
        names += re.findall(r"<(\w+)(?=<(?![^<]+-v\d+>))", env.env_method("__str__", indices=0)[0])
    if missing := _missing(names, environment):
        warnings.warn(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which "
            f"{environment.name} lacks here. If it changes what the teacher sees or what its "
            "actions do, add it with --env-wrapper (env_wrapper= in Python).",
            stacklevel=2,
        )


def live_frames(env: VecEnv | None) -> int | None:
    stack = env and unwrap_vec_wrapper(env, VecFrameStack)
    return stack.stacked_obs.n_stack if isinstance(stack, VecFrameStack) else None


def _is_known_to_matter(wrapper: Any) -> bool:
    package = type(wrapper).__module__.partition(".")[0]
    is_changing = isinstance(wrapper, gym.ObservationWrapper | gym.ActionWrapper)
    return package in _LIBRARIES or is_changing


def _missing(wrappers: Sequence[str], environment: Environment) -> list[str]:
    needed = {short_name(name): name for name in wrappers}
    if needed.keys() <= _HARMLESS:
        return []
    with environment.make() as env:
        present = _HARMLESS | {type(wrapper).__name__ for wrapper in layers_of(env)}
    return [name for short, name in needed.items() if short not in present]
