"""Rows of a spreadsheet that are not decisions: units under the header, and totals."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import get_args

import numpy as np

from treepolicy.datasets.numbers import BOOLEAN_WORDS, MISSING_WORDS, holds_numbers, number
from treepolicy.datasets.table import DecimalMark, Table, listed

_TOTAL = re.compile(
    r"(.+ )?(sub-?)?totals?( .+)?|sum|average|avg|mean|median"
    r"|(gesamt|zwischen)?summe|gesamt(ergebnis)?|mittelwert|somme|totale|totaal|suma|razem"
    r"|итого?|всего|合計|合计|総計|总计|小計|小计|합계",
    re.IGNORECASE,
)
_UNIT = re.compile(r"(1/|[^\d+−.,-]).*|-?")
_MAX_LABEL_LENGTH = 60


def without_units_row(table: Table) -> Table:
    """The first row gives units if it has no number, and text above a column of numbers."""
    first = {name: cells[0] for name, cells in table.columns.items()}
    units = {
        name: re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", c).strip() for name, c in first.items()
    }
    units = {name: "" if unit in ("-", "–", "—") else unit for name, unit in units.items()}
    words = (MISSING_WORDS | BOOLEAN_WORDS.keys()) - {""}
    if any(not _UNIT.fullmatch(unit) or unit.casefold() in words for unit in units.values()):
        return table
    numeric = [name for name, cells in table.columns.items() if holds_numbers(cells[1:1_000])]
    if not any(first[name] for name in numeric) or any(
        unit and first[name] in table.columns[name][1:] for name, unit in units.items()
    ):
        return table
    note = f"Read row {table.rows[0]} as units: {listed(filter(None, units.values())) or 'none'}."
    return dataclasses.replace(table.without_rows({0}, note), units=units)


def without_totals(table: Table) -> Table:
    """Rows labelled as a total or an average, and a last row that is the sum of the others."""
    found = set()
    for cells in (table.labels, *table.columns.values()):
        words = {cell for cell in set(cells) if _names_a_total(cell)}
        places = [place for place, cell in enumerate(cells) if cell in words] if words else []
        # Among other text, "total" may be a category like any other.
        is_certain = bool(places) and (cells is table.labels or holds_numbers(cells))
        for start, place in zip([-1, *places], places, strict=False):
            if is_certain or _is_set_apart(table, cells, start + 1, place, places):
                found.add(place)
    last = len(table.rows) - 1
    if last >= 3 and _n_sums(table, [p for p in range(last) if p not in found], last) >= 2:
        found.add(last)
    if not found or len(found) > last:
        return table
    rows = ", ".join(str(table.rows[place]) for place in sorted(found)[:12])
    more = f" and {len(found) - 12:,} more" if len(found) > 12 else ""
    return table.without_rows(found, f"Left out totals and averages: row {rows}{more}.")


def _names_a_total(cell: str) -> bool:
    is_text = 0 < len(cell) <= _MAX_LABEL_LENGTH and not cell[-1].isdigit()
    return is_text and bool(_TOTAL.fullmatch(cell.rstrip(": ")))


def _is_set_apart(
    table: Table, cells: Sequence[str], start: int, place: int, places: list[int]
) -> bool:
    """It adds up the rows from `start`, or is the only one of its name among totals at the end."""
    if place - start >= 2 and _n_sums(table, range(start, place), place):
        return True
    tail = len(cells) - place
    return tail <= len(places) and places[-tail] == place and cells.count(cells[place]) == 1


def _n_sums(table: Table, above: Sequence[int], place: int) -> int:
    """How many of a row's numbers are sums of two or more above them; 0 unless all are."""
    count = 0
    for cells in table.columns.values():
        marks = [
            mark for mark in get_args(DecimalMark) if not math.isnan(number(cells[place], mark))
        ]
        for mark in marks:
            values = np.array([number(cells[row], mark) for row in above])
            if math.isclose(values.sum(), number(cells[place], mark), rel_tol=1e-6):
                count += int(np.count_nonzero(values) > 1 and values.sum() != 0)
                break
        else:
            if marks:
                return 0
    return count
