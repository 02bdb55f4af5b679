"""Arrays, whose places become columns. A cell may hold one, or a printed one, as a log written
with `str(observation)` has.
"""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.datasets.table import Table, check_cell_count, check_distinct

_ARRAY = re.compile(r"((array|tensor)\()?\[.*|\(.*,.*\)", re.DOTALL)
_NOT_VALUES = re.compile(
    r"\w+=(<.*?>|\(.*?\)|[^,)]+)|(array|tensor|np\.\w+)(?=\()|[][(),]", re.DOTALL
)
_WORDS = {"True": True, "False": False, "...": ...}


def table_of_arrays(arrays: Mapping[str, Any], source: str) -> Table:
    """Each has a row for each step."""
    check_cell_count(sum(array.size for array in arrays.values()), source)
    flat = {name: array.reshape(len(array), -1).T for name, array in arrays.items()}
    names = {name: column_names(name, len(columns)) for name, columns in flat.items()}
    check_distinct([column for group in names.values() for column in group], source)
    columns = {c: cells for name in flat for c, cells in zip(names[name], flat[name], strict=True)}
    return Table(source, pd.DataFrame(columns), arrays=names)


def spread_arrays(table: Table) -> None:
    """A column for each place. Arrays that are uneven or cut short stay, for a reader to refuse."""
    columns: dict[str, Any] = {}
    for name, cells in table.frame.items():
        size = len(_values_in(cells.iloc[0]))
        rows = list(map(_values_in, cells)) if size else []
        names = column_names(name, size)
        is_free = table.frame.columns.intersection(names).isin([name]).all()
        if size and is_free and not any(_are_cut(rows)):
            columns |= dict(pd.DataFrame(rows, cells.index, names).items())
            table.units |= dict.fromkeys(names, table.units.get(name, ""))
            table.arrays[name] = names
        else:
            columns[name] = cells
    table.frame = pd.DataFrame(columns)


def column_names(array: str, size: int) -> list[str]:
    return [array] if size == 1 else [f"{array}_{place}" for place in range(size)]


def refuse_arrays(table: Table, column: str) -> None:
    """For a column that `spread_arrays` left as it was."""
    if _values_in((cells := table.frame[column]).iloc[0]):
        problem = "is not a whole array of the same length as the first. Log array.tolist()."
        table.refuse_first(column, _are_cut(list(map(_values_in, cells))), problem)
        problem = f"is an array, and another column has a name like '{column}_0'. Rename one."
        raise table.bad_cell(column, 0, problem)


def _values_in(cell: Any) -> list[Any]:
    """The numbers of a list, a tuple, a NumPy array or a tensor; none for anything else."""
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(cell, str):
            words = _NOT_VALUES.sub(" ", cell).split() if _ARRAY.fullmatch(cell.strip()) else []
            return [_WORDS[word] if word in _WORDS else float(word) for word in words]
        if np.ndim(cell) and (array := np.array(np.asarray(cell).tolist())).dtype.kind in "biuf":
            return list(array.ravel().tolist())
    return []


def _are_cut(rows: list[list[Any]]) -> list[bool]:
    return [len(row) != len(rows[0]) or ... in row for row in rows]
