"""The columns that say which actions were allowed."""

from collections.abc import Sequence

import numpy as np

from treepolicy.datasets.arrays import refuse_arrays
from treepolicy.datasets.numbers import BOOLEAN_WORDS, numbers_or_nan
from treepolicy.datasets.table import Table, folded, listed
from treepolicy.errors import InputError
from treepolicy.learners.samples import Flags
from treepolicy.policy import Actions, DiscreteActions

# `Trace.to_frame` writes a column of this kind for each action.
_NAMED = "allows."
_ARRAYS = ("action mask", "action masks", "mask")


def mask_columns(table: Table, *, required: bool) -> list[str]:
    """A column `allows.NAME` for each action, or else the columns of one array."""
    if named := [column for column in table.columns if _action_of(column) is not None]:
        return named
    for wanted in _ARRAYS:
        spread = [c for c in table.columns if folded(c).rstrip("0123456789").strip() == wanted]
        if len(spread) > 1:
            return sorted(spread, key=lambda column: int(folded(column)[len(wanted) :] or 0))
        for column in spread:
            refuse_arrays(table, column)
            raise table.bad_cell(column, 0, "is no mask. Write one as [1, 0, 1].")
    if not required:
        return []
    raise InputError(
        f"--action-mask: {table.source} does not say which actions were allowed. Give it a column "
        f"'{_NAMED}NAME' for each action, or an array 'action_mask' in the order of their values."
    )


def masked_actions(logged: Actions, columns: Sequence[str]) -> DiscreteActions:
    """Without an environment the mask tells the actions, since the log may not hold them all."""
    names = [name for column in columns if (name := _action_of(column)) is not None]
    is_numbered = all(name == str(value) for name, value in logged.outputs[0].choices.items())
    if not names and not is_numbered:
        raise InputError(
            f"Nothing says which place in the mask stands for '{logged.names[0]}'. Name its "
            f"columns '{_NAMED}NAME', log the actions as numbers from 0, or give --env."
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
    return column[len(_NAMED) :].strip() if column.casefold().startswith(_NAMED) else None
