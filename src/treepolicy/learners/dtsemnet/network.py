"""DTSemNet for classes, for numbers and under masks, each convertible to and from a graph."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, set_linear
from treepolicy.learners.settings import MAX_TREE_DEPTH, MAX_TREE_SPLITS
from treepolicy.policy import NO, YES, ClassLeaves, Graph, Ints, Leaves, LinearLeaves
from treepolicy.policy.editing import unfold
from treepolicy.policy.preferences import shorten_preferences

# Up to here one matrix product is the fastest way to sum along paths; it grows with splits².
_MATRIX_UP_TO_SPLITS = 255

# The logit of a class without a leaf. Finite, so that its probability times its log is 0, not NaN.
MASKED = -1e9
# Between the logits of a leaf's first choice and the rest, at the start.
_LEAD = 4.0


def as_tree(graph: Graph, max_splits: int) -> Graph:
    """A tree that acts as `graph` does. A lone leaf is doubled, since a network needs a split."""
    if graph.n_splits == 0:
        return Graph(np.eye(1, graph.n_columns), [0.0], [[1, 2]], graph.leaves.take([0, 0]))
    return unfold(graph, max_splits=max_splits)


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
        n_splits = len(self.topology)
        self.n_features, self.n_leaves = n_features, n_splits + 1
        widths = (n_features, *hidden, n_splits)
        self.layers = nn.Sequential(*itertools.starmap(nn.Linear, itertools.pairwise(widths)))

        ancestors = torch.from_numpy(_opposing_edges(self.topology))
        path_matrix = None
        if n_splits <= _MATRIX_UP_TO_SPLITS:
            counts = torch.zeros(2 * n_splits + 1, self.n_leaves).scatter_(0, ancestors.T, 1.0)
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


class ClassificationNet(nn.Module):
    """A class's logit is the best score among its leaves. `classes` default to a rotation."""

    leaf_classes: Tensor

    def __init__(self, router: Router, n_classes: int, classes: ArrayLike | None = None) -> None:
        super().__init__()
        self.router, self.n_classes = router, n_classes
        if classes is None:
            if router.n_leaves < n_classes:
                raise InputError(
                    f"A tree with {router.n_leaves} leaves cannot choose among {n_classes} actions "
                    f"or classes. Use a depth of at least {(n_classes - 1).bit_length()}, or "
                    f"{n_classes - 1} splits."
                )
            classes = np.arange(router.n_leaves) % n_classes
        self.register_buffer("leaf_classes", torch.tensor(np.asarray(classes, np.int64)))

    def forward(self, x: Tensor) -> Tensor:
        scores = self.router.scores(self.router(x))
        logits = scores.new_full((len(x), self.n_classes), MASKED)
        return logits.scatter_reduce(1, self.leaf_classes.expand_as(scores), scores, "amax")

    def predict(self, x: Tensor) -> Tensor:
        return self.leaf_classes[self.router.leaves(self.router(x))]

    def to_graph(self) -> Graph:
        return self.router.to_graph(ClassLeaves(self.leaf_classes.cpu().numpy()))

    def set_graph(self, tree: Graph) -> None:
        """Take the numbers of a tree with this network's topology and classes."""
        self.router.set_splits(tree)


class RegressionNet(nn.Module):
    """An affine map in each leaf."""

    def __init__(self, router: Router, n_outputs: int) -> None:
        super().__init__()
        self.router, self.n_outputs = router, n_outputs
        self.maps = nn.Linear(router.n_features, router.n_leaves * n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        """Straight-through: the reached leaf's output, with the gradient of the softmax."""
        return self.mix(x, self.hard_shares(x))

    def mix(self, x: Tensor, shares: Tensor) -> Tensor:
        """The leaves' outputs, weighted by `shares` of shape (batch, leaves)."""
        return (self.leaf_outputs(x) * shares.unsqueeze(1)).sum(dim=2)

    def leaf_outputs(self, x: Tensor) -> Tensor:
        """Every leaf's output, as (batch, outputs, leaves)."""
        outputs: Tensor = self.maps(x).view(len(x), self.n_outputs, -1)
        return outputs

    def hard_shares(self, x: Tensor) -> Tensor:
        z: Tensor = self.router(x)
        hard = nn.functional.one_hot(self.router.leaves(z), self.router.n_leaves).to(z.dtype)
        if not z.requires_grad:
            return hard
        soft = self.router.scores(z).softmax(dim=1)
        return hard + (soft - soft.detach())

    def top_k_shares(self, x: Tensor, k: int, temperature: float) -> Tensor:
        """A softmax over the `k` best leaves (Panda, Genest and Easwaran, 2026)."""
        scores, leaves = self.router.top_k(x, k)
        shares = scores.new_zeros(len(x), self.router.n_leaves)
        return shares.scatter(1, leaves, (scores / temperature).softmax(dim=1))

    def to_graph(self) -> Graph:
        shape = (self.n_outputs, self.router.n_leaves)
        weights = as_floats(self.maps.weight).reshape(*shape, -1).transpose(1, 0, 2)
        biases = as_floats(self.maps.bias).reshape(shape).T
        return self.router.to_graph(LinearLeaves(weights, biases))

    def set_graph(self, tree: Graph) -> None:
        """Take the numbers of a tree with this network's topology."""
        self.router.set_splits(tree)
        set_linear(self.maps, tree.leaf_weights.transpose(1, 0, 2), tree.leaf_biases.T)


class PreferenceNet(nn.Module):
    """For action masks: each leaf learns an order of preference among the actions.

    A `ClassificationNet` would answer a masked action with that of a nearby leaf, which no
    short list can say. Here the leaf that is reached decides alone, by its own logits.
    """

    def __init__(self, router: Router, n_classes: int, first: Sequence[int] | None = None) -> None:
        """`first` holds the class that each leaf prefers at the start."""
        super().__init__()
        self.router = router
        lead = torch.tensor(first or range(router.n_leaves)) % n_classes
        self.preferences = nn.Parameter(_LEAD * nn.functional.one_hot(lead, n_classes).float())

    def forward(self, x: Tensor) -> Tensor:
        """The logits of the leaf that each row reaches."""
        return self.preferences[self.router.leaves(self.router(x))]

    def log_probabilities(self, x: Tensor, allowed: Tensor) -> Tensor:
        """A leaf is drawn by its score, and then an allowed action by the leaf's logits."""
        leaves = self.router.scores(self.router(x)).log_softmax(dim=1)
        actions = torch.where(allowed[:, None], self.preferences, MASKED).log_softmax(dim=2)
        return (leaves[:, :, None] + actions).logsumexp(dim=1)

    def to_graph(self) -> Graph:
        orders = (-as_floats(self.preferences)).argsort(axis=1, kind="stable")
        return shorten_preferences(self.router.to_graph(ClassLeaves.ranked(orders.tolist())))

    @torch.no_grad()
    def set_graph(self, tree: Graph) -> None:
        """Take the splits and the orders of a tree with this network's topology."""
        self.router.set_splits(tree)
        ranks = tree.leaf_orders(self.preferences.shape[1]).argsort(axis=1)
        self.preferences.copy_(torch.as_tensor(-_LEAD * ranks))


DTSemNet = ClassificationNet | RegressionNet | PreferenceNet
