"""Numbers as a locale writes them. One decimal mark holds for the whole table."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from treepolicy.datasets.table import DecimalMark, Table, caseless
from treepolicy.policy import Floats

BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING_WORDS = {"", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
# Of each column, about this many cells decide whether it holds numbers, and with which mark.
SAMPLED_CELLS = 1_000

_SPACES = " \u00a0\u2009\u202f'\u2019"
_PERCENT = "%％"


def _syntax(point: str, thousands: str) -> tuple[re.Pattern[str], dict[int, str | None]]:
    """What a number looks like, and how to turn it into one that `float` reads."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    plain = rf"[-+−]?({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+−]?\d+)?"
    pattern = rf"%?{plain}([{_SPACES}]?[{_PERCENT}])?"
    changes = dict.fromkeys(thousands + _SPACES + _PERCENT) | {point: ".", "−": "-"}
    return re.compile(pattern, re.ASCII), str.maketrans(changes)


_SYNTAX = {".": _syntax(".", ","), ",": _syntax(",", ".")}


def number(cell: Any, mark: DecimalMark | None) -> float:
    """NaN unless the cell is a number. 45% is 45."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float) else math.nan
    pattern, changes = _SYNTAX[mark or "."]
    return float(cell.translate(changes)) if pattern.fullmatch(cell) else math.nan


def is_number(cell: Any) -> bool:
    """Under either mark."""
    return not (math.isnan(number(cell, ".")) and math.isnan(number(cell, ",")))


def shown_mark(cell: str) -> DecimalMark | None:
    """The only one under which it is a number."""
    with_point, with_comma = (not math.isnan(number(cell, mark)) for mark in (".", ","))
    return None if with_point == with_comma else "." if with_point else ","


def _as_one_text(cells: pd.Series) -> str:
    """To search all the cells at once."""
    return "".join(map(str, cells.tolist()))


def holds_numbers(cells: pd.Series) -> bool:
    """Whether at least half of the cells that are not missing are numbers."""
    if cells.dtype != object:
        return cells.dtype.kind in "iuf"
    sample = cells.iloc[:: max(len(cells) // SAMPLED_CELLS, 1)]
    given = [cell for cell in sample if str(cell).casefold() not in MISSING_WORDS | {"-"}]
    return 0 < len(given) <= 2 * sum(map(is_number, given))


def decimal_mark(table: Table, columns: Iterable[str]) -> DecimalMark:
    """The mark under which more cells are numbers. It refuses to guess what 1,234 alone means."""
    votes = Counter([table.typed_with] if table.typed_with else [])
    unclear = None
    for column in table.frame[list(columns)].select_dtypes(object):
        cells = enumerate(table.frame[column].tolist())
        marked = ((at, c) for at, c in cells if isinstance(c, str) and ("." in c or "," in c))
        for place, cell in itertools.islice(marked, SAMPLED_CELLS):
            if mark := shown_mark(cell):
                votes[mark] += 1
            elif is_number(cell) and not (table.mark == "." and "." in cell):
                unclear = unclear or (column, place)
    if unclear and not votes:
        problem = "may have a decimal or a thousands mark. Give the decimal mark with --decimal."
        raise table.bad_cell(*unclear, problem)
    return "," if votes[","] > votes["."] else "."


def numbers_or_nan(table: Table, column: str, words: Mapping[str, float] = {}) -> Floats:
    return to_numbers(table.frame[column], table.mark, words)


def to_numbers(
    cells: pd.Series, mark: DecimalMark | None, words: Mapping[str, float] = {}
) -> Floats:
    """`words` gives the values of cells that are `caseless` text. Booleans need their words."""
    if cells.dtype.kind in "iuf" or (cells.dtype.kind == "b" and "true" in words):
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))
    if cells.dtype != object:
        return np.full(len(cells), np.nan)
    # The usual case at once: nothing but digits, signs, exponents and the mark.
    if re.fullmatch(rf"[-+0-9eE{mark or '.'}]*", _as_one_text(cells)):
        with contextlib.suppress(ValueError):
            plain = [c.replace(",", ".") if isinstance(c, str) else c for c in cells.tolist()]
            return np.array(plain, np.float64)
    codes, distinct = pd.factorize(cells)
    values = np.array([number(cell, mark) for cell in distinct.tolist()])
    for place in np.flatnonzero(np.isnan(values)) if words else ():
        values[place] = words.get(caseless(str(distinct[place])), math.nan)
    return np.asarray(values[codes])


def read_numbers(table: Table, column: str, words: Mapping[str, float], remedy: str) -> Floats:
    """A column of percentages gets the unit %."""
    values, cells = numbers_or_nan(table, column, words), table.frame[column]
    for place in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        if np.isinf(values[place]):
            raise table.bad_cell(column, place, "is too large for a 64-bit float.")
        if is_number(cells.iloc[place]):
            raise table.bad_cell(column, place, f"does not use the decimal mark '{table.mark}'.")
        raise table.bad_cell(column, place, f"is not a number. {remedy}")
    if cells.dtype == object and re.search(f"[{_PERCENT}]", _as_one_text(cells)):
        is_bare = ~cells.astype(str).str.contains(f"[{_PERCENT}]") & (values != 0)
        problem = "has no % sign, as other cells have. Is 0.45 meant as 45%? Write all alike."
        table.refuse_first(column, is_bare, problem)
        table.units[column] = "%"
    return values
