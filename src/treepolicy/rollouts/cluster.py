"""Plays episodes on a Dask cluster. Dask repeats, on another worker, the jobs of one that dies."""

import contextlib
import functools
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError, InputError, TreePolicyError, import_extra
from treepolicy.rollouts.backends import Job, close_in_worker, in_batches, run_in_worker
from treepolicy.rollouts.episodes import Episodes

_CONNECT_SECONDS = 20


def connect(scheduler: str) -> Any:
    distributed = import_extra("distributed", extra="dask", purpose="--scheduler")
    try:
        return distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


class Cluster:
    def __init__(self, scheduler: str) -> None:
        self._client, self._owner = connect(scheduler), uuid.uuid4().hex
        if not self._client.nthreads():
            warnings.warn(f"The cluster at {scheduler} has no worker yet; waiting.", stacklevel=2)

    @property
    def workers(self) -> int:
        """Asked each time, since a cluster grows and shrinks."""
        return max(sum(self._client.nthreads().values()), 1)

    def run(self, jobs: Sequence[Job]) -> Iterator[Episodes]:
        try:
            futures = [
                # Behind a partial, so that Dask does not look inside the jobs for its own keys.
                self._client.submit(
                    functools.partial(run_in_worker, self._owner, batch), pure=False
                )
                for batch in in_batches(jobs, self.workers)
            ]
            for future in futures:
                yield from future.result()
        except TreePolicyError:
            raise
        except Exception as error:
            raise EnvError(
                f"The cluster could not play {jobs[0].environment.name}: {describe_failure(error)} "
                "Its workers need treepolicy and the environment's packages."
            ) from error

    def release_environments(self) -> None:
        with contextlib.suppress(OSError):
            self._client.run(close_in_worker, self._owner, on_error="ignore")

    def close(self) -> None:
        if self._client.status == "running":
            self.release_environments()
        self._client.close()
