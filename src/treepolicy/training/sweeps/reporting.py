"""Writes a sweep's report: its tables, its plots and the best recipes."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from treepolicy.documents import format_yaml
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import TreePolicyError
from treepolicy.files import write_file, writing
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.training.run_folder import RunFolder, file_name
from treepolicy.training.sweeps.aggregation import Aggregate, aggregate
from treepolicy.training.sweeps.plan import Job
from treepolicy.training.sweeps.summary import Sweep, summarise, to_csv
from treepolicy.training.sweeps.tables import summary_tables, to_latex, to_markdown

_PLOT_FORMATS = ("png", "pdf")


def write_report(path: Path, jobs: Sequence[Job], runs: pd.DataFrame) -> Sweep:
    tasks = {job.task.environment.name: job.task for job in jobs}
    table, across = summarise(runs), aggregate(runs, lambda env: _random_return(tasks[env]))
    tables = summary_tables(table, across)
    write_file(path / "summary.md", to_markdown(tables))
    write_file(path / "summary.tex", to_latex(tables))
    for name, frame in {"runs": runs, "summary": table, **across.frames}.items():
        _write_or_remove(path / f"{name}.csv", to_csv(frame) if len(frame) else None)
    if len(finished := runs[runs["error"].isna()]):
        _write_plots(path, finished, table, across)
    return Sweep(path, runs, table, _write_best_recipes(path, jobs, table), across)


def _random_return(task: Task) -> float:
    """NaN if random actions make the environment fail, or never end an episode."""
    try:
        with Evaluator(task) as evaluator:
            return evaluator.play(RandomController(task), evaluation_seeds()).mean
    except TreePolicyError:
        return math.nan


def _write_plots(path: Path, runs: pd.DataFrame, table: pd.DataFrame, across: Aggregate) -> None:
    from treepolicy.views import sweeps as plots
    from treepolicy.views.style import figure_bytes

    curves = pd.concat(
        pd.read_csv(RunFolder(path / run.folder).curve).assign(
            env=run.env, variant=run.variant, seed=run.seed
        )
        for run in runs.itertuples()
    )
    colours = plots.variant_colours(runs["variant"].tolist())
    figures = {
        "learning_curves": plots.plot_learning_curves(curves, colours),
        "return_against_size": plots.plot_return_against_size(runs, table, colours),
        "aggregate": None,
    }
    if len(across.scores) or len(across.improvement):
        figures["aggregate"] = plots.plot_aggregate(across.scores, across.improvement, colours)
    for name, figure in figures.items():
        for format in _PLOT_FORMATS:
            _write_or_remove(
                path / f"{name}.{format}", figure_bytes(figure, format) if figure else None
            )


def _write_or_remove(file: Path, content: str | bytes | None) -> None:
    """What an earlier sweep in this folder wrote would pass for this one's."""
    if content is not None:
        write_file(file, content)
        return
    with writing(file):
        file.unlink(missing_ok=True)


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
