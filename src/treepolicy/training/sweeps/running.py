"""Runs a sweep's jobs, each in a process of its own or on a cluster."""

import concurrent.futures
import dataclasses
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from treepolicy.controllers.model_files import find_model
from treepolicy.controllers.onnx_models import load_onnx
from treepolicy.controllers.resolver import kind_of, resolve_controller
from treepolicy.controllers.source_files import files_used_by
from treepolicy.environments.loading import read_policy
from treepolicy.environments.user_code import describe_failure, names_a_file
from treepolicy.errors import TreePolicyError
from treepolicy.files import write_file
from treepolicy.policy.storage import to_json
from treepolicy.progress import progress
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.executor import Executor
from treepolicy.training.run_folder import write_json
from treepolicy.training.sweeps.plan import Job
from treepolicy.training.sweeps.summary import RECEIPT, run_row, to_csv

RANKING_EPISODES = 100

Files = dict[str, bytes]


def run_all(
    jobs: Sequence[Job], out: Path, workers: int | None, scheduler: str | None, *, quiet: bool
) -> pd.DataFrame:
    """A row for each job. Those that have finished before are only read."""
    rows = {job.folder: run_row(job, out) for job in jobs if (out / job.folder / RECEIPT).exists()}
    waiting = [job for job in jobs if job.folder not in rows]

    def runs() -> pd.DataFrame:
        return pd.DataFrame([rows[job.folder] for job in jobs if job.folder in rows])

    if not waiting:
        return runs()
    with (
        Executor(workers, scheduler, isolated=True) as executor,
        progress("Runs", len(jobs), quiet=quiet) as advance,
    ):
        advance(len(rows))
        if scheduler is None:
            calls = [(run_in_place, job, out.absolute() / job.folder) for job in waiting]
        else:
            files = {path: teacher_files(path) for path in {_teacher(job) for job in waiting}}
            calls = [(run_elsewhere, job, files[_teacher(job)]) for job in waiting]
        futures = {executor.submit(*call): call[1] for call in calls}
        for future in concurrent.futures.as_completed(futures):
            job, crash = futures.pop(future), future.exception()
            result = (
                f"Its process died: {' '.join(str(crash).split())}" if crash else future.result()
            )
            if isinstance(result, str):
                warnings.warn(f"The run {job.folder} failed: {result}", stacklevel=2)
            else:
                unpack(result, out / job.folder)
            rows[job.folder] = run_row(job, out, result if isinstance(result, str) else None)
            write_file(out / "runs.csv", to_csv(runs()))
            advance(len(rows))
    return runs()


def run_in_place(job: Job, path: Path, teacher: Path | None = None) -> Files | str:
    """Start or resume the run in `path`. Gives the reason if it fails."""
    start, request = time.process_time(), job.variant.request
    log = request.tensorboard_log and Path(request.tensorboard_log, job.folder.parent.name)
    request = dataclasses.replace(
        request, seed=job.seed, teacher=teacher or request.teacher, tensorboard_log=log
    )
    try:
        request.start_or_resume(path)
        seconds = round(time.process_time() - start, 1)
        receipt = {"cpu_seconds": seconds, "peak_megabytes": _peak_megabytes()}
        write_json(path / RECEIPT, receipt | (_ranking(job, path) if job.variant.is_ranked else {}))
    except (Exception, SystemExit) as error:
        return str(error) if isinstance(error, TreePolicyError) else describe_failure(error)
    return {}


def run_elsewhere(job: Job, teacher: tuple[str | None, Files]) -> Files | str:
    """For a worker that shares no disk: the teacher arrives as bytes, and the run leaves so."""
    with tempfile.TemporaryDirectory() as scratch:
        (name, files), path = teacher, Path(scratch, f"seed_{job.seed}")
        unpack(files, Path(scratch, "teacher"))
        failure = run_in_place(job, path, None if name is None else Path(scratch, "teacher", name))
        return failure or _pack(path, path.rglob("*"))


def _ranking(job: Job, path: Path) -> dict[str, float]:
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


def _teacher(job: Job) -> Path | None:
    teacher: Path | None = job.variant.request.teacher
    return teacher


def teacher_files(teacher: Path | None) -> tuple[str | None, Files]:
    """The teacher's path within its folder, and the files that reading it needs."""
    if teacher is None:
        return None, {}
    if names_a_file(str(teacher)):
        script = Path(str(teacher).rpartition(":")[0]).resolve()
        name = f"{script.name}:{str(teacher).rpartition(':')[2]}"
        return name, _pack(script.parent, files_used_by(script))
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
    return model.relative_to(model.parents[1]).as_posix(), _pack(model.parents[1], [model, *beside])


def _pack(root: Path, files: Iterable[Path]) -> Files:
    return {
        file.relative_to(root).as_posix(): file.read_bytes() for file in files if file.is_file()
    }


def unpack(files: Files, root: Path) -> None:
    for name in sorted(files, key=lambda name: name == RECEIPT):
        write_file(root / name, files[name])
