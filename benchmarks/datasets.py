"""The benchmarks' tables: files NAME.csv.gz with a header, whose last column is `target`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

SMALL_SETS = (
    "balance", "banknote", "car", "breast_cancer", "avila", "wine_red", "drybean", "optdigits",
)  # fmt: skip


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="the folder of NAME.csv.gz files"
    )


def load_table(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their targets, in the file's order."""
    path = folder / f"{name}.csv.gz"
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Name the folder that holds it with --data.")
    table = pd.read_csv(path)
    return table.drop(columns="target").to_numpy(dtype=np.float64), table["target"].to_numpy()
