"""`sweep`: environments × policies × sizes × recipe values × seeds."""

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from treepolicy.api.train import train
from treepolicy.documents import format_yaml, read_yaml, validate
from treepolicy.errors import InputError
from treepolicy.files import PathLike, check_writable, write_file
from treepolicy.progress import progress
from treepolicy.sweeps.executors import run_locally, run_on_cluster
from treepolicy.sweeps.plan import Job, SweepSettings, plan
from treepolicy.sweeps.summary import Sweep, run_row, summarise, to_csv, to_markdown
from treepolicy.sweeps.worker import RECEIPT
from treepolicy.teachers.resolver import resolve_teacher
from treepolicy.training.run_folder import RunFolder, file_name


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
    return _report(path, jobs, runs())


def _settings(file: PathLike | None, given: Mapping[str, Any]) -> SweepSettings:
    written = {} if file is None else read_yaml(file)
    if not isinstance(written, dict):
        raise InputError(f"{file} must hold lines of the form key: value.")
    merged = written | {key: value for key, value in given.items() if value not in (None, {}, ())}
    if "env" not in merged:
        raise InputError("Name the environments with --env, or in a sweep file.")
    return validate(SweepSettings, merged, source="The sweep" if file is None else os.fspath(file))


def _report(path: Path, jobs: Sequence[Job], runs: pd.DataFrame) -> Sweep:
    from treepolicy.views.style import figure_bytes
    from treepolicy.views.sweeps import plot_learning_curves, plot_return_against_size

    table = summarise(runs)
    write_file(path / "runs.csv", to_csv(runs))
    write_file(path / "summary.csv", to_csv(table))
    write_file(path / "summary.md", to_markdown(table))
    finished = runs[runs["error"].isna()]
    if len(finished):
        curves = pd.concat(
            pd.read_csv(RunFolder(path / run.folder).curve).assign(
                env=run.env, variant=run.variant, seed=run.seed
            )
            for run in finished.itertuples()
        )
        write_file(path / "learning_curves.png", figure_bytes(plot_learning_curves(curves)))
        write_file(
            path / "return_against_size.png", figure_bytes(plot_return_against_size(finished))
        )
    return Sweep(path, runs, table, _write_best_recipes(path, jobs, table))


def _write_best_recipes(path: Path, jobs: Sequence[Job], ranked: pd.DataFrame) -> dict[str, Path]:
    tuned = {
        (job.task.environment.name, job.label): job
        for job in jobs
        if job.settings.grid and job.values
    }
    files: dict[str, Path] = {}
    for row in ranked.itertuples():
        job = tuned.get((row.env, row.variant))
        if job is not None and row.seeds and row.env not in files:
            note = f"# For --policy {job.policy}. Validation return: {row.validation_return:.5g}.\n"
            files[row.env] = write_file(
                path / f"best_{file_name(row.env)}.yaml", note + format_yaml(job.recipe)
            )
    return files
