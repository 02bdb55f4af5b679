"""DTSemNet for classes, for numbers and under masks, each convertible to and from a graph."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, set_linear
from treepolicy.learners.dtsemnet.router import Router
from treepolicy.policy import ClassLeaves, Graph, LinearLeaves
from treepolicy.policy.editing import unfold
from treepolicy.policy.preferences import shorten_preferences

# The logit of a class without a leaf. Finite, so that its probability times its log is 0, not NaN.
MASKED = -1e9
# Between the logits of a leaf's first choice and the rest, at the start.
_LEAD = 4.0


class ClassificationNet(nn.Module):
    """A class's logit is the best score among its leaves. Leaves get classes in rotation."""

    leaf_classes: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        topology: ArrayLike,
        *,
        leaf_classes: ArrayLike | None = None,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.router = Router(n_features, topology, hidden)
        self.n_classes = n_classes
        if leaf_classes is None:
            check_enough_leaves(self.router.n_leaves, n_classes)
            leaf_classes = np.arange(self.router.n_leaves) % n_classes
        self.register_buffer("leaf_classes", torch.tensor(np.asarray(leaf_classes, np.int64)))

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

    def __init__(
        self, n_features: int, n_outputs: int, topology: ArrayLike, *, hidden: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.router = Router(n_features, topology, hidden)
        self.n_outputs = n_outputs
        self.maps = nn.Linear(n_features, self.router.n_leaves * n_outputs)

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


def as_tree(graph: Graph, max_splits: int) -> Graph:
    """A tree that acts as `graph` does. A lone leaf is doubled, since a network needs a split."""
    if graph.n_splits == 0:
        return Graph(np.eye(1, graph.n_columns), [0.0], [[1, 2]], graph.leaves.take([0, 0]))
    return unfold(graph, max_splits=max_splits)


def check_enough_leaves(n_leaves: int, n_classes: int) -> None:
    if n_leaves < n_classes:
        raise InputError(
            f"A tree with {n_leaves} leaves cannot choose among {n_classes} actions or classes. "
            f"Use a depth of at least {(n_classes - 1).bit_length()}, or {n_classes - 1} splits."
        )


class PreferenceNet(nn.Module):
    """For action masks: each leaf learns an order of preference among the actions.

    A `ClassificationNet` would answer a masked action with that of a nearby leaf, which no
    short list can say. Here the leaf that is reached decides alone, by its own logits.
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        topology: ArrayLike,
        *,
        leaf_classes: Sequence[int] | None = None,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.router = Router(n_features, topology, hidden)
        first = torch.tensor(leaf_classes or range(self.router.n_leaves)) % n_classes
        self.preferences = nn.Parameter(_LEAD * nn.functional.one_hot(first, n_classes).float())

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
