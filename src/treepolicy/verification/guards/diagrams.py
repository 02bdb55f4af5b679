"""Decision diagrams: graphs that are built from the leaves up, with a note on each node."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.policy import Graph, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.graph import weights_of
from treepolicy.policy.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.policy.notes import by_node
from treepolicy.policy.product import Node, graph_of

Test = tuple[Terms, float]
Equation = tuple[Terms, float]
# An equation for each output. A class is one without terms; under a mask, all classes in order.
Leaf = tuple[Equation, ...]


class Diagram(NamedTuple):
    """A graph whose leaf `l` stands for `labels[l]`."""

    graph: Graph
    labels: Sequence[Any]
    notes: Mapping[int, str]


class DiagramBuilder:
    """Each node has a handle. Equal leaves are one, and a split with equal sides is none."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self._nodes: list[Node] = []
        self._leaves: dict[Hashable, int] = {}

    def leaf(self, label: Hashable, note: str | None = None) -> int:
        """It keeps a note only if that is true of every way there."""
        if label not in self._leaves:
            self._leaves[label] = self._add(Node(classes=[len(self._leaves)]))
        node = self._nodes[self._leaves[label]]
        if note is not None:
            node.note = note if node.note in (None, note) else ""
        return self._leaves[label]

    def test(self, terms: Terms, threshold: float, no: int, yes: int, note: str = "") -> int:
        if not terms or no == yes:
            return yes if threshold < 0 else no
        return self._add(Node(note, terms, threshold, (no, yes)))

    def copy(self, diagram: Diagram, onward: Callable[[Any], int]) -> int:
        """Its splits, which lead to the handle of each label in place of its leaf."""
        graph, labels, notes = diagram
        handles = [0] * graph.n_splits + list(map(onward, labels))
        for split, (terms, threshold, no, yes) in reversed(list(enumerate(graph.splits))):
            note = notes.get(split, "")
            handles[split] = self.test(terms, threshold, handles[no], handles[yes], note)
        return handles[0]

    def diagram(self, root: int) -> Diagram:
        table = {root: self._nodes[root]} | dict(enumerate(self._nodes))
        (graph, notes), labels = graph_of(table, self._n_columns), list(self._leaves)
        return Diagram(graph, [labels[int(k)] for k in graph.leaf_biases.ravel()], by_node(notes))

    def _add(self, node: Node) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1


class RuleBuilder(DiagramBuilder):
    """Builds other rules around those of a policy with one graph. Each label is a `Leaf`."""

    def __init__(self, policy: TreePolicy) -> None:
        graph = policy.graph
        super().__init__(graph.n_columns)
        leaves: list[Any] = graph.leaves.equations
        if not policy.schema.actions.is_regression:
            n_classes, is_masked = len(policy.schema.actions.names), policy.schema.masked
            orders = graph.leaf_orders(n_classes) if is_masked else graph.leaf_biases
            leaves = [[((), k) for k in order] for order in orders.tolist()]
        self._policy, self._own = policy, Diagram(graph, list(map(tuple, leaves)), policy.notes)

    def own_rules(self, guard: Callable[[Leaf], int]) -> int:
        """The policy's splits, with each leaf's guard in its place. Equal leaves share one."""
        graph, leaves, notes = self._own
        for node, leaf in enumerate(leaves, graph.n_splits):
            self.leaf(leaf, notes.get(node, ""))
        guards = {leaf: guard(leaf) for leaf in dict.fromkeys(leaves)}
        return self.copy(self._own, guards.__getitem__)

    def policy(self, root: int) -> TreePolicy:
        graph, leaves, notes = self.diagram(root)
        graph = graph.with_same_shape(leaves=self._as_arrays(leaves))
        return replace(self._policy, graph=graph, notes=notes)

    def _as_arrays(self, leaves: Sequence[Leaf]) -> Leaves:
        biases = [[bias for _, bias in leaf] for leaf in leaves]
        if self._policy.schema.actions.is_regression:
            weights = [weights_of([t for t, _ in leaf], self._n_columns) for leaf in leaves]
            return LinearLeaves(weights, biases)
        orders, known = np.array(biases, np.int64), self._policy.graph.leaves.distributions
        if known is None:
            return ClassLeaves.ranked(orders.tolist())
        own = dict(zip(reversed(self._own.labels), known[::-1], strict=True))
        certain = np.eye(known.shape[1])[orders[:, 0]]
        return ClassLeaves.ranked(orders.tolist(), np.array(list(map(own.get, leaves, certain))))
