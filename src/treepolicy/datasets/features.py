"""What a column gives the rules to read: a number, categories, or a time."""

import re

import numpy as np

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.numbers import BOOLEAN_WORDS, holds_numbers, read_numbers
from treepolicy.datasets.table import DecimalMark, Table, folded, listed
from treepolicy.datasets.times import is_time, read_times
from treepolicy.policy import Feature, Floats

# More different texts than this are names or remarks, unless the user says otherwise.
MAX_CATEGORIES = 100
_FEW_CATEGORIES = 12
_QUANTITY = re.compile(r"\W{0,2}\d")


def read_features(
    table: Table, column: str, mark: DecimalMark, notes: list[str]
) -> dict[Feature, Floats]:
    """Each feature's inputs. What is not read as a plain number is added to `notes`."""
    cells = table.columns[column]
    if column not in table.categorical:
        refuse_arrays(table, column)
        if _is_numeric(cells):
            remedy = "Correct it, or name the column with --ignore or --categorical."
            values = read_numbers(table, column, mark, BOOLEAN_WORDS, remedy)
            return {Feature(column, table.units.get(column, "")): values}
        if is_time(cells[0]):
            features = read_times(table, column)
            notes.append(f"Read '{column}' as times: {listed(f.label for f in features)}.")
            return features
        check_few(table, column)
    if "" in cells:
        raise table.empty_cell(column, cells.index(""))
    feature = _categories(column, set(cells), notes)
    numbers = {label: value for value, label in enumerate(feature.categories, feature.start)}
    return {feature: np.array([numbers[cell] for cell in cells], np.float64)}


def _is_numeric(cells: list[str]) -> bool:
    """Truth words count as numbers, unless they stand among other words."""
    truths = {cell for cell in set(cells) if cell.casefold() in BOOLEAN_WORDS}
    others = [cell for cell in cells if cell and cell not in truths]
    return not others or holds_numbers(others)


def _categories(column: str, cells: set[str], notes: list[str]) -> Feature:
    """Whole numbers keep their values, so that the policy takes the observation that was logged."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", cell) for cell in cells):
        low, high = min(map(int, cells)), max(map(int, cells))
        if high - low < max(10 * len(cells), 1_000):
            labels = tuple(map(str, range(low, high + 1)))
            return Feature(column, kind="category", categories=labels, start=low)
    labels = tuple(sorted(cells))
    notes.append(f"Read '{column}' as categories, numbered from 0: {listed(labels)}.")
    notes += [f"Kept {listed(pair)} as two categories of '{column}'." for pair in twins(labels)]
    return Feature(column, kind="category", categories=labels)


def twins(labels: tuple[str, ...]) -> list[tuple[str, str]]:
    """The pairs that differ only in case or spacing."""
    first_with: dict[str, str] = {}
    pairs = ((first_with.setdefault(folded(label), label), label) for label in labels)
    return [(first, label) for first, label in pairs if first != label]


def check_few(table: Table, column: str) -> None:
    """Many different texts are no categories, but names, remarks or numbers with a fault."""
    cells = table.columns[column]
    count = len(set(cells))
    if count <= _FEW_CATEGORIES:
        return
    remedy = "name the column with --ignore or --categorical."
    if _QUANTITY.match(cells[0]):
        place = next((at for at, cell in enumerate(cells) if not holds_numbers([cell])), 0)
        raise table.bad_cell(
            column, place, f"is not a number. Remove any unit from it, or {remedy}"
        )
    if count > min(MAX_CATEGORIES, len(cells) / 2):
        problem = f"is one of {count:,} different texts, too many for categories: {remedy}"
        raise table.bad_cell(column, 0, problem)
