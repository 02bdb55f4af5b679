"""What a column means: features for the rules to read, or the actions taken or allowed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from treepolicy.datasets import numbers
from treepolicy.datasets.numbers import BOOLEAN_WORDS, numbers_or_nan, read_numbers
from treepolicy.datasets.table import Table, as_text, caseless, folded, listed, normal_form
from treepolicy.datasets.times import holds_times, read_times
from treepolicy.errors import InputError
from treepolicy.policy import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Flags,
    Floats,
    Head,
    MultiActions,
)

TargetKind = Literal["classes", "numbers"]

# More different texts than this are names or remarks, unless the user says otherwise.
MAX_CATEGORIES, MAX_CLASSES = 100, 1_000
# A column of whole numbers with more values than this is taken for a quantity.
MAX_NUMBERED_CLASSES = 30
_FEW_CATEGORIES = 12
# Symbols that are another unit in another case: mW and MW, nm and Nm, µs and µS, kb and kB.
_CASED = re.compile(r"(?i)m(?!et|in).*|[np].{,3}|[acdfghkst]|[^k][ghst]|.?i?b(ps)?|cal")
# Any but one after a unit that is also a prefix: m s is not ms.
_IDLE_SPACE = re.compile(r"(?<!\b[mhdGT]) | (?![^\W\d])")
_QUANTITY = re.compile(r"\W{0,2}\d")
_REMEDY = "Correct it or remove the row."

# `Trace.to_frame` writes a column of this kind for each action.
_ALLOWS = "allows."
_MASK_ARRAYS = ("action mask", "action masks", "mask")


def read_features(table: Table, column: str) -> dict[Feature, Floats]:
    """Each feature's inputs. What is not read as a plain number is noted."""
    if column not in table.categorical:
        table.refuse_arrays(column)
        if _is_numeric(table.frame[column]):
            remedy = "Correct it, or name the column with --ignore or --categorical."
            values = read_numbers(table, column, BOOLEAN_WORDS, remedy)
            return {Feature(column, table.units.get(column, "")): values}
        if holds_times(table.frame[column]):
            features = read_times(table, column)
            table.note(f"Read '{column}' as times: {listed(f.label for f in features)}.")
            return features
        _check_few(table, column)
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
    table.refuse_arrays(column)
    low, high = feature.bounds
    if feature.is_numeric:
        remedy = "Correct it, or leave the column out with --ignore."
        values = read_numbers(table, column, BOOLEAN_WORDS, remedy)
        return _in_unit_of(table, column, values, feature.unit, high)
    labels = {label: value for value, label in enumerate(feature.categories, feature.start)}
    values = _read_labels(table, column, labels)
    problem = f"is no value of {feature.name}, a whole number from {low:g} to {high:g}."
    table.refuse_first(column, ~np.isin(values, np.arange(low, high + 1)), problem)
    return values


def _read_labels(table: Table, column: str, labels: dict[str, int]) -> Floats:
    """Each cell's value: by its exact name, or else as a number, or by its name in any case."""
    words = BOOLEAN_WORDS | {caseless(label): value for label, value in labels.items()}
    codes, cells = table.distinct(column)
    exact = np.array([labels.get(as_text(cell), np.nan) for cell in cells])[codes]
    return np.where(np.isnan(exact), numbers_or_nan(table, column, words), exact)


def _in_unit_of(table: Table, column: str, values: Floats, unit: str, high: float) -> Floats:
    """Percentages become fractions for what is declared to reach no higher than 1."""
    logged = table.units.get(column, "")
    if unit and logged not in ("", "%") and _spellings(logged).isdisjoint(_spellings(unit)):
        raise InputError(
            f"{table.source} has '{column}' in {logged}, but the environment has it in {unit}. "
            "Convert the column, or write the unit alike if it is the same."
        )
    if logged != "%" or unit.casefold() in ("%", "percent") or 2 < high < np.inf:
        return values
    if high == np.inf:
        problem = "is a percentage, but the environment does not say whether it takes 45 or 0.45."
        raise table.bad_cell(column, 0, f"{problem} Describe its unit as %, or log fractions.")
    table.note(f"Read the percentages of '{column}' as fractions.")
    return values / 100


def _spellings(unit: str) -> set[str]:
    """In its own case and in lower case, without what cannot change its meaning."""
    own = normal_form(unit)
    lower = re.sub(r"°?[^\W\d]+", lambda w: w[0] if _CASED.fullmatch(w[0]) else w[0].lower(), own)
    return {_IDLE_SPACE.sub("", one) for one in (own, lower)}


def _is_numeric(cells: pd.Series) -> bool:
    """Truth words count as numbers, unless they stand among other words."""
    if cells.dtype != object:
        return bool(cells.dtype.kind != "M")
    sample = pd.Series(cells.unique()[: numbers.SAMPLED_CELLS], dtype=object)
    truths = sample[sample.astype(str).str.casefold().isin(BOOLEAN_WORDS)]
    others = cells[~cells.isin(["", *truths])]
    return others.empty or numbers.holds_numbers(others)


def _check_few(table: Table, column: str, most: int | None = None) -> None:
    """Many different texts are no categories, but names, remarks or numbers with a fault."""
    cells = table.frame[column]
    count = len({caseless(str(cell)) for cell in cells.unique()})
    if count <= _FEW_CATEGORIES:
        return
    remedy = "name the column with --ignore or --categorical."
    if _QUANTITY.match(str(cells.iloc[0])):
        problem = f"is not a number. Remove any unit from it, or {remedy}"
        table.refuse_first(column, [not numbers.is_number(cell) for cell in cells], problem)
    if count > (most or min(MAX_CATEGORIES, len(cells) / 2)):
        problem = f"is one of {count:,} different texts, too many for categories: {remedy}"
        raise table.bad_cell(column, 0, problem)


def actions_in(table: Table, columns: Sequence[str], kind: TargetKind | None) -> Actions:
    """Among several columns, whole numbers are numbers unless they are said to be classes.

    Several columns with a choice among them are the heads of a dict, under the columns' names.
    """
    choices = {c: _classes(table, c, kind, is_alone=len(columns) == 1) for c in columns}
    if not any(choices.values()):
        return _numbers(table, columns)
    if len(columns) == 1 and (only := choices[columns[0]]):
        return only
    heads: list[Head] = [
        replace(choice, name=column) if choice else replace(_numbers(table, [column]), shape=())
        for column, choice in choices.items()
    ]
    parts = (ActionPart("discrete" if choice else "box", key=c) for c, choice in choices.items())
    return MultiActions(tuple(heads), "dict", tuple(parts))


def read_actions(table: Table, columns: Sequence[str], actions: Actions) -> Floats:
    """For each row of the table, the row of the action's values that it took."""
    logged = np.empty((len(table.rows), actions.size))
    for column, output in zip(columns, actions.outputs, strict=True):
        if choices := output.choices:  # Each cell gives its action by name or by value.
            spaced = {folded(name): value for name, value in choices.items()}
            values = _read_labels(table, column, spaced | choices)
            known = listed(f"{value} = {name}" for name, value in choices.items())
            is_known = np.isin(values, list(choices.values()))
            table.refuse_first(column, ~is_known, f"is none of the actions {known}.")
        else:
            values = read_numbers(table, column, {}, _REMEDY)
            values = _in_unit_of(table, column, values, output.unit, output.high)
        logged[:, output.index] = values
    taken = np.asarray(logged.clip(*actions.bounds))
    # Bounds are often float32, and a log has fewer digits.
    if beyond := int((~np.isclose(logged, taken)).any(axis=1).sum()):
        table.note(f"Clipped the actions of {beyond:,} rows to their bounds.")
    return taken


def _numbers(table: Table, columns: Sequence[str]) -> ContinuousActions:
    for column in columns:
        read_numbers(table, column, {}, _REMEDY)  # This finds the unit of percentages.
    units = tuple(table.units.get(column, "") for column in columns)
    return ContinuousActions(tuple(columns), units=units if any(units) else None)


def _classes(
    table: Table, column: str, kind: TargetKind | None, *, is_alone: bool
) -> DiscreteActions | None:
    """None if the column is a quantity."""
    table.refuse_arrays(column)
    values = numbers_or_nan(table, column)
    is_said = kind == "classes" or column in table.categorical
    is_text = np.isfinite(values).mean() < 0.5
    if kind == "numbers" or not (is_said or is_text or is_alone):
        return None
    distinct = np.unique(values)
    is_whole = (np.abs(distinct) < 2**53).all() and not (distinct % 1).any()
    if is_text and not is_said:
        _check_few(table, column, MAX_CLASSES if is_alone else None)
    elif not is_said:  # One "n/a" is a mistake, and must not turn every number into a class.
        remedy = "Correct it, or if it is a label, add --target-kind classes."
        read_numbers(table, column, {}, remedy)
        if not is_whole or len(distinct) > MAX_NUMBERED_CLASSES or table.units.get(column) == "%":
            return None
    if is_whole:
        classes = DiscreteActions(tuple(str(int(v)) for v in distinct), tuple(map(int, distinct)))
    else:
        classes = DiscreteActions.named(table.labels(column)[1])
    if len(classes.names) > MAX_CLASSES:
        raise InputError(
            f"The column '{column}' holds {len(classes.names):,} different labels, more than "
            f"the limit of {MAX_CLASSES:,}. Check that it is the --target."
        )
    return classes


def mask_columns(table: Table, *, required: bool) -> list[str]:
    """A column `allows.NAME` for each action, or else the columns of one array."""
    if named := [column for column in table.columns if _action_of(column) is not None]:
        return named
    for wanted in _MASK_ARRAYS:
        spread = [c for c in table.columns if folded(c).rstrip("0123456789").strip() == wanted]
        if len(spread) > 1:
            return sorted(spread, key=lambda column: int(folded(column)[len(wanted) :] or 0))
        for column in spread:
            table.refuse_arrays(column)
            raise table.bad_cell(column, 0, "is no mask. Write one as [1, 0, 1].")
    if not required:
        return []
    raise InputError(
        f"--action-mask: {table.source} does not say which actions were allowed. Give it a column "
        f"'{_ALLOWS}NAME' for each action, or an array 'action_mask' in the order of their values."
    )


def masked_actions(logged: Actions, columns: Sequence[str]) -> DiscreteActions:
    """Without an environment the mask tells the actions, since the log may not hold them all."""
    names = [name for column in columns if (name := _action_of(column)) is not None]
    is_numbered = all(name == str(value) for name, value in logged.outputs[0].choices.items())
    if not names and not is_numbered:
        raise InputError(
            f"Nothing says which place in the mask stands for '{logged.names[0]}'. Name its "
            f"columns '{_ALLOWS}NAME', log the actions as numbers from 0, or give --env."
        )
    if is_numbered and all(name.removeprefix("-").isdecimal() for name in names):
        values = tuple(sorted(map(int, names)) or range(len(columns)))
        return DiscreteActions(tuple(map(str, values)), values)
    spelt = {folded(name): name for name in logged.names}
    return DiscreteActions.named(sorted(spelt.get(folded(name), name) for name in names))


def read_masks(table: Table, columns: Sequence[str], actions: Actions) -> Flags:
    """As (rows, classes)."""
    if named := {folded(name): c for c in columns if (name := _action_of(c)) is not None}:
        found = [named.get(folded(name)) or named.get(str(v)) for name, v in actions.places.items()]
        columns = [column for column in found if column] if len(named) == len(found) else []
    if len(columns) != len(actions.names):
        raise InputError(
            f"{table.source} needs one mask column for each of the actions {listed(actions.names)}."
        )
    masks = []
    for column in columns:
        values = numbers_or_nan(table, column, BOOLEAN_WORDS)
        table.refuse_first(column, ~np.isin(values, (0, 1)), "is no part of a mask: write 1 or 0.")
        masks.append(values == 1)
    return np.column_stack(masks)


def _action_of(column: str) -> str | None:
    return column[len(_ALLOWS) :].strip() if column.casefold().startswith(_ALLOWS) else None
