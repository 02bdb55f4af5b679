"""Timestamps and times of day as numbers that rules can compare."""

import re
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.datasets.table import Table
from treepolicy.language.literals import UNIX_TIME
from treepolicy.policy import Feature, Floats

# As people, building controllers and simulators write them: each part may be missing.
_TIMESTAMP = re.compile(
    r"""(?:(?:DT\#|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s)?
    (?P<date>\d{8}|(?:\d{1,4}|[a-z]{3,9})(?:[-/.,\s年月]+(?:\d{1,4}|[a-z]{3,9})){1,2}?[.日]?))??
    (?:(?:^|[-T_,\s]+)
    (?P<hour>\d{1,2}(?=:|\s?[ap]\.?m)|(?<=\d{8}[T_\s])\d\d)(?::?(?P<minute>[0-5]\d)
    (?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?\s?(?:(?P<half>[ap])\.?m\.?)?
    (?:\s?(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?:\s?\[?[a-z_/]+\]?)?)?""",
    re.VERBOSE | re.IGNORECASE,
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HOUR, _DAY = 3_600, 86_400
_AS_ISO = "Write it as 2026-01-31 08:30:00."
# Of a date's parts, with spaces between them. Of those that read alike, the earlier is the usual.
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_CLEAR = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d")
_SHORT_YEAR_FIRST = "%y %m %d"
_YEARLESS = ("%m %d", "%d %m", "%b %d", "%d %b")
# A log that an order of day and month would stretch this many times over is not in that order.
_STRETCH = 20


def holds_times(cells: pd.Series) -> bool:
    if cells.dtype != object:
        return bool(cells.dtype.kind == "M")
    found = _TIMESTAMP.fullmatch(str(cells.iloc[0]))
    if not found or found["hour"]:
        return bool(found)
    # Without a clock, 1/2 and "gear 3" are labels.
    parts = _parts(found["date"] or "").split()
    return len(parts) == 3 and sum(map(str.isdecimal, parts)) >= 2


def read_times(table: Table, column: str) -> dict[Feature, Floats]:
    """Seconds since 1970; with the hour and the weekday, if the log sees each more than once."""
    cells, has_year = table.frame[column], True
    if cells.dtype.kind == "M":
        table.refuse_first(column, cells.isna(), "")
        seconds, local = _seconds(cells), _seconds(cells.dt.tz_localize(None))
    else:
        codes, texts = table.distinct(column)
        matches = [_TIMESTAMP.fullmatch(str(text)) for text in texts]
        parts = pd.DataFrame([match.groupdict() if match else {} for match in matches]).iloc[codes]
        clock, offset = _clock(parts)
        if pd.isna(parts["date"].iloc[0]):
            is_bad = parts["date"].notna() | parts["hour"].isna()
            table.refuse_first(column, is_bad, "is not a time of day. Write it as 08:30.")
            return {Feature(column, "h"): clock / _HOUR}
        days, has_year = _days(table, column, parts["date"], np.where(clock > _DAY, np.nan, clock))
        seconds, local = days + clock - offset, days + clock
    # Without a year, as from EnergyPlus, a date is the days since the first of January.
    features = (
        {Feature(column, UNIX_TIME): seconds} if has_year else {Feature(column, "d"): local / _DAY}
    )
    hours, hour, weekday = local % _DAY / _HOUR, f"{column}_hour", f"{column}_weekday"
    if np.ptp(local) > _DAY and np.ptp(hours) and hour not in table.frame:
        features[Feature(hour, "h")] = hours
    if np.ptp(local) > 7 * _DAY and has_year and weekday not in table.frame:
        # 1970 began on a Thursday.
        features[Feature(weekday, kind="category", categories=_WEEKDAYS)] = (local // _DAY + 3) % 7
    return features


def _clock(parts: pd.DataFrame) -> tuple[Floats, Floats]:
    """The seconds since midnight, up to 24:00, and how far that clock is ahead of UTC."""
    hour, minute, second, hours, minutes = (
        parts[name].astype(object).fillna("0").str.replace(",", ".").to_numpy(np.float64)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    hour = np.where(parts["half"].isna(), hour, hour % 12 + 12 * parts["half"].isin(("p", "P")))
    sign = np.where(parts["sign"] == "-", -1, 1)
    return hour * _HOUR + minute * 60 + second, sign * (hours * _HOUR + minutes * 60)


def _days(table: Table, column: str, dates: pd.Series, clock: Floats) -> tuple[Floats, bool]:
    """The start of each row's day, under the one format that fits, and whether that has a year."""
    codes, texts = pd.factorize(dates.astype(object).fillna(""))
    plain = pd.Series([_parts(text) for text in texts])
    forms = [*_CLEAR, *_DAY_FIRST, *_MONTH_FIRST * ("." not in texts[0][:3]), _SHORT_YEAR_FIRST]
    readings = {form: _parsed(plain, form) for form in forms}
    if has_no_year := len(plain[0].split()) == 2:
        year = "2000" if plain.isin(["02 29", "2 29", "29 02", "29 2"]).any() else "2001"
        start = _parsed(pd.Series([year]), "%Y")
        forms = list(_YEARLESS["." in texts[0][:3] :])
        readings = {form: _parsed(f"{year} " + plain, f"%Y {form}") - start for form in forms}
    best = min(readings.values(), key=lambda days: np.isnan(days).sum())[codes]
    table.refuse_first(column, np.isnan(best + clock), f"is not a date that can be read. {_AS_ISO}")
    spans = {form: np.ptp(days[codes] + clock) for form, days in readings.items()}
    # Several rows a day make a log whose days follow each other.
    limit = _STRETCH * np.nanmin(list(spans.values())) if np.ptp(clock) else np.inf
    first, *others = (form for form, span in spans.items() if span <= limit)
    for form in () if has_no_year else set(others) - {_SHORT_YEAR_FIRST}:
        problem = f"may have the day or the month first. {_AS_ISO}"
        table.refuse_first(column, (readings[form] != readings[first])[codes], problem)
    return readings[first][codes], not has_no_year


def _parts(date: str) -> str:
    """Its numbers, and the first letters of its month."""
    return " ".join(a or b for a, b in re.findall(r"(\d+)|([A-Za-z]{3})[A-Za-z]*", date))


def _parsed(dates: pd.Series, form: str) -> Floats:
    return _seconds(pd.to_datetime(dates, format=form, errors="coerce"))


def _seconds(times: Any) -> Floats:
    since = pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return np.asarray(since / pd.Timedelta(seconds=1), np.float64)
