"""Numbers as a locale writes them. One decimal mark holds for the whole table."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from treepolicy.datasets.table import DecimalMark, Table
from treepolicy.policy import Floats

BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING_WORDS = {"", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
# Of each column, this many cells with a mark vote on the decimal one.
SAMPLED_CELLS = 1_000

_SPACES = " \u00a0\u2009\u202f'\u2019"


def _syntax(point: str, thousands: str) -> tuple[re.Pattern[str], dict[int, str | None]]:
    """What a number looks like, and how to turn it into one that `float` reads."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    pattern = rf"[-+−]?({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+−]?\d+)?"
    changes = dict.fromkeys(thousands + _SPACES) | {point: ".", "−": "-"}
    return re.compile(pattern, re.ASCII), str.maketrans(changes)


_SYNTAX = {".": _syntax(".", ","), ",": _syntax(",", ".")}


def number(cell: str, mark: DecimalMark) -> float:
    """NaN unless the cell is a number."""
    pattern, changes = _SYNTAX[mark]
    return float(cell.translate(changes)) if pattern.fullmatch(cell) else math.nan


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether at least half of the cells that are not missing are numbers, under either mark."""
    sample = cells[:: max(len(cells) // SAMPLED_CELLS, 1)]
    given = [cell for cell in sample if cell.casefold() not in MISSING_WORDS | {"-"}]
    count = sum(any(syntax.fullmatch(cell) for syntax, _ in _SYNTAX.values()) for cell in given)
    return 0 < len(given) <= 2 * count


def decimal_mark(table: Table, columns: Iterable[str]) -> DecimalMark:
    """The mark under which more cells are numbers. It refuses to guess what 1,234 alone means."""
    votes: Counter[DecimalMark] = Counter()
    unclear = None
    for column in columns:
        marked = (pair for pair in enumerate(table.columns[column]) if re.search("[.,]", pair[1]))
        for place, cell in itertools.islice(marked, SAMPLED_CELLS):
            with_point, with_comma = (not math.isnan(number(cell, mark)) for mark in (".", ","))
            if with_point != with_comma:
                votes["." if with_point else ","] += 1
            elif with_point and not (table.usual_mark == "." and "." in cell):
                unclear = unclear or (column, place)
    if unclear and not votes:
        problem = "may have a decimal or a thousands mark. Give the decimal mark with --decimal."
        raise table.bad_cell(*unclear, problem)
    return "," if votes[","] > votes["."] else "."


def numbers_or_nan(
    table: Table, column: str, mark: DecimalMark, words: Mapping[str, float]
) -> Floats:
    """`words` gives the values of cells that are text, in lower case."""
    cells = table.columns[column]
    values = {cell: words.get(cell.casefold(), number(cell, mark)) for cell in set(cells)}
    return np.array([values[cell] for cell in cells])


def read_numbers(
    table: Table, column: str, mark: DecimalMark, words: Mapping[str, float], remedy: str
) -> Floats:
    values = numbers_or_nan(table, column, mark, words)
    for place in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        if np.isinf(values[place]):
            raise table.bad_cell(column, place, "is too large for a 64-bit float.")
        if not math.isnan(number(table.columns[column][place], "," if mark == "." else ".")):
            raise table.bad_cell(column, place, f"does not use the decimal mark '{mark}'.")
        raise table.bad_cell(column, place, f"is not a number. {remedy}")
    return values
