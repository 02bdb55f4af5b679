"""The one rollout loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from treepolicy.environments.environment import Env
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.graph import Floats, Ints

Actor = Callable[[Any], Any]

MAX_EPISODE_STEPS = 100_000


class Observer(Protocol):
    def __call__(
        self, observation: Any, action: Any, reward: float, info: dict[str, Any], done: bool, /
    ) -> None:
        """Called after each step, with the observation that the action answered."""


@dataclass(frozen=True)
class Episodes:
    seeds: Ints
    returns: Floats
    lengths: Ints

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())


def play(
    actor: Actor, env: Env, seeds: Iterable[int], observer: Observer | None = None
) -> Episodes:
    """Play one episode for each reset seed. `seeds` is read lazily, so it may end on a budget."""
    played = [(seed, *_play_episode(actor, env, int(seed), observer)) for seed in seeds]
    used, returns, lengths = zip(*played, strict=True) if played else ((), (), ())
    return Episodes(np.array(used, np.int64), np.array(returns, float), np.array(lengths, np.int64))


def _play_episode(
    actor: Actor, env: Env, seed: int, observer: Observer | None
) -> tuple[float, int]:
    limit = _time_limit(env) or MAX_EPISODE_STEPS
    total, step, advance = 0.0, 0, env.step
    try:
        observation, _ = env.reset(seed=seed)
        for step in range(1, limit + 1):
            action = actor(observation)
            if observer is not None:
                observation = _snapshot(observation)
            following, reward, terminated, truncated, info = advance(action)
            reward = float(reward)
            if not math.isfinite(reward):
                raise InputError(f"The reward is {reward}; it must be finite.")
            total += reward
            done = terminated or truncated
            if observer is not None:
                observer(observation, action, reward, info, done)
            if done:
                return total, step
            observation = following
    except InputError as error:
        raise EnvError(f"At step {step} of the episode with seed {seed}: {error}") from error
    except (TreePolicyError, MemoryError):
        raise
    except Exception as error:
        cause = describe_failure(error)
        raise EnvError(f"Step {step} of the episode with seed {seed} failed: {cause}") from error
    raise EnvError(
        f"An episode had not ended after {limit:,} steps. Set a limit with --max-episode-steps."
    )


def _time_limit(env: Env) -> int | None:
    try:
        limit: int = env.get_wrapper_attr("_max_episode_steps")
    except AttributeError:
        return None
    return limit


def _snapshot(observation: Any) -> Any:
    """Some environments write each observation into the same array."""
    if isinstance(observation, dict):
        return {key: _snapshot(value) for key, value in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_snapshot, observation))
    return observation.copy() if isinstance(observation, np.ndarray) else observation
