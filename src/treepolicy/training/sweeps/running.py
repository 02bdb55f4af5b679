"""Runs a sweep's jobs, each in a process of its own or on a cluster."""

import concurrent.futures
import functools
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from treepolicy.controllers.packing import Files, pack, teacher_files, unpack
from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TreePolicyError
from treepolicy.files import decoding, write_file
from treepolicy.progress import progress
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.executor import Executor
from treepolicy.training.pipeline import Pipeline
from treepolicy.training.planning import opened
from treepolicy.training.run_folder import RunFolder, read_json, write_json
from treepolicy.training.sweeps.plan import SweepRun
from treepolicy.training.sweeps.summary import RECEIPT, run_row, to_csv

if TYPE_CHECKING:
    from treepolicy.commands.options import TrainRequest

RANKING_EPISODES = 100


def run_all(
    jobs: Sequence[SweepRun], out: Path, workers: int | None, scheduler: str | None, *, quiet: bool
) -> pd.DataFrame:
    """A row for each job. Those that have finished before are only read."""
    rows = {job.folder: run_row(job, out) for job in jobs if _is_finished(job, out / job.folder)}
    waiting = [job for job in jobs if job.folder not in rows]

    def runs() -> pd.DataFrame:
        return pd.DataFrame([rows[job.folder] for job in jobs if job.folder in rows])

    if not waiting:
        return runs()
    if workers is None and not all(job.variant.task.environment.allows_copies() for job in waiting):
        workers = 1  # One simulator outside this process would be shared by all the runs.
    with (
        Executor(workers, scheduler, isolated=True) as executor,
        progress("Runs", len(jobs), quiet=quiet) as advance,
    ):
        advance(len(rows))
        calls: list[tuple[Any, ...]]
        if scheduler is None:
            calls = [(run_in_place, job, out.absolute() / job.folder) for job in waiting]
        else:
            packed = functools.cache(teacher_files)
            calls = [(run_elsewhere, job, packed(job.variant.request.teacher)) for job in waiting]
        futures = {executor.submit(*call): call[1] for call in calls}
        for future in concurrent.futures.as_completed(futures):
            job, crash = futures.pop(future), future.exception()
            died = f"Its process died: {' '.join(str(crash).split())}"
            result = died if crash else future.result()
            if isinstance(result, str):
                warnings.warn(f"The run {job.folder} failed: {result}", stacklevel=2)
            else:
                unpack(result, out / job.folder, last=RECEIPT)
            rows[job.folder] = run_row(job, out, result if isinstance(result, str) else None)
            write_file(out / "runs.csv", to_csv(runs()))
            advance(len(rows))
    return runs()


def _is_finished(job: SweepRun, path: Path) -> bool:
    """A run that an earlier sweep made without a grid has yet to be ranked."""
    needed = "validation_return" if job.variant.is_ranked else "cpu_seconds"
    return (path / RECEIPT).exists() and needed in read_json(path / RECEIPT)


def run_in_place(job: SweepRun, path: Path, teacher: Path | None = None) -> Files | str:
    """Start or resume the run in `path`. Gives the reason if it fails."""
    start, request = time.process_time(), job.variant.request
    log = request.tensorboard_log and Path(request.tensorboard_log, job.folder.parent.name)
    request = request.replace(
        seed=job.seed, teacher=teacher or request.teacher, tensorboard_log=log
    )
    try:
        request = _starting_or_resuming(request, RunFolder(path))
        # The encoding is that of a teacher's rules.
        with decoding(request.encoding), opened(request) as (folder, plan):
            if plan is not None:
                Pipeline(plan, folder).run()
        seconds = round(time.process_time() - start, 1)
        receipt = {"cpu_seconds": seconds, "peak_megabytes": _peak_megabytes()}
        receipt |= read_json(path / RECEIPT) if (path / RECEIPT).exists() else {}
        write_json(path / RECEIPT, receipt | (_ranking(job, path) if job.variant.is_ranked else {}))
    except (Exception, SystemExit) as error:
        return str(error) if isinstance(error, TreePolicyError) else describe_failure(error)
    return {}


def _starting_or_resuming(request: "TrainRequest", folder: RunFolder) -> "TrainRequest":
    """A run that was begun keeps its own settings, and gets only what no file can hold."""
    if not folder.record.exists():
        folder.discard()  # A run killed in its first instant.
        return request.replace(out=folder.path)
    objects = [name for name in ("policy", "algo") if not isinstance(getattr(request, name), str)]
    names = ("env", "teacher", "vector_env", "require", "no_requirements", *request.incidental)
    again: dict[str, Any] = {name: getattr(request, name) for name in (*objects, *names)}
    again["resume"] = folder.path
    return type(request)(**again)


def run_elsewhere(job: SweepRun, teacher: tuple[str | None, Files]) -> Files | str:
    """For a worker that shares no disk: the teacher arrives as bytes, and the run leaves so."""
    with tempfile.TemporaryDirectory() as scratch:
        (name, files), path = teacher, Path(scratch, f"seed_{job.seed}")
        unpack(files, Path(scratch, "teacher"))
        failure = run_in_place(job, path, None if name is None else Path(scratch, "teacher", name))
        return failure or pack(path, path.rglob("*"))


def _ranking(job: SweepRun, path: Path) -> dict[str, float]:
    """On episodes that neither chose the run's policy nor belong to the test."""
    task = job.variant.task
    required = job.variant.request.read_requirements(task)
    constraints = Constraints(required, task.schema, guarded=False)
    with Evaluator(task, constraints=constraints) as evaluator:
        seeds = constraints.seeds(job.seed, "ranking", RANKING_EPISODES)
        played = evaluator.play(resolve_controller(path, task), seeds)
    violation = {"validation_violation": constraints.violation([played]).amount}
    return {"validation_return": played.mean} | (violation if required.limits else {})


def _peak_megabytes() -> float | None:
    """Of the whole worker process."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
