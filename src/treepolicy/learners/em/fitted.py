"""A trained EM tree, which predicts along one path or from all its leaves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.learners.em.routing import log_reach
from treepolicy.learners.standardising import Flags, Units
from treepolicy.policy import Floats, Graph


@dataclass(frozen=True)
class EMTree:
    """`skeleton` routes rows, and `steepness[i]` turns its split's margin into log-odds.

    If the splits are torch modules, `encode` appends each module's value to the standardised
    row, and each split of the skeleton reads one of those values.
    """

    skeleton: Graph
    steepness: Floats
    encode: Callable[[Floats], Floats] | None = None

    @classmethod
    def of_linear(cls, standard: Graph, units: Units) -> "EMTree":
        """From a graph on standardised rows whose splits give log-odds."""
        standard = standard.replace(weights=standard.weights * units.varies)
        raw = units.to_raw(standard)
        raw_lengths = np.linalg.norm(raw.weights * units.x_scale, axis=1)
        return cls(raw, np.linalg.norm(standard.weights, axis=1) / raw_lengths)

    @property
    def graph(self) -> Graph:
        """The rules, in the units of the data."""
        self.check_has_rules()
        return self.skeleton

    def check_has_rules(self) -> None:
        if self.encode is not None:
            raise UnsupportedError(
                "This tree's splits are torch modules, which cannot be written as rules of the "
                "form w·x > t, so it cannot be exported. Fit it with linear splits to export it."
            )

    def columns(self, x: Floats) -> Floats:
        """What the skeleton reads."""
        return x if self.encode is None else self.encode(x)

    def paths(self, x: Floats) -> Flags:
        """Whether each row passes through each node, as (rows, nodes)."""
        visited = np.zeros((len(x), self.skeleton.n_nodes), dtype=bool)
        for node, rows in enumerate(self.skeleton.rows_at_nodes(self.columns(x))):
            visited[rows, node] = True
        return visited

    def mixture(self, x: Floats, *, all_leaves: bool) -> Floats:
        """Class probabilities or outputs: of the leaf reached, or of all leaves weighted by `μ`."""
        graph, x = self.skeleton, self.columns(x)
        if (distributions := graph.leaves.distributions) is not None:
            return (
                self._shares(x).T @ distributions if all_leaves else distributions[graph.route(x)]
            )
        if not all_leaves:
            return graph.rows(x)
        total = np.zeros((len(x), graph.leaf_biases.shape[1]))
        for share, weights, bias in zip(
            self._shares(x), graph.leaf_weights, graph.leaf_biases, strict=True
        ):
            total += share[:, None] * (x @ weights.T + bias)
        return total

    def _shares(self, x: Floats) -> Floats:
        graph = self.skeleton
        log_odds = self.steepness[:, None] * (graph.weights @ x.T - graph.thresholds[:, None])
        shares: Floats = np.exp(log_reach(graph.children, log_odds)[graph.n_splits :])
        return shares
