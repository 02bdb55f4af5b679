"""A DTSemNet for action masks: each leaf learns an order of preference among the actions."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from treepolicy.learners.descent import as_floats
from treepolicy.learners.dtsemnet.network import MASKED
from treepolicy.learners.dtsemnet.router import Router
from treepolicy.policy import ClassLeaves, Graph
from treepolicy.policy.preferences import shorten_preferences

# Between the logits of a leaf's first choice and the rest, at the start.
_LEAD = 4.0


class PreferenceNet(nn.Module):
    """A `ClassificationNet` would answer a masked action with that of a nearby leaf, which no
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
        assert isinstance(tree.leaves, ClassLeaves)
        self.router.set_splits(tree.weights, tree.thresholds)
        ranks = tree.leaves.orders(self.preferences.shape[1]).argsort(axis=1)
        self.preferences.copy_(torch.as_tensor(-_LEAD * ranks))
