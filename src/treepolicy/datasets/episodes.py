"""The episodes of a log: each is held out whole, and signals remember within it."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from treepolicy.datasets.numbers import BOOLEAN_WORDS, numbers_or_nan
from treepolicy.datasets.table import Table, folded, listed
from treepolicy.datasets.times import holds_times, read_times
from treepolicy.errors import InputError
from treepolicy.policy import Floats, Ints

# What loggers call these columns, once `folded` and without spaces.
_NUMBER = r"s?(id|idx|index|no|nr|num|number)?"
_EPISODE = re.compile(rf"i?(episode|trajectory|traj|rollout){_NUMBER}|eps?(id|idx|num)")
# These may also be features, and so must stand in blocks as episodes do.
_MAYBE_EPISODE = re.compile(rf"(ep|run|trial|session|game|seed){_NUMBER}")
_END = re.compile(
    r"(is)?(done|terminated|terminal|termination|truncated|truncation|timeout|last)s?"
)
_START = re.compile(r"episodestarts?|isfirst")
_CLOCK = re.compile(rf"(step|timestep|t|time|timestamp|date|datetime){_NUMBER}")
# A time of day goes back at midnight, and a shuffled log at every other row.
_MOST_STEPS_BACK = 0.25


def episode_column(table: Table, taken: Sequence[str]) -> str | None:
    """The one that numbers the episodes, by its name, if it is not among those `taken`."""
    for column in _called(table, _EPISODE) + _called(table, _MAYBE_EPISODE):
        codes, values = pd.factorize(table.frame[column])
        is_in_blocks = len(values) > 2 and np.count_nonzero(np.diff(codes)) == len(values) - 1
        is_clear = is_in_blocks or column in _called(table, _EPISODE)
        if column not in taken and is_clear and len(values) < len(codes):
            return column
    return None


def number_episodes(table: Table, column: str | None) -> Ints | None:
    """For each row its episode: by this column, or else by flags or a count that starts again."""
    if column is not None:
        return table.distinct(column)[0]
    starts, sources = np.zeros(len(table.rows), bool), []
    for name in _called(table, _END) + _called(table, _START):
        flags = numbers_or_nan(table, name, BOOLEAN_WORDS)
        # A flag that mostly stays set for several rows is a state, and no boundary.
        if np.isin(flags, (0, 1)).all() and 2 * flags[1:] @ flags[:-1] < flags.sum():
            starts |= np.roll(flags > 0, name in _called(table, _END))
            sources.append(name)
    for name in _called(table, _CLOCK):
        clock = numbers_or_nan(table, name)
        goes_back = np.append(False, np.diff(clock) < 0)
        if goes_back.any() and (clock[goes_back] == clock.min()).all():
            starts |= goes_back
            sources.append(name)
    if not starts[1:].any():
        return None
    table.note(f"Told the episodes apart by {listed(sources)}. To choose, give --group.")
    return np.append(0, starts[1:].cumsum())


def rows_of_episodes(table: Table, episodes: Ints | None) -> list[Ints]:
    """In the order of the table, which has to be that of time."""
    if episodes is None:
        raise InputError(
            "A signal remembers earlier steps, so fit must know where each episode starts. Name "
            "the column that tells the episodes apart with --group."
        )
    order = np.argsort(episodes, kind="stable")
    goes_on = np.diff(episodes[order]) == 0
    if not goes_on.any():
        raise InputError(
            "Each row is an episode of its own, so a signal could remember nothing. Give --group "
            "the column that numbers the episodes."
        )
    ticks = {column: np.diff(_clock(table, column)[order]) for column in _called(table, _CLOCK)}
    # Joined logs use each number again. Interleaved ones come back to it at most rows.
    comes_back = goes_on & (np.diff(order) > 1)
    if 2 * comes_back.sum() < goes_on.sum():
        goes_on &= ~comes_back | np.all([tick > 0 for tick in ticks.values()] or False, axis=0)
    for column, tick in ticks.items():
        goes_back = goes_on & (tick < 0)
        if goes_back.sum() > _MOST_STEPS_BACK * goes_on.sum():
            problem = (
                "is earlier than the row before it. A signal remembers earlier rows, so sort "
                "each episode by time."
            )
            raise table.bad_cell(column, order[1 + goes_back.argmax()], problem)
    return np.split(order, 1 + np.flatnonzero(~goes_on))


def _called(table: Table, names: re.Pattern[str]) -> list[str]:
    return [c for c in table.columns if names.fullmatch(re.sub(r"\W", "", folded(c)))]


def _clock(table: Table, column: str) -> Floats:
    """NaN where it cannot be read, since the user may have left this column out."""
    with contextlib.suppress(InputError):
        if holds_times(table.frame[column]):
            return next(iter(read_times(table, column).values()))
    return numbers_or_nan(table, column)
