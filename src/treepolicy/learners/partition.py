"""The splits of a learned graph, ready for other leaves."""

import numpy as np

from treepolicy.policy import ClassLeaves, Floats, Graph
from treepolicy.policy.editing import drop_unvisited


def with_blank_leaves(graph: Graph, x: Floats) -> Graph:
    """Every edge into a leaf gets a leaf of its own, and some row of `x` reaches each."""
    children, ends = np.array(graph.children), graph.children >= graph.n_splits
    children[ends] = graph.n_splits + np.arange(ends.sum())
    leaves = ClassLeaves(np.zeros(max(ends.sum(), 1)))
    return drop_unvisited(graph.replace(children=children, leaves=leaves), x)
