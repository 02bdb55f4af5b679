"""The one rollout loop. The `Evaluator` runs it, here or in other processes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from treepolicy.environments.adapter import snapshot
from treepolicy.environments.environment import Env, time_limit
from treepolicy.environments.generators import seed_generators
from treepolicy.environments.masks import MASK_KEY, ActionMask, Masks
from treepolicy.environments.user_code import describe_failure
from treepolicy.environments.wrappers import layers_of
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.policy import Controller
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.metrics import Metrics, read_measure
from treepolicy.rollouts.visits import VisitCounter

MAX_EPISODE_STEPS = 100_000
_VALUES_AT_ONCE = 256


def play(
    controller: Controller, env: Env, seeds: Iterable[int], recording: Recording = RETURNS_ONLY
) -> Episodes:
    """Play one episode for each seed. It also seeds the global generators."""
    used = np.fromiter(seeds, np.int64)
    returns, lengths = np.zeros(len(used)), np.zeros(len(used), np.int64)
    recorder, counter = _Recorder(recording, len(used)), None
    if recording.visits and controller.policy is not None:
        controller = counter = VisitCounter(controller, controller.policy)
    is_masked, limit = any(isinstance(e, ActionMask) for e in layers_of(env)), time_limit(env)
    wanted = recorder if recording.metrics or recording.steps else None
    for episode, seed in enumerate(used.tolist()):
        seed_generators(seed)
        controller.reset(seed)
        returns[episode], lengths[episode] = _play_episode(
            controller.act, env, seed, max(limit or 0, MAX_EPISODE_STEPS), wanted, is_masked
        )
    reported, missing = recorder.metrics.keys_reported()
    return Episodes(
        used,
        returns,
        lengths,
        recorder.metrics.values(),
        frozenset(recorder.keys_seen - missing) | reported,
        missing,
        recorder.observations,
        recorder.actions,
        recorder.rewards,
        {key: np.array(values) for key, values in recorder.measures.items()},
        np.array(recorder.masks) if is_masked and recording.steps else None,
        **({} if counter is None else counter.counts()),
    )


class _Recorder:
    def __init__(self, recording: Recording, n_episodes: int) -> None:
        self.keeps_steps, self.metrics = recording.steps, Metrics(recording.metrics, n_episodes)
        self.observations: list[Any] = []
        self.masks: list[Masks] = []
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.keys_seen: set[Any] = set()
        self.measures: dict[str, list[float]] = {key: [] for key in self.metrics.keys}
        self._running: list[tuple[str, list[float]]] = [(key, []) for key in self.metrics.keys]
        self._episode = 0

    def add_choice(self, observation: Any, mask: Masks | None) -> None:
        self.observations.append(snapshot(observation))
        if mask is not None:
            self.masks.append(mask)

    def add(self, action: Any, reward: float, info: dict[str, Any]) -> None:
        for key, values in self._running:
            value: Any = info.get(key)
            is_plain = type(value) is float and value == value  # This runs at every step.
            values.append(value if is_plain else read_measure(info, key))
            if len(values) == _VALUES_AT_ONCE:
                self._reduce(key, values)
        if self.keeps_steps:
            self.actions.append(action)
            self.rewards.append(reward)

    def end_episode(self, info: dict[str, Any]) -> None:
        for key, values in self._running:
            self._reduce(key, values)
            self.keys_seen.update(info)
        self._episode += 1

    def _reduce(self, key: str, values: list[float]) -> None:
        known = np.array([value for value in values if value == value])
        self.metrics.add(key, np.full(len(known), self._episode), known)
        self.measures[key] += values if self.keeps_steps else []
        values.clear()


def _play_episode(
    act: Callable[..., Any],
    env: Env,
    seed: int,
    limit: int,
    recorder: _Recorder | None,
    is_masked: bool,
) -> tuple[float, int]:
    total, step, advance = 0.0, 0, env.step
    try:
        observation, info = env.reset(seed=seed)
        for step in range(1, limit + 1):
            mask = info[MASK_KEY] if is_masked else None
            if recorder is not None and recorder.keeps_steps:
                recorder.add_choice(observation, mask)
            action = act(observation, mask) if is_masked else act(observation)
            observation, reward, terminated, truncated, info = advance(action)
            reward = float(reward)
            if not math.isfinite(reward):
                raise InputError(f"The reward is {reward}; it must be finite.")
            total += reward
            if recorder is not None:
                recorder.add(action, reward, info)
            if terminated or truncated:
                if recorder is not None:
                    recorder.end_episode(info)
                return total, step
    except InputError as error:
        raise EnvError(f"At step {step} of the episode with seed {seed}: {error}") from error
    except (TreePolicyError, MemoryError):
        raise
    except Exception as error:
        cause = describe_failure(error)
        raise EnvError(f"Step {step} of the episode with seed {seed} failed: {cause}") from error
    raise never_ended(limit)


def never_ended(limit: int) -> EnvError:
    return EnvError(
        f"An episode had not ended after {limit:,} steps. Set a limit with --max-episode-steps."
    )
