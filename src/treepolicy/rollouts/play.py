"""The one rollout loop. The `Evaluator` runs it, here or in other processes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from treepolicy.environments.adapter import snapshot
from treepolicy.environments.environment import Env, time_limit
from treepolicy.environments.inheritance import layers_of
from treepolicy.environments.masks import MASK_KEY, ActionMask, Masks
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.policy import Controller
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.metrics import MetricRecorder, read_measure
from treepolicy.rollouts.visits import VisitCounter

MAX_EPISODE_STEPS = 100_000


def play(
    controller: Controller, env: Env, seeds: Iterable[int], recording: Recording = RETURNS_ONLY
) -> Episodes:
    """Play one episode for each reset seed."""
    recorder, counter = _Recorder(recording), None
    if recording.visits and controller.policy is not None:
        controller = counter = VisitCounter(controller, controller.policy)
    is_masked = any(isinstance(layer, ActionMask) for layer in layers_of(env))
    played = []
    for seed in map(int, seeds):
        controller.reset(seed)
        wanted = recorder if recording.metrics or recording.steps else None
        played.append((seed, *_play_episode(controller.act, env, seed, wanted, is_masked)))
    used, returns, lengths = zip(*played, strict=True) if played else ((), (), ())
    return Episodes(
        np.array(used, np.int64),
        np.array(returns, float),
        np.array(lengths, np.int64),
        recorder.metrics.values(),
        frozenset(recorder.metrics.keys_seen),
        None if counter is None else counter.visits(),
        recorder.observations,
        recorder.actions,
        recorder.rewards,
        {key: np.array(values) for key, values in recorder.measures.items()},
        [] if counter is None else counter.extremes(),
        np.array(recorder.masks) if is_masked and recording.steps else None,
    )


class _Recorder:
    def __init__(self, recording: Recording) -> None:
        self.keeps_steps = recording.steps
        self.metrics = MetricRecorder(recording.metrics)
        self.observations: list[Any] = []
        self.masks: list[Masks] = []
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.measures: dict[str, list[float]] = {metric.key: [] for metric in recording.metrics}

    def add_choice(self, observation: Any, mask: Masks | None) -> None:
        self.observations.append(snapshot(observation))
        if mask is not None:
            self.masks.append(mask)

    def add(self, action: Any, reward: float, info: dict[str, Any], done: bool) -> None:
        if self.measures:
            self.metrics.add(info, done)
        if self.keeps_steps:
            self.actions.append(action)
            self.rewards.append(reward)
            for key, values in self.measures.items():
                values.append(read_measure(info, key))


def _play_episode(
    act: Callable[..., Any], env: Env, seed: int, recorder: _Recorder | None, is_masked: bool
) -> tuple[float, int]:
    limit = time_limit(env) or MAX_EPISODE_STEPS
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
            done = terminated or truncated
            if recorder is not None:
                recorder.add(action, reward, info, done)
            if done:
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
