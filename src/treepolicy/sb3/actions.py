"""A task's actions as a network sees them: classes counted from 0, and all in one flat array."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from treepolicy.environments.spaces import Space
from treepolicy.policy import Actions, Floats, Graph
from treepolicy.policy.editing import with_scaled_outputs
from treepolicy.policy.product import ProductGraph, separated

# A choice among so many classes, or so many numbers.
HeadShape = tuple[Literal["choice", "numbers"], int]


@dataclass(frozen=True)
class NetworkActions:
    """Numbers are in the environment's units here. `UnitFree` may rescale them further."""

    actions: Actions

    @property
    def shapes(self) -> list[HeadShape]:
        heads = self.actions.heads
        return [("numbers" if head.is_regression else "choice", len(head.names)) for head in heads]

    @property
    def is_mixed(self) -> bool:
        return len({kind for kind, _ in self.shapes}) > 1

    def space(self, own: Space) -> Space:
        """`own` is the environment's."""
        actions, sizes = self.actions, [size for _, size in self.shapes]
        if all(actions.is_choice):
            is_one = not actions.is_composite
            return spaces.Discrete(sizes[0]) if is_one else spaces.MultiDiscrete(sizes)
        if isinstance(own, spaces.Box) and own.dtype in (np.float32, np.float64):
            return own
        # Floats even for whole numbers: SB3 would truncate what it draws and stores.
        return spaces.Box(*actions.counted_from_zero().bounds, dtype=np.float64)

    def decode(self, rows: Any) -> Any:
        """The environment's actions for a batch of the network's."""
        return self._clipping.decode_rows(np.reshape(rows, (-1, self.actions.size)).astype(float))

    def decode_one(self, row: Any) -> Any:
        return self._clipping.decode_one(row.ravel().tolist() if np.ndim(row) else row)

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

    @cached_property
    def _clipping(self) -> Actions:
        """An algorithm that squashes has done so already."""
        return self.actions.with_rule("clip")
