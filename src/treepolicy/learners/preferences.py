"""Masks with a learner that knows none: each class stands for one order of preference."""

import numpy as np

from treepolicy.learners.leaves import with_blank_leaves
from treepolicy.learners.registry import Learn
from treepolicy.learners.samples import Flags, Samples
from treepolicy.policy import ClassLeaves, Floats, Graph, Ints
from treepolicy.policy.preferences import with_preferences

# An action is taken whenever it is allowed, if another is better in at most this share of cases.
_EXCEPTIONS = 0.02


def fit_preferences(
    learn: Learn, samples: Samples, max_splits: int | None, start: Graph | None = None
) -> Graph:
    """No split is spent on what the mask says already. The leaves are ranked afresh at the end,
    and are as short as the masks in `samples` allow.
    """
    samples = samples.counted()
    x, targets, weights = samples.x, samples.targets, samples.weights
    allowed = np.ones(targets.shape, bool) if samples.masks is None else samples.masks
    scores = weights[:, None] * targets
    graph = with_preferences(Graph(x[:0], [], [], ClassLeaves([0])), x, allowed, targets, weights)
    (usual,) = graph.leaf_orders(allowed.shape[1])
    leading = usual[: _n_leading(usual, allowed, scores)]

    # What each row gains from "the leading actions, then this class, then the usual order".
    rows = np.arange(len(x))
    fallback = usual[allowed[:, usual].argmax(axis=1)]
    is_open = allowed & ~allowed[:, leading].any(axis=1, keepdims=True)
    gains = np.where(is_open, scores, scores[rows, fallback][:, None])
    gains -= gains.min(axis=1, keepdims=True)
    stakes = gains.sum(axis=1)
    if (kept := stakes > 0).any():
        by_order = Samples(x[kept], gains[kept] / stakes[kept, None], stakes[kept])
        if start is not None:
            start = start.replace(leaves=ClassLeaves(_first_open(start, leading, len(usual))))
        graph = learn(by_order, max_splits=max_splits, start=start)
    return with_preferences(with_blank_leaves(graph, x), x, allowed, targets, weights)


def _n_leading(order: Ints, allowed: Flags, scores: Floats) -> int:
    """How many of the first actions are taken whenever they are allowed."""
    best, undecided = scores.max(axis=1), np.ones(len(scores), bool)
    for count, action in enumerate(order):
        rows = undecided & allowed[:, action]
        if scores[rows, action].sum() < (1 - _EXCEPTIONS) * best[rows].sum():
            return count
        undecided &= ~rows
    return len(order)


def _first_open(graph: Graph, leading: Ints, n_classes: int) -> Ints:
    """The class that stands for each leaf's order."""
    orders = graph.leaf_orders(n_classes)
    firsts: Ints = orders[np.arange(len(orders)), np.isin(orders, leading).argmin(axis=1)]
    return firsts
