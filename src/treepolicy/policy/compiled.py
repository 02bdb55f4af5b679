"""Routing for big batches. Without fast-math, numba neither reorders nor fuses the sums."""

import numpy as np

from treepolicy.policy.arrays import Floats, Ints
from treepolicy.policy.jit import jit


def route(weights: Floats, thresholds: Floats, children: Ints, x: Floats) -> Ints:
    splits, columns = np.nonzero(weights)
    starts = np.searchsorted(splits, np.arange(len(weights) + 1))
    leaves = np.empty(len(x), dtype=np.int64)
    _route(
        starts.astype(np.uint32),  # Unsigned indices spare numba its check for negative ones.
        columns.astype(np.uint32),
        weights[splits, columns],
        thresholds,
        children.astype(np.uint32),
        np.ascontiguousarray(x, dtype=np.float64),
        leaves,
    )
    return leaves


@jit()
def _route(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    thresholds: Floats,
    children: Ints,
    x: Floats,
    leaves: Ints,
) -> None:
    n_splits = len(thresholds)
    for row in range(len(x)):
        node = np.uint32(0)
        while node < n_splits:
            total = 0.0
            for term in range(starts[node], starts[node + 1]):
                total += weights[term] * x[row, columns[term]]
            node = children[node, np.uint32(total > thresholds[node])]
        leaves[row] = node - n_splits
