"""On which states two policies act differently."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.graph import ContinuousActions, Floats, TreePolicy

# Continuous actions differ when one number does by more than this share of its range.
TOLERANCE = 0.01


def action_gaps(before: TreePolicy, after: TreePolicy, entries: Floats) -> Floats:
    """For each row, 1 if the choices differ, or the largest gap as a share of its action's range.

    An action without bounds has the range that the two policies give it on these rows.
    """
    ours, theirs = _actions(before, entries), _actions(after, entries)
    head = before.schema.actions
    if not isinstance(head, ContinuousActions):
        return np.asarray(ours != theirs, dtype=np.float64)
    low, high = head.bounds
    spans = np.where(np.isfinite(high - low), high - low, np.ptp(np.vstack([ours, theirs]), axis=0))
    return np.asarray((np.abs(ours - theirs) / np.where(spans > 0, spans, 1)).max(axis=1))


def _actions(policy: TreePolicy, entries: Floats) -> NDArray[Any]:
    schema = policy.schema
    outputs = policy.graph.outputs(schema.encode_inputs(schema.decode(entries)))
    return schema.actions.as_rows(schema.actions.decode(outputs))
