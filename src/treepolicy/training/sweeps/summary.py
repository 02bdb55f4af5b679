"""`Sweep`: a row for each run, statistics for each variant, and the files of the report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from treepolicy.documents import format_yaml
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import ExitCode, TreePolicyError
from treepolicy.files import write_file, writing
from treepolicy.privacy import redact
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.training.run_folder import RunFolder, file_name, read_json, verdicts_in
from treepolicy.training.sweeps.aggregation import Aggregate, aggregate, summarise
from treepolicy.training.sweeps.plan import SweepRun, Variant
from treepolicy.training.sweeps.tables import summary_tables, to_latex, to_markdown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Written last, so it marks a finished run.
RECEIPT = "sweep.json"

_FIGURES = ("mean_return", "std_return", "n_splits", "n_terms", "mean_path_length", "n_parameters")
_VERDICTS = ("requirements_met", "goal_met")


@dataclass(frozen=True, eq=False)
class Sweep:
    """`recipes` holds each environment's best recipe file, if the sweep had a grid."""

    path: Path
    runs: pd.DataFrame
    table: pd.DataFrame
    recipes: dict[str, Path]
    aggregate: Aggregate

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each failed run, by folder."""
        failed = self.runs[self.runs["error"].notna()]
        return dict(zip(failed["folder"], failed["error"], strict=True))

    @property
    def exit_code(self) -> ExitCode:
        verdicts = self.runs.reindex(columns=_VERDICTS)
        if self.failures or verdicts.eq(False).any(axis=None):
            return ExitCode.NOT_MET
        is_undecided = "requirements_met" in self.runs and verdicts["requirements_met"].isna().any()
        return ExitCode.UNDECIDED if is_undecided else ExitCode.OK

    def plot(
        self, size: Literal["terms", "splits"] = "terms", ax: "Axes | None" = None
    ) -> "Figure":
        """Test return against size: a curve for each method, and the teacher as a line."""
        from treepolicy.views.sweeps import plot_return_against_size

        return plot_return_against_size(self.runs, self.table, size, ax=ax)

    def __repr__(self) -> str:
        lines = [to_markdown(summary_tables(self.table, self.aggregate))]
        lines += [f"Failed: {folder}: {reason}" for folder, reason in self.failures.items()]
        lines += [f"Best recipe for {env}: {file}" for env, file in self.recipes.items()]
        return "\n".join([*lines, f"Saved in {self.path}"])

    def to_dict(self) -> dict[str, Any]:
        frames = {"runs": self.runs, "table": self.table, **self.aggregate.frames}
        rows = {
            name: f.astype(object).where(f.notna(), None).to_dict("records")
            for name, f in frames.items()
        }
        recipes = {env: str(file) for env, file in self.recipes.items()}
        return {"path": str(self.path), **rows, "recipes": recipes}


def run_row(job: SweepRun, out: Path, error: str | None = None) -> dict[str, Any]:
    variant = job.variant
    row: dict[str, Any] = {"env": variant.env, "policy": variant.method.title}
    row |= {"method": variant.series, "variant": variant.label, "seed": job.seed}
    if error is None:
        result = read_json(RunFolder(out / job.folder).evaluation)
        row |= {key: result[key] for key in _FIGURES if key in result} | verdicts_in(result)
        for part, keys in (("unsimplified", _FIGURES), ("teacher", ("mean_return", "agreement"))):
            row |= {f"{part}_{k}": v for k, v in result.get(part, {}).items() if k in keys}
        steps = result["env_steps"]
        row |= {"env_steps": steps["learning"], "validation_steps": steps.get("validation")}
        row |= read_json(out / job.folder / RECEIPT) | {"total_steps": sum(steps.values())}
    return row | {"folder": job.folder.as_posix(), "error": redact(error)}


def write_report(path: Path, variants: Sequence[Variant], runs: pd.DataFrame) -> Sweep:
    tasks = {variant.env: variant.task for variant in variants}
    table, across = summarise(runs), aggregate(runs, lambda env: _random_return(tasks[env]))
    tables = summary_tables(table, across)
    write_file(path / "summary.md", to_markdown(tables))
    write_file(path / "summary.tex", to_latex(tables))
    for name, frame in {"runs": runs, "summary": table, **across.frames}.items():
        _write_or_remove(path / f"{name}.csv", to_csv(frame) if len(frame) else None)
    sweep = Sweep(path, runs, table, _write_best_recipes(path, variants, table), across)
    if runs["error"].isna().any():
        _write_plots(sweep)
    return sweep


def _random_return(task: Task) -> float:
    """NaN if random actions make the environment fail, or never end an episode."""
    try:
        with Evaluator(task) as evaluator:
            return evaluator.play(RandomController(task), evaluation_seeds()).mean
    except TreePolicyError:
        return math.nan


def _write_plots(sweep: Sweep) -> None:
    from treepolicy.views import sweeps as plots
    from treepolicy.views.style import figure_bytes

    runs, across = sweep.runs, sweep.aggregate
    curves = [
        pd.read_csv(file).assign(env=run.env, variant=run.variant, seed=run.seed)
        for run in runs[runs["error"].isna()].itertuples()
        if (file := RunFolder(sweep.path / run.folder).curve).exists()
    ]
    figures = {
        "learning_curves": plots.plot_learning_curves(pd.concat(curves), runs) if curves else None,
        "return_against_size": sweep.plot("terms"),
        "return_against_splits": sweep.plot("splits"),
        "aggregate": None,
    }
    if len(across.scores) or len(across.improvement):
        figures["aggregate"] = plots.plot_aggregate(across.scores, across.improvement, runs)
    for name, figure in figures.items():
        for format in ("png", "pdf"):
            content = figure_bytes(figure, format) if figure else None
            _write_or_remove(sweep.path / f"{name}.{format}", content)


def _write_or_remove(file: Path, content: str | bytes | None) -> None:
    """What an earlier sweep in this folder wrote would pass for this one's."""
    if content is not None:
        write_file(file, content)
        return
    with writing(file):
        file.unlink(missing_ok=True)


def _write_best_recipes(
    path: Path, variants: Sequence[Variant], ranked: pd.DataFrame
) -> dict[str, Path]:
    tuned = {(one.env, one.label): one for one in variants if one.is_ranked and one.values}
    files: dict[str, Path] = {}
    for row in ranked.itertuples():
        if (best := tuned.get((row.env, row.variant))) and row.seeds and row.env not in files:
            note = f"# For --policy {best.method.title}. Validation: {row.validation_return:.5g}.\n"
            file = path / f"best_{file_name(row.env)}.yaml"
            files[row.env] = write_file(file, note + format_yaml(best.recipe))
    return files


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run a cell that starts with = + - or @, so such text gets a quote."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + cell if is_formula else cell

    return str(frame.map(as_text).to_csv(index=False, lineterminator="\n", float_format="%.8g"))
