"""Decision diagrams: graphs that are built from the leaves up, with a note on each node."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.language.linear import Sum
from treepolicy.policy import Graph, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.graph import Node, graph_of, splits_leading_to
from treepolicy.policy.notes import by_node

Test = tuple[Terms, float]
Equation = tuple[Terms, float]
# An equation for each output. A class is one without terms; under a mask, all classes in order.
Leaf = tuple[Equation, ...]


class Diagram(NamedTuple):
    """A graph whose leaf `l` stands for `labels[l]`."""

    graph: Graph
    labels: Sequence[Any]
    notes: Mapping[int, str]

    def copy(self, onward: Callable[[Any], Node]) -> Node:
        """Its splits, which lead to the node of each label in place of its leaf."""
        return splits_leading_to(self.graph, map(onward, self.labels), self.notes)


class DiagramBuilder:
    """Makes one leaf for each label, so that a split with equal sides is seen to be none."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self._leaves: dict[Hashable, Node] = {}

    def leaf(self, label: Hashable, note: str | None = None) -> Node:
        """It keeps a note only if that is true of every way there."""
        if label not in self._leaves:
            self._leaves[label] = self._new_leaf(label)
        node = self._leaves[label]
        if note is not None:
            node.note = note if node.note in (None, note) else ""
        return node

    def diagram(self, root: Node) -> Diagram:
        graph, nodes = graph_of(root, self._n_columns)
        label_of = {leaf: label for label, leaf in self._leaves.items()}
        labels = [label_of[leaf] for leaf in nodes[graph.n_splits :]]
        return Diagram(graph, labels, by_node(node.note for node in nodes))

    def _new_leaf(self, label: Any) -> Node:
        return Node(classes=[len(self._leaves)])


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

    def own_rules(self, guard: Callable[[Leaf], Node]) -> Node:
        """The policy's splits, with each leaf's guard in its place. Equal leaves share one."""
        graph, leaves, notes = self._own
        for node, leaf in enumerate(leaves, graph.n_splits):
            self.leaf(leaf, notes.get(node, ""))
        guards = {leaf: guard(leaf) for leaf in dict.fromkeys(leaves)}
        return self._own.copy(guards.__getitem__)

    def policy(self, root: Node) -> TreePolicy:
        graph, _, notes = self.diagram(root)
        return replace(self._policy, graph=graph, notes=notes)

    def _new_leaf(self, label: Leaf) -> Node:
        if self._policy.schema.actions.is_regression:
            return Node(sums=[Sum(dict(terms), bias) for terms, bias in label])
        leaf = Node(classes=[int(k) for _, k in label])
        if (known := self._policy.graph.leaves.distributions) is not None:
            own, certain = self._own.labels, np.eye(known.shape[1])[leaf.classes[0]]
            leaf.distribution = list(known[own.index(label)] if label in own else certain)
        return leaf
