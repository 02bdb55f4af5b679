"""The rows that one EM iteration sees, and the leaves' closed-form M-step on them.

`mass` is (leaves, rows). A kind of leaf is made from its sufficient statistics.
"""

from dataclasses import dataclass, replace

import numpy as np

from treepolicy.policy import ClassLeaves, Floats, Ints, LinearLeaves

# Added to every class count, so that no row is impossible in any leaf.
PSEUDO_COUNT = 1e-2
# Added to the squared error, so that an exact fit has a finite likelihood.
PSEUDO_ERROR = 1e-6
# Rows whose mass at a node is below this share of the largest are left out of its sums.
NEGLIGIBLE = 1e-4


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
