"""`sweep`: environments × policies × sizes × recipe values × seeds."""

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from treepolicy.commands.train import train
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.documents import read_yaml, validate
from treepolicy.errors import InputError
from treepolicy.files import PathLike, check_writable, write_file
from treepolicy.progress import progress
from treepolicy.training.sweeps.executors import run_locally, run_on_cluster
from treepolicy.training.sweeps.plan import SweepSettings, plan
from treepolicy.training.sweeps.reporting import write_report
from treepolicy.training.sweeps.summary import Sweep, run_row, to_csv
from treepolicy.training.sweeps.worker import RECEIPT


def sweep(
    env: Any = None,
    policy: str | Sequence[str] | None = None,
    *,
    file: PathLike | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Sweep:
    """Train every combination, and write the report. A rerun skips the finished runs.

    `env`, `policy`, `depth` and `max_splits` take one value or a list; `seeds` a count or a list;
    `grid` a list for each recipe key. `baseline=True` adds an MLP. The other keywords are those of
    `train`. All of them may stand in a YAML `file` instead.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    asked = _settings(file, {"env": env, "policy": policy, **settings})
    path = Path(out or Path("sweeps", "sweep" if file is None else Path(file).stem))
    jobs = plan(asked, path, train)
    check_writable(path / "runs.csv")
    for job in {id(job.task): job for job in jobs if job.teacher}.values():
        resolve_teacher(job.teacher, job.task, trust=job.settings.trust)

    rows = {
        job.folder: run_row(job, path) for job in jobs if (path / job.folder / RECEIPT).exists()
    }
    waiting = [job for job in jobs if job.folder not in rows]

    def runs() -> pd.DataFrame:
        return pd.DataFrame([rows[job.folder] for job in jobs if job.folder in rows])

    ended = (
        run_on_cluster(waiting, path, scheduler)
        if scheduler and waiting
        else run_locally(waiting, path, workers)
    )
    with progress("Runs", len(jobs), quiet=quiet) as advance, contextlib.closing(ended):
        advance(len(rows))
        for job, error in ended:
            rows[job.folder] = run_row(job, path, error)
            write_file(path / "runs.csv", to_csv(runs()))
            if error:
                warnings.warn(f"The run {job.folder} failed: {error}", stacklevel=2)
            advance(len(rows))
    return write_report(path, jobs, runs())


def _settings(file: PathLike | None, given: Mapping[str, Any]) -> SweepSettings:
    written = {} if file is None else read_yaml(file)
    if not isinstance(written, dict):
        raise InputError(f"{file} must hold lines of the form key: value.")
    merged = written | {key: value for key, value in given.items() if value not in (None, {}, ())}
    if "env" not in merged:
        raise InputError("Name the environments with --env, or in a sweep file.")
    return validate(SweepSettings, merged, source="The sweep" if file is None else os.fspath(file))
