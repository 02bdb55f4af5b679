"""`Evaluator`: controllers and seeds in, episodes out. Nothing else plays or counts episodes."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Self

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.evaluation.backends import InProcess, Job, ProcessPool
from treepolicy.evaluation.episodes import RETURNS_ONLY, STEPS, Episodes, Recording
from treepolicy.graph import Controller, TreeController, TreePolicy

Player = Controller | TreePolicy

_EPISODES_PER_FRESH_ENV = 4
_PROBE_EPISODES, _PROBE_STEPS = 6, 4


class Evaluator:
    """`workers=None` takes every core. `on_episodes` is told of each part as it is finished.

    `steps` counts all that was played. `max_steps` binds `play_within_budget` alone.
    """

    def __init__(self, task: Task, workers: int | None = 1, *, max_steps: float = math.inf) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"--workers must be at least 1, not {workers}.")
        self.task, self.max_steps = task, max_steps
        self.steps, self.episodes, self.longest_episode = 0, 0, task.time_limit or 0
        self.on_episodes: Callable[[], None] = lambda: None
        self._workers = workers or _count_cores()
        self._needs_fresh_envs = False
        self._backend = self._open_backend()

    def _open_backend(self) -> InProcess | ProcessPool:
        environment = self.task.environment
        return (
            ProcessPool(environment, self._workers) if self._workers > 1 else InProcess(environment)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._backend.close()

    def start_afresh(self) -> None:
        """The next episodes in this process get a new environment."""
        if isinstance(self._backend, InProcess):
            self._backend.close()

    def limit_episodes(self, steps: int) -> None:
        """From now on, cut each episode after this many steps."""
        self._backend.close()
        self.task = self.task.with_time_limit(steps)
        self._backend = self._open_backend()

    def isolate_if_needed(self) -> None:
        """If an episode depends on those before it, give every few a fresh environment, so that
        the results are the same for any number of workers.
        """
        seeds = derived_seeds(0, "probe", _PROBE_EPISODES)
        job = Job(RandomController(self.task), seeds, STEPS)
        with closing(InProcess(self.task.with_time_limit(_PROBE_STEPS).environment)) as backend:
            jobs = [job, job, job._replace(needs_fresh_env=True)]
            probes = (self._counted(episodes) for episodes in backend.run(jobs))
            seen = (repr((episodes.observations, episodes.rewards)) for episodes in probes)
            first = next(seen)
            # If a fresh one differs too, that is chance that no seed sets, and nothing helps.
            self._needs_fresh_envs = next(seen) != first and next(seen) == first

    def play(
        self, player: Player, seeds: Sequence[int], recording: Recording = RETURNS_ONLY
    ) -> Episodes:
        return self.play_all([player], seeds, recording)[0]

    def play_all(
        self, players: Sequence[Player], seeds: Sequence[int], recording: Recording = RETURNS_ONLY
    ) -> list[Episodes]:
        """Each player's episodes on the same seeds."""
        fresh = self._needs_fresh_envs
        size = _EPISODES_PER_FRESH_ENV if fresh else max(1, len(seeds) // 100)
        shares = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        jobs = [
            Job(controller, share, recording, fresh)
            for controller in map(as_controller, players)
            for share in shares
        ]
        done = map(self._counted, self._backend.run(jobs))
        return [Episodes.join(list(itertools.islice(done, len(shares)))) for _ in players]

    def _counted(self, episodes: Episodes) -> Episodes:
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
            parts.append(self.play(player, seeds[played : played + count], recording))
            played += count


def as_controller(player: Player) -> Controller:
    return TreeController(player) if isinstance(player, TreePolicy) else player


def _count_cores() -> int:
    import joblib  # It knows a container's quota, which `os.cpu_count` does not.

    return int(joblib.cpu_count())
