"""Rows that belong together: they are held out together, and signals remember within them."""

import contextlib

import numpy as np

from treepolicy.datasets.numbers import numbers_or_nan
from treepolicy.datasets.table import DecimalMark, Table, folded
from treepolicy.datasets.times import is_time, read_times
from treepolicy.errors import InputError
from treepolicy.policy import Floats, Ints

_CLOCK_NAMES = ("step", "timestep", "t", "time", "timestamp", "date", "datetime")
# A time of day goes back at midnight, and a shuffled log at every other row.
_MOST_STEPS_BACK = 0.25


def number_groups(table: Table, column: str) -> Ints:
    """For each row its group's number, in the order in which the groups first appear."""
    cells = table.columns[column]
    if "" in cells:
        raise table.empty_cell(column, cells.index(""))
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])


def episodes_of(table: Table, mark: DecimalMark) -> list[Ints]:
    """The rows of each episode, in the order of the table, which has to be that of time."""
    if table.group is None:
        raise InputError(
            "A signal remembers earlier steps, so fit must know where each episode starts. Name "
            "the column that tells the episodes apart with --group."
        )
    groups = number_groups(table, table.group)
    order = np.argsort(groups, kind="stable")
    goes_on = np.diff(groups[order]) == 0
    if not goes_on.any():
        raise InputError(
            f"Each row has its own '{table.group}', so a signal could remember nothing. Give "
            "--group the column that numbers the episodes."
        )
    for column in table.columns:
        if folded(column) in _CLOCK_NAMES:
            goes_back = goes_on & (np.diff(_clock(table, column, mark)[order]) < 0)
            if goes_back.sum() > _MOST_STEPS_BACK * goes_on.sum():
                problem = (
                    "is earlier than the row before it. A signal remembers earlier rows, so sort "
                    "each episode by time."
                )
                raise table.bad_cell(column, order[1 + goes_back.argmax()], problem)
    return np.split(order, 1 + np.flatnonzero(~goes_on))


def _clock(table: Table, column: str, mark: DecimalMark) -> Floats:
    """NaN where it cannot be read, since the user may have left this column out."""
    with contextlib.suppress(InputError):
        if is_time(table.columns[column][0]):
            return next(iter(read_times(table, column).values()))
    return numbers_or_nan(table, column, mark, {})
