"""The columns of the decision: which actions they stand for, and what each row took."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.features import check_few, in_unit_of, read_labels
from treepolicy.datasets.numbers import numbers_or_nan, read_numbers
from treepolicy.datasets.table import Table, folded, listed
from treepolicy.errors import InputError
from treepolicy.policy import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Floats,
    Head,
    MultiActions,
)
from treepolicy.policy.heads.base import Output

TargetKind = Literal["classes", "numbers"]

# A column of whole numbers with more values than this is taken for a quantity.
MAX_NUMBERED_CLASSES = 30
MAX_CLASSES = 1_000

_REMEDY = "Correct it or remove the row."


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
    values = []
    for column, output in zip(columns, actions.outputs, strict=True):
        if output.choices:
            values.append(_choices(table, column, output))
            continue
        numbers = read_numbers(table, column, {}, _REMEDY)
        values.append(in_unit_of(table, column, numbers, output.unit, output.high))
    logged = np.column_stack(values)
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
    refuse_arrays(table, column)
    values = numbers_or_nan(table, column)
    is_said, is_text = (
        kind == "classes" or column in table.categorical,
        np.isfinite(values).mean() < 0.5,
    )
    if kind == "numbers" or not (is_said or is_text or is_alone):
        return None
    distinct = np.unique(values)
    is_whole = (np.abs(distinct) < 2**53).all() and not (distinct % 1).any()
    if is_text and not is_said:
        check_few(table, column, MAX_CLASSES if is_alone else None)
    elif not is_said:  # One "n/a" is a mistake, and must not turn every number into a class.
        read_numbers(
            table, column, {}, "Correct it, or if it is a label, add --target-kind classes."
        )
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


def _choices(table: Table, column: str, output: Output) -> Floats:
    """Each cell gives its action by name or by value."""
    spaced = {folded(name): value for name, value in output.choices.items()}
    values = read_labels(table, column, spaced | output.choices)
    known = listed(f"{value} = {name}" for name, value in output.choices.items())
    is_known = np.isin(values, list(output.choices.values()))
    table.refuse_first(column, ~is_known, f"is none of the actions {known}.")
    return values
