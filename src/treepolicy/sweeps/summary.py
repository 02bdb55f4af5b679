"""`Sweep`: a row for each run, and for each variant its statistics over the seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.evaluation.statistics import bootstrap_interval, interquartile_mean
from treepolicy.sweeps.plan import Job
from treepolicy.sweeps.worker import RECEIPT
from treepolicy.training.run_folder import RunFolder, read_json

_FIGURES = ("mean_return", "std_return", "n_splits", "n_terms", "mean_path_length", "n_parameters")
_AVERAGED = ("n_splits", "n_terms", "env_steps", "validation_return")


@dataclass(frozen=True, eq=False)
class Sweep:
    """`recipes` holds each environment's best recipe file, if the sweep had a grid."""

    path: Path
    runs: pd.DataFrame
    table: pd.DataFrame
    recipes: dict[str, Path]

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each failed run, by folder."""
        failed = self.runs[self.runs["error"].notna()]
        return dict(zip(failed["folder"], failed["error"], strict=True))

    def __repr__(self) -> str:
        lines = [to_markdown(self.table)]
        lines += [f"Failed: {folder}: {reason}" for folder, reason in self.failures.items()]
        lines += [f"Best recipe for {env}: {file}" for env, file in self.recipes.items()]
        return "\n".join([*lines, f"Saved in {self.path}"])

    def to_dict(self) -> dict[str, Any]:
        frames = {"runs": self.runs, "table": self.table}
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
        row |= read_json(out / job.folder / RECEIPT)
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


def to_markdown(table: pd.DataFrame) -> str:
    cells = [_cells(row) for row in table.to_dict("records")]
    lines: list[Sequence[str]] = [
        list(cells[0]),
        ["---"] * len(cells[0]),
        *(list(row.values()) for row in cells),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    def number(key: str, style: str = ".5g") -> str:
        return "" if pd.isna(row.get(key)) else format(row[key], style)

    def with_interval(key: str) -> str:
        low, high = number(f"{key}_low"), number(f"{key}_high")
        return number(key) + (f" [{low}, {high}]" if low else "")

    ranking = {"validation": number("validation_return")} if "validation_return" in row else {}
    return {
        "environment": _as_markdown_text(row["env"]),
        "policy": _as_markdown_text(row["variant"]),
        "seeds": f"{row['seeds']}" + (f" (+{row['failed']} failed)" if row["failed"] else ""),
        **ranking,
        "mean [95%]": with_interval("mean"),
        "IQM [95%]": with_interval("iqm"),
        "worst": number("worst"),
        "splits": number("n_splits", ".4g"),
        "terms": number("n_terms", ".4g"),
        "steps": number("env_steps", ",.0f"),
    }


def _as_markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, and stays as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run a cell that starts with = + - or @, so such text gets a quote."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + cell if is_formula else cell

    return str(frame.map(as_text).to_csv(index=False, lineterminator="\n", float_format="%.8g"))
