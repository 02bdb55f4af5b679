"""Plays many policies on shared seeds, in this process or in several."""

import functools
import pickle
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from typing import Any, Self, TypeVar

import numpy as np

from treepolicy.environments.environment import Environment
from treepolicy.errors import EnvError, InputError
from treepolicy.evaluation.measure import visited_states
from treepolicy.evaluation.play import Episodes, play
from treepolicy.graph import Floats, TreePolicy

EPISODES_PER_JOB = 4
_IDLE_SECONDS = 120  # So that workers do not outlive a parent that was killed.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Job = tuple[TreePolicy, Sequence[int]]
Done = TypeVar("Done")


class EpisodePool:
    """`workers=None` takes every core. `steps` counts all that was played.

    Jobs are cut in the same way for any number of workers, and each gets a fresh environment,
    so results agree even where an episode depends on those before it, as in BipedalWalker.
    """

    def __init__(self, environment: Environment, workers: int | None = 1) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"--workers must be at least 1, not {workers}.")
        self.environment = environment
        self.steps = 0
        self._workers = workers or _count_cores()
        self._executor = None if self._workers == 1 else _start_workers(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)

    def play(self, policies: Sequence[TreePolicy], seeds: Sequence[int]) -> list[Episodes]:
        """Each policy's episodes on the same seeds."""
        shares = _cut(seeds)
        done = self._run(_play, [(policy, share) for policy in policies for share in shares])
        self.steps += sum(episodes.steps for episodes in done)
        return [_join(done[i : i + len(shares)]) for i in range(0, len(done), len(shares))]

    def visit(self, policy: TreePolicy, seeds: Sequence[int]) -> tuple[Episodes, Floats]:
        """The episodes, and `x` at each of their steps."""
        done = self._run(_visit, [(policy, share) for share in _cut(seeds)])
        episodes = _join([part for part, _ in done])
        self.steps += episodes.steps
        return episodes, np.concatenate([x for _, x in done])

    def _run(self, work: Callable[[Environment, Job], Done], jobs: list[Job]) -> list[Done]:
        here = functools.partial(work, self.environment)
        if self._executor is None:
            return list(map(here, jobs))
        chunk = max(1, len(jobs) // (4 * self._workers))
        try:
            return list(self._executor.map(here, jobs, chunksize=chunk))
        except (BrokenExecutor, pickle.PicklingError) as error:
            raise EnvError(
                f"{self.environment.name} cannot be sent to a worker process, or crashed in one "
                f"({type(error).__name__}). Try again with --workers 1."
            ) from error


def _count_cores() -> int:
    import joblib  # It knows a container's quota, which `os.cpu_count` does not.

    return int(joblib.cpu_count())


def _start_workers(count: int) -> Any:
    # Unlike multiprocessing's, loky's workers do not run the user's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,  # Ctrl-C reaches every process; only the parent answers it.
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env=_ONE_THREAD,
    )


def _play(environment: Environment, job: Job) -> Episodes:
    policy, seeds = job
    with closing(environment.make()) as env:
        return play(policy.act, env, seeds)


def _visit(environment: Environment, job: Job) -> tuple[Episodes, Floats]:
    policy, seeds = job
    with closing(environment.make()) as env:
        return visited_states(policy, env, seeds)


def _cut(seeds: Sequence[int]) -> list[Sequence[int]]:
    return [seeds[i : i + EPISODES_PER_JOB] for i in range(0, len(seeds), EPISODES_PER_JOB)]


def _join(parts: Sequence[Episodes]) -> Episodes:
    return Episodes(
        np.concatenate([part.seeds for part in parts]),
        np.concatenate([part.returns for part in parts]),
        np.concatenate([part.lengths for part in parts]),
    )
