"""The soft tree, whatever its splits: the leaves' closed-form M-step, how rows flow, and growth.

Arrays are (nodes, rows) or (leaves, rows), and `children` is as in `Graph`. A kind of leaf is made
from its sufficient statistics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.policy import NO, YES, ClassLeaves, Flags, Floats, Ints, LinearLeaves

# Added to every class count, so that no row is impossible in any leaf.
PSEUDO_COUNT = 1e-2
# Added to the squared error, so that an exact fit has a finite likelihood.
PSEUDO_ERROR = 1e-6
# Rows whose mass at a node is below this share of the largest are left out of its sums.
NEGLIGIBLE = 1e-4

STUMP: Ints = np.array([[1, 2]])
# A stump must save this much loss for each row of the whole data; less is rounding error.
MIN_GAIN = 1e-6


class Categorical:
    """A class distribution `π` in each leaf. `loss` is the cross-entropy of the rows counted."""

    def __init__(self, counts: Floats) -> None:
        smoothed = counts + PSEUDO_COUNT
        self.distributions: Floats = smoothed / smoothed.sum(axis=1, keepdims=True)
        self.loss = float(-(counts * np.log(self.distributions)).sum())

    def log_likelihoods(self, batch: "Batch") -> Floats:
        log_likelihoods: Floats = np.log(self.distributions) @ batch.targets.T
        return log_likelihoods

    def to_leaves(self) -> ClassLeaves:
        return ClassLeaves(self.distributions.argmax(axis=1), self.distributions)


class LinearGaussian:
    """`N(maps[leaf] @ x, variance)`, with `maps` as (leaves, outputs, columns).

    `moments` are each leaf's, of `[x, targets]`. `loss` is the squared error with the penalty.
    """

    def __init__(self, moments: Floats, n_columns: int, ridge: float) -> None:
        xx, xy = moments[:, :n_columns, :n_columns], moments[:, :n_columns, n_columns:]
        yy = moments[:, n_columns:, n_columns:]
        maps = np.linalg.solve(xx + ridge_matrix(n_columns, ridge), xy)
        self.maps = np.ascontiguousarray(maps.transpose(0, 2, 1), np.float64)
        self.loss = float(max(np.einsum("loo->", yy) - (maps * xy).sum(), 0.0) + PSEUDO_ERROR)
        self.variance = self.loss / float(xx[:, -1, -1].sum() * yy.shape[1])

    def log_likelihoods(self, batch: "Batch") -> Floats:
        total = np.zeros((len(self.maps), len(batch)))
        for output, target in enumerate(batch.targets.T.copy()):
            residuals = self.maps[:, output] @ batch.x.T
            residuals -= target
            total += np.square(residuals, out=residuals)
        total *= -0.5 / self.variance
        total -= 0.5 * self.maps.shape[1] * np.log(2 * np.pi * self.variance)
        return total

    def to_leaves(self) -> LinearLeaves:
        return LinearLeaves(self.maps[:, :, :-1], self.maps[:, :, -1])


LeafModel = Categorical | LinearGaussian


@dataclass(frozen=True)
class Batch:
    """Standardised samples. `x` ends in a column of ones, which carries every bias.

    Targets that are numbers have a `leaf_ridge`, and classes have none.
    """

    x: Floats
    targets: Floats
    weights: Floats
    leaf_ridge: float | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Ints) -> "Batch":
        x, targets = self.x.take(rows, axis=0), self.targets.take(rows, axis=0)
        return Batch(x, targets, self.weights[rows], self.leaf_ridge)

    def sample(self, size: int, rng: np.random.Generator) -> "Batch":
        """At most `size` rows that stand for all: evenly spaced along the cumulative weight."""
        if len(self) <= size:
            return self
        cumulative = self.weights.cumsum()
        stride = cumulative[-1] / size
        # A draw within each stride, since one common offset could resonate with the rows' order.
        marks = stride * (np.arange(size) + rng.random(size))
        rows, draws = np.unique(cumulative[:-1].searchsorted(marks), return_counts=True)
        return replace(self.take(rows), weights=stride * draws)

    def statistics(self, mass: Floats) -> Floats:
        if self.leaf_ridge is None:
            return mass @ self.targets
        table = np.hstack([self.x, self.targets])
        return np.array([gram(table, leaf_mass) for leaf_mass in mass])

    def leaves_from(self, statistics: Floats) -> LeafModel:
        if self.leaf_ridge is None:
            return Categorical(statistics)
        return LinearGaussian(statistics, self.x.shape[1], self.leaf_ridge)

    def soft_leaves(self, mass: Floats) -> LeafModel:
        return self.leaves_from(self.statistics(mass))

    def hard_leaves(self, reached: Ints, n_leaves: int) -> LeafModel:
        """Each leaf fitted to the rows that reach it."""
        parts = (self.take(np.flatnonzero(reached == leaf)) for leaf in range(n_leaves))
        return self.leaves_from(np.concatenate([p.statistics(p.weights[None]) for p in parts]))

    def unsplit_loss(self) -> float:
        return self.soft_leaves(self.weights[None]).loss


def rows_that_matter(mass: Floats) -> Ints:
    return np.flatnonzero(mass > NEGLIGIBLE * mass.max(initial=0.0))


def gram(x: Floats, mass: Floats) -> Floats:
    """`Σ mass · x xᵀ`, written as `AᵀA` so that BLAS computes one triangle only."""
    rows = rows_that_matter(mass)
    scaled = x.take(rows, axis=0)
    scaled *= np.sqrt(mass[rows])[:, None]
    return scaled.T @ scaled


def ridge_matrix(n_columns: int, ridge: float) -> Floats:
    """The penalty on each weight. The bias gets just enough to keep an empty node solvable."""
    return np.diag(np.append(np.full(n_columns - 1, ridge), 1e-8))


def sigmoid(z: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def log_sigmoid(z: Floats) -> Floats:
    result: Floats = np.minimum(z, 0.0) - np.log1p(np.exp(-np.abs(z)))
    return result


def log_reach(children: Ints, log_odds: Floats) -> Floats:
    """`log μ`: for each leaf, the log probability that a row arrives there."""
    reach = np.zeros((2 * len(children) + 1, log_odds.shape[1]))
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes] = reach[split] + log_sigmoid(log_odds[split])
        reach[no] = reach[yes] - log_odds[split]
    return reach[len(children) :]


def mass_at_nodes(children: Ints, to_yes: Floats | Flags, weights: Any) -> Floats:
    """The part of each row's weight that passes each node, if `to_yes` are chances or answers."""
    mass = np.empty((2 * len(children) + 1, to_yes.shape[1]), np.result_type(weights))
    mass[0] = weights
    for split, (no, yes) in enumerate(children.tolist()):
        np.multiply(mass[split], to_yes[split], out=mass[yes])
        np.subtract(mass[split], mass[yes], out=mass[no])
    return mass


def leaves_reached(children: Ints, holds: Flags) -> Ints:
    leaves: Ints = mass_at_nodes(children, holds, np.uint8(1))[len(children) :].argmax(axis=0)
    return leaves


def mass_under_nodes(children: Ints, leaf_mass: Floats) -> Floats:
    mass = np.empty((len(children) + len(leaf_mass), leaf_mass.shape[1]))
    mass[len(children) :] = leaf_mass
    for split, (no, yes) in reversed(list(enumerate(children.tolist()))):
        np.add(mass[no], mass[yes], out=mass[split])
    return mass


def with_steepness(children: Ints, splits: Floats, batch: Batch, steepness: float) -> Floats:
    """The same hard splits, scaled to a deviation of `steepness` among the rows that reach each."""
    z = splits @ batch.x.T
    mass = mass_at_nodes(children, z > 0, batch.weights)[: len(children)]
    total = mass.sum(axis=1) + 1e-300
    mass *= z
    mean_square = np.einsum("sr,sr->s", mass, z) / total
    variance = mean_square - (mass.sum(axis=1) / total) ** 2
    # Where the rows do not vary, the length of the split stands in for their deviation.
    fallback = np.square(splits).sum(axis=1) + 1e-300
    variance = np.where(variance > 1e-9 * mean_square + 1e-300, variance, fallback)
    scaled: Floats = splits / np.sqrt(variance)[:, None] * steepness
    return scaled


class Stump(NamedTuple):
    """A split proposed for a leaf: where it holds among the leaf's rows, and the loss it saves."""

    split: Any
    holds: Flags
    gain: float


def grow(
    children: Ints,
    splits: Sequence[Any],
    reached: Ints,
    propose: Callable[[Ints], Stump | None],
    max_splits: int,
    max_depth: int,
) -> tuple[Ints, list[Any]]:
    """Keep replacing the leaf whose stump gains most. `reached` is each row's leaf at the start.

    Nodes are known by their paths from the root, as tuples of `NO` and `YES`.
    """
    paths: dict[int, tuple[int, ...]] = {0: ()}
    for parent, pair in enumerate(children.tolist()):
        paths |= {child: (*paths[parent], side) for side, child in enumerate(pair)}
    grown = {paths[node]: split for node, split in enumerate(splits)}
    rows = {
        paths[len(splits) + leaf]: np.flatnonzero(reached == leaf)
        for leaf in range(len(splits) + 1)
    }
    stumps: dict[tuple[int, ...], Stump | None] = {}
    while len(grown) < max_splits:
        for path in rows:
            if path not in stumps:
                stumps[path] = propose(rows[path]) if len(path) < max_depth else None
        candidates = [(path, stump) for path in rows if (stump := stumps[path])]
        if not candidates:
            break
        path, stump = max(candidates, key=lambda candidate: candidate[1].gain)
        grown[path], here = stump.split, rows.pop(path)
        rows[*path, NO], rows[*path, YES] = here[~stump.holds], here[stump.holds]

    number = {path: node for node, path in enumerate([*grown, *rows])}
    pairs = [(number[*path, NO], number[*path, YES]) for path in grown]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2), list(grown.values())
