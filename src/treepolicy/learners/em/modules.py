"""The soft tree as torch modules: any module as a split, and leaves that take gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, as_tensor, set_linear
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.fitted import EMTree
from treepolicy.learners.em.leaves import Categorical, LeafFitter, LeafModel
from treepolicy.learners.em.routing import hard_leaves, mass_under_nodes
from treepolicy.learners.standardising import Units
from treepolicy.policy import Floats, Graph, Ints
from treepolicy.policy.editing import drop_unvisited

ROWS_AT_ONCE = 1_024
# Smaller gradients count as zero: they would turn subnormal, and slow a CNN down tenfold.
LEAST_GRADIENT = 1e-20


def linear_split(n_columns: int, split: Floats | None = None) -> nn.Module:
    """A random linear split, or the one given as `[w, -t]`."""
    layer = nn.Linear(n_columns, 1)
    if split is not None:
        set_linear(layer, split[:-1], split[-1:])
    return layer


class SplitNet(nn.Module):
    """Split `i` says yes with probability `σ(steepness · splits[i](x))`."""

    def __init__(self, topology: Ints, splits: Sequence[nn.Module]) -> None:
        super().__init__()
        self.topology = topology
        self.splits = nn.ModuleList(splits)
        self.steepness = 1.0
        leaves_under = mass_under_nodes(topology, np.eye(len(topology) + 1))
        # (leaves, edges), with every `no` edge before the `yes` edges.
        self.edges_above = as_tensor(leaves_under[topology.T.ravel()].T)

    def forward(self, x: Tensor) -> Tensor:
        """Each split's value, as (splits, rows)."""
        values = [split(x) for split in self.splits]
        for value in values:
            if value.shape not in ((len(x),), (len(x), 1)):
                raise InputError(
                    f"A split must give one value for each row, but for {len(x)} rows it gave "
                    f"shape {tuple(value.shape)}. End it with a layer that has one output."
                )
        return torch.stack([value.flatten() for value in values]) if values else x.T[:0]

    def log_reach(self, x: Tensor) -> Tensor:
        """`log μ`, as (leaves, rows)."""
        log_odds = self.steepness * self(x)
        if log_odds.requires_grad:
            log_odds.register_hook(lambda slope: nn.functional.hardshrink(slope, LEAST_GRADIENT))
        return self.edges_above @ nn.functional.logsigmoid(torch.cat([-log_odds, log_odds]))

    @torch.no_grad()
    def values(self, x: Floats) -> Floats:
        self.eval()
        return as_floats(torch.cat([self(part) for part in as_tensor(x).split(ROWS_AT_ONCE)], 1))

    def reached(self, batch: Batch) -> Ints:
        return hard_leaves(self.topology, self.values(batch.x[:, :-1]) > 0)

    def linear_splits(self, width: int) -> Floats:
        """The log-odds as rows `[w, -t]`, if every split came from `linear_split`."""
        rows = [as_floats(nn.utils.parameters_to_vector(s.parameters())) for s in self.splits]
        return self.steepness * np.array(rows).reshape(-1, width)

    def to_tree(self, batch: Batch, fitter: LeafFitter, units: Units) -> EMTree:
        x, n_splits = batch.x[:, :-1], len(self.splits)
        values = self.values(x)
        reached = hard_leaves(self.topology, values > 0)
        leaves = fitter.fit_hard(batch, reached, n_splits + 1)[0].to_leaves()
        padded = np.pad(leaves.dense_weights(x.shape[1]), ((0, 0), (0, 0), (0, n_splits)))
        leaves = leaves.with_coefficients(padded, leaves.biases)
        picks_its_value = np.eye(n_splits, x.shape[1] + n_splits, k=x.shape[1])
        graph = Graph(picks_its_value, np.zeros(n_splits), self.topology, leaves)
        graph = units.to_raw_outputs(drop_unvisited(graph, np.hstack([x, values.T])))
        return EMTree(graph, np.full(graph.n_splits, self.steepness), Encoder(self, units))


@dataclass(frozen=True)
class Encoder:
    """Standardises rows, and appends each split's value."""

    net: SplitNet
    units: Units

    def __call__(self, x: Floats) -> Floats:
        standard = self.units.columns(x)
        return np.hstack([standard, self.net.values(standard).T])


class CategoricalLeaves(nn.Module):
    """`π = softmax(logits)`."""

    def __init__(self, distributions: Floats) -> None:
        super().__init__()
        self.logits = nn.Parameter(as_tensor(np.log(distributions)))

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return self.logits.log_softmax(dim=1) @ targets.T


class GaussianLeaves(nn.Module):
    def __init__(self, maps: Floats, variance: float) -> None:
        super().__init__()
        self.maps = nn.Parameter(as_tensor(maps))
        self.log_variance = nn.Parameter(torch.tensor(variance).log())

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        squares = (self.maps @ x.T - targets.T).square()
        return -0.5 * (squares / self.log_variance.exp() + self.log_variance).sum(dim=1)


def trainable(leaves: LeafModel) -> nn.Module:
    """A module from `(x, targets)` to log-likelihoods of shape (leaves, rows), up to a constant."""
    if isinstance(leaves, Categorical):
        return CategoricalLeaves(leaves.distributions)
    return GaussianLeaves(leaves.maps, leaves.variance)
