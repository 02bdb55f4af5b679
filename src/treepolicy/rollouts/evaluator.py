"""`Evaluator`: controllers and seeds in, episodes out. Nothing else plays or counts episodes."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import VectorSource
from treepolicy.errors import InputError
from treepolicy.policy import Controller, Floats, TreeController, TreePolicy
from treepolicy.rollouts.backends import BATCHES_PER_WORKER, Backend, InProcess, Job, ProcessPool
from treepolicy.rollouts.cluster import Cluster
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import RETURNS_ONLY, STEPS, Episodes, Recording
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


@dataclass(frozen=True)
class Resources:
    """Where episodes are played. `workers=None` takes every core."""

    workers: int | None = 1
    scheduler: str | None = None
    vector: VectorSource | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")

    def open(self) -> Backend:
        if self.scheduler is not None:
            return Cluster(self.scheduler)
        workers = self.workers or _count_cores()
        return ProcessPool(workers) if workers > 1 else InProcess()


HERE = Resources()


class Evaluator:
    """`steps` counts all that was played, and `on_episodes` is called as it grows. `max_steps`
    binds `play_within_budget` alone.

    It plays the user's own environment. Only `fast` episodes, which serve learning and search,
    go to the vector environment, and only once `trust_vector_env` has passed it.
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
        self.max_steps, self._source = max_steps, resources.vector if self.task is task else None
        self.steps, self.episodes, self.longest_episode = 0, 0, task.time_limit or 0
        self.on_episodes: Callable[[], None] = lambda: None
        self._needs_fresh_envs: bool | None = None
        self._vector: VectorBackend | None = None
        self._backend = resources.open()

    def __enter__(self) -> Self:
        return self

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
        brief, seeds = (
            self.task.with_time_limit(_PROBE_STEPS),
            derived_seeds(0, "probe", _PROBE_EPISODES),
        )
        job = Job(brief.environment, RandomController(brief), seeds, STEPS)
        with closing(InProcess()) as backend:
            probes = backend.run([job, job, job._replace(needs_fresh_env=True)])
            seen = (repr((episodes.observations, episodes.rewards)) for episodes in probes)
            first = next(seen)
            # If a fresh one differs too, that is chance that no seed sets, and nothing helps.
            self._needs_fresh_envs = next(seen) != first and next(seen) == first

    def trust_vector_env(self, player: Player, seed: int, returns: Floats | None = None) -> bool:
        """Use it if the player earns as much there. `returns` are its own, if they are known."""
        if (source := self._source) is None:
            return False
        from treepolicy.rollouts.vector_backend import VectorBackend

        self._vector = VectorBackend(source, self.task)
        if source.is_the_task:
            return True
        if not self._vector.can_play([self.constraints.guarded(as_controller(player))]):
            player, returns = RandomController(self.task), None
        fewest, most = _AGREEMENT_EPISODES
        seeds = derived_seeds(seed, "agreement", most)
        if returns is None:
            parts = [self.play(player, seeds[:fewest])]
            if (steps := _AGREEMENT_STEPS - parts[0].steps) > 0:
                parts.append(self.play_within_budget(player, seeds[fewest:], steps=steps))
            returns = Episodes.join(parts).returns
        theirs = self.play(player, seeds[: len(returns)], fast=True).returns
        error = math.sqrt(sum(r.var(ddof=1) / len(r) for r in (returns, theirs)))
        allowed = _AGREEMENT_ERRORS * error + _AGREEMENT_SHARE * abs(returns.mean())
        if abs(theirs.mean() - returns.mean()) > allowed:
            warnings.warn(
                f"The same policy earns {returns.mean():.4g} in {self.task.environment.name}, but "
                f"{theirs.mean():.4g} in {source.name}. That is more than noise, so the vector "
                "environment is not used. Check that it is the same task.",
                stacklevel=2,
            )
            self._vector.close()
            self._vector = None
        return self._vector is not None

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
        controllers = [self.constraints.guarded(as_controller(player)) for player in players]
        if metrics := self.constraints.metrics:
            recording = dataclasses.replace(
                recording, metrics=tuple(dict.fromkeys(recording.metrics + metrics))
            )
        if fast and self._vector is not None and self._vector.can_play(controllers, recording):
            return list(map(self.count, self._vector.run(controllers, seeds, recording)))
        if not isinstance(self._backend, InProcess):
            self.isolate_if_needed()
        fresh, parts = bool(self._needs_fresh_envs), BATCHES_PER_WORKER * self._backend.workers
        size = _EPISODES_PER_FRESH_ENV if fresh else math.ceil(len(players) * len(seeds) / parts)
        shares = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        jobs = [
            Job(self.task.environment, controller, share, recording, fresh)
            for controller in controllers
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


def _count_cores() -> int:
    import joblib  # It knows a container's quota, which `os.cpu_count` does not.

    return int(joblib.cpu_count())
