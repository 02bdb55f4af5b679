"""Finds the table in a sheet: its header, by the names that it must hold, its units and totals.

Only a row that cannot be a decision is taken for a total.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treepolicy.datasets.numbers import (
    BOOLEAN_WORDS,
    MISSING_WORDS,
    holds_numbers,
    is_number,
    number,
    to_numbers,
)
from treepolicy.datasets.table import Table, folded, listed, no_such_column
from treepolicy.datasets.times import holds_times
from treepolicy.errors import InputError
from treepolicy.policy import Floats

HEADER_WITHIN_ROWS = 100

_UNIT = re.compile(r"(1/|[^\d+−.,-]).*|-?")

_TOTAL = re.compile(
    r"((.{1,40} )?(sub-?)?totals?( .{0,40}\D)?|sum|average|avg|mean|median"
    r"|(gesamt|zwischen)?summe|gesamt(ergebnis)?|mittelwert|somme|totale|totaal|suma|razem"
    r"|итого?|всего|合計|合计|総計|总计|小計|小计|합계)[: ]*",
    re.IGNORECASE,
)
# Fewer whole numbers than this add up to the next row by chance.
_TELLING_ADDENDS = 8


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


def drop_totals(table: Table, labels: pd.Series, targets: Sequence[str]) -> None:
    """From a sheet: a row that is called a total, and lacks a decision, sums up the rows above
    it, or stands where the others have a number or a date. And a last row of nothing but sums.
    """
    frame, is_total = table.frame, named_among_numbers(labels)
    if frame.columns[0] not in targets:
        is_total |= named_among_numbers(frame.iloc[:, 0])
    names = _total_names(labels)
    for column in frame.columns.difference(targets):
        names = np.where(names == "", _total_names(frame[column]), names)
    is_total |= (names != "") & (frame[list(targets)] == "").any(axis=1).to_numpy()
    rows = np.arange(len(frame))

    def sums_up(place: int) -> bool:
        """All the rows above it, or those since the last that is called a total."""
        is_above = (names == "") & (rows < place)
        is_near = is_above & (rows > np.flatnonzero(names[:place] != "").max(initial=-1))
        parts = (frame[is_near], frame[is_above])
        return any(_addends(part, frame.iloc[place], or_averages=True) for part in parts)

    # Such a word may be a category like any other, so every row that has it must bear it out.
    for name in set(names[~is_total]) - {""}:
        is_total |= (names == name) & all(map(sums_up, rows[(names == name) & ~is_total]))
    if not is_total[-1] and len(sums := _addends(frame[~is_total][:-1], frame.iloc[-1])) > 1:
        is_total[-1] = any(len(one) >= (3 if (one % 1).any() else _TELLING_ADDENDS) for one in sums)
    if is_total.all():
        raise InputError(f"{table.source} has no rows under its header but totals and averages.")
    table.drop_totals(is_total)


def named_among_numbers(cells: pd.Series) -> NDArray[np.bool_]:
    """Which cells name a total, if the others count the rows or date them."""
    is_named = _total_names(cells) != ""
    others = cells[~is_named] if is_named.any() else cells[:0]
    is_counted = len(others) > 0 and (holds_numbers(others) or holds_times(others))
    return np.asarray(is_named & is_counted)


def _total_names(cells: pd.Series) -> NDArray[np.object_]:
    """The cells that name a total, and "" for the others."""
    distinct = cells.unique().tolist() if cells.dtype == object else []
    texts = (cell for cell in distinct if type(cell) is str and not cell[-1:].isdigit())
    return np.where(cells.isin(list(filter(_TOTAL.fullmatch, texts))), cells.to_numpy(object), "")


def _addends(above: pd.DataFrame, row: pd.Series, *, or_averages: bool = False) -> list[Floats]:
    """For each of the row's numbers, those above it other than 0, if there are several. There are
    none unless each number sums them up, and all else is empty or names a total.
    """
    found = []
    for column, cell in row.items():
        if above.empty or not (is_number(cell) or cell == "" or _TOTAL.fullmatch(str(cell))):
            return []
        for mark in (".", ",") if is_number(cell) else ():
            values, total = to_numbers(above[column], mark), number(cell, mark)
            # An average is shown rounded.
            is_average = np.isclose([values.mean(), np.median(values)], total, 0.01, 0.005).any()
            if np.isclose(values.sum(), total, rtol=1e-6) or (or_averages and is_average):
                found += [values[values != 0]] * int(np.count_nonzero(values) > 1 and total != 0)
                break
        else:
            if is_number(cell):
                return []
    return found
