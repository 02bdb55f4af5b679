"""Where episodes are played one at a time: in this process, or in several."""

import math
import pickle
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, NamedTuple

from treepolicy.environments.environment import Env, Environment
from treepolicy.environments.seeds import own_generators
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, TreePolicyError
from treepolicy.policy import Controller
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.executor import Executor
from treepolicy.rollouts.play import play

BATCHES_PER_WORKER = 4
# What a pool takes to start, for a call, and for each job of it.
_START_SECONDS, _CALL_SECONDS, _JOB_SECONDS = 3.0, 0.01, 0.001


class Job(NamedTuple):
    """With `needs_fresh_env`, it does not play where earlier jobs have played."""

    environment: Environment
    controller: Controller
    seeds: Sequence[int]
    recording: Recording
    needs_fresh_env: bool = False


class InProcess:
    """Keeps one environment open, until a job asks for another."""

    def __init__(self) -> None:
        self._env: Env | None = None
        self._made_from = ""

    @property
    def workers(self) -> int:
        return 1

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        """The result of each job, in their order."""
        with own_generators():
            yield from map(self._play, jobs)

    def _play(self, job: Job) -> Episodes:
        if job.needs_fresh_env or job.environment.token != self._made_from:
            InProcess.release_environments(self)
        if self._env is None:
            self._env, self._made_from = job.environment.make(), job.environment.token
        return play(job.controller, self._env, job.seeds, job.recording)

    def release_environments(self) -> None:
        """Later jobs get new ones."""
        if self._env is not None:
            self._env.close()
            self._env = None

    def close(self) -> None:
        self.release_environments()


class Distributed(InProcess):
    """Sends jobs to workers where that saves time, which changes no result.

    A cluster gets every job, and a pool that the user asked for gets at least the first call's.
    With `workers=None`, the pool starts once it pays, if the environment can be played there.
    """

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        super().__init__()
        self._executor, self._owner = Executor(workers, scheduler), uuid.uuid4().hex
        self._is_cluster, self._is_asked = scheduler is not None, workers is not None
        self._episode_seconds: float | None = None
        self._seconds_lost = 0.0
        self._trial: Future[Any] | None = None

    @property
    def workers(self) -> int:
        return self._executor.workers

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        with own_generators():
            while jobs and not self._is_worth_sending(jobs):
                started, episodes = time.perf_counter(), self._play(jobs[0])
                self._episode_seconds = (time.perf_counter() - started) / len(jobs[0].seeds)
                self._seconds_lost += max(self._seconds_saved(jobs), 0) / len(jobs)
                jobs = jobs[1:]
                yield episodes
        if jobs:
            yield from self._send(jobs)

    def _seconds_saved(self, jobs: Sequence[Job]) -> float:
        here = (self._episode_seconds or 0) * len(jobs) * len(jobs[0].seeds)
        there = here / min(self.workers, len(jobs)) + _CALL_SECONDS + _JOB_SECONDS * len(jobs)
        return here - there

    def _is_worth_sending(self, jobs: Sequence[Job]) -> bool:
        if self._is_cluster or (self._is_asked and self._episode_seconds is None):
            return True
        if (saved := self._seconds_saved(jobs)) <= 0 or self._is_asked:
            return saved > 0
        if self._trial is None:
            repays_the_start = self._seconds_lost + saved >= _START_SECONDS
            # One simulator outside this process would be shared by all the workers.
            if not (repays_the_start and jobs[0].environment.allows_copies()):
                return False
            trial = jobs[0]._replace(seeds=jobs[0].seeds[:1])
            self._trial = self._executor.submit(run_in_worker, self._owner, [trial])
        # Playing goes on here while the workers start.
        return (self._trial.done() or saved > _START_SECONDS) and not self._trial.exception()

    def _send(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        size = math.ceil(len(jobs) / (BATCHES_PER_WORKER * self.workers))
        name = jobs[0].environment.name
        try:
            batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
            futures = [self._executor.submit(run_in_worker, self._owner, one) for one in batches]
            for future in futures:
                played, self._episode_seconds = future.result()
                yield from played
        except TreePolicyError:
            raise
        except Exception as error:
            if self._is_cluster:
                raise EnvError(
                    f"The cluster could not play {name}: {describe_failure(error)} "
                    "Its workers need treepolicy and the environment's packages."
                ) from error
            if not isinstance(error, BrokenExecutor | pickle.PicklingError):
                raise
            raise EnvError(
                f"{name} cannot be sent to a worker process, or crashed in one "
                f"({type(error).__name__}). Try again with --workers 1."
            ) from error

    def release_environments(self) -> None:
        super().release_environments()
        self._executor.run_on_the_cluster(close_in_worker, self._owner)
        self._owner = uuid.uuid4().hex

    def close(self) -> None:
        self.release_environments()
        self._executor.close()


# In a worker: its open environment, by the evaluator that it belongs to.
_open: dict[str, InProcess] = {}


def run_in_worker(owner: str, jobs: Sequence[Job]) -> tuple[list[Episodes], float]:
    """With the seconds that an episode took."""
    for other in _open.keys() - {owner}:
        close_in_worker(other)
    started = time.perf_counter()
    played = list(_open.setdefault(owner, InProcess()).run(jobs))
    return played, (time.perf_counter() - started) / sum(len(job.seeds) for job in jobs)


def close_in_worker(owner: str) -> None:
    _open.pop(owner, InProcess()).close()
