"""Where a sweep's runs run. Each executor yields a run as it ends, with any error."""

import concurrent.futures
import functools
from collections.abc import Generator, Sequence
from pathlib import Path

from joblib.externals import loky

from treepolicy.controllers.model_files import find_model
from treepolicy.controllers.onnx_models import load_onnx
from treepolicy.controllers.resolver import kind_of
from treepolicy.controllers.source_files import files_used_by
from treepolicy.environments.loading import read_policy
from treepolicy.environments.user_code import describe_failure, names_a_file
from treepolicy.policy.storage import to_json
from treepolicy.rollouts.backends import ONE_THREAD
from treepolicy.rollouts.cluster import connect
from treepolicy.training.sweeps.plan import Job
from treepolicy.training.sweeps.worker import Files, pack, run_elsewhere, run_in_place, unpack

Ended = Generator[tuple[Job, str | None], None, None]


def run_locally(jobs: Sequence[Job], out: Path, workers: int | None) -> Ended:
    """Each run has a process of its own: its memory is freed, and a crash takes no other."""
    waiting = list(reversed(jobs))
    running: dict[concurrent.futures.Future[str | None], tuple[Job, loky.ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (workers or loky.cpu_count()):
                job, pool = waiting.pop(), loky.ProcessPoolExecutor(1, env=ONE_THREAD)
                future = pool.submit(run_in_place, job, out.absolute() / job.folder, job.teacher)
                running[future] = job, pool
            future = next(concurrent.futures.as_completed(running))
            job, pool = running.pop(future)
            pool.shutdown()
            crash = " ".join(str(future.exception() or "").split())
            yield job, f"Its process died: {crash}" if future.exception() else future.result()
    finally:
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)


def run_on_cluster(jobs: Sequence[Job], out: Path, scheduler: str) -> Ended:
    """Dask repeats, on another worker, a run whose worker has died."""
    with connect(scheduler) as client:
        from distributed import as_completed

        teachers = {teacher: _teacher_files(teacher) for teacher in {job.teacher for job in jobs}}
        futures = {
            # Behind a partial, so that Dask does not look inside the job for its own keys.
            client.submit(
                functools.partial(run_elsewhere, job, *teachers[job.teacher]),
                pure=False,
                priority=-order,
            ): job
            for order, job in enumerate(jobs)
        }
        for future in as_completed(list(futures), loop=client.loop):
            job = futures.pop(future)
            try:
                result = future.result()
            except Exception as error:
                result = describe_failure(error)
            future.release()
            if not isinstance(result, str):
                unpack(result, out / job.folder)
            yield job, result if isinstance(result, str) else None


def _teacher_files(teacher: Path | None) -> tuple[str | None, Files]:
    """The teacher's path within its folder, and the files that reading it needs."""
    if teacher is None:
        return None, {}
    if names_a_file(str(teacher)):
        script = Path(str(teacher).rpartition(":")[0]).resolve()
        name = f"{script.name}:{str(teacher).rpartition(':')[2]}"
        return name, pack(script.parent, files_used_by(script))
    if kind_of(teacher) == "onnx":
        return teacher.name, {teacher.name: load_onnx(teacher).SerializeToString()}
    if kind_of(teacher) == "tree":
        return "policy.json", {"policy.json": to_json(read_policy(teacher)).encode()}
    model = find_model(teacher).zip.absolute()
    beside = (
        file
        for pattern in ("*.pkl", "*.y*ml", "*/*.pkl", "*/*.y*ml")
        for file in model.parent.glob(pattern)
    )
    return model.relative_to(model.parents[1]).as_posix(), pack(model.parents[1], [model, *beside])
