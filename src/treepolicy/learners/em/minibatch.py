"""Trains splits of any kind by Adam: first as stumps, then all together.

Each of the three mini-batch forms of EM turns `log μ` on a batch into a loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_floats, as_tensor, epoch_batches, seeded, take_step
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.growth import MIN_GAIN, STUMP, Stump, grow
from treepolicy.learners.em.leaves import LeafFitter
from treepolicy.learners.em.modules import SplitNet, linear_split, trainable
from treepolicy.learners.em.routing import log_reach, with_steepness
from treepolicy.learners.em.settings import EMSettings
from treepolicy.policy import Floats, Ints

MAX_SPLITS = 4_095


@dataclass(frozen=True)
class Trainer:
    batch: Batch
    fitter: LeafFitter
    settings: EMSettings
    make_split: Callable[[int], nn.Module]

    def train(
        self, children: Ints, splits: Floats, *, max_splits: int, max_depth: int, seed: int
    ) -> SplitNet:
        """Grow the tree of linear `splits` to the limits, then fine-tune all of it."""
        batch, settings = self.batch, self.settings
        if max_splits > MAX_SPLITS:
            raise InputError(
                f"The mini-batch optimisers train at most {MAX_SPLITS:,} splits. "
                "Lower depth or max_splits."
            )
        splits = with_steepness(children, splits, batch.x, batch.weights, settings.first_steepness)
        with seeded(seed):
            modules = [linear_split(len(split) - 1, split) for split in splits]
            net = SplitNet(
                *grow(
                    children,
                    modules,
                    SplitNet(children, modules).reached(batch),
                    self._propose if settings.greedy else self._propose_untrained,
                    max_splits=max_splits,
                    max_depth=max_depth,
                )
            )
            if net.splits:
                self._descend(net)
        return net

    def _descend(self, net: SplitNet) -> None:
        batch, settings = self.batch, self.settings
        x = as_tensor(batch.x[:, :-1])
        reach = log_reach(net.topology, net.values(batch.x[:, :-1]))[len(net.splits) :]
        mass = np.exp(reach) * batch.weights
        objective = OBJECTIVES[str(settings.optimiser)](batch, mass, self.fitter, settings)
        adam = torch.optim.Adam(net.parameters(), lr=settings.learning_rate, fused=True)
        adam.add_param_group({"params": objective.parameters(), "lr": settings.leaf_learning_rate})
        net.train()
        for epoch in range(settings.epochs):
            net.steepness = 1 + epoch * settings.steepness_step
            for rows in epoch_batches(len(batch), settings.batch_size):
                take_step(adam, objective(net.log_reach(x[rows]), batch.take(rows.numpy())))

    def _propose(self, rows: Ints) -> Stump[nn.Module] | None:
        """A stump trained on `rows`, or none if it does not beat a single leaf."""
        here, enough = self.batch.take(rows), MIN_GAIN * len(self.batch)
        if len(rows) < 2 or (unsplit := self.fitter.unsplit_loss(here)) <= enough:
            return None
        stump = SplitNet(STUMP, [self._new_split()])
        replace(self, batch=here)._descend(stump)
        reached = stump.reached(here)
        gain = unsplit - self.fitter.fit_hard(here, reached, 2)[1]
        return Stump(stump.splits[0], reached == 1, gain) if gain > enough else None

    def _propose_untrained(self, rows: Ints) -> Stump[nn.Module]:
        """Halves the rows and claims their number as its gain, so the tree grows balanced."""
        return Stump(self._new_split(), np.arange(len(rows)) % 2 == 0, len(rows))

    def _new_split(self) -> nn.Module:
        is_factory = callable(self.make_split) and not isinstance(self.make_split, nn.Module)
        split = self.make_split(self.batch.x.shape[1] - 1) if is_factory else None
        if not isinstance(split, nn.Module):
            raise InputError(
                "Each split needs a module of its own. Pass a function that takes the number of "
                "columns and returns a new torch module."
            )
        return split


class MovingAverage(nn.Module):
    """Closed-form leaves, from a moving average of their sufficient statistics."""

    def __init__(self, data: Batch, mass: Floats, fitter: LeafFitter, settings: EMSettings) -> None:
        super().__init__()
        self.fitter, self.rate, self.n_rows = fitter, settings.leaf_learning_rate, len(data)
        self.statistics = fitter.kind.statistics(data, mass)

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        kind = self.fitter.kind
        leaves = kind.maximise(self.statistics, batch.x.shape[1], self.fitter.ridge)
        joint = log_reach + as_tensor(leaves.log_likelihoods(batch))
        mass = _responsibilities(joint) * as_tensor(batch.weights)
        fresh = kind.statistics(batch, as_floats(mass)) * (self.n_rows / len(batch))
        self.statistics = self.statistics + self.rate * (fresh - self.statistics)
        return -(mass * log_reach).sum() / len(batch)


class LeafGradient(nn.Module):
    """An E-step, then one gradient step on the splits and the leaves together."""

    def __init__(self, data: Batch, mass: Floats, fitter: LeafFitter, settings: EMSettings) -> None:
        super().__init__()
        self.leaves = trainable(fitter.fit(data, mass))

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        joint = log_reach + self.leaves(as_tensor(batch.x), as_tensor(batch.targets))
        return -self.row_scores(joint) @ as_tensor(batch.weights) / len(batch)

    def row_scores(self, joint: Tensor) -> Tensor:
        return (_responsibilities(joint) * joint).sum(dim=0)


class Likelihood(LeafGradient):
    """No E-step: gradient steps on the log-likelihood itself."""

    def row_scores(self, joint: Tensor) -> Tensor:
        return joint.logsumexp(dim=0)


OBJECTIVES: dict[str, type[MovingAverage] | type[LeafGradient]] = {
    "moving_average": MovingAverage,
    "leaf_gradient": LeafGradient,
    "likelihood": Likelihood,
}


def _responsibilities(joint: Tensor) -> Tensor:
    return joint.detach().softmax(dim=0)
