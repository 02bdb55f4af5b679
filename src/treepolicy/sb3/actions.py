"""A task's actions as a network sees them: classes counted from 0, and all in one flat array."""

from dataclasses import dataclass
from typing import Literal

from treepolicy.policy import Actions, Floats, Graph
from treepolicy.policy.editing import with_scaled_outputs
from treepolicy.policy.product import ProductGraph, separated

# A choice among so many classes, or so many numbers.
HeadShape = tuple[Literal["choice", "numbers"], int]


@dataclass(frozen=True)
class NetworkActions:
    """With `has_unit_range`, the network's -1 and 1 stand for the bounds of each number."""

    actions: Actions

    @property
    def shapes(self) -> list[HeadShape]:
        heads = self.actions.heads
        return [("numbers" if head.is_regression else "choice", len(head.names)) for head in heads]

    @property
    def is_mixed(self) -> bool:
        return len({kind for kind, _ in self.shapes}) > 1

    def from_network(self, trees: list[Graph], *, has_unit_range: bool) -> Graph:
        """The graph that decides the whole action, in the environment's units."""
        if has_unit_range:
            trees = self._rescaled(trees, *self.actions.unit_scales)
        return ProductGraph(trees, self.actions) if self._has_a_tree_a_head else trees[0]

    def for_network(self, graph: Graph, *, has_unit_range: bool) -> list[Graph]:
        trees = list(separated(graph, self.actions).graphs) if self._has_a_tree_a_head else [graph]
        centre, half = self.actions.unit_scales
        return self._rescaled(trees, -centre / half, 1 / half) if has_unit_range else trees

    @property
    def _has_a_tree_a_head(self) -> bool:
        return self.actions.is_composite and any(self.actions.is_choice)

    def _rescaled(self, trees: list[Graph], offset: Floats, factor: Floats) -> list[Graph]:
        slices = self.actions.slices if self._has_a_tree_a_head else [slice(None)]
        pairs = zip(trees, slices, strict=True)
        return [with_scaled_outputs(tree, factor[at], offset[at]) for tree, at in pairs]
