"""Finds the table in a sheet: its header, by the names that it must hold, and its units."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from treepolicy.datasets.numbers import BOOLEAN_WORDS, MISSING_WORDS, holds_numbers
from treepolicy.datasets.table import Table, check_distinct, folded, listed, no_such_column
from treepolicy.datasets.totals import drop_totals
from treepolicy.errors import InputError

HEADER_WITHIN_ROWS = 100

_UNIT = re.compile(r"(1/|[^\d+−.,-]).*|-?")


class Row(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str = ""

    def too_many_cells(self, row: int, count: int) -> str:
        """For a header."""
        quote = f"Put a cell that holds {self.delimiter!r} in quotation marks."
        remedy = quote if self.delimiter else "Name the other columns, or clear them."
        return f"row {row} has {count} cells, but the header names {len(self.cells)}. {remedy}"


def find_header(rows: Iterable[Row], holding: Sequence[str], source: str) -> Row:
    """The row with the most names among those that name the most of `holding`."""
    candidates = [row for row in rows if sum(map(bool, row.cells)) > 1]
    is_numbered = all(name.isdecimal() for name in holding)

    def missing(row: Row) -> list[str]:
        names = set(map(folded, row.cells))
        return [name for name in holding if folded(name) not in names]

    def n_words(row: Row) -> int:
        return sum(cell[:1].isalpha() for cell in row.cells)

    if is_numbered:  # A row of values may hold the same number, and more words.
        candidates = [row for row in candidates if _could_be_numbered_header(row)]
    size = (lambda row: len(row.cells)) if is_numbered else n_words
    header = min(candidates, key=lambda r: (len(missing(r)), -size(r), r.number), default=None)
    if header is None or (missing(header) and n_words(header) < 2):
        raise InputError(
            f"{source} has no header with the column '{holding[0]}'. It needs a row that names two "
            "or more columns, separated by commas, semicolons or tabs."
        )
    if absent := missing(header):
        raise no_such_column(source, absent[0], filter(None, header.cells))
    width = max(place for place, name in enumerate(header.cells, 1) if name)
    return header._replace(cells=header.cells[:width])


def _could_be_numbered_header(row: Row) -> bool:
    numbers = [cell for cell in row.cells if re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell)]
    return all(map(str.isdecimal, numbers)) and all(
        int(first) < int(second) for first, second in itertools.pairwise(numbers)
    )


def table_under(header: Row, grid: pd.DataFrame, source: str, holding: Sequence[str]) -> Table:
    """`grid` has the rows by their numbers, with NaN beyond the end of each."""
    body, notes = _body(header, grid, source)
    names, is_used = header.cells, (body != "").any().tolist()
    check_distinct([name for name in names if name], source)
    if nameless := [
        place for place, name in enumerate(names) if place and is_used[place] and not name
    ]:
        raise InputError(f"{source}: column {nameless[0] + 1} has values but no name. Name it.")
    if is_used[0] and not names[0]:
        notes.append("Left out the first column, which has no name, as the rows' labels.")
    table = Table(source, body.set_axis(names, axis=1).loc[:, list(map(bool, names))], notes)
    _take_units(table)
    labels = body.iloc[:, 0][table.rows] if not names[0] else pd.Series(0, table.rows)
    drop_totals(table, labels, table.all_named(holding))
    return table


def _body(header: Row, grid: pd.DataFrame, source: str) -> tuple[pd.DataFrame, list[str]]:
    """The rows of values, each with a cell for every name, and notes on the other rows."""
    width, is_filled = len(header.cells), (grid.notna() & (grid != "")).to_numpy()
    is_row, cells = is_filled.any(axis=1), grid.iloc[:, :width]
    is_under = is_row & (grid.index > header.number)
    is_repeat = is_under & (cells.to_numpy() == np.array(header.cells, object)).all(axis=1)
    is_body = is_under & ~is_repeat
    for place in np.flatnonzero(is_body & is_filled[:, width:].any(axis=1))[:1]:
        count = np.flatnonzero(is_filled[place])[-1] + 1
        raise InputError(f"{source}, {header.too_many_cells(grid.index[place], count)}")
    body = cells[is_body]
    for row, count in body[body.iloc[:, -1].isna()].count(axis=1).items():
        raise InputError(
            f"{source}, row {row} ends before column '{header.cells[count]}': "
            f"it has {count} of {width} cells. Complete the row or remove it."
        )
    if body.empty:
        raise InputError(f"{source} has no rows under its header, which is row {header.number}.")
    is_tall = ["\n" in "".join(map(str, row)) for row in body.to_numpy().tolist()]
    kinds = {
        "Skipped what stands above the header": grid.index[is_row & (grid.index < header.number)],
        "Skipped repeats of the header": grid.index[is_repeat],
        "Read quoted text over several lines as one cell": body.index[is_tall],
    }
    return body, [
        f"{note}: row {rows[0]}{f' and {len(rows) - 1:,} more' * (len(rows) > 1)}."
        for note, rows in kinds.items()
        if len(rows)
    ]


def _take_units(table: Table) -> None:
    """The first row gives units if it has no number, and text above a column of numbers."""
    first, rest = table.frame.iloc[0].map(str), table.frame.iloc[1:]
    bare = {name: re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", c).strip() for name, c in first.items()}
    units = {name: "" if unit in ("-", "–", "—") else unit for name, unit in bare.items()}
    words = (MISSING_WORDS | BOOLEAN_WORDS.keys()) - {""}
    if any(not _UNIT.fullmatch(unit) or unit.casefold() in words for unit in units.values()):
        return
    is_above_numbers = any(first[name] and holds_numbers(rest[name]) for name in units)
    if is_above_numbers and not any(
        u and (rest[name] == first[name]).any() for name, u in units.items()
    ):
        table.note(
            f"Read row {table.rows[0]} as units: {listed(filter(None, units.values())) or 'none'}."
        )
        table.frame, table.units = rest, units
