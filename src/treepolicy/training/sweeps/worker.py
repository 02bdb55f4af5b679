"""What a worker does for one run of a sweep."""

import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TreePolicyError
from treepolicy.files import write_file
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.training.run_folder import RunFolder, write_json
from treepolicy.training.sweeps.plan import Job

# Written last, so it marks a finished run.
RECEIPT = "sweep.json"
RANKING_EPISODES = 100

Files = dict[str, bytes]


def run_in_place(job: Job, path: Path, teacher: Path | None) -> str | None:
    """Start or resume the run in `path`. Gives the reason if it fails."""
    start = time.process_time()
    arguments: dict[str, Any] = {"teacher": teacher, "trust": job.settings.trust, "quiet": True}
    arguments["vector_env"] = job.settings.vector_env
    if RunFolder(path).record.exists():
        arguments["resume"] = path
    else:
        RunFolder(path).discard()  # A run killed in its first instant.
        arguments |= job.settings.model_dump(
            include={"simplify", "device", "describe", "test_episodes"}, exclude_none=True
        )
        arguments |= {"policy": job.policy, "seed": job.seed, "config": job.recipe, "out": path}
        if log := job.settings.tensorboard_log:
            arguments["tensorboard_log"] = log / job.folder.parent.name
    try:
        job.train(job.task.environment, **arguments)
        receipt = {
            "cpu_seconds": round(time.process_time() - start, 1),
            "peak_megabytes": _peak_megabytes(),
        }
        if job.settings.grid:
            receipt["validation_return"] = _ranking_return(job, path)
        write_json(path / RECEIPT, receipt)
    except (Exception, SystemExit) as error:
        return str(error) if isinstance(error, TreePolicyError) else describe_failure(error)
    return None


def run_elsewhere(job: Job, teacher_name: str | None, teacher_files: Files) -> Files | str:
    """For a worker that shares no disk: the teacher arrives as bytes, and the run leaves so."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(teacher_files, Path(scratch, "teacher"))
        teacher = None if teacher_name is None else Path(scratch, "teacher", teacher_name)
        path = Path(scratch, f"seed_{job.seed}")
        return run_in_place(job, path, teacher) or pack(path, path.rglob("*"))


def pack(root: Path, files: Iterable[Path]) -> Files:
    return {
        file.relative_to(root).as_posix(): file.read_bytes() for file in files if file.is_file()
    }


def unpack(files: Files, root: Path) -> None:
    for name in sorted(files, key=lambda name: name == RECEIPT):
        write_file(root / name, files[name])


def _ranking_return(job: Job, path: Path) -> float:
    """On episodes that neither chose the run's checkpoint nor belong to the test."""
    with Evaluator(job.task) as evaluator:
        seeds = derived_seeds(job.seed, "ranking", RANKING_EPISODES)
        return evaluator.play(resolve_controller(path, job.task), seeds).mean


def _peak_megabytes() -> float | None:
    """Of the whole worker process."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
