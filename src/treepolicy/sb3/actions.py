"""A task's actions as a network sees them: classes counted from 0, and all in one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from treepolicy.environments.members import Space
from treepolicy.policy import Actions, Floats, Graph, LinearLeaves, MultiActions
from treepolicy.policy.product import ProductGraph, separated
from treepolicy.sb3.heads import HeadShape


@dataclass(frozen=True)
class NetworkActions:
    """Beside a choice, numbers run from -1 to 1. Only PPO and A2C can learn such mixed actions,
    and they begin with a mean of 0 and a deviation of 1, whatever the bounds.
    """

    actions: Actions

    @cached_property
    def is_mixed(self) -> bool:
        return any(self.actions.is_choice) and not all(self.actions.is_choice)

    @property
    def shapes(self) -> list[HeadShape]:
        return [
            ("numbers" if head.is_regression else "choice", len(head.names))
            for head in self.actions.heads
        ]

    def space(self, own: Space) -> Space:
        """`own` is the environment's."""
        actions = self.actions
        if not isinstance(actions, MultiActions):
            return own if actions.is_regression else spaces.Discrete(len(actions.names))
        if all(actions.is_choice):
            return spaces.MultiDiscrete([size for _, size in self.shapes])
        (centre, half), bounds = self._scales, actions.counted_from_zero().bounds
        low, high = (((bound - centre) / half).astype(np.float32) for bound in bounds)
        return spaces.Box(low, high)

    def decode(self, rows: Any) -> Any:
        """The environment's actions for a batch of the network's."""
        if isinstance(self.actions, MultiActions):
            return self._clipping.decode(self._outputs(rows))
        return rows if self.actions.is_regression else self.actions.decode(rows)

    def decode_one(self, row: Any) -> Any:
        if isinstance(self.actions, MultiActions):
            return self._clipping.decode_one(self._outputs(row))
        return row if self.actions.is_regression else self.actions.decode_one(row)

    def from_network(self, trees: list[Graph]) -> Graph:
        """The graph that decides the whole action, in the environment's units."""
        if not self._has_a_tree_a_head:
            return trees[0]
        return ProductGraph(self._rescaled(trees, *self._scales), self.actions)

    def for_network(self, graph: Graph) -> list[Graph]:
        if not self._has_a_tree_a_head:
            return [graph]
        centre, half = self._scales
        return self._rescaled(separated(graph, self.actions).graphs, -centre / half, 1 / half)

    @property
    def _has_a_tree_a_head(self) -> bool:
        return isinstance(self.actions, MultiActions) and any(self.actions.is_choice)

    def _rescaled(self, graphs: Sequence[Graph], offset: Floats, factor: Floats) -> list[Graph]:
        def rescaled(graph: Graph, outputs: slice) -> Graph:
            if not isinstance(leaves := graph.leaves, LinearLeaves):
                return graph
            weights = factor[outputs, None] * leaves.weights
            biases = offset[outputs] + factor[outputs] * leaves.biases
            return graph.replace(leaves=LinearLeaves(weights, biases))

        return list(map(rescaled, graphs, self.actions.slices))

    def _outputs(self, rows: Any) -> Floats:
        centre, half = self._scales
        return np.asarray(centre + half * rows)

    @cached_property
    def _clipping(self) -> Actions:
        """An algorithm that squashes has done so already."""
        return self.actions.with_rule("clip")

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        """What a leaf's output is at a network output of 0, and its change from there to 1."""
        assert isinstance(self.actions, MultiActions)
        low, high = self.actions.bounds
        is_scaled = self.is_mixed & ~self.actions.is_choice
        half = np.where(is_scaled & (high > low), (high - low) / 2, 1.0)
        return np.where(is_scaled, (low + high) / 2, 0.0), half
