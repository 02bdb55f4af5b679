"""Cells that hold a printed array, as a log written with `str(observation)` has."""

import dataclasses
import math
import re

from treepolicy.datasets.table import Table

_ARRAY = re.compile(r"((array|tensor)\()?\[.*|\(.*,.*\)", re.DOTALL)
_NOT_VALUES = re.compile(
    r"\w+=(<.*?>|\(.*?\)|[^,)]+)|(array|tensor|np\.\w+)(?=\()|[][(),]", re.DOTALL
)


def values_in(cell: str) -> list[str] | None:
    """The numbers of a list, a tuple, a NumPy array or a tensor; None for any other text."""
    if not _ARRAY.fullmatch(cell):
        return None
    values = _NOT_VALUES.sub(" ", cell).split()
    return values if values and all(map(_is_value, values)) else None


def _is_value(text: str) -> bool:
    try:
        return text in ("True", "False", "...") or float(text) <= math.inf or text == "nan"
    except ValueError:
        return False


def with_arrays_spread(table: Table) -> Table:
    """A column for each place. Arrays that are uneven or cut short stay, for a reader to refuse."""
    columns: dict[str, list[str]] = {}
    arrays, units = dict(table.arrays), dict(table.units)
    for name, cells in table.columns.items():
        first = values_in(cells[0])
        rows = [values_in(cell) or [] for cell in cells] if first else []
        names = (
            [name] if len(first or ()) == 1 else [f"{name}_{k}" for k in range(len(first or ()))]
        )
        is_even = bool(rows) and all(len(row) == len(names) and "..." not in row for row in rows)
        if is_even and not (set(names) - {name}) & table.columns.keys():
            columns.update(zip(names, map(list, zip(*rows, strict=True)), strict=True))
            units.update(dict.fromkeys(names, units.get(name, "")))
            arrays[name] = names
        else:
            columns[name] = cells
    return dataclasses.replace(table, columns=columns, arrays=arrays, units=units)


def refuse_arrays(table: Table, column: str) -> None:
    """For a column that `with_arrays_spread` left as it was."""
    cells = table.columns[column]
    if first := values_in(cells[0]):
        rows = (values_in(cell) or [] for cell in cells)
        uneven = (at for at, row in enumerate(rows) if len(row) != len(first) or "..." in row)
        if (place := next(uneven, None)) is None:
            problem = f"is an array, and another column has a name like '{column}_0'. Rename one."
            raise table.bad_cell(column, 0, problem)
        problem = "is not a whole array of the same length as the first. Log array.tolist()."
        raise table.bad_cell(column, place, problem)
