"""The splits of a DTSemNet, and the score that they give each leaf."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, set_linear
from treepolicy.learners.dtsemnet.settings import MAX_TREE_DEPTH, MAX_TREE_SPLITS
from treepolicy.policy import NO, YES, Graph, Ints, Leaves

# Up to here one matrix product is the fastest way to sum along paths; it grows with splits².
_MATRIX_UP_TO_SPLITS = 255


def balanced_topology(n_splits: int) -> Ints:
    """`children`, as in `Graph`, of the shallowest tree. Depth `d` has `2**d - 1` splits."""
    if not 1 <= n_splits <= MAX_TREE_SPLITS:
        raise InputError(
            f"A DTSemNet has 1 to {MAX_TREE_SPLITS:,} splits (depth 1 to {MAX_TREE_DEPTH})."
        )
    return np.arange(1, 2 * n_splits + 1).reshape(n_splits, 2)


class Router(nn.Module):
    """The path form: a leaf scores `-Σ |z|` over the ancestors that decide against it.

    The leaf that the tree reaches scores exactly 0. With `hidden` widths the linear layer is a
    product of several, which adds no expressive power but eases the training of deep trees.
    """

    ancestors: Tensor
    path_matrix: Tensor | None

    def __init__(self, n_features: int, topology: ArrayLike, hidden: Sequence[int] = ()) -> None:
        super().__init__()
        self.topology = np.array(topology, dtype=np.int64).reshape(-1, 2)
        self.n_splits, self.n_leaves = len(self.topology), len(self.topology) + 1
        widths = (n_features, *hidden, self.n_splits)
        self.layers = nn.Sequential(*itertools.starmap(nn.Linear, itertools.pairwise(widths)))

        ancestors = torch.from_numpy(_opposing_edges(self.topology))
        path_matrix = None
        if self.n_splits <= _MATRIX_UP_TO_SPLITS:
            counts = torch.zeros(2 * self.n_splits + 1, self.n_leaves).scatter_(0, ancestors.T, 1.0)
            path_matrix = counts[:-1]
        self.register_buffer("ancestors", ancestors, persistent=False)
        self.register_buffer("path_matrix", path_matrix, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Each split's value `z = w·x + b`, as (batch, splits)."""
        z: Tensor = self.layers(x)
        return z

    def scores(self, z: Tensor) -> Tensor:
        return -self._sum_along_paths(torch.cat([z, -z], dim=1).relu())

    def top_k(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The scores and the numbers of each row's `k` best leaves."""
        return self.scores(self(x)).topk(min(k, self.n_leaves), dim=1)

    def leaves(self, z: Tensor) -> Tensor:
        """Hard routing. Unlike an argmax of the scores, it sends a tie to the `no` side."""
        holds = z > 0
        return self._sum_along_paths(torch.cat([holds, ~holds], dim=1).to(z.dtype)).argmin(dim=1)

    def _sum_along_paths(self, edges: Tensor) -> Tensor:
        if self.path_matrix is not None:
            return edges @ self.path_matrix
        return nn.functional.pad(edges, (0, 1))[:, self.ancestors].sum(dim=2)

    def to_graph(self, leaves: Leaves) -> Graph:
        """The tree, with the linear layers multiplied out."""
        (weights, biases), *outer = (map(as_floats, layer.parameters()) for layer in self.layers)
        for outer_weights, outer_biases in outer:
            weights, biases = outer_weights @ weights, outer_weights @ biases + outer_biases
        return Graph(weights, -biases, self.topology, leaves)

    def set_splits(self, tree: Graph) -> None:
        """Only a router without `hidden` layers has one set of weights for given splits."""
        (layer,) = self.layers
        set_linear(layer, tree.weights, -tree.thresholds)


def _opposing_edges(topology: Ints) -> Ints:
    """For each leaf, the entries of `[z, -z, 0]` that count against it, padded with the last."""
    n_splits = len(topology)
    is_tree = sorted(topology.flat) == list(range(1, 2 * n_splits + 1))
    if n_splits == 0 or not is_tree or (topology <= np.arange(n_splits)[:, None]).any():
        raise InputError("A DTSemNet needs a tree with a split, no shared node, and parents first.")
    paths: dict[int, list[int]] = {0: []}
    for split, children in enumerate(topology.tolist()):
        path = paths.pop(split)
        paths[children[NO]] = [*path, split]
        paths[children[YES]] = [*path, n_splits + split]
    edges = np.full((n_splits + 1, max(map(len, paths.values()))), 2 * n_splits)
    for node, path in paths.items():
        edges[node - n_splits, : len(path)] = path
    return edges
