"""Annealed EM on linear splits: for one stump, and for a whole tree."""

from dataclasses import dataclass, replace

import numpy as np

from treepolicy.graph import Floats, Ints
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.growth import Stump
from treepolicy.learners.em.leaves import LeafFitter, LinearGaussian
from treepolicy.learners.em.newton import SoftTree, e_step, m_step
from treepolicy.learners.em.routing import hard_reach, spreads
from treepolicy.learners.em.settings import EMSettings

STUMP = np.array([[1, 2]])
# A stump must save this much loss for each row of the whole data; less is rounding error.
MIN_GAIN = 1e-6
# Even a stump gets this many leaves' worth of rows.
MIN_SAMPLED_LEAVES = 3


@dataclass(frozen=True)
class Annealer:
    batch: Batch
    fitter: LeafFitter
    settings: EMSettings
    rng: np.random.Generator

    def reached(self, children: Ints, splits: Floats) -> Ints:
        return hard_reach(children, splits @ self.batch.x.T > 0)[len(children) :].argmax(axis=0)

    def hard_loss(self, children: Ints, splits: Floats) -> float:
        reached = self.reached(children, splits)
        return self.fitter.fit_hard(self.batch, reached, len(children) + 1)[1]

    def anneal(self, children: Ints, splits: Floats, iterations: int) -> Floats:
        """The splits after `iterations` of EM, each steeper than the last."""
        settings = self.settings
        size = settings.rows_per_leaf * max(len(children) + 1, MIN_SAMPLED_LEAVES)
        leaves = None
        for steepness in np.geomspace(
            settings.first_steepness, settings.last_steepness, iterations
        ):
            batch = self.batch.sample(size, self.rng)
            factor = steepness / spreads(children, splits @ batch.x.T, batch.weights)
            splits = splits * factor[:, None]
            if leaves is None:
                reached = hard_reach(children, splits @ batch.x.T > 0)[len(children) :]
                leaves = self.fitter.fit(batch, reached * batch.weights)
            tree = SoftTree(children, splits, leaves)
            tree = m_step(tree, batch, e_step(tree, batch)[0], self.fitter, settings.split_ridge)
            splits, leaves = tree.splits, tree.leaves
        return splits

    def propose(self, rows: Ints) -> Stump[Floats] | None:
        """The best of a few stumps on `rows`, or none if they do not beat a single leaf."""
        if len(rows) < 2:
            return None
        here = self.batch.take(rows)
        size = self.settings.rows_per_leaf * MIN_SAMPLED_LEAVES
        local = replace(self, batch=here.sample(size, self.rng))
        unsplit = self.fitter.fit_hard(local.batch, np.zeros(len(local.batch), np.int64), 1)[1]
        enough = MIN_GAIN * len(self.batch)
        if unsplit <= enough:
            return None
        candidates = [
            local.anneal(STUMP, guess[None], self.settings.stump_iterations)
            for guess in local._guesses()
        ]
        losses = [local.hard_loss(STUMP, candidate) for candidate in candidates]
        (split,), gain = candidates[int(np.argmin(losses))], unsplit - min(losses)
        holds = here.x @ split > 0
        return Stump(split, holds, gain) if gain > enough and 0 < holds.sum() < len(rows) else None

    def _guesses(self) -> Floats:
        """Splits through the mean: by turns along a linear fit of the targets, and at random."""
        batch, count = self.batch, self.settings.restarts
        moments = LinearGaussian.statistics(batch, batch.weights[None])
        (slopes,) = LinearGaussian.maximise(moments, batch.x.shape[1], ridge=1.0).maps
        mean = np.average(batch.x, axis=0, weights=batch.weights)
        deviation = batch.x.std(axis=0)
        guesses = self.rng.normal(size=(count, len(mean))) * (deviation > 1e-9) / (deviation + 0.05)
        guesses[::2] = self.rng.normal(size=(len(guesses[::2]), len(slopes))) @ slopes
        guesses[:, -1] -= guesses @ mean
        return guesses
