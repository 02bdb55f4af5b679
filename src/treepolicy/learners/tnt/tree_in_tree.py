"""The paper's central structure: a graph whose nodes each hold a micro tree, until the merge."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.criteria import LeafCriterion
from treepolicy.learners.tnt.kernels import LEAF, OBLIQUE
from treepolicy.learners.tnt.micro_trees import MicroTree
from treepolicy.policy import Floats, Graph, Ints

Pair = tuple[int, int]

_NO_STOPS = (-1, -1)


class TreeInTree:
    """The nodes of the original graph are the *sites*, numbered parents first.

    `exits[site]` are the two sites that a split's micro tree leads to. Nodes are only ever added;
    `to_graph` leaves behind those that nothing leads to.
    """

    def __init__(self, graph: Graph, x: Floats, criterion: LeafCriterion) -> None:
        self._x, self._criterion = x, criterion
        n_splits, children = graph.n_splits, np.array(graph.children)
        predictions = criterion.predictions_of(graph.leaves)
        if graph.leaves.preferences[0] and n_splits:
            # A class leaf costs nothing, so each edge gets its own, to grow or change alone.
            ends = children >= n_splits
            predictions = predictions[children[ends] - n_splits]
            children[ends] = n_splits + np.arange(len(predictions))
        self.exits: list[Pair] = [(no, yes) for no, yes in children.tolist()]
        self.n_sites = self._n_nodes = n_splits + len(predictions)

        is_plain = (np.count_nonzero(graph.weights, axis=1) == 1) & (graph.weights.sum(axis=1) == 1)
        self._columns = np.full(self.n_sites, LEAF)
        self._columns[:n_splits] = np.where(is_plain, graph.weights.argmax(axis=1), OBLIQUE)
        self._weights = _padded(graph.weights, self.n_sites)
        self._thresholds = _padded(graph.thresholds, self.n_sites)
        self._children = _padded(children, self.n_sites)
        self._predictions = _padded(predictions[:0], self.n_sites)
        self._predictions[n_splits:] = predictions

    def is_leaf(self, site: int) -> bool:
        return site >= len(self.exits)

    def flow(self) -> Iterator[tuple[int, Ints]]:
        """Each site with the rows that arrive. They move on when the caller has dealt with it."""
        arrivals: list[list[Ints]] = [[] for _ in range(self.n_sites)]
        arrivals[0].append(np.arange(len(self._x)))
        for site in range(self.n_sites):
            parts, arrivals[site] = arrivals[site], []
            if not parts:
                continue
            rows = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts), kind="stable")
            yield site, rows
            if not self.is_leaf(site):
                to_yes = self.takes_yes(site, rows, self.exits[site])
                for child, taken in zip(self.exits[site], (~to_yes, to_yes), strict=True):
                    if len(part := rows.compress(taken)):
                        arrivals[child].append(part)

    def losses(self, node: int, rows: Ints) -> Floats:
        """The loss of each row, if it goes on from `node`."""
        return self._criterion.losses(self._predictions, self._walk(node, rows, _NO_STOPS), rows)

    def takes_yes(self, node: int, rows: Ints, exits: Pair) -> NDArray[np.bool_]:
        takes: NDArray[np.bool_] = self._walk(node, rows, exits) == exits[1]
        return takes

    def add(self, tree: MicroTree, exits: Pair | None = None) -> int:
        """The tree's root, as a loose node. With `exits`, its predictions are sides, not leaves."""
        if tree.split is None and exits is not None:
            return exits[tree.prediction]
        children = [self.add(branch, exits) for branch in tree.branches]
        node = self._new_node()
        if tree.split is None:
            self._columns[node], self._predictions[node] = LEAF, tree.prediction
        else:
            self._columns[node], self._thresholds[node], weights = tree.split
            self._children[node] = children
            if weights is None:
                self._weights[node, tree.split.column] = 1.0
            else:
                self._weights[node] = weights
        return node

    def replace(self, site: int, node: int) -> None:
        """Whatever leads to `site` now goes on as from `node`."""
        if node < self.n_sites:
            # A split without terms, which `Graph` bypasses.
            self._columns[site], self._weights[site], self._children[site] = 0, 0.0, node
            self.exits[site] = (node, node)
        else:
            for array in self._arrays:
                array[site] = array[node]

    def to_graph(self) -> Graph:
        """The paper's merge step: the nodes of the micro trees become nodes of the graph."""
        is_leaf = self._columns[: self._n_nodes] == LEAF
        splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
        number = np.argsort(np.concatenate([splits, leaves]))
        return Graph(
            self._weights[splits],
            self._thresholds[splits],
            number[self._children[splits]],
            self._criterion.leaves_of(self._predictions[leaves]),
            root=int(number[0]),
        )

    def _walk(self, start: int, rows: Ints, stops: Pair) -> Ints:
        return kernels.walk(*self._arrays[:4], self._x, rows, start, stops)

    @property
    def _arrays(self) -> tuple[Ints, Floats, Floats, Ints, NDArray[Any]]:
        return self._columns, self._weights, self._thresholds, self._children, self._predictions

    def _new_node(self) -> int:
        if self._n_nodes == len(self._columns):
            self._columns, self._weights, self._thresholds, self._children, self._predictions = (
                _padded(array, 2 * self._n_nodes) for array in self._arrays
            )
        self._n_nodes += 1
        return self._n_nodes - 1


def _padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    padding = np.zeros((length - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding])
