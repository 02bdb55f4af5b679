"""From DATA, as a user names it, to a `Table`. What has types of its own keeps them."""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.datasets.array_cells import spread_arrays
from treepolicy.datasets.arrays import is_minari, read_minari, read_npz
from treepolicy.datasets.reading import read_csv, read_workbook
from treepolicy.datasets.table import Table, check_distinct, opening
from treepolicy.datasets.totals import drop_rows, named_among_numbers
from treepolicy.errors import InputError, import_extra
from treepolicy.files import PathLike, check_not_output


def load_table(data: Any, *, holding: Sequence[str]) -> Table:
    """`holding` are names that the header must have."""
    table = _read(data, holding)
    spread_arrays(table)
    table.frame = pd.DataFrame({name: _plain(cells) for name, cells in table.frame.items()})
    return table


def _read(data: Any, holding: Sequence[str]) -> Table:
    if is_minari(data):
        return read_minari(data)
    if isinstance(data, pd.DataFrame):
        return _table_of_frame(data, "The DataFrame")
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            "fit reads a file, a pandas DataFrame or a Minari dataset, not a "
            f"{type(data).__name__}. For arrays, use treepolicy.estimators."
        )
    check_not_output(data)
    match Path(data).suffix.lower():
        case ".parquet" | ".pq":
            return _read_parquet(data)
        case ".xlsx" | ".xlsm":
            return read_workbook(data, holding=holding)
        case ".npz":
            return read_npz(data)
        case ".xls" | ".ods":
            raise InputError(f"{data} is a kind of workbook that is not read. Save it as .xlsx.")
    return read_csv(data, holding=holding)


def _read_parquet(path: PathLike) -> Table:
    files = import_extra("pyarrow.fs", extra="parquet", purpose="Reading Parquet")
    with opening(path, "a Parquet file"):
        # Left to itself, pyarrow takes a path with a colon for an address.
        frame = pd.read_parquet(str(path), filesystem=files.LocalFileSystem())
    return _table_of_frame(frame, str(path))


def _table_of_frame(frame: pd.DataFrame, source: str) -> Table:
    """The index names the rows."""
    check_distinct(names := [str(name) for name in frame.columns], source)
    if frame.empty:
        raise InputError(f"{source} is empty.")
    table = Table(source, frame.set_axis(names, axis=1))
    table.categorical = list(table.frame.select_dtypes("category"))
    if frame.index.dtype == object and frame.index.nlevels == 1:  # As after `loc["mean"] = ...`.
        drop_rows(table, named_among_numbers(frame.index.to_series()))
    return table


def _plain(cells: pd.Series) -> pd.Series:
    """Numbers, booleans or timestamps; else objects that are text or numbers. A duration is its
    seconds.
    """
    if cells.dtype.kind not in "biufmM" and not pd.api.types.is_string_dtype(cells):
        cells = cells.astype(object).infer_objects()
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds()
    if cells.dtype.kind in "biufM":
        return cells
    values = cells.astype(object).where(cells.notna(), "").tolist()
    plain = [cell.strip() if type(cell) is str else _plain_cell(cell) for cell in values]
    return pd.Series(plain, cells.index, dtype=object)


def _plain_cell(cell: Any) -> str | float:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if type(cell) in (int, float):
        return cell  # type: ignore[no-any-return]
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
