"""`Sweep`: a row for each run, and for each variant its statistics over the seeds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.rollouts.statistics import bootstrap_interval, interquartile_mean
from treepolicy.training.run_folder import RunFolder, read_json
from treepolicy.training.sweeps.aggregation import Aggregate
from treepolicy.training.sweeps.plan import Job
from treepolicy.training.sweeps.tables import summary_tables, to_markdown
from treepolicy.training.sweeps.worker import RECEIPT

_FIGURES = ("mean_return", "std_return", "n_splits", "n_terms", "mean_path_length", "n_parameters")
_AVERAGED = ("n_splits", "n_terms", "env_steps", "validation_return", "n_parameters", "total_steps")


@dataclass(frozen=True, eq=False)
class Sweep:
    """`recipes` holds each environment's best recipe file, if the sweep had a grid."""

    path: Path
    runs: pd.DataFrame
    table: pd.DataFrame
    recipes: dict[str, Path]
    aggregate: Aggregate = field(default_factory=Aggregate)

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each failed run, by folder."""
        failed = self.runs[self.runs["error"].notna()]
        return dict(zip(failed["folder"], failed["error"], strict=True))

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


def run_row(job: Job, out: Path, error: str | None = None) -> dict[str, Any]:
    name = job.task.environment.name
    row = {"env": name, "policy": job.policy, "variant": job.label, "seed": job.seed}
    if error is None:
        result = read_json(RunFolder(out / job.folder).evaluation)
        row |= {key: result[key] for key in _FIGURES if key in result}
        for part, keys in (("unsimplified", _FIGURES), ("teacher", ("mean_return", "agreement"))):
            row |= {
                f"{part}_{key}": value for key, value in result.get(part, {}).items() if key in keys
            }
        steps = result["env_steps"]
        row |= {"env_steps": steps["learning"], "validation_steps": steps.get("validation")}
        row |= read_json(out / job.folder / RECEIPT) | {"total_steps": sum(steps.values())}
    return row | {"folder": job.folder.as_posix(), "error": error}


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """With a grid, each environment's variants are ranked by their validation return."""
    rows = []
    for (env, variant), group in runs.groupby(["env", "variant"], sort=False):
        finished = group[group["error"].isna()]
        row = {
            "env": env,
            "variant": variant,
            "seeds": len(finished),
            "failed": len(group) - len(finished),
        }
        if len(finished):
            returns = finished["mean_return"].to_numpy(dtype=float)
            for name, statistic in (("mean", np.mean), ("iqm", interquartile_mean)):
                low, high = bootstrap_interval(returns, statistic)
                row |= {name: statistic(returns), f"{name}_low": low, f"{name}_high": high}
            row |= {
                "worst": returns.min(),
                **{key: finished[key].mean() for key in _AVERAGED if key in finished},
            }
        rows.append(row)
    table = pd.DataFrame(rows)
    if "validation_return" not in table:
        return table
    # A variant that failed on some seeds has a mean that leaves out its worst.
    return table.sort_values(
        ["env", "failed", "validation_return"], ascending=[True, True, False], ignore_index=True
    )


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run a cell that starts with = + - or @, so such text gets a quote."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + cell if is_formula else cell

    return str(frame.map(as_text).to_csv(index=False, lineterminator="\n", float_format="%.8g"))
