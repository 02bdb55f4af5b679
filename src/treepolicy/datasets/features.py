"""What a column gives the rules to read: a number, categories, or a time."""

import re

import numpy as np
import pandas as pd

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.numbers import (
    BOOLEAN_WORDS,
    SAMPLED_CELLS,
    holds_numbers,
    is_number,
    numbers_or_nan,
    read_numbers,
)
from treepolicy.datasets.table import Table, as_text, caseless, listed
from treepolicy.datasets.times import holds_times, read_times
from treepolicy.policy import Feature, Floats

# More different texts than this are names or remarks, unless the user says otherwise.
MAX_CATEGORIES = 100
_FEW_CATEGORIES = 12
_QUANTITY = re.compile(r"\W{0,2}\d")


def read_features(table: Table, column: str) -> dict[Feature, Floats]:
    """Each feature's inputs. What is not read as a plain number is noted."""
    if column not in table.categorical:
        refuse_arrays(table, column)
        if _is_numeric(table.frame[column]):
            remedy = "Correct it, or name the column with --ignore or --categorical."
            values = read_numbers(table, column, BOOLEAN_WORDS, remedy)
            return {Feature(column, table.units.get(column, "")): values}
        if holds_times(table.frame[column]):
            features = read_times(table, column)
            table.note(f"Read '{column}' as times: {listed(f.label for f in features)}.")
            return features
        check_few(table, column)
    codes, labels = table.labels(column)
    # Whole numbers keep their values, so that the policy takes the observation that was logged.
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", label) for label in labels):
        whole = np.array(list(map(int, labels)))
        if np.ptp(whole) < max(10 * len(labels), 1_000):
            feature = Feature.numbered(column, int(np.ptp(whole)) + 1, int(whole.min()))
            return {feature: whole[codes].astype(np.float64)}
    table.note(f"Read '{column}' as categories, numbered from 0: {listed(labels)}.")
    return {Feature(column, kind="category", categories=tuple(labels)): codes.astype(np.float64)}


def read_feature(table: Table, column: str, feature: Feature) -> Floats:
    """The inputs of a feature that an environment declares."""
    refuse_arrays(table, column)
    low, high = feature.bounds
    if feature.is_numeric:
        remedy = "Correct it, or leave the column out with --ignore."
        values = read_numbers(table, column, BOOLEAN_WORDS, remedy)
        return in_unit_of(table, column, values, feature.unit, high)
    labels = {label: value for value, label in enumerate(feature.categories, feature.start)}
    values = read_labels(table, column, labels)
    problem = f"is no value of {feature.name}, a whole number from {low:g} to {high:g}."
    table.refuse_first(column, ~np.isin(values, np.arange(low, high + 1)), problem)
    return values


def read_labels(table: Table, column: str, labels: dict[str, int]) -> Floats:
    """Each cell's value: by its exact name, or else as a number, or by its name in any case."""
    words = BOOLEAN_WORDS | {caseless(label): value for label, value in labels.items()}
    codes, cells = table.distinct(column)
    exact = np.array([labels.get(as_text(cell), np.nan) for cell in cells])[codes]
    return np.where(np.isnan(exact), numbers_or_nan(table, column, words), exact)


def in_unit_of(table: Table, column: str, values: Floats, unit: str, high: float) -> Floats:
    """Percentages become fractions for what is declared to reach no higher than 1."""
    if table.units.get(column) != "%" or unit.casefold() in ("%", "percent") or 2 < high < np.inf:
        return values
    if high == np.inf:
        problem = "is a percentage, but the environment does not say whether it takes 45 or 0.45."
        raise table.bad_cell(column, 0, f"{problem} Describe its unit as %, or log fractions.")
    table.note(f"Read the percentages of '{column}' as fractions.")
    return values / 100


def _is_numeric(cells: pd.Series) -> bool:
    """Truth words count as numbers, unless they stand among other words."""
    if cells.dtype != object:
        return bool(cells.dtype.kind != "M")
    sample = pd.Series(cells.unique()[:SAMPLED_CELLS], dtype=object)
    others = cells[
        ~cells.isin(["", *sample[sample.astype(str).str.casefold().isin(BOOLEAN_WORDS)]])
    ]
    return others.empty or holds_numbers(others)


def check_few(table: Table, column: str, most: int | None = None) -> None:
    """Many different texts are no categories, but names, remarks or numbers with a fault."""
    cells = table.frame[column]
    count = len({caseless(str(cell)) for cell in cells.unique()})
    if count <= _FEW_CATEGORIES:
        return
    remedy = "name the column with --ignore or --categorical."
    if _QUANTITY.match(str(cells.iloc[0])):
        problem = f"is not a number. Remove any unit from it, or {remedy}"
        table.refuse_first(column, [not is_number(cell) for cell in cells], problem)
    if count > (most or min(MAX_CATEGORIES, len(cells) / 2)):
        problem = f"is one of {count:,} different texts, too many for categories: {remedy}"
        raise table.bad_cell(column, 0, problem)
