"""Where an `Evaluator`'s episodes are played: in this process, or in several."""

import functools
import math
import pickle
import signal
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

from treepolicy.environments.environment import Env, Environment
from treepolicy.errors import EnvError
from treepolicy.evaluation.episodes import Episodes, Recording
from treepolicy.evaluation.play import play
from treepolicy.graph import Controller

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_IDLE_SECONDS = 120  # So that workers do not outlive a parent that was killed.


class Job(NamedTuple):
    """With `needs_fresh_env`, it does not play where earlier jobs have played."""

    controller: Controller
    seeds: Sequence[int]
    recording: Recording
    needs_fresh_env: bool = False


class InProcess:
    """Makes its environment when it is first needed, and keeps it open."""

    workers = 1

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._env: Env | None = None

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        for job in jobs:
            if job.needs_fresh_env:
                self.close()
            if self._env is None:
                self._env = self._environment.make()
            yield play(job.controller, self._env, job.seeds, job.recording)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None


class ProcessPool:
    def __init__(self, environment: Environment, workers: int) -> None:
        # Unlike multiprocessing's, loky's workers do not run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor

        self.workers, self._name = workers, environment.name
        self._work = functools.partial(run_in_worker, uuid.uuid4().hex, environment)
        self._executor = ProcessPoolExecutor(
            workers,
            timeout=_IDLE_SECONDS,
            initializer=signal.signal,  # Ctrl-C reaches every process; only the parent answers it.
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env=ONE_THREAD,
        )

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        try:
            for done in self._executor.map(self._work, in_batches(jobs, self.workers)):
                yield from done
        except (BrokenExecutor, pickle.PicklingError) as error:
            raise EnvError(
                f"{self._name} cannot be sent to a worker process, or crashed in one "
                f"({type(error).__name__}). Try again with --workers 1."
            ) from error

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def in_batches(jobs: Sequence[Job], workers: int) -> list[Sequence[Job]]:
    """A few batches for each worker: enough to even out the load, and few messages."""
    size = math.ceil(len(jobs) / (4 * workers))
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


# In a worker: the open environment of each evaluator, for each of the worker's threads.
_open: dict[tuple[str, int], InProcess] = {}


def run_in_worker(owner: str, environment: Environment, jobs: Sequence[Job]) -> list[Episodes]:
    return list(_open.setdefault((owner, threading.get_ident()), InProcess(environment)).run(jobs))
