"""DAgger (Ross, Gordon and Bagnell, 2011), one loop for every learner and kind of action.

The teacher plays the first round and the latest student each later one. The teacher labels every
state visited, the student is refitted on all of them, and the best on validation episodes is kept.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.distillation.teacher_quality import warn_if_weak
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import check_magnitudes
from treepolicy.errors import InputError
from treepolicy.learners.policies import fit_policy
from treepolicy.learners.samples import Samples
from treepolicy.policy import (
    Actions,
    Controller,
    Flags,
    Floats,
    Ints,
    Schema,
    TreeController,
    TreePolicy,
)
from treepolicy.policy.storage import from_json, to_json
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.racing import Candidate, SharedEpisodes
from treepolicy.verification.requirements.margins import Violation

# Under a small budget, no one collection or validation may take more than this share of it.
_LARGEST_SHARE = 0.15
# Another student is a round away, so one that trails is dropped early.
_PATIENCE = 0.75
# Checking a vector environment plays thousands of steps, however short the episodes are.
_EPISODES_TO_REPAY_A_CHECK, _STEPS_TO_REPAY_A_CHECK = 100, 6_000


class Dataset(NamedTuple):
    """Row `i` of `x` was visited in round `round_of_row[i]`, and the teacher gave `outputs[i]`.

    `allowed` holds each row's action mask, in the order of the classes.
    """

    x: Floats
    outputs: Floats
    round_of_row: Ints
    allowed: Flags | None = None

    def joined(self, other: "Dataset") -> "Dataset":
        pairs: Any = zip(self, other, strict=True)
        return Dataset(*(np.concatenate(pair) for pair in pairs if pair[0] is not None))

    def take(self, rows: Ints | Flags | slice) -> "Dataset":
        return Dataset._make(None if array is None else array[rows] for array in self)

    def draw(self, count: int, memory: float, rng: np.random.Generator) -> "Dataset":
        """At most `count` rows. A row's chance is multiplied by `memory` for each round of age."""
        if len(self.x) <= count:
            return self
        keys = rng.gumbel(size=len(self.x)) - self.round_of_row * np.log(memory)
        return self.take(np.sort(np.argpartition(keys, -count)[-count:]))

    def samples(
        self, actions: Actions, teacher: Actions, settings: DistillationSettings
    ) -> Samples:
        """For a student with the head `actions`. A state counts as much as its action gap."""
        outputs, masks = self.outputs, self.allowed
        if masks is not None:
            # No student can take a forbidden action, so the gap is among those allowed.
            worst = outputs.min(axis=1, keepdims=True, where=masks, initial=np.inf)
            outputs = np.where(masks, outputs, np.nextafter(worst, -np.inf))
        targets, gaps = actions.targets(outputs, teacher, settings.softness)
        if masks is not None:
            targets = targets * masks / (targets * masks).sum(axis=1, keepdims=True)
        weights = gaps**settings.gap_power
        weights = weights / weights.mean() if weights.any() else np.ones(len(gaps))
        x = np.ascontiguousarray(self.x)
        return Samples(x, targets, weights, actions.is_regression, masks=masks)


@dataclass(frozen=True)
class State:
    """Where distillation stands after a round: the states seen so far, and the students.

    `returns` are those of `latest` on the validation episodes; NaN where it did not play.
    `collected` is the part of `env_steps` that gave states to learn from.
    """

    rounds: int
    env_steps: int
    longest_episode: int
    dataset: Dataset
    latest: TreePolicy
    returns: Floats
    best: TreePolicy
    best_returns: Floats
    rounds_without_gain: int = 0
    best_violation: float = 0.0
    collected: int = 0

    @property
    def is_best(self) -> bool:
        return self.latest is self.best

    @property
    def validation(self) -> tuple[float, float, int]:
        """The mean return of `latest`, the deviation that gives its error, and its episodes.

        If it left the race early, those may have been easy ones, so it is placed by how far it
        trailed the best on them: the difference estimator of two-phase sampling.
        """
        played = np.isfinite(self.returns)
        own, share = self.returns[played], played.mean()
        gaps = own - self.best_returns[played]
        variance = share * own.var() + (1 - share) * gaps.var()
        return float(self.best_returns.mean() + gaps.mean()), float(np.sqrt(variance)), len(own)

    def to_arrays(self) -> dict[str, Any]:
        """With the dataset's beside its own, and the policies as JSON."""
        own = {name: value for name, value in vars(self).items() if name != "dataset"}
        policies = {"latest": to_json(self.latest), "best": to_json(self.best)}
        return own | self.dataset._asdict() | policies

    @classmethod
    def from_arrays(cls, saved: Mapping[str, Any]) -> "State":
        """What an earlier version did not save has its default."""
        own = {
            field.name: saved[field.name]
            for field in dataclasses.fields(cls)
            if field.name in saved
        }
        own |= {name: from_json(saved[name]) for name in ("latest", "best")}
        own |= {name: np.asarray(saved[name]) for name in ("returns", "best_returns")}
        own.setdefault("collected", len(saved["x"]))
        return cls(dataset=Dataset._make(map(saved.get, Dataset._fields)), **own)


@dataclass(frozen=True)
class Student:
    """`learner` is a name in `LEARNERS`, or an estimator of the user's."""

    learner: Any
    max_splits: int | None = None
    depth: int | None = None


@dataclass(frozen=True)
class Dagger:
    teacher: Controller
    evaluator: Evaluator
    student: Student
    settings: DistillationSettings
    seed: int

    def rounds(self, state: State | None = None) -> Iterator[State]:
        """The state after each round, from the start or from a saved `state`."""
        evaluator = self.evaluator
        evaluator.max_steps = self.settings.max_env_steps
        least = max(_EPISODES_TO_REPAY_A_CHECK * evaluator.longest_episode, _STEPS_TO_REPAY_A_CHECK)
        if evaluator.max_steps - evaluator.steps >= least:
            evaluator.trust_vector_env(self.teacher, self.seed)
        if state is not None:
            evaluator.steps, evaluator.longest_episode = state.env_steps, state.longest_episode
        while state is None or not self._is_finished(state):
            state = self._round(state)
            yield state

    def _is_finished(self, state: State) -> bool:
        return (
            state.rounds >= self.settings.rounds
            or state.rounds_without_gain >= (self.settings.patience or math.inf)
            or (self.evaluator.task.is_perfect(state.best_returns) and not state.best_violation)
            or self.evaluator.affordable_episodes < 2  # One to collect, and one to validate on.
        )

    def _round(self, state: State | None) -> State:
        evaluator, settings, number = self.evaluator, self.settings, state.rounds if state else 0
        # Randomness of its own for each round, so that a resumed run repeats an unbroken one.
        rng = np.random.default_rng(derived_seeds(self.seed, f"distillation {number}", 1))
        largest = max(1, int(_LARGEST_SHARE * settings.max_env_steps))
        steps = min(settings.steps_per_round, largest)
        seeds = evaluator.constraints.seeds(self.seed, f"distillation episodes {number}", steps)
        actor = self.teacher if state is None else TreeController(state.latest)
        if state is not None and settings.exploration:
            actor = Exploring(actor, settings.exploration)
        played = evaluator.play_within_budget(
            actor, seeds, STEPS, steps=steps, reserve=1, fast=True
        )
        dataset = self._labelled(played, number)

        if state is None:
            evaluator.constraints.check_reported(played, evaluator.task)
            warn_if_weak(played.returns, evaluator, self.seed)
            wanted = evaluator.constraints.enough_episodes(settings.validation_episodes)
            affordable = largest * len(played.seeds) // played.steps
            validation = self._validation(max(1, min(wanted, affordable)))
            latest = best = validation.complete(validation.enter(self._fit(dataset, None, rng)))
            latest.returns, waited = latest.returns[np.isfinite(latest.returns)], 0
        else:
            dataset, violation = state.dataset.joined(dataset), Violation(state.best_violation)
            before = Candidate(state.best, state.best_returns, violation=violation)
            latest, best = self._challenge(before, self._fit(dataset, state, rng), rng)
            waited = 0 if best.clearly_beats(before) else state.rounds_without_gain + 1
        return State(
            rounds=number + 1,
            env_steps=evaluator.steps,
            longest_episode=evaluator.longest_episode,
            dataset=dataset,
            latest=latest.policy,
            returns=latest.returns,
            best=best.policy,
            best_returns=best.returns,
            rounds_without_gain=waited,
            best_violation=best.violation.amount,
            collected=played.steps + (state.collected if state else 0),
        )

    def _challenge(
        self, best: Candidate, student: TreePolicy, rng: np.random.Generator
    ) -> tuple[Candidate, Candidate]:
        """The student as it did, and whichever is now the best. A tie keeps the earlier."""
        validation = self._validation(len(best.returns))
        latest = validation.enter(student)
        if validation.race(best, latest, patience=_PATIENCE, rng=rng) is best:
            return latest, best
        mean = validation.complete(latest).returns.mean()  # NaN if the budget ran out.
        is_better = mean > best.mean or latest.violation.amount < best.violation.amount
        return latest, latest if is_better else best

    def _validation(self, episodes: int) -> SharedEpisodes:
        """A student plays at least one, even if the budget is spent."""
        evaluator = self.evaluator
        evaluator.max_steps = max(evaluator.max_steps, evaluator.steps + evaluator.longest_episode)
        seeds = evaluator.constraints.seeds(self.seed, "distillation validation", episodes)
        return SharedEpisodes(evaluator, seeds, keeps_budget=True)

    def _labelled(self, played: Episodes, number: int) -> Dataset:
        """Without the states at which guards decide."""
        x = played.encoded(self.schema)
        check_magnitudes(x, self.schema)
        allowed = None if played.masks is None else self.schema.actions.allowed(played.masks)
        dataset = Dataset(x, played.outputs_of(self.teacher), np.full(len(x), number), allowed)
        return dataset.take(self.evaluator.constraints.free_rows(x))

    def _fit(self, dataset: Dataset, state: State | None, rng: np.random.Generator) -> TreePolicy:
        settings, student, actions = self.settings, self.student, self.schema.actions
        drawn = dataset.draw(settings.max_samples, settings.memory, rng)
        period = settings.fresh_start_every
        is_fresh = state is None or (period > 0 and state.rounds % period == 0)
        taught = actions.encode(self.teacher.actions.greedy(drawn.outputs))
        for head, outputs in zip(actions.heads, actions.output_slices, strict=True):
            if head.rule is not None:
                taught[:, outputs] = taught[:, outputs].clip(*head.bounds)
        return fit_policy(
            student.learner,
            drawn.samples(actions, self.teacher.actions, settings),
            self.schema,
            getattr(settings, str(student.learner), None),
            max_splits=student.max_splits,
            depth=student.depth,
            seed=int(rng.integers(2**31)),
            start=None if state is None or is_fresh else state.latest,
            wanted=taught,
        )

    @cached_property
    def schema(self) -> Schema:
        """The task's, with the student's output rule."""
        schema, rule = self.evaluator.task.schema, self.settings.output_rule
        if schema.actions.rule == "identity":
            if rule != "teacher":
                raise InputError(f"output_rule: '{rule}' needs bounded actions. Use 'teacher'.")
            return schema
        if rule == "teacher":
            rule = "tanh" if self.teacher.actions.rule == "tanh" else "clip"
        return dataclasses.replace(schema, actions=schema.actions.with_rule(rule))


class Exploring(Controller):
    """Noise on a student's actions, so that the teacher also labels the states beside its path."""

    def __init__(self, controller: Controller, amount: float) -> None:
        self.name, self.actions = controller.name, controller.actions
        self._controller, self._amount = controller, amount
        self.acts_in_batches = controller.acts_in_batches

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._rng = np.random.default_rng(derived_seeds(seed, "exploration", 1))

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._perturbed(self._controller.act(observation, mask), mask)
        self.record(action)
        return action

    def record(self, action: Any) -> None:
        self._controller.record(action)

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self._perturbed(self._controller.act_batch(observations, masks), masks)

    def _perturbed(self, actions: Any, masks: Any) -> Any:
        """A drawn action that is masked gives way to the student's own."""
        drawn = self.actions.perturbed(actions, self._amount, self._rng)
        if masks is None:
            return drawn
        is_allowed = (self.actions.encode(drawn) * self.actions.allowed(masks)).any(axis=1)
        chosen = np.where(is_allowed.reshape(np.shape(drawn)), drawn, actions)
        return chosen if chosen.ndim else int(chosen)
