"""Finds the table in a sheet: its header, by the names that it must hold, and its units."""

import itertools
import re
from collections.abc import Sequence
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
    """In a text file it ends with `line`. A header knows the rows `above` it that are not blank."""

    number: int
    cells: list[str]
    delimiter: str = ""
    line: int = 0
    above: Sequence[int] = ()

    def too_many_cells(self, row: int, count: int) -> str:
        """For a header."""
        quote = f"Put a cell that holds {self.delimiter!r} in quotation marks."
        remedy = quote if self.delimiter else "Name the other columns, or clear them."
        return f"row {row} has {count} cells, but the header names {len(self.cells)}. {remedy}"


def find_header(rows: Sequence[Row], holding: Sequence[str], source: str) -> Row:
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
    filled = (row.number for row in rows if row.delimiter == header.delimiter and any(row.cells))
    above = [number for number in filled if number < header.number]
    return header._replace(cells=header.cells[:width], above=above)


def _could_be_numbered_header(row: Row) -> bool:
    numbers = [cell for cell in row.cells if re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell)]
    return all(map(str.isdecimal, numbers)) and all(
        int(first) < int(second) for first, second in itertools.pairwise(numbers)
    )


def table_under(header: Row, grid: pd.DataFrame, source: str, holding: Sequence[str]) -> Table:
    """`grid` has the rows under the header by their numbers, with NaN beyond the end of each."""
    names, body = header.cells, _body(header, grid, source)
    is_repeat = body.eq(names).all(axis=1)
    repeats, body = body.index[is_repeat], body[~is_repeat]
    if body.empty:
        raise InputError(f"{source} has no rows under its header, which is row {header.number}.")
    check_distinct([name for name in names if name], source)
    table = Table(source, body.set_axis(names, axis=1).loc[:, list(map(bool, names))])
    table.note_rows("Skipped what stands above the header", header.above)
    table.note_rows("Skipped repeats of the header", repeats)
    for place, name in enumerate(names):
        if not name and (body.iloc[:, place] != "").any():
            if place:
                raise InputError(f"{source}: column {place + 1} has values but no name. Name it.")
            table.note("Left out the first column, which has no name, as the rows' labels.")
    _take_units(table)
    labels = body.iloc[:, 0][table.rows] if not names[0] else pd.Series(0, table.rows)
    drop_totals(table, labels, table.all_named(holding))
    return table


def _body(header: Row, grid: pd.DataFrame, source: str) -> pd.DataFrame:
    """The rows that are not blank, each with a cell for every name."""
    width, is_filled = len(header.cells), (grid.notna() & (grid != "")).to_numpy(bool)
    for place in np.flatnonzero(is_filled[:, width:].any(axis=1))[:1]:
        count = np.flatnonzero(is_filled[place])[-1] + 1
        raise InputError(f"{source}, {header.too_many_cells(grid.index[place], count)}")
    body = grid.iloc[is_filled.any(axis=1), :width]
    for row, count in body[body.iloc[:, -1].isna()].count(axis=1).items():
        raise InputError(
            f"{source}, row {row} ends before column '{header.cells[count]}': "
            f"it has {count} of {width} cells. Complete the row or remove it."
        )
    return body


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
        given = listed(filter(None, units.values())) or "none"
        table.note(f"Read row {table.rows[0]} as units: {given}.")
        table.frame, table.units = rest, units
