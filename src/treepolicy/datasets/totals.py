"""Rows that sum up the others. Only what cannot be a decision is taken for one."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treepolicy.datasets.numbers import holds_numbers, is_number, number, to_numbers
from treepolicy.datasets.table import Table
from treepolicy.datasets.times import holds_times
from treepolicy.policy import Floats

_TOTAL = re.compile(
    r"((.{1,40} )?(sub-?)?totals?( .{0,40}\D)?|sum|average|avg|mean|median"
    r"|(gesamt|zwischen)?summe|gesamt(ergebnis)?|mittelwert|somme|totale|totaal|suma|razem"
    r"|итого?|всего|合計|合计|総計|总计|小計|小计|합계)[: ]*",
    re.IGNORECASE,
)
# Fewer whole numbers than this add up to the next row by chance.
_TELLING_ADDENDS = 8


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
