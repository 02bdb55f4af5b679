"""The loop that plays one episode at a time. The `Evaluator` runs it, here or in workers."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from treepolicy.environments.adapter import snapshot
from treepolicy.environments.environment import Env, time_limit
from treepolicy.environments.masks import MASK_KEY, ActionMask
from treepolicy.environments.seeds import seed_generators
from treepolicy.environments.user_code import describe_failure
from treepolicy.environments.wrappers import layers_of
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.policy import Controller, Floats, TreeController, TreePolicy
from treepolicy.policy.effects import moments
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recorder, Recording
from treepolicy.rollouts.metrics import read_measure

MAX_EPISODE_STEPS = 100_000
_ROWS_AT_ONCE, _MEASURES_AT_ONCE = 64, 200


def play(
    controller: Controller, env: Env, seeds: Iterable[int], recording: Recording = RETURNS_ONLY
) -> Episodes:
    """Play one episode for each seed. It also seeds the global generators."""
    recorder, counter = Recorder(recording, list(seeds)), None
    if recording.visits and controller.policy is not None:
        controller = counter = _VisitCounter(controller, controller.policy)
    is_masked = any(isinstance(layer, ActionMask) for layer in layers_of(env))
    limit = max(time_limit(env) or 0, MAX_EPISODE_STEPS)
    for episode, seed in enumerate(recorder.seeds.tolist()):
        seed_generators(seed)
        controller.reset(seed)
        _play_episode(controller, env, seed, limit, is_masked, recorder, episode)
    (episodes,) = recorder.episodes()
    return episodes if counter is None else counter.added_to(episodes)


def _play_episode(
    controller: Controller,
    env: Env,
    seed: int,
    limit: int,
    is_masked: bool,
    recorder: Recorder,
    episode: int,
) -> None:
    act, advance, keeps_steps = controller.act, env.step, recorder.keeps_steps
    measures: list[tuple[str, list[float]]] = [(key, []) for key in recorder.metrics.keys]
    total, step, rows = 0.0, 0, []
    try:
        observation, info = env.reset(seed=seed)
        for step in range(1, limit + 1):  # noqa: B007  # It is read after the loop.
            mask = info[MASK_KEY] if is_masked else None
            seen = snapshot(observation) if keeps_steps else None
            action = act(observation, mask) if is_masked else act(observation)
            observation, reward, terminated, truncated, info = advance(action)
            reward = float(reward)
            if not math.isfinite(reward):
                raise InputError(f"The reward is {reward}; it must be finite.")
            total += reward
            for key, values in measures:
                if len(values) == _MEASURES_AT_ONCE:
                    _hand_over(values, key, recorder, episode)
                value: Any = info.get(key)
                is_plain = type(value) is float and value == value  # This runs at every step.
                values.append(value if is_plain else read_measure(info, key))
            if keeps_steps:
                rows.append((seen, action, reward, mask))
            if terminated or truncated:
                break
        else:
            raise never_ended(limit)
    except InputError as error:
        raise EnvError(f"At step {step} of the episode with seed {seed}: {error}") from error
    except (TreePolicyError, MemoryError):
        raise
    except Exception as error:
        cause = describe_failure(error)
        raise EnvError(f"Step {step} of the episode with seed {seed} failed: {cause}") from error
    recorder.returns[episode], recorder.lengths[episode] = total, step
    for key, values in measures:
        _hand_over(values, key, recorder, episode)
        recorder.keys_seen.update(info)
    if keeps_steps:
        *columns, masks = zip(*rows, strict=True)
        recorder.keep([episode] * step, *columns, masks if is_masked else ())


def _hand_over(values: list[float], key: str, recorder: Recorder, episode: int) -> None:
    """A few at a time, so that memory does not grow with an episode's length."""
    array = np.array(values)
    recorder.measure(key, np.full(len(array), episode), array, ~np.isnan(array))
    values.clear()


def never_ended(limit: int) -> EnvError:
    return EnvError(
        f"An episode had not ended after {limit:,} steps. Set a limit with --max-episode-steps."
    )


class _VisitCounter(Controller):
    """Acts as the controller of `policy` does, and counts its edges, its readings and its faults.

    Splits are numbered one graph after another.
    """

    def __init__(self, controller: Any, policy: TreePolicy) -> None:
        self.name, self.actions, self._policy = controller.name, controller.actions, policy
        self._controller = controller
        # One that computes in another arithmetic is followed by one that shows its `x`.
        self._tree = controller if isinstance(controller, TreeController) else policy.controller()
        self._may_fall_back = policy.fallback is not None or bool(policy.provenance.requirements)
        self._visits, self._faults = np.zeros((policy.n_splits, 2), np.int64), Counter[str]()
        self._moments = moments(policy, np.empty((0, len(policy.schema.columns))))
        self._x: list[list[float]] = []
        self._inputs: list[list[float]] = []
        self._extremes: list[Floats] = []

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._tree.reset(seed)

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._controller.act(observation, mask)
        if self._tree is not self._controller:
            self._tree.act(observation, mask)
            self._tree.record(action)
        if self._may_fall_back and self._controller.status == "fallback":
            self._faults[self._controller.faulty_input or "a computed value"] += 1
        else:
            self._x.append(self._tree.x)
        self._inputs.append(self._policy.schema.flatten(observation).tolist())
        if len(self._inputs) == _ROWS_AT_ONCE:
            self._count()
        return action

    def added_to(self, episodes: Episodes) -> Episodes:
        self._count()
        sums: Any = {"visits": self._visits, "moments": self._moments, "faults": self._faults}
        return dataclasses.replace(episodes, **sums, extremes=self._extremes)

    def _count(self) -> None:
        if self._x:
            x = np.array(self._x, np.float64)
            self._visits += np.concatenate([graph.edge_visits(x) for graph in self._policy.graphs])
            self._moments += moments(self._policy, x)
        if self._inputs:
            seen = np.array(self._inputs + self._extremes)
            self._extremes = [np.fmin.reduce(seen), np.fmax.reduce(seen)]
        self._x, self._inputs = [], []
