"""Refuses a teacher that saw the environment through something that is not there now."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from treepolicy.environments.environment import Environment
from treepolicy.errors import TeacherError

# These change neither what a policy sees nor what its actions do, or the reader does the same.
_HARMLESS = {
    *("ClipAction", "Monitor", "RecordEpisodeStatistics", "RecordVideo", "TimeLimit"),
    *("VecCheckNan", "VecMonitor", "VecNormalize", "VecVideoRecorder"),
}


def check_wrappers(teacher: str, wrappers: Sequence[str], environment: Environment) -> None:
    """`wrappers` are class names, with or without their module."""
    needed = {name.rpartition(".")[2]: name for name in wrappers}
    if needed.keys() <= _HARMLESS:
        return
    with environment.make() as env:
        present = _HARMLESS | {type(wrapper).__name__ for wrapper in _layers(env)}
    if missing := [name for short, name in needed.items() if short not in present]:
        raise TeacherError(
            f"{teacher} was trained with the wrapper {' and '.join(missing)}, which treepolicy "
            "cannot reproduce. Choose another teacher, or build the wrapped environment yourself "
            "and name it with --env file.py:function."
        )


def live_wrappers(env: VecEnv | None) -> list[str]:
    """Those around a live model's environment that are known to change observations or actions."""
    names = []
    while isinstance(env, VecEnvWrapper):
        if type(env).__module__.startswith("stable_baselines3."):
            names.append(type(env).__name__)
        env = env.venv
    inner = _layers(env.envs[0]) if isinstance(env, DummyVecEnv) else ()
    changing = gym.ObservationWrapper | gym.ActionWrapper
    return names + [type(wrapper).__name__ for wrapper in inner if isinstance(wrapper, changing)]


def _layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
