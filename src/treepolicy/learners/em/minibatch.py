"""Splits that are any torch module, trained by Adam: first as stumps, then all together.

Each of the three mini-batch forms of EM turns `log μ` on a batch into a loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, as_tensor, epoch_batches, seeded, take_step
from treepolicy.learners.em import structure
from treepolicy.learners.em.structure import STUMP, Batch, Categorical, Stump
from treepolicy.learners.settings import EMSettings
from treepolicy.policy import Floats, Ints

MAX_SPLITS = 4_095
ROWS_AT_ONCE = 1_024
# Smaller gradients count as zero: they would turn subnormal, and slow a CNN down tenfold.
LEAST_GRADIENT = 1e-20


class SplitNet(nn.Module):
    """Split `i` says yes with probability `σ(steepness · splits[i](x))`."""

    def __init__(self, topology: Ints, splits: Sequence[nn.Module]) -> None:
        super().__init__()
        self.topology, self.splits, self.steepness = topology, nn.ModuleList(splits), 1.0
        leaves_under = structure.mass_under_nodes(topology, np.eye(len(topology) + 1))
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
        return structure.leaves_reached(self.topology, self.values(batch.x[:, :-1]) > 0)

    def linear_splits(self, width: int) -> Floats:
        """The log-odds as rows `[w, -t]`, if every split is one linear layer."""
        rows = [as_floats(nn.utils.parameters_to_vector(s.parameters())) for s in self.splits]
        return self.steepness * np.array(rows).reshape(-1, width)


class MovingAverage(nn.Module):
    """Closed-form leaves, from a moving average of their sufficient statistics."""

    def __init__(self, data: Batch, mass: Floats, rate: float) -> None:
        super().__init__()
        self.statistics, self.rate, self.n_rows = data.statistics(mass), rate, len(data)

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        joint = log_reach + as_tensor(batch.leaves_from(self.statistics).log_likelihoods(batch))
        mass = joint.detach().softmax(dim=0) * as_tensor(batch.weights)
        fresh = batch.statistics(as_floats(mass)) * (self.n_rows / len(batch))
        self.statistics = self.statistics + self.rate * (fresh - self.statistics)
        return -(mass * log_reach).sum() / len(batch)


class LeafGradient(nn.Module):
    """One gradient step on the splits and the leaves together: after an E-step, or without one on
    the log-likelihood itself. A class leaf is `π = softmax(logits)`.
    """

    def __init__(self, data: Batch, mass: Floats, *, has_e_step: bool) -> None:
        super().__init__()
        leaves, self.has_e_step = data.soft_leaves(mass), has_e_step
        if isinstance(leaves, Categorical):
            self.logits = nn.Parameter(as_tensor(np.log(leaves.distributions)))
        else:
            self.maps = nn.Parameter(as_tensor(leaves.maps))
            self.log_variance = nn.Parameter(torch.tensor(leaves.variance).log())

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        joint = log_reach + self._log_likelihoods(as_tensor(batch.x), as_tensor(batch.targets))
        if self.has_e_step:
            scores = (joint.detach().softmax(dim=0) * joint).sum(dim=0)
        else:
            scores = joint.logsumexp(dim=0)
        return -scores @ as_tensor(batch.weights) / len(batch)

    def _log_likelihoods(self, x: Tensor, targets: Tensor) -> Tensor:
        """As (leaves, rows), up to a constant."""
        if hasattr(self, "logits"):
            return self.logits.log_softmax(dim=1) @ targets.T
        squares = (self.maps @ x.T - targets.T).square()
        return -0.5 * (squares / self.log_variance.exp() + self.log_variance).sum(dim=1)


@dataclass(frozen=True)
class Trainer:
    """Without `make_split`, a split is one linear layer."""

    batch: Batch
    settings: EMSettings
    make_split: Callable[[int], nn.Module] | None
    seed: int

    def train(self, children: Ints, splits: Floats, max_splits: int, max_depth: int) -> SplitNet:
        """Grow the tree of linear `splits` to the limits, then fine-tune all of it."""
        batch, settings = self.batch, self.settings
        if max_splits > MAX_SPLITS:
            raise InputError(
                f"The mini-batch optimisers train at most {MAX_SPLITS:,} splits. "
                "Lower depth or max_splits."
            )
        splits = structure.with_steepness(children, splits, batch, settings.first_steepness)
        propose = self._propose if settings.greedy else self._propose_untrained
        with seeded(self.seed):
            layers = [nn.Linear(len(split) - 1, 1) for split in splits]
            for layer, split in zip(layers, splits, strict=True):
                nn.utils.vector_to_parameters(as_tensor(split), layer.parameters())
            reached = SplitNet(children, layers).reached(batch)
            grown = structure.grow(children, layers, reached, propose, max_splits, max_depth)
            if (net := SplitNet(*grown)).splits:
                self._descend(net, batch)
        return net

    def _descend(self, net: SplitNet, batch: Batch) -> None:
        settings, x = self.settings, as_tensor(batch.x[:, :-1])
        log_reach = structure.log_reach(net.topology, net.values(batch.x[:, :-1]))
        mass = np.exp(log_reach) * batch.weights
        objective: nn.Module
        if settings.optimiser in (None, "moving_average"):
            objective = MovingAverage(batch, mass, settings.leaf_learning_rate)
        else:
            objective = LeafGradient(batch, mass, has_e_step=settings.optimiser == "leaf_gradient")
        adam = torch.optim.Adam(net.parameters(), lr=settings.learning_rate, fused=True)
        adam.add_param_group({"params": objective.parameters(), "lr": settings.leaf_learning_rate})
        net.train()
        for epoch in range(settings.epochs):
            net.steepness = 1 + epoch * settings.steepness_step
            for rows in epoch_batches(len(batch), settings.batch_size):
                take_step(adam, objective(net.log_reach(x[rows]), batch.take(rows.numpy())))

    def _propose(self, rows: Ints) -> Stump | None:
        """A stump trained on `rows`, or none if it does not beat a single leaf."""
        here, enough = self.batch.take(rows), structure.MIN_GAIN * len(self.batch)
        if len(rows) < 2 or (unsplit := here.unsplit_loss()) <= enough:
            return None
        stump = SplitNet(STUMP, [self._new_split()])
        self._descend(stump, here)
        reached = stump.reached(here)
        gain = unsplit - here.hard_leaves(reached, 2).loss
        return Stump(stump.splits[0], reached == 1, gain) if gain > enough else None

    def _propose_untrained(self, rows: Ints) -> Stump:
        """Halves the rows and claims their number as its gain, so the tree grows balanced."""
        return Stump(self._new_split(), np.arange(len(rows)) % 2 == 0, len(rows))

    def _new_split(self) -> nn.Module:
        make, n_columns = self.make_split, self.batch.x.shape[1] - 1
        if make is None:
            return nn.Linear(n_columns, 1)
        split = make(n_columns) if callable(make) and not isinstance(make, nn.Module) else None
        if not isinstance(split, nn.Module):
            raise InputError(
                "Each split needs a module of its own. Pass a function that takes the number of "
                "columns and returns a new torch module."
            )
        return split
