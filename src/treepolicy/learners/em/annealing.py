"""Trains linear splits by annealed Newton steps: first as stumps, then all together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.growth import MIN_GAIN, STUMP, Stump, grow
from treepolicy.learners.em.leaves import LeafFitter, LinearGaussian
from treepolicy.learners.em.newton import SoftTree, e_step, m_step, polish_step
from treepolicy.learners.em.routing import hard_leaves, hard_reach, with_steepness
from treepolicy.learners.em.settings import EMSettings
from treepolicy.policy import Floats, Ints

# Small trees are cheap, so they are sampled as if they had this many leaves.
MIN_SAMPLED_LEAVES = 8
# The most (leaf, row) pairs in one iteration, which bounds memory.
MAX_PAIRS = 2**23


@dataclass(frozen=True)
class Annealer:
    batch: Batch
    fitter: LeafFitter
    settings: EMSettings
    rng: np.random.Generator

    def train(
        self, children: Ints, splits: Floats, *, max_splits: int, max_depth: int
    ) -> tuple[Ints, Floats]:
        """Grow the tree, and fine-tune all of it each time that its leaves have doubled."""
        is_finished = False
        while not is_finished:
            children, grown = grow(
                children,
                list(splits),
                self.reached(children, splits),
                self._propose,
                max_splits=min(2 * len(splits) + 1, max_splits),
                max_depth=max_depth,
            )
            if not grown:
                return children, splits
            is_finished = len(grown) in (len(splits), max_splits)
            splits = self._fine_tune(children, np.array(grown), effort=1 if is_finished else 0.5)
        return children, self._steepened(children, splits, self.settings.last_steepness)

    def reached(self, children: Ints, splits: Floats) -> Ints:
        pieces = np.array_split(self.batch.x, 1 + len(self.batch) * len(splits) // MAX_PAIRS)
        return np.concatenate([hard_leaves(children, splits @ x.T > 0) for x in pieces])

    def _hard_loss(self, children: Ints, splits: Floats) -> float:
        reached = self.reached(children, splits)
        return self.fitter.fit_hard(self.batch, reached, len(children) + 1)[1]

    def _fine_tune(self, children: Ints, splits: Floats, effort: float) -> Floats:
        """EM, then polishing. Each is kept only if the hard tree gains by it."""
        loss = self._hard_loss(children, splits)
        for improve in (self._anneal, self._polish):
            candidate = improve(children, splits, effort)
            if (candidate_loss := self._hard_loss(children, candidate)) < loss:
                splits, loss = candidate, candidate_loss
        return splits

    def _anneal(self, children: Ints, splits: Floats, effort: float) -> Floats:
        settings, leaves = self.settings, None
        iterations = round(effort * settings.iterations)
        for batch, steepness in self._schedule(len(splits), settings.first_steepness, iterations):
            splits = with_steepness(children, splits, batch.x, batch.weights, steepness)
            if leaves is None:
                at_leaves = hard_reach(children, splits @ batch.x.T > 0)[len(splits) :]
                leaves = self.fitter.fit(batch, at_leaves * batch.weights)
            tree = SoftTree(children, splits, leaves)
            tree = m_step(tree, batch, e_step(tree, batch)[0], self.fitter, settings.split_ridge)
            splits, leaves = tree.splits, tree.leaves
        return splits

    def _polish(self, children: Ints, splits: Floats, effort: float) -> Floats:
        settings = self.settings
        iterations = round(effort * settings.polish_iterations)
        first = min(2 * settings.first_steepness, settings.last_steepness)
        for batch, steepness in self._schedule(len(splits), first, iterations):
            splits = with_steepness(children, splits, batch.x, batch.weights, steepness)
            splits = polish_step(children, splits, batch, self.fitter, settings.split_ridge)
        return splits

    def _schedule(self, n_splits: int, first: float, count: int) -> Iterator[tuple[Batch, float]]:
        """Each iteration's rows and steepness. A steeper split has fewer rows near it to learn
        from, so the sample grows as well.
        """
        most = self._sample_size(n_splits)
        for size, steepness in np.geomspace(
            (most / 4, first), (most, self.settings.last_steepness), count
        ):
            yield self.batch.sample(int(np.ceil(size)), self.rng), steepness

    def _sample_size(self, n_splits: int) -> int:
        wanted = self.settings.rows_per_leaf * max(n_splits + 1, MIN_SAMPLED_LEAVES)
        return min(wanted, MAX_PAIRS // (n_splits + 1))

    def _steepened(self, children: Ints, splits: Floats, steepness: float) -> Floats:
        batch = self.batch.sample(self._sample_size(len(splits)), self.rng)
        return with_steepness(children, splits, batch.x, batch.weights, steepness)

    def _propose(self, rows: Ints) -> Stump[Floats] | None:
        """The best of a few stumps on `rows`, or none if they do not beat a single leaf."""
        if len(rows) < 2:
            return None
        here = self.batch.take(rows)
        local = replace(self, batch=here.sample(3 * self.settings.rows_per_leaf // 2, self.rng))
        unsplit, enough = self.fitter.unsplit_loss(local.batch), MIN_GAIN * len(self.batch)
        if unsplit <= enough:
            return None
        initial = local._initial_splits()[:, None]
        # The initial splits compete too: on noisy targets EM can settle on one that parts no rows.
        candidates = [*(local._anneal(STUMP, split, 0.5) for split in initial), *initial]
        losses = [local._hard_loss(STUMP, candidate) for candidate in candidates]
        (split,), gain = candidates[int(np.argmin(losses))], unsplit - min(losses)
        holds = here.x @ split > 0
        return Stump(split, holds, gain) if gain > enough and 0 < holds.sum() < len(rows) else None

    def _initial_splits(self) -> Floats:
        """Splits through the mean: by turns along a linear fit of the targets, and at random."""
        batch = self.batch
        moments = LinearGaussian.statistics(batch, batch.weights[None])
        (slopes,) = LinearGaussian.maximise(moments, batch.x.shape[1], ridge=1.0).maps
        mean, deviation = np.average(batch.x, axis=0, weights=batch.weights), batch.x.std(axis=0)
        # Columns count about equally, save those that hardly vary here.
        splits = self.rng.normal(size=(self.settings.restarts, len(mean)))
        splits *= (deviation > 1e-9) / (deviation + 0.05)
        if np.abs(slopes[:, :-1]).max() > 1e-9:
            splits[::2] = self.rng.normal(size=(len(splits[::2]), len(slopes))) @ slopes
        splits[:, -1] -= splits @ mean
        return splits
