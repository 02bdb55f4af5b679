"""From DATA, as a user names it, to a `Table`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treepolicy.datasets.array_cells import with_arrays_spread
from treepolicy.datasets.episodes import is_minari, read_minari, read_npz
from treepolicy.datasets.frames import read_parquet, table_of_frame
from treepolicy.datasets.other_rows import without_totals, without_units_row
from treepolicy.datasets.reading import read_csv
from treepolicy.datasets.table import Table
from treepolicy.datasets.workbooks import read_workbook
from treepolicy.errors import InputError
from treepolicy.files import check_not_output


def load_table(data: Any, *, holding: Sequence[str], encoding: str | None = None) -> Table:
    """`holding` are names that the header must have."""
    table = _read(data, holding, encoding)
    return with_arrays_spread(without_totals(without_units_row(table)))


def _read(data: Any, holding: Sequence[str], encoding: str | None) -> Table:
    if is_minari(data):
        return read_minari(data)
    if hasattr(data, "notna") and hasattr(data, "columns"):
        return table_of_frame(data, "The DataFrame")
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            "fit reads a file, a pandas DataFrame or a Minari dataset, not a "
            f"{type(data).__name__}. For arrays, use treepolicy.estimators."
        )
    check_not_output(data)
    match Path(data).suffix.lower():
        case ".parquet" | ".pq":
            return read_parquet(data)
        case ".xlsx" | ".xlsm":
            return read_workbook(data, holding=holding)
        case ".npz":
            return read_npz(data)
        case ".xls" | ".ods":
            raise InputError(f"{data} is a kind of workbook that is not read. Save it as .xlsx.")
    return read_csv(data, holding=holding, encoding=encoding)
