"""`Evaluator`: controllers and seeds in, episodes out. Nothing else plays or counts episodes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import VectorSource
from treepolicy.errors import InputError
from treepolicy.policy import Controller, TreeController, TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import RETURNS_ONLY, STEPS, Episodes, Recording
from treepolicy.rollouts.executor import count_cores
from treepolicy.rollouts.play import BATCHES_PER_WORKER, Distributed, EpisodeBatch, InProcess
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

if TYPE_CHECKING:
    from treepolicy.rollouts.vector_backend import VectorBackend

Player = Controller | TreePolicy

_EPISODES_PER_FRESH_ENV = 4
_PROBE_EPISODES, _PROBE_STEPS = 6, 4
_AGREEMENT_EPISODES, _AGREEMENT_STEPS = (8, 100), 3_000
# Two mean returns agree within this many standard errors, plus this share of their size.
_AGREEMENT_ERRORS, _AGREEMENT_SHARE = 3.5, 0.02
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Resources:
    """Where episodes are played. `workers=None` takes every core, where that pays."""

    workers: int | None = 1
    scheduler: str | None = None
    vector: VectorSource | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")


HERE = Resources()


class Evaluator(AbstractContextManager["Evaluator"]):
    """`steps` counts all that was played, and `on_episodes` is called as it grows. `max_steps`
    binds `play_within_budget` alone.

    It plays the user's own environment. Only `fast` episodes, which serve learning and search,
    go to the vector environment: to the task's own, or one that `trust_vector_env` has passed.
    Under `constraints`, players act behind the guards, and each seed picks a scenario.
    """

    def __init__(
        self,
        task: Task,
        resources: Resources = HERE,
        constraints: Constraints | None = None,
        *,
        max_steps: float = math.inf,
    ) -> None:
        self.constraints = constraints or Constraints(Requirements(), task.schema)
        self.task = in_scenarios(task, self.constraints.requirements.scenarios)
        self.max_steps, self._source, self._plain_task = max_steps, resources.vector, task
        self.steps, self.episodes, self.longest_episode = 0, 0, task.time_limit or 0
        self.on_episodes: Callable[[], None] = lambda: None
        self._needs_fresh_envs: bool | None = None
        self._vector: VectorBackend | None = None
        self._is_exact = False
        if self._source is not None and self._source.is_the_task:
            self._vector = self._open_vector(self._source)
        workers, scheduler = resources.workers, resources.scheduler
        is_here = scheduler is None and (workers or count_cores()) == 1
        self._backend = InProcess() if is_here else Distributed(workers, scheduler)

    def _open_vector(self, source: VectorSource) -> VectorBackend:
        from treepolicy.rollouts.vector_backend import VectorBackend  # It imports numba.

        return VectorBackend(source, self._plain_task, self.constraints.requirements.scenarios)

    @property
    def backend_kind(self) -> Literal["single", "vector", "compiled"]:
        """What plays the `fast` episodes. No clock decides it, so a budget may follow it."""
        return "single" if self._vector is None else self._vector.source.kind

    @property
    def fast_is_exact(self) -> bool:
        """Whether a `fast` episode is the task's own episode for that seed, up to rounding."""
        return self.backend_kind != "vector" or self._is_exact

    def __exit__(self, *_: object) -> None:
        self._backend.close()
        if self._vector is not None:
            self._vector.close()

    def release_environments(self) -> None:
        """Close what is open. Later episodes get a new environment."""
        self._backend.release_environments()

    def limit_episodes(self, steps: int) -> None:
        """From now on, cut each episode after this many steps. Comes before `trust_vector_env`."""
        self.task = self.task.with_time_limit(steps)

    def isolate_if_needed(self) -> None:
        """If an episode depends on those before it, give every few a fresh environment, so that
        the results are the same for any number of workers. The probe's few steps are not counted.
        """
        if self._needs_fresh_envs is not None:
            return
        brief = self.task.with_time_limit(_PROBE_STEPS)
        seeds = derived_seeds(0, "probe", _PROBE_EPISODES)
        job = EpisodeBatch(brief.environment, RandomController(brief), seeds, STEPS)
        with closing(InProcess()) as backend:
            probes = backend.run([job, job, job._replace(needs_fresh_env=True)])
            seen = (repr((episodes.observations, episodes.rewards)) for episodes in probes)
            first = next(seen)
            # If a fresh one differs too, that is chance that no seed sets, and nothing helps.
            self._needs_fresh_envs = next(seen) != first and next(seen) == first

    def trust_vector_env(self, player: Player, seed: int) -> bool:
        """Use it if the player earns as much there, and gives the same metrics of the limits."""
        if (source := self._source) is None or self._vector is not None:
            return self._vector is not None
        vector, player = self._open_vector(source), _as_rules(self.constraints.guarded(player))
        if not vector.can_play([player]):
            player = RandomController(self.task)  # Without guards, behind which it could not.
        (fewest, most), recording = _AGREEMENT_EPISODES, Recording(self.constraints.metrics)
        seeds = self.constraints.seeds(seed, "agreement", most)
        parts = self._play_singly([player], seeds[:fewest], recording)
        wanted = math.ceil(_AGREEMENT_STEPS * fewest / parts[0].steps)
        if further := seeds[fewest : int(min(wanted, fewest + max(self.affordable_episodes, 0)))]:
            parts += self._play_singly([player], further, recording)
        self.constraints.check_reported(ours := Episodes.join(parts), self.task)
        self._vector = vector  # So that it is closed even if it fails.
        theirs = self.count(*vector.run(self.task, [player], ours.seeds.tolist(), recording))
        if difference := _disagreement(ours, theirs, self.task.environment.name, source.name):
            remedy = "so the vector environment is not used. Check that it is the same task."
            warnings.warn(f"{difference}, {remedy}", stacklevel=2)
            vector.close()
            self._vector = None
            return False
        # Returns that are all alike would match on any seeds.
        self._is_exact = bool(np.ptp(ours.returns) > 0) and all(
            np.allclose(own, theirs.by_measure[measure], rtol=_ROUNDING, atol=0)
            for measure, own in ours.by_measure.items()
        )
        return True

    def play(
        self,
        player: Player,
        seeds: Sequence[int],
        recording: Recording = RETURNS_ONLY,
        *,
        fast: bool = False,
    ) -> Episodes:
        return self.play_all([player], seeds, recording, fast=fast)[0]

    def play_all(
        self,
        players: Sequence[Player],
        seeds: Sequence[int],
        recording: Recording = RETURNS_ONLY,
        *,
        fast: bool = False,
    ) -> list[Episodes]:
        """Each player's episodes on the same seeds."""
        players = list(map(self.constraints.guarded, players))
        recording = recording.with_metrics(self.constraints.metrics)
        if fast and self._vector is not None and not recording.visits:
            plain = list(map(_as_rules, players))
            if self._vector.can_play(plain):
                return list(map(self.count, self._vector.run(self.task, plain, seeds, recording)))
        return self._play_singly(players, seeds, recording)

    def _play_singly(
        self, players: Sequence[Player], seeds: Sequence[int], recording: Recording
    ) -> list[Episodes]:
        if isinstance(self._backend, Distributed):
            self.isolate_if_needed()
        fresh, parts = bool(self._needs_fresh_envs), BATCHES_PER_WORKER * self._backend.workers
        size = _EPISODES_PER_FRESH_ENV if fresh else math.ceil(len(players) * len(seeds) / parts)
        shares = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        jobs = [
            EpisodeBatch(self.task.environment, controller, share, recording, fresh)
            for controller in map(as_controller, players)
            for share in shares
        ]
        done = list(map(self.count, self._backend.run(jobs)))
        return [Episodes.join(done[i : i + len(shares)]) for i in range(0, len(done), len(shares))]

    def count(self, episodes: Episodes) -> Episodes:
        """Book episodes as played."""
        self.steps += episodes.steps
        self.episodes += len(episodes.seeds)
        self.longest_episode = max(self.longest_episode, int(episodes.lengths.max()))
        self.on_episodes()
        return episodes

    @property
    def affordable_episodes(self) -> float:
        """How many fit in the budget, if each is as long as the longest."""
        return (self.max_steps - self.steps) / max(self.longest_episode, 1)

    def play_within_budget(
        self,
        player: Player,
        seeds: Sequence[int],
        recording: Recording = RETURNS_ONLY,
        *,
        steps: float = math.inf,
        reserve: int = 0,
        fast: bool = False,
    ) -> Episodes:
        """One episode, and more until they hold `steps` or only `reserve` more are affordable."""
        parts: list[Episodes] = []
        played, end = 0, self.steps + steps
        while True:
            needed = (end - self.steps) / max(self.longest_episode, 1)
            count = min(needed + 1 - 1e-9, self.affordable_episodes - reserve, len(seeds) - played)
            if parts and count < 1:
                return Episodes.join(parts)
            count = max(int(count), 1) if self.longest_episode else 1
            parts.append(self.play(player, seeds[played : played + count], recording, fast=fast))
            played += count


def as_controller(player: Player) -> Controller:
    return TreeController(player) if isinstance(player, TreePolicy) else player


def _as_rules(player: Player) -> Player:
    return player.policy if type(player) is TreeController else player


def _disagreement(ours: Episodes, theirs: Episodes, env: str, vector_env: str) -> str:
    if missing := sorted(theirs.missing_keys):
        return f"A limit is on '{missing[0]}', which is missing from the info of {vector_env}"
    for measure, own in ours.by_measure.items():
        other = theirs.by_measure[measure]
        error = math.sqrt(sum(values.var(ddof=1) / len(values) for values in (own, other)))
        allowed = _AGREEMENT_ERRORS * error + _AGREEMENT_SHARE * abs(own.mean())
        if abs(other.mean() - own.mean()) > allowed:
            what = "earns" if measure == "return" else f"has a mean {measure} of"
            return (
                f"The same policy {what} {own.mean():.4g} in {env}, but {other.mean():.4g} in "
                f"{vector_env}. That is more than noise"
            )
    return ""
