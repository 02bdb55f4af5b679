"""Timestamps and times of day as numbers that rules can compare."""

import re
import warnings
from typing import Any

import numpy as np

from treepolicy.datasets.table import Table
from treepolicy.language.literals import UNIX_TIME
from treepolicy.policy import Feature, Floats

_DATE = re.compile(
    r"(\d{1,4}[-/. ]+(\d{1,2}|[A-Za-z]{3,9})[-/. ]+|[A-Za-z]{3,9} \d{1,2},? )\d{1,4}([ T,].*)?"
)
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([AP])M)?", re.IGNORECASE)
_OFFSET = re.compile(r"(:\d\d(?:\.\d+)?) ?(Z|UTC|[-+]\d\d:?(\d\d)?)$")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HOUR, _DAY = 3_600, 86_400
_AS_ISO = "Write it as 2026-01-31 08:30:00."


def is_time(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell) or _CLOCK.fullmatch(cell))


def read_times(table: Table, column: str) -> dict[Feature, Floats]:
    """Seconds since 1970; with the hour and the weekday, if the log sees each more than once."""
    cells = table.columns[column]
    if _CLOCK.fullmatch(cells[0]):
        return {Feature(column, "h"): _hours(table, column)}
    seconds = _seconds(table, column, cells)
    local_cells = [_OFFSET.sub(r"\1", cell) for cell in cells]
    local = seconds if local_cells == cells else _seconds(table, column, local_cells)
    features = {Feature(column, UNIX_TIME): seconds}
    hours, hour, weekday = local % _DAY / _HOUR, f"{column}_hour", f"{column}_weekday"
    if np.ptp(local) > _DAY and np.ptp(hours) and hour not in table.columns:
        features[Feature(hour, "h")] = hours
    if np.ptp(local) > 7 * _DAY and weekday not in table.columns:
        # 1970 began on a Thursday.
        features[Feature(weekday, kind="category", categories=_WEEKDAYS)] = (local // _DAY + 3) % 7
    return features


def _hours(table: Table, column: str) -> Floats:
    hours = []
    for place, cell in enumerate(table.columns[column]):
        if not (match := _CLOCK.fullmatch(cell)):
            raise table.bad_cell(column, place, "is not a time of day. Write it as 08:30.")
        hour = int(match[1]) % 12 + 12 * (match[4] in "Pp") if match[4] else int(match[1])
        hours.append(hour + int(match[2]) / 60 + float(match[3] or 0) / _HOUR)
    return np.array(hours)


def _seconds(table: Table, column: str, cells: list[str]) -> Floats:
    """Under the one format that reads every cell."""
    readings = [_parsed(cells, form) for form in _formats(cells[0])]
    best = min(readings, key=lambda seconds: np.isnan(seconds).sum())
    for place in np.flatnonzero(np.isnan(best))[:1].tolist():
        raise table.bad_cell(column, place, f"is not a date that can be read. {_AS_ISO}")
    for other in readings:
        if not np.isnan(other).any():
            for place in np.flatnonzero(other != best)[:1].tolist():
                problem = f"may have the day or the month first. {_AS_ISO}"
                raise table.bad_cell(column, place, problem)
    return best


def _formats(cell: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a cell that fits only the other order.
        orders = (False,) if cell[:4].isdecimal() else (True,) if "." in cell[:3] else (True, False)
        guesses = [guess_datetime_format(cell, dayfirst=order) for order in orders]
    return [*filter(None, guesses), "ISO8601"]


def _parsed(cells: list[str], form: str) -> Floats:
    import pandas as pd

    times: Any = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    return np.asarray((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)
