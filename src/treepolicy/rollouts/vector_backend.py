"""Plays the episodes of many controllers at once, on the copies of a vector environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.environments.copies import Copies, Flags, Step
from treepolicy.environments.masks import Masks
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
from treepolicy.environments.vector import VectorSource
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.policy import Controller, Floats, Ints
from treepolicy.policy.jit import jit
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.play import MAX_EPISODE_STEPS, never_ended
from treepolicy.rollouts.population import Population

MAX_COPIES = 1_024
_SIZES_KEPT_OPEN = 4  # A hundred copies of a physics engine can take 100 MB.
# What a copy does when it plays no episode: nothing that counts, or the step that resets it.
_IDLE, _RESETTING = -1, -2

_BatchActor = Callable[[Any, Masks | None], Any]


class VectorBackend:
    """Episodes are matched by seed only if the copies can be seeded one by one."""

    def __init__(self, source: VectorSource, task: Task) -> None:
        self.source, self._task = source, task
        self._open: dict[int, Copies] = {}

    @staticmethod
    def can_play(controllers: Sequence[Controller], recording: Recording = RETURNS_ONLY) -> bool:
        if recording.visits:
            return False
        if all(controller.policy is not None for controller in controllers):
            first, *others = (c.policy.schema for c in controllers if c.policy)
            return all(schema is first or schema == first for schema in others)
        return len(controllers) == 1 and controllers[0].acts_in_batches

    def run(
        self, controllers: Sequence[Controller], seeds: Sequence[int], recording: Recording
    ) -> list[Episodes]:
        copies = self._copies(min(len(controllers) * len(seeds), MAX_COPIES), seeds[0])
        ledger = _Ledger(len(controllers), seeds, copies, recording)
        act = _batch_actor(controllers, ledger, self._task.environment.action_mask, seeds[0])
        try:
            while ledger.begun < len(ledger.returns):
                self._play(act, copies, ledger)
        except InputError as error:
            raise EnvError(f"In {self.source.name}: {error}") from error
        except (TreePolicyError, MemoryError):
            raise
        except Exception as error:
            raise EnvError(f"{self.source.name} failed: {describe_failure(error)}") from error
        return ledger.episodes()

    def _play(self, act: _BatchActor, copies: Copies, ledger: "_Ledger") -> None:
        """From one reset, until no copy has an episode left."""
        observations = copies.reset(ledger.begin())
        limit = self._task.time_limit or MAX_EPISODE_STEPS + 1
        while ledger.n_playing:
            masks = copies.masks() if self._task.environment.action_mask else None
            actions = act(observations, masks)
            if ledger.recording.steps:
                ledger.note_choices(observations, masks, actions)
            is_full = ledger.n_playing == copies.size
            step = copies.step(actions, None if is_full else ledger.episode_of_copy >= 0)
            ledger.note(step, limit)
            observations = step.observations
        if not np.isfinite(ledger.returns).all():
            raise InputError("A reward is not finite.")
        if self._task.time_limit is None and ledger.lengths.max() > MAX_EPISODE_STEPS:
            raise never_ended(MAX_EPISODE_STEPS)

    def _copies(self, size: int, seed: int) -> Copies:
        size = 1 if self.source.is_the_task else size  # That one has a size of its own.
        if size not in self._open and len(self._open) == _SIZES_KEPT_OPEN:
            self._open.pop(next(iter(self._open))).close()
        copies = self._open.pop(size, None) or self.source.make(self._task.environment, size, seed)
        self._open[size] = copies  # Last, as the latest used.
        return copies

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _batch_actor(
    controllers: Sequence[Controller], ledger: "_Ledger", is_masked: bool, seed: int
) -> _BatchActor:
    if not (policies := [c.policy for c in controllers if c.policy is not None]):
        controllers[0].reset(seed)
        return controllers[0].act_batch
    population = Population(policies, is_masked=is_masked)
    has_memory = policies[0].schema.has_memory

    def act(observations: Any, masks: Masks | None) -> Any:
        if has_memory:
            population.reset(ledger.without_history())
        return population.act(observations, ledger.controller_of_copy, masks)

    return act


class _Ledger:
    """Which copy plays which episode, and what each episode has earned.

    Episode `e` is that of controller `e // len(seeds)`. A copy takes the next episode before that
    one begins, and every episode is played to its end, so short ones are not favoured.
    """

    def __init__(
        self, n_controllers: int, seeds: Sequence[int], copies: Copies, recording: Recording
    ) -> None:
        self._seeds, self._copies, self.recording = np.array(seeds, np.int64), copies, recording
        total = n_controllers * len(seeds)
        self.returns, self.lengths = np.zeros(total), np.zeros(total, np.int64)
        self.begun = self.n_playing = 0
        self._keys = list(dict.fromkeys(metric.key for metric in recording.metrics))
        self._keys_seen: set[str] = set()
        # For each key and episode: the count, sum, max, min and last of its values.
        self._reduced = np.tile([0.0, 0.0, np.nan, np.nan, np.nan], (len(self._keys), total, 1))
        self._steps: dict[str, list[Any]] = {}

    def begin(self) -> list[int]:
        """Give each copy an episode, and return their seeds."""
        episodes = self.begun + np.arange(self._copies.size)
        is_used = episodes < len(self.returns)
        self.episode_of_copy = np.where(is_used, episodes, _IDLE)
        self.controller_of_copy = np.where(is_used, episodes // len(self._seeds), _IDLE)
        self.n_playing = int(is_used.sum())
        self.begun += self.n_playing
        return list(self._seeds[episodes % len(self._seeds)].tolist())

    def without_history(self) -> Flags:
        """The copies that are at the start of an episode, or in none."""
        episodes = self.episode_of_copy
        return np.asarray((episodes < 0) | (self.lengths[np.maximum(episodes, 0)] == 0))

    def note_choices(self, observations: Any, masks: Masks | None, actions: Any) -> None:
        self._keep(episodes=self.episode_of_copy.copy(), actions=self._copies.each_action(actions))
        self._keep(observations=self._copies.each(observations))
        if masks is not None:
            self._keep(masks=masks)

    def _keep(self, **batches: Any) -> None:
        playing = np.flatnonzero(self.episode_of_copy >= 0)
        for name, batch in batches.items():
            rows = batch[playing] if isinstance(batch, np.ndarray) else [batch[i] for i in playing]
            self._steps.setdefault(name, []).extend(rows)

    def note(self, step: Step, limit: int) -> None:
        if self.recording.steps:
            self._keep(rewards=step.rewards)
        for key, reduced in zip(self._keys, self._reduced, strict=True):
            values = self._copies.measure(step, key)
            _reduce(values, self.episode_of_copy, reduced)
            if self.recording.steps:
                self._keep(**{f"info {key}": values})
        self.begun, self.n_playing = _advance(
            step.rewards,
            step.terminated,
            step.truncated,
            self.episode_of_copy,
            self.controller_of_copy,
            self.returns,
            self.lengths,
            self.begun,
            len(self._seeds),
            limit,
            self._copies.spends_a_step_on_reset,
        )

    def episodes(self) -> list[Episodes]:
        order = np.argsort(self._steps.get("episodes", []), kind="stable")
        ends, size = np.append(0, self.lengths.cumsum()), len(self._seeds)
        metrics = {}
        for metric in self.recording.metrics:
            count, total, most, least, last = self._reduced[self._keys.index(metric.key)].T
            mean = total / np.where(count > 0, count, np.nan)
            reductions = {"sum": total, "mean": mean, "max": most, "min": least, "last": last}
            metrics[str(metric)] = reductions[metric.reduction]
        seen = frozenset(k for k, r in zip(self._keys, self._reduced, strict=True) if r[:, 0].any())

        def of_controller(first: int) -> Episodes:
            own, rows = slice(first, first + size), order[ends[first] : ends[first + size]]
            steps = {name: [kept[row] for row in rows] for name, kept in self._steps.items()}
            return Episodes(
                self._seeds,
                self.returns[own],
                self.lengths[own],
                {name: values[own] for name, values in metrics.items()},
                seen,
                observations=steps.get("observations", []),
                actions=steps.get("actions", []),
                rewards=steps.get("rewards", []),
                measures={key: np.array(steps.get(f"info {key}", [])) for key in self._keys},
                masks=np.array(steps["masks"]) if "masks" in steps else None,
            )

        return [of_controller(first) for first in range(0, len(self.returns), size)]


@jit()
def _reduce(values: Floats, episode_of_copy: Ints, reduced: Floats) -> None:
    for copy in range(len(values)):
        episode, value = episode_of_copy[copy], values[copy]
        if episode >= 0 and not np.isnan(value):
            row = reduced[episode]
            row[2] = max(row[2], value) if row[0] else value
            row[3] = min(row[3], value) if row[0] else value
            row[0], row[1], row[4] = row[0] + 1, row[1] + value, value


@jit()
def _advance(
    rewards: Floats,
    terminated: Flags,
    truncated: Flags,
    episode_of_copy: Ints,
    controller_of_copy: Ints,
    returns: Floats,
    lengths: Ints,
    begun: int,
    per_controller: int,
    limit: int,
    spends_a_step_on_reset: bool,
) -> tuple[int, int]:
    """Book one step. Gives how many episodes have begun, and how many copies are still needed."""
    n_playing = 0
    for copy in range(len(episode_of_copy)):
        episode = episode_of_copy[copy]
        is_free = episode == _RESETTING
        if episode >= 0:
            returns[episode] += rewards[copy]
            lengths[episode] += 1
            if terminated[copy] or truncated[copy]:
                is_free = not spends_a_step_on_reset
                episode = _RESETTING if begun < len(returns) else _IDLE
            elif lengths[episode] >= limit:  # Cut short, so the copy is no longer at a start.
                episode = _IDLE
            else:
                n_playing += 1
                continue
        if is_free:
            episode = begun if begun < len(returns) else _IDLE
            begun += episode >= 0
        episode_of_copy[copy] = episode
        controller_of_copy[copy] = episode // per_controller if episode >= 0 else _IDLE
        n_playing += episode != _IDLE
    return begun, n_playing
