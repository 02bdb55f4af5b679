"""Refuses a teacher that saw the environment through something that is not there now."""

import re
import shlex
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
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


def check_wrappers(
    teacher: str, entries: Sequence[Any], frames: int | None, environment: Environment
) -> int:
    """Gives the frames that the teacher gets. `frames` is the size of its VecFrameStack, if known.

    Each entry is a class's name or {name: arguments}, as in RL Zoo, innermost first.
    """
    with environment.make() as env:
        layers = layers_of(env)
    wrappers = {name: kwargs for entry in entries for name, kwargs in _named(entry).items()}
    if missing := _missing(wrappers, layers):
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
    stack = next((one for one in layers if isinstance(one, FRAME_STACKS)), None)
    size = 1 if stack is None else stack.stack_size
    if frames not in (None, 1) and not (size == frames and _pads_with_zeros(stack)):
        raise TeacherError(
            f"{teacher} was trained with VecFrameStack (frame_stack: {frames}), which starts an "
            f"episode with frames of zeros. Add --frame-stack {frames} in place of any other stack."
        )
    return size


def _named(entry: Any) -> dict[str, Any]:
    return {str(k): v for k, v in entry.items()} if isinstance(entry, dict) else {str(entry): None}


def _pads_with_zeros(stack: Any) -> bool:
    """Gymnasium's "zero" is a Box's bound where 0 lies outside it."""
    if isinstance(stack, FrameStack) or stack.padding_type == "reset":
        return isinstance(stack, FrameStack)
    return not np.any(gym.spaces.flatten(stack.env.observation_space, stack.padding_value))


def check_live_wrappers(teacher: str, env: VecEnv | None, environment: Environment) -> int:
    """As `check_wrappers`. A plain wrapper of the user's own may only log or shape rewards, so it
    draws a warning.
    """
    layers: list[Any] = []
    while isinstance(env, VecEnvWrapper):
        layers.append(env)
        env = env.venv
    frames = next((e.stacked_obs.n_stack for e in layers if isinstance(e, VecFrameStack)), None)
    if isinstance(env, DummyVecEnv):
        layers += [e for e in layers_of(env.envs[0])[:0:-1] if not isinstance(e, gym.RewardWrapper)]
    if environment.frame_stack:  # It stands in for a stack that pads alike.
        layers = [e for e in layers if not (isinstance(e, FRAME_STACKS) and _pads_with_zeros(e))]
    kinds = [type(one) for one in layers]
    known = [f"{kind.__module__}.{kind.__name__}" for kind in filter(_is_known_to_matter, kinds)]
    size = check_wrappers(teacher, known[::-1], frames, environment)
    names = [kind.__name__ for kind in kinds if not kind.__module__.startswith("treepolicy.")]
    if isinstance(env, SubprocVecEnv) and not env.closed:
        # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>, where the last two are no wrappers.
        names += re.findall(r"<(\w+)(?=<(?![^<]+-v\d+>))", env.env_method("__str__", indices=0)[0])
    with environment.make() as made:
        missing = _missing(names, layers_of(made))
    if missing:
        warnings.warn(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which "
            f"{environment.name} lacks here. If it changes what the teacher sees or what its "
            "actions do, add it with --env-wrapper (env_wrapper= in Python).",
            stacklevel=2,
        )
    return size


def _is_known_to_matter(wrapper: type) -> bool:
    is_changing = issubclass(wrapper, gym.ObservationWrapper | gym.ActionWrapper)
    return is_changing or wrapper.__module__.partition(".")[0] in _LIBRARIES


def _missing(wrappers: Iterable[str], layers: Iterable[object]) -> list[str]:
    present = _HARMLESS | {type(layer).__name__ for layer in layers}
    return [name for name in dict.fromkeys(wrappers) if short_name(name) not in present]
