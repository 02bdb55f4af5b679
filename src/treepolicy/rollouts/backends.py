"""Where an `Evaluator`'s episodes are played: in this process, or in several."""

import functools
import math
import pickle
import signal
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import NamedTuple, Protocol

from treepolicy.environments.environment import Env, Environment
from treepolicy.errors import EnvError
from treepolicy.policy import Controller
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.play import play

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
BATCHES_PER_WORKER = 8
_IDLE_SECONDS = 120  # So that workers do not outlive a parent that was killed.


class Job(NamedTuple):
    """With `needs_fresh_env`, it does not play where earlier jobs have played."""

    environment: Environment
    controller: Controller
    seeds: Sequence[int]
    recording: Recording
    needs_fresh_env: bool = False


class Backend(Protocol):
    @property
    def workers(self) -> int: ...

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        """The result of each job, in their order."""

    def release_environments(self) -> None:
        """Later jobs get new ones."""

    def close(self) -> None: ...


class InProcess:
    """Keeps one environment open, until a job asks for another."""

    workers = 1

    def __init__(self) -> None:
        self._env: Env | None = None
        self._made_from = ""

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        for job in jobs:
            if job.needs_fresh_env or job.environment.token != self._made_from:
                self.close()
            if self._env is None:
                self._env, self._made_from = job.environment.make(), job.environment.token
            yield play(job.controller, self._env, job.seeds, job.recording)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None

    release_environments = close


class ProcessPool:
    def __init__(self, workers: int) -> None:
        # Unlike multiprocessing's, loky's workers do not run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor

        self.workers, self._owner = workers, uuid.uuid4().hex
        self._executor = ProcessPoolExecutor(
            workers,
            timeout=_IDLE_SECONDS,
            initializer=signal.signal,  # Ctrl-C reaches every process; only the parent answers it.
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env=ONE_THREAD,
        )

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        work = functools.partial(run_in_worker, self._owner)
        try:
            for done in self._executor.map(work, in_batches(jobs, self.workers)):
                yield from done
        except (BrokenExecutor, pickle.PicklingError) as error:
            raise EnvError(
                f"{jobs[0].environment.name} cannot be sent to a worker process, or crashed in one "
                f"({type(error).__name__}). Try again with --workers 1."
            ) from error

    def release_environments(self) -> None:
        self._owner = uuid.uuid4().hex

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def in_batches(jobs: Sequence[Job], workers: int) -> list[Sequence[Job]]:
    """A few batches for each worker: enough to even out the load, and few messages."""
    size = math.ceil(len(jobs) / (BATCHES_PER_WORKER * workers))
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


# In a worker: each thread's open environment, and the evaluator that it belongs to.
_open: dict[int, tuple[str, InProcess]] = {}


def run_in_worker(owner: str, jobs: Sequence[Job]) -> list[Episodes]:
    last_owner, backend = _open.get(threading.get_ident(), (owner, InProcess()))
    if last_owner != owner:
        backend.close()
    _open[threading.get_ident()] = owner, backend
    return list(backend.run(jobs))


def close_in_worker(owner: str) -> None:
    for last_owner, backend in list(_open.values()):
        if last_owner == owner:
            backend.close()
