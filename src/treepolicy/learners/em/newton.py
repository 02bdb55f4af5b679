"""Linear splits, trained by annealed Newton steps: first as stumps, then all together.

A row goes to a split's `yes` child with probability `σ(splits[i] · x)`, so the steepness `γ` is
part of `splits`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from treepolicy.learners.em import structure
from treepolicy.learners.em.structure import STUMP, Batch, LeafModel, Stump, gram, ridge_matrix
from treepolicy.learners.settings import EMSettings
from treepolicy.policy import Floats, Ints

MAX_HALVINGS = 8
# About how far one step of polishing moves the log-odds of a row on the boundary.
POLISHING_STEP = 2.0
# Small trees are cheap, so they are sampled as if they had this many leaves.
MIN_SAMPLED_LEAVES = 8
# The most (leaf, row) pairs in one iteration, which bounds memory.
MAX_PAIRS = 2**23


def e_step(children: Ints, splits: Floats, leaves: LeafModel, batch: Batch) -> Floats:
    """The responsibilities `h` times the rows' weights, as (leaves, rows)."""
    joint = leaves.log_likelihoods(batch)
    joint += structure.log_reach(children, splits @ batch.x.T)
    joint -= joint.max(axis=0)
    # The floor keeps out subnormal numbers, which are slow.
    mass = np.exp(np.maximum(joint, -60.0, out=joint), out=joint)
    mass *= batch.weights / mass.sum(axis=0)
    return mass


def m_step(
    children: Ints, splits: Floats, batch: Batch, leaf_mass: Floats, split_ridge: float
) -> tuple[Floats, LeafModel]:
    """A Newton step for each split, and the leaves in closed form."""
    mass = structure.mass_under_nodes(children, leaf_mass)
    ridge = ridge_matrix(batch.x.shape[1], split_ridge)
    moved = [
        newton_step(split, batch.x, mass[no], mass[yes], ridge)
        for split, (no, yes) in zip(splits, children.tolist(), strict=True)
    ]
    return np.array(moved), batch.soft_leaves(leaf_mass)


def newton_step(split: Floats, x: Floats, no: Floats, yes: Floats, ridge: Floats) -> Floats:
    """One step of the logistic regression with masses `no` and `yes`, halved until it helps."""
    total = no + yes
    rows = structure.rows_that_matter(total)
    if len(rows) < len(x):
        x, no, total = x.take(rows, axis=0), no[rows], total[rows]

    def objective(split: Floats, z: Floats) -> float:
        return float(total @ structure.log_sigmoid(z) - no @ z - split @ ridge @ split / 2)

    z = x @ split
    p_no = structure.sigmoid(-z)
    gradient = (total * p_no - no) @ x - ridge @ split
    step = np.linalg.solve(gram(x, total * p_no * (1 - p_no)) + ridge, gradient)
    before, change = objective(split, z), x @ step
    for length in 0.5 ** np.arange(MAX_HALVINGS):
        candidate: Floats = split + length * step
        if objective(candidate, z + length * change) >= before:
            return candidate
    return split


def polish_step(children: Ints, splits: Floats, batch: Batch, split_ridge: float) -> Floats:
    """Move each split so that the rows near it go to the side that serves them better.

    This lowers the expected loss `Σ μ_l · loss_l`, which is what the hard tree pays. EM's
    likelihood forgives a row sent to a poor leaf while a good leaf keeps some probability.
    """
    p_yes = structure.sigmoid(splits @ batch.x.T)
    mass = structure.mass_at_nodes(children, p_yes, batch.weights)

    # A node's value is the log-likelihood that a row can expect from there on.
    value = np.empty_like(mass)
    value[len(splits) :] = batch.soft_leaves(mass[len(splits) :]).log_likelihoods(batch)
    ridge = ridge_matrix(batch.x.shape[1], split_ridge)
    moved = splits.copy()
    for split, (no, yes) in reversed(list(enumerate(children.tolist()))):
        advantage = value[yes] - value[no]
        value[split] = value[no] + p_yes[split] * advantage
        slope = mass[no] * p_yes[split] * advantage
        gradient = slope @ batch.x - ridge @ splits[split]
        curvature = gram(batch.x, np.abs(slope)) + ridge
        moved[split] += POLISHING_STEP * np.linalg.solve(curvature, gradient)
    return moved


def reached_by(children: Ints, splits: Floats, batch: Batch) -> Ints:
    """Each row's leaf under hard routing."""
    pieces = np.array_split(batch.x, 1 + len(batch) * len(splits) // MAX_PAIRS)
    return np.concatenate([structure.leaves_reached(children, splits @ x.T > 0) for x in pieces])


@dataclass(frozen=True)
class Annealer:
    batch: Batch
    settings: EMSettings
    rng: np.random.Generator

    def train(
        self, children: Ints, splits: Floats, max_splits: int, max_depth: int
    ) -> tuple[Ints, Floats]:
        """Grow the tree, and fine-tune all of it each time that its leaves have doubled."""
        is_finished = False
        while not is_finished:
            reached = reached_by(children, splits, self.batch)
            doubled = min(2 * len(splits) + 1, max_splits)
            children, grown = structure.grow(
                children, list(splits), reached, self._propose, doubled, max_depth
            )
            if not grown:
                return children, splits
            is_finished = len(grown) in (len(splits), max_splits)
            splits = self._fine_tune(children, np.array(grown), effort=1 if is_finished else 0.5)
        batch = self.batch.sample(self._sample_size(len(splits)), self.rng)
        steepness = self.settings.last_steepness
        return children, structure.with_steepness(children, splits, batch, steepness)

    def _hard_loss(self, children: Ints, splits: Floats) -> float:
        reached = reached_by(children, splits, self.batch)
        return self.batch.hard_leaves(reached, len(children) + 1).loss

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
            splits = structure.with_steepness(children, splits, batch, steepness)
            if leaves is None:
                mass = structure.mass_at_nodes(children, splits @ batch.x.T > 0, batch.weights)
                leaves = batch.soft_leaves(mass[len(splits) :])
            mass = e_step(children, splits, leaves, batch)
            splits, leaves = m_step(children, splits, batch, mass, settings.split_ridge)
        return splits

    def _polish(self, children: Ints, splits: Floats, effort: float) -> Floats:
        settings = self.settings
        iterations = round(effort * settings.polish_iterations)
        first = min(2 * settings.first_steepness, settings.last_steepness)
        for batch, steepness in self._schedule(len(splits), first, iterations):
            splits = structure.with_steepness(children, splits, batch, steepness)
            splits = polish_step(children, splits, batch, settings.split_ridge)
        return splits

    def _schedule(self, n_splits: int, first: float, count: int) -> Iterator[tuple[Batch, float]]:
        """Each iteration's rows and steepness. A steeper split has fewer rows near it to learn
        from, so the sample grows as well.
        """
        most = self._sample_size(n_splits)
        ends = (most / 4, first), (most, self.settings.last_steepness)
        for size, steepness in np.geomspace(*ends, count):
            yield self.batch.sample(int(np.ceil(size)), self.rng), steepness

    def _sample_size(self, n_splits: int) -> int:
        wanted = self.settings.rows_per_leaf * max(n_splits + 1, MIN_SAMPLED_LEAVES)
        return min(wanted, MAX_PAIRS // (n_splits + 1))

    def _propose(self, rows: Ints) -> Stump | None:
        """The best of a few stumps on `rows`, or none if they do not beat a single leaf."""
        if len(rows) < 2:
            return None
        here = self.batch.take(rows)
        local = replace(self, batch=here.sample(3 * self.settings.rows_per_leaf // 2, self.rng))
        unsplit, enough = local.batch.unsplit_loss(), structure.MIN_GAIN * len(self.batch)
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
        moments = gram(np.hstack([batch.x, batch.targets]), batch.weights)
        (slopes,) = structure.LinearGaussian(moments[None], batch.x.shape[1], ridge=1.0).maps
        mean, deviation = np.average(batch.x, axis=0, weights=batch.weights), batch.x.std(axis=0)
        # Columns count about equally, save those that hardly vary here.
        splits = self.rng.normal(size=(self.settings.restarts, len(mean)))
        splits *= (deviation > 1e-9) / (deviation + 0.05)
        if np.abs(slopes[:, :-1]).max() > 1e-9:
            splits[::2] = self.rng.normal(size=(len(splits[::2]), len(slopes))) @ slopes
        splits[:, -1] -= splits @ mean
        return splits
