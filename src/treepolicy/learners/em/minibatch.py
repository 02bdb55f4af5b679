"""Trains splits of any kind by Adam: first as stumps, then all together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from treepolicy.errors import InputError
from treepolicy.learners.descent import as_tensor, epoch_batches, seeded, take_step
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.growth import MIN_GAIN, STUMP, Stump, grow
from treepolicy.learners.em.leaves import LeafFitter
from treepolicy.learners.em.modules import SplitNet, linear_split
from treepolicy.learners.em.optimisers import OBJECTIVES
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
