"""DataFrames and Parquet files, whose cells have types."""

import datetime
from typing import Any

import numpy as np

from treepolicy.datasets.table import Table, check_distinct, opening
from treepolicy.errors import InputError, import_extra
from treepolicy.files import PathLike


def read_parquet(path: PathLike) -> Table:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    with opening(path, "a Parquet file"):
        frame = parquet.read_table(str(path), filesystem=_local_files()).to_pandas()
    return table_of_frame(frame, str(path))


def _local_files() -> Any:
    """Left to itself, pyarrow takes a path with a colon for an address."""
    return import_extra("pyarrow.fs", extra="parquet", purpose="Reading Parquet").LocalFileSystem()


def table_of_frame(frame: Any, source: str) -> Table:
    """The index names the rows."""
    names = [str(name) for name in frame.columns]
    check_distinct(names, source)
    if frame.empty:
        raise InputError(f"{source} is empty.")
    values = frame.astype(object).where(frame.notna(), None).to_numpy().T
    columns = {name: list(map(as_cell, column)) for name, column in zip(names, values, strict=True)}
    labels = [] if frame.index.dtype.kind in "iufM" else list(map(str, frame.index))
    return Table(source, columns, frame.index, (), ".", labels)


def as_cell(value: Any) -> str:
    """A typed value as the text that reads back as it. A duration is its seconds."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    return "" if value is None else str(value).strip()
