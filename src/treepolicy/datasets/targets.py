"""The columns of the decision: which actions they stand for, and what each row took."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.features import check_few, twins
from treepolicy.datasets.numbers import BOOLEAN_WORDS, numbers_or_nan, read_numbers
from treepolicy.datasets.table import DecimalMark, Table, folded, listed
from treepolicy.errors import InputError
from treepolicy.policy import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Floats,
    Ints,
    MultiActions,
)

TargetKind = Literal["classes", "numbers"]

# A column of whole numbers with more values than this is taken for a quantity.
MAX_NUMBERED_CLASSES = 30
MAX_CLASSES = 1_000


def actions_of(
    table: Table,
    columns: Sequence[str],
    kind: TargetKind | None,
    mark: DecimalMark,
    notes: list[str],
) -> Actions:
    """Among several columns, whole numbers are numbers unless they are said to be classes.

    Several columns with a choice among them are the heads of a dict, under the columns' names.
    """
    choices = {}
    for column in columns:
        refuse_arrays(table, column)
        is_certain = kind == "classes" or column in table.categorical
        is_text = np.isfinite(numbers_or_nan(table, column, mark, {})).mean() < 0.5
        if is_text and kind is None and not is_certain and len(columns) > 1:
            check_few(table, column)
        if kind != "numbers" and (is_certain or is_text or len(columns) == 1):
            choices[column] = _classes(table, column, mark, notes, is_certain=is_certain or is_text)
    if not any(choices.values()):
        return _numbers(table, columns)
    heads = [choices.get(column) or _numbers(table, [column]) for column in columns]
    if len(heads) == 1:
        return heads[0]
    return MultiActions(
        tuple(
            replace(head, shape=())
            if isinstance(head, ContinuousActions)
            else replace(head, name=column)
            for head, column in zip(heads, columns, strict=True)
        ),
        "dict",
        tuple(ActionPart("discrete" if choices.get(c) else "box", key=c) for c in columns),
    )


def read_targets(
    table: Table, columns: Sequence[str], actions: Actions, mark: DecimalMark, notes: list[str]
) -> list[Floats]:
    """For each head a column for each class, with 1 for the one taken, or its numbers."""
    targets = []
    for head, own in zip(actions.heads, actions.slices, strict=True):
        if isinstance(head, DiscreteActions):
            chosen = _choices(table, columns[own][0], head, mark)
            targets.append((chosen[:, None] == np.arange(len(head.names))).astype(np.float64))
            continue
        remedy = "Correct it or remove the row."
        values = np.column_stack([read_numbers(table, c, mark, {}, remedy) for c in columns[own]])
        targets.append(head.apply_rule(values))
        # Bounds are often float32, and a log has fewer digits.
        if beyond := int((~np.isclose(values, targets[-1])).any(axis=1).sum()):
            notes.append(f"Clipped the actions of {beyond:,} rows to their bounds.")
    return targets


def _numbers(table: Table, columns: Sequence[str]) -> ContinuousActions:
    units = tuple(table.units.get(column, "") for column in columns)
    return ContinuousActions(tuple(columns), units=units if any(units) else None)


def _classes(
    table: Table, column: str, mark: DecimalMark, notes: list[str], *, is_certain: bool
) -> DiscreteActions | None:
    """None if the column is a quantity."""
    if not is_certain:  # One "n/a" is a mistake, and must not turn every number into a class.
        remedy = "Correct it, or if it is a label, add --target-kind classes."
        read_numbers(table, column, mark, {}, remedy)
    distinct = np.unique(numbers_or_nan(table, column, mark, {}))
    is_whole = (np.abs(distinct) < 2**53).all() and not (distinct % 1).any()
    if not is_certain and not (is_whole and len(distinct) <= MAX_NUMBERED_CLASSES):
        return None
    if is_whole:
        whole = tuple(map(int, distinct))
        classes = DiscreteActions(tuple(map(str, whole)), whole)
    else:
        classes = _labels(table, column, notes)
    if len(classes.names) > MAX_CLASSES:
        raise InputError(
            f"The column '{column}' holds {len(classes.names):,} different labels, more than "
            f"the limit of {MAX_CLASSES:,}. Check that it is the --target."
        )
    return classes


def _labels(table: Table, column: str, notes: list[str]) -> DiscreteActions:
    cells = table.columns[column]
    if "" in cells:
        raise table.empty_cell(column, cells.index(""))
    names = tuple(sorted(set(cells)))
    notes += [f"Kept the labels {listed(pair)} as two classes." for pair in twins(names)]
    return DiscreteActions.named(names)


def _choices(table: Table, column: str, head: DiscreteActions, mark: DecimalMark) -> Ints:
    """Each row's class, which its cell gives by name or by value."""
    classes: dict[object, int] = {folded(name): k for k, name in enumerate(head.names)}
    classes |= {name: k for k, name in enumerate(head.names)}
    classes |= {value: k for k, value in enumerate(head.values)}
    values = numbers_or_nan(table, column, mark, BOOLEAN_WORDS).tolist()
    choices = []
    for place, (cell, value) in enumerate(zip(table.columns[column], values, strict=True)):
        key = cell if cell in classes else value if value in classes else folded(cell)
        if key not in classes:
            known = listed(map("{1} = {0}".format, head.names, head.values))
            raise table.bad_cell(column, place, f"is none of the actions {known}.")
        choices.append(classes[key])
    return np.array(choices)
