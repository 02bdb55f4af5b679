"""The batch router. Without fast-math, numba neither reorders nor fuses the sums, so it decides
as `Graph.leaf_of` does, to the bit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.policy.arrays import Floats, Ints
from treepolicy.policy.jit import jit

# Where each row's terms start, their columns, and their weights.
SparseRows = tuple[Any, Any, Floats]


def sparse_rows(blocks: Sequence[Floats]) -> SparseRows:
    """The rows of all these matrices, which may differ in width."""
    widths = np.repeat([block.shape[1] for block in blocks], [len(block) for block in blocks])
    firsts = np.append(0, widths.cumsum())
    dense = np.concatenate(blocks, axis=None)
    (places,) = dense.nonzero()
    starts = np.searchsorted(places, firsts)
    columns = places - np.repeat(firsts[:-1], np.diff(starts))
    # Unsigned indices spare numba its check for negative ones.
    return starts.astype(np.uint32), columns.astype(np.uint32), dense[places]


def route(weights: Floats, thresholds: Floats, children: Ints, x: Floats) -> Ints:
    """The leaf that each row of `x` reaches."""
    leaves = np.empty(len(x), dtype=np.int64)
    x = np.ascontiguousarray(x, dtype=np.float64)
    _route(sparse_rows([weights]), thresholds, children, x, leaves)
    return leaves


@jit()
def _route(rows: SparseRows, thresholds: Floats, children: Ints, x: Floats, leaves: Ints) -> None:
    for at in range(len(x)):
        leaves[at] = descend(rows, thresholds, children, 0, len(thresholds), x, at)


@jit(inline="always")
def descend(
    rows: SparseRows,
    thresholds: Floats,
    children: Ints,
    first: int,
    n_splits: int,
    x: Floats,
    at: int,
) -> int:
    """The leaf that `x[at]` reaches in the graph whose splits are the rows from `first` on."""
    node = 0
    while node < n_splits:
        row = np.uint32(first + node)
        node = children[row, np.uint32(weighted_sum(rows, row, x, at) > thresholds[row])]
    return node - n_splits


@jit(inline="always")
def weighted_sum(rows: SparseRows, row: Any, x: Floats, at: int) -> float:
    starts, columns, weights = rows
    total = 0.0
    for term in range(starts[row], starts[row + 1]):
        total += weights[term] * x[at, columns[term]]
    return total
