"""`Executor`: runs calls in other processes, on this machine or on a Dask cluster."""

import contextlib
import functools
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from treepolicy.errors import InputError, import_extra

Result = TypeVar("Result")

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
IDLE_SECONDS = 120  # So that workers do not outlive a parent that was killed.
_CONNECT_SECONDS = 20
_turn = threading.Lock()


class Executor(contextlib.AbstractContextManager["Executor"]):
    """`workers=None` takes every core. Closing it kills what still runs on this machine.

    If `isolated`, each local call has a process of its own: its memory is freed, and its crash
    takes no other. Dask repeats, on another worker, the calls of one that dies.
    """

    def __init__(
        self, workers: int | None, scheduler: str | None = None, *, isolated: bool = False
    ) -> None:
        self._workers, self._is_isolated = workers or count_cores(), isolated
        self._client = None if scheduler is None else _connect(scheduler)
        self._pools: list[Any] = []
        self._executor: Any
        if self._client is not None:
            self._executor = self._client.get_executor(pure=False)
        elif isolated:
            self._executor = ThreadPoolExecutor(self._workers)
        else:
            self._executor = self._new_pool(self._workers)

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def workers(self) -> int:
        """Asked each time, since a cluster grows and shrinks."""
        return self._workers if self._client is None else max(len(self._client.nthreads()), 1)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        # Behind a partial, so that Dask does not look inside the arguments for its own keys.
        call = functools.partial(function, *arguments)
        if self._client is not None:
            call = functools.partial(_in_turn, call)
        elif self._is_isolated:
            call = functools.partial(self._in_a_new_process, call)
        future: Future[Result] = self._executor.submit(call)
        return future

    def run_on_the_cluster(self, function: Callable[..., object], *arguments: Any) -> None:
        """Once in each of its workers that can still be reached."""
        if self._client is not None and self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.run(function, *arguments, on_error="ignore")

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
        elif self._is_isolated:
            self._executor.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _in_a_new_process(self, call: Callable[[], Result]) -> Result:
        pool = self._new_pool(1)
        try:
            result: Result = pool.submit(call).result()
        finally:
            pool.shutdown()
        return result

    def _new_pool(self, workers: int) -> Any:
        # Unlike multiprocessing's, loky's workers do not run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(
            workers,
            timeout=IDLE_SECONDS,
            initializer=signal.signal,  # Ctrl-C reaches every process; only the parent answers it.
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env=_ONE_THREAD,
        )
        self._pools.append(pool)
        return pool


def count_cores() -> int:
    import joblib  # It knows a container's quota, which `os.cpu_count` does not.

    return int(joblib.cpu_count())


def _connect(scheduler: str) -> Any:
    distributed = import_extra("distributed", extra="dask", purpose="--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    if not client.nthreads():
        warnings.warn(f"The cluster at {scheduler} has no worker yet; waiting.", stacklevel=3)
    return client


def _in_turn(call: Callable[[], Result]) -> Result:
    """A Dask worker's threads share its global generators, and any simulator's one state."""
    with _turn:
        return call()
