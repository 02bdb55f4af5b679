"""One round of Tree in Tree: sweeps that refit the micro tree at each node, top down."""

import numpy as np

from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.criteria import (
    ClassCriterion,
    LeafCriterion,
    RegressionCriterion,
    SideCriterion,
)
from treepolicy.learners.tnt.kernels import TOLERANCE
from treepolicy.learners.tnt.micro_trees import MicroTree, TreeBuilder
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.learners.tnt.tree_in_tree import TreeInTree
from treepolicy.policy import Floats, Graph, Ints
from treepolicy.policy.editing import drop_unvisited, merge_duplicates

# Micro trees are grown by recursion, which Python limits.
MAX_DEPTH = 200


class TrainingSet:
    """The rows of one fit, with their criterion and the builder of micro trees.

    No path may come to pass more than `max_depth` splits.
    """

    def __init__(self, samples: Samples, settings: TnTSettings, max_depth: int) -> None:
        self.x = samples.x
        self.rows = np.arange(len(samples.x))
        self.max_depth = max_depth
        self.builder = TreeBuilder(samples.x, oblique=settings.oblique)
        self.criterion: LeafCriterion = (
            RegressionCriterion(samples, settings)
            if samples.is_regression
            else ClassCriterion(samples)
        )

    def single_leaf(self) -> Graph:
        prediction, _ = self.criterion.fit(self.rows)
        return Graph(self.x[:0], [], [], self.criterion.leaves_of(np.array([prediction])))

    def tree_in_tree(self, graph: Graph) -> TreeInTree:
        return TreeInTree(graph, self.x, self.criterion)

    def loss(self, graph: Graph) -> float:
        return float(self.tree_in_tree(graph).losses(0, self.rows).sum())

    def cleaned(self, graph: Graph) -> Graph:
        """Remove dead nodes, and merge equal leaves and subgraphs. No row's prediction changes."""
        return merge_duplicates(drop_unvisited(graph, self.x))


class Round:
    """A refit is kept only if `loss + price · splits` falls.

    Without `grows`, each split stays one split and each leaf a leaf: tree alternating
    optimisation (TAO).
    """

    def __init__(self, graph: Graph, data: TrainingSet, price: float, *, grows: bool) -> None:
        self._data, self._price, self._grows = data, price, grows
        self._tnt = tnt = data.tree_in_tree(graph)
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
        tree = data.builder.grow(data.criterion, rows, self._price, depth)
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
        tree = self._data.builder.grow(self._sides, rows, self._price, depth)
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
