"""The benchmarks' tables: files NAME.csv.gz with a header, whose last column is `target`."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

SMALL_SETS = (
    "balance", "banknote", "car", "breast_cancer", "avila", "wine_red", "drybean", "optdigits",
)  # fmt: skip


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="the folder of NAME.csv.gz files"
    )


def load_table(folder: Path, name: str) -> Rows:
    """The rows and their targets, in the file's order."""
    path = folder / f"{name}.csv.gz"
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Name the folder that holds it with --data.")
    table = pd.read_csv(path)
    return Rows(table.drop(columns="target").to_numpy(np.float64), table["target"].to_numpy())


def divide(rows: Rows, share: float, seed: int, *, stratify: bool = True) -> tuple[Rows, Rows]:
    """The rest of the rows, and `share` of them."""
    x, other_x, y, other_y = train_test_split(
        *rows, test_size=share, random_state=seed, stratify=rows.y if stratify else None
    )
    return Rows(x, y), Rows(other_x, other_y)


def summary(runs: list[dict[str, float]]) -> dict[str, Any]:
    """For each score, its mean and every seed's value."""
    scores = {label: np.array([run[label] for run in runs]) for label in runs[0]}
    return {
        label: {"mean": round(values.mean(), 3), "seeds": values.round(3).tolist()}
        for label, values in scores.items()
    }
