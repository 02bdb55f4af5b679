"""Builds a graph from the leaves up."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.policy.graph import Graph
from treepolicy.policy.leaves import ClassLeaves, Leaves, LinearLeaves


class GraphBuilder:
    """Each method returns a handle. Use a handle twice to share its node."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self._weights: list[ArrayLike] = []
        self._thresholds: list[float] = []
        self._children: list[tuple[int, int]] = []
        self._classes: list[list[int]] = []
        self._distributions: list[ArrayLike] = []
        self._leaf_weights: list[ArrayLike] = []
        self._leaf_biases: list[ArrayLike] = []

    def split(self, weights: ArrayLike, threshold: float, *, yes: int, no: int) -> int:
        self._weights.append(weights)
        self._thresholds.append(threshold)
        self._children.append((no, yes))
        return len(self._children) - 1

    def class_leaf(self, index: int | Sequence[int], distribution: ArrayLike | None = None) -> int:
        """For one class, or several in order of preference."""
        self._classes.append(np.ravel(index).tolist())
        if distribution is not None:
            self._distributions.append(distribution)
        return -len(self._classes)

    def linear_leaf(self, weights: ArrayLike, biases: ArrayLike) -> int:
        self._leaf_weights.append(weights)
        self._leaf_biases.append(biases)
        return -len(self._leaf_biases)

    def graft(self, graph: Graph, ends: Sequence[int]) -> int:
        """A copy of the graph's splits, which lead to these handles in place of its leaves."""
        handles = [0] * graph.n_splits + list(ends)
        for split, (_, threshold, no, yes) in reversed(list(enumerate(graph.splits))):
            weights = graph.weights[split]
            handles[split] = self.split(weights, threshold, yes=handles[yes], no=handles[no])
        return handles[0]

    def build(self, root: int) -> Graph:
        def node(handle: int) -> int:
            return handle if handle >= 0 else len(self._children) + ~handle

        leaves: Leaves
        if self._classes:
            leaves = ClassLeaves.ranked(
                self._classes, np.array(self._distributions) if self._distributions else None
            )
        else:
            leaves = LinearLeaves(np.array(self._leaf_weights), np.array(self._leaf_biases))
        weights = np.array(self._weights).reshape(len(self._weights), self._n_columns)
        children = [(node(no), node(yes)) for no, yes in self._children]
        return Graph(weights, self._thresholds, children, leaves, node(root))
