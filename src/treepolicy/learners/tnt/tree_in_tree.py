"""The paper's central structure, a graph whose nodes each hold a micro tree until the merge, and
one round on it: sweeps that refit the micro tree at each node, top down.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.kernels import LEAF, OBLIQUE, TOLERANCE
from treepolicy.learners.tnt.micro_trees import MicroTree, SideCriterion, TrainingSet
from treepolicy.policy import ClassLeaves, Floats, Graph, Ints, Leaves, LinearLeaves

Pair = tuple[int, int]

_NO_STOPS = (-1, -1)

# Micro trees are grown by recursion, which Python limits.
MAX_DEPTH = 200


class TreeInTree:
    """The nodes of the original graph are the *sites*, numbered parents first.

    `exits[site]` are the two sites that a split's micro tree leads to. Nodes are only ever added;
    `to_graph` leaves behind those that nothing leads to.
    """

    def __init__(self, graph: Graph, data: TrainingSet) -> None:
        self._x, self._criterion = data.x, data.criterion
        n_splits, children = graph.n_splits, np.array(graph.children)
        predictions: NDArray[Any]
        if isinstance(graph.leaves, ClassLeaves):
            # A class leaf costs nothing, so each edge gets its own, to grow or change alone.
            ends = children >= n_splits
            predictions = graph.leaves.classes[children[ends] - n_splits if n_splits else [0]]
            children[ends] = n_splits + np.arange(ends.sum())
        else:
            predictions = np.dstack([graph.leaf_weights, graph.leaf_biases])
        self.exits: list[Pair] = [(no, yes) for no, yes in children.tolist()]
        self.n_sites = self._n_nodes = n_splits + len(predictions)

        # An array for each of a node's column, weights, threshold, children and prediction.
        is_plain = (np.count_nonzero(graph.weights, axis=1) == 1) & (graph.weights.sum(axis=1) == 1)
        columns = np.where(is_plain, graph.weights.argmax(axis=1), OBLIQUE)
        of_splits: list[NDArray[Any]] = [columns, graph.weights, graph.thresholds, children]
        self._arrays = [np.concatenate([a, _blank(a, len(predictions))]) for a in of_splits]
        self._arrays.append(np.concatenate([_blank(predictions, n_splits), predictions]))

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
        return self._criterion.losses(self._arrays[-1], self._walk(node, rows, _NO_STOPS), rows)

    def takes_yes(self, node: int, rows: Ints, exits: Pair) -> NDArray[np.bool_]:
        takes: NDArray[np.bool_] = self._walk(node, rows, exits) == exits[1]
        return takes

    def add(self, tree: MicroTree, exits: Pair | None = None) -> int:
        """The tree's root, as a loose node. With `exits`, its predictions are sides, not leaves."""
        if tree.split is None and exits is not None:
            return exits[tree.prediction]
        children = [self.add(branch, exits) for branch in tree.branches]
        if self._n_nodes == len(self._arrays[0]):
            self._arrays = [np.concatenate([array, array]) for array in self._arrays]
        content = (*tree.split, children, 0) if tree.split else (LEAF, 0, 0, 0, tree.prediction)
        self._set(self._n_nodes, content)
        self._n_nodes += 1
        return self._n_nodes - 1

    def replace(self, site: int, node: int) -> None:
        """Whatever leads to `site` now goes on as from `node`."""
        if node < self.n_sites:
            self.exits[site] = (node, node)
            self._set(site, (0, 0, 0, node, 0))  # A split without terms, which `Graph` bypasses.
        else:
            self._set(site, [array[node] for array in self._arrays])

    def to_graph(self) -> Graph:
        """The paper's merge step: the nodes of the micro trees become nodes of the graph."""
        columns, weights, thresholds, children, predictions = self._arrays
        is_leaf = columns[: self._n_nodes] == LEAF
        splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
        number = np.argsort(np.concatenate([splits, leaves]))
        questions = weights[splits], thresholds[splits], number[children[splits]]
        return Graph(*questions, _as_leaves(predictions[leaves]), root=int(number[0]))

    def _set(self, node: int, content: Iterable[Any]) -> None:
        for array, value in zip(self._arrays, content, strict=True):
            array[node] = value

    def _walk(self, start: int, rows: Ints, stops: Pair) -> Ints:
        columns, weights, thresholds, children, _ = self._arrays
        return kernels.walk(columns, weights, thresholds, children, self._x, rows, start, stops)


def _blank(like: NDArray[Any], n_nodes: int) -> NDArray[Any]:
    """For nodes that have no such value. As a column, it marks a leaf."""
    return np.full((n_nodes, *like.shape[1:]), LEAF, like.dtype)


def _as_leaves(predictions: NDArray[Any]) -> Leaves:
    """From classes, or from affine maps."""
    if predictions.ndim == 1:
        return ClassLeaves(predictions)
    return LinearLeaves(predictions[:, :, :-1], predictions[:, :, -1])


def single_leaf(data: TrainingSet) -> Graph:
    prediction, _ = data.criterion.fit(data.rows)
    return Graph(data.x[:0], [], [], _as_leaves(np.array([prediction])))


class RefitPass:
    """A refit is kept only if `loss + price · splits` falls.

    Without `grows`, each split stays one split and each leaf a leaf: tree alternating
    optimisation (TAO).
    """

    def __init__(self, graph: Graph, data: TrainingSet, price: float, *, grows: bool) -> None:
        self._data, self._price, self._grows = data, price, grows
        self._tnt = tnt = TreeInTree(graph, data)
        self._sides = SideCriterion(len(data.x))
        self._sizes = [int(not tnt.is_leaf(site)) for site in range(tnt.n_sites)]
        self._depths = list(self._sizes)
        self._last_seen: dict[int, int] = {}

    def run(self, sweeps: int) -> Graph:
        for _ in range(sweeps):
            if self.sweep() <= TOLERANCE:
                break
        return self._tnt.to_graph()

    def sweep(self) -> float:
        """Refit each node after all its parents. Returns what the objective gained."""
        tnt, gain = self._tnt, 0.0
        below, above = self._splits_below(), [0] * tnt.n_sites
        waiting = 0
        for site, rows in tnt.flow():
            # Sites that no row reaches lie on paths too.
            for parent in range(waiting, min(site, len(tnt.exits))):
                for child in tnt.exits[parent]:
                    above[child] = max(above[child], above[parent] + self._depths[parent])
            waiting = site
            room = self._data.max_depth - above[site] - below[site]
            if tnt.is_leaf(site):
                gain += self._refit_leaf(site, rows, room if self._grows else 0)
            else:
                gain += self._refit_split(site, rows, max(room, 1) if self._grows else 1)
        return gain

    def _refit_leaf(self, site: int, rows: Ints, depth: int) -> float:
        if self._is_unchanged(site, rows):
            return 0.0
        tnt, data = self._tnt, self._data
        loss = tnt.losses(site, rows).sum()
        if loss == 0 and self._sizes[site] == 0:
            return 0.0
        tree = data.grow(data.criterion, rows, self._price, depth)
        node = tnt.add(tree)
        return self._keep_if_better(site, node, tree, loss - tnt.losses(node, rows).sum())

    def _refit_split(self, site: int, rows: Ints, depth: int) -> float:
        tnt = self._tnt
        no, yes = exits = tnt.exits[site]
        advantages = tnt.losses(no, rows) - tnt.losses(yes, rows)
        matters = advantages != 0
        rows, advantages = rows.compress(matters), advantages.compress(matters)
        if not len(rows) or self._is_unchanged(site, rows, advantages):
            return 0.0
        regret = np.abs(advantages) @ (tnt.takes_yes(site, rows, exits) != (advantages > 0))
        self._sides.advantages[rows] = advantages
        if regret == 0 and self._sizes[site] == 1:
            depth = 0  # No tree beats a perfect split. Doing without it still may.
        tree = self._data.grow(self._sides, rows, self._price, depth)
        saved = regret - (tree.cost - self._price * tree.n_splits)
        return self._keep_if_better(site, tnt.add(tree, exits), tree, saved)

    def _keep_if_better(self, site: int, node: int, tree: MicroTree, saved: float) -> float:
        gain = float(saved + self._price * (self._sizes[site] - tree.n_splits))
        # On a tie the old tree stays: it was fitted on more rows, and so generalises better.
        if gain <= TOLERANCE:
            return 0.0
        self._tnt.replace(site, node)
        self._sizes[site], self._depths[site] = tree.n_splits, tree.depth
        return gain

    def _is_unchanged(self, site: int, *arrays: Ints | Floats) -> bool:
        """The same rows as in the last sweep would give the same micro tree."""
        fingerprint = hash(tuple(array.tobytes() for array in arrays))
        is_unchanged = self._last_seen.get(site) == fingerprint
        self._last_seen[site] = fingerprint
        return is_unchanged

    def _splits_below(self) -> list[int]:
        """For each site, the most splits on a path from one of its exits."""
        below = [0] * self._tnt.n_sites
        for site, exits in reversed(list(enumerate(self._tnt.exits))):
            below[site] = max(self._depths[child] + below[child] for child in exits)
        return below
