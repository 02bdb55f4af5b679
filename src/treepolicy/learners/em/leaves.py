"""The leaves' models, each with its closed-form M-step. `mass` is always (leaves, rows)."""

from dataclasses import dataclass

import numpy as np

from treepolicy.learners.em.batch import Batch, gram, ridge_matrix
from treepolicy.learners.samples import Samples
from treepolicy.policy import ClassLeaves, Floats, Ints, LinearLeaves

# Added to every class count, so that no row is impossible in any leaf.
PSEUDO_COUNT = 1e-2
# Added to the squared error, so that an exact fit has a finite likelihood.
PSEUDO_ERROR = 1e-6


@dataclass(frozen=True)
class Categorical:
    """A class distribution `π` in each leaf, as (leaves, classes)."""

    distributions: Floats

    @staticmethod
    def statistics(batch: Batch, mass: Floats) -> Floats:
        return mass @ batch.targets

    @classmethod
    def maximise(cls, statistics: Floats, n_columns: int, ridge: float) -> "Categorical":
        counts = statistics + PSEUDO_COUNT
        return cls(counts / counts.sum(axis=1, keepdims=True))

    def log_likelihoods(self, batch: Batch) -> Floats:
        log_likelihoods: Floats = np.log(self.distributions) @ batch.targets.T
        return log_likelihoods

    def penalty(self) -> float:
        return float(-PSEUDO_COUNT * np.log(self.distributions).sum())

    def loss(self, statistics: Floats) -> float:
        """The cross-entropy of the rows that gave these leaves."""
        return float(-(statistics * np.log(self.distributions)).sum())

    def to_leaves(self) -> ClassLeaves:
        return ClassLeaves(self.distributions.argmax(axis=1), self.distributions)


@dataclass(frozen=True)
class LinearGaussian:
    """`N(maps[leaf] @ x, variance)`, with `maps` as (leaves, outputs, columns)."""

    maps: Floats
    variance: float
    ridge: float

    @staticmethod
    def statistics(batch: Batch, mass: Floats) -> Floats:
        """For each leaf, the second moments of `[x, targets]`."""
        table = np.hstack([batch.x, batch.targets])
        return np.array([gram(table, leaf_mass) for leaf_mass in mass])

    @classmethod
    def maximise(cls, statistics: Floats, n_columns: int, ridge: float) -> "LinearGaussian":
        xx, xy = statistics[:, :n_columns, :n_columns], statistics[:, :n_columns, n_columns:]
        yy = statistics[:, n_columns:, n_columns:]
        maps = np.linalg.solve(xx + ridge_matrix(n_columns, ridge), xy)
        penalised_error = max(np.einsum("loo->", yy) - (maps * xy).sum(), 0.0) + PSEUDO_ERROR
        n_values = xx[:, -1, -1].sum() * yy.shape[1]
        by_output = np.ascontiguousarray(maps.transpose(0, 2, 1), np.float64)
        return cls(by_output, float(penalised_error / n_values), ridge)

    def log_likelihoods(self, batch: Batch) -> Floats:
        total = np.zeros((len(self.maps), len(batch)))
        for output, target in enumerate(batch.targets.T.copy()):
            residuals = self.maps[:, output] @ batch.x.T
            residuals -= target
            total += np.square(residuals, out=residuals)
        total *= -0.5 / self.variance
        total -= 0.5 * self.maps.shape[1] * np.log(2 * np.pi * self.variance)
        return total

    def penalty(self) -> float:
        squares = self.maps**2 @ ridge_matrix(self.maps.shape[2], self.ridge)
        return float(0.5 * (squares.sum() + PSEUDO_ERROR) / self.variance)

    def loss(self, statistics: Floats) -> float:
        """The squared error, with the ridge penalty, of the rows that gave these leaves."""
        _, n_outputs, n_columns = self.maps.shape
        return float(self.variance * n_outputs * statistics[:, n_columns - 1, n_columns - 1].sum())

    def to_leaves(self) -> LinearLeaves:
        return LinearLeaves(self.maps[:, :, :-1], self.maps[:, :, -1])


LeafModel = Categorical | LinearGaussian


@dataclass(frozen=True)
class LeafFitter:
    """Fits the kind of leaf that a task needs."""

    kind: type[Categorical] | type[LinearGaussian]
    ridge: float

    @classmethod
    def of(cls, samples: Samples, ridge: float) -> "LeafFitter":
        return cls(LinearGaussian if samples.is_regression else Categorical, ridge)

    def fit(self, batch: Batch, mass: Floats) -> LeafModel:
        return self.kind.maximise(self.kind.statistics(batch, mass), batch.x.shape[1], self.ridge)

    def fit_hard(self, batch: Batch, reached: Ints, n_leaves: int) -> tuple[LeafModel, float]:
        """Each leaf fitted to the rows that reach it, and the total loss."""
        parts = [batch.take(np.flatnonzero(reached == leaf)) for leaf in range(n_leaves)]
        statistics = np.concatenate([self.kind.statistics(p, p.weights[None]) for p in parts])
        leaves = self.kind.maximise(statistics, batch.x.shape[1], self.ridge)
        return leaves, leaves.loss(statistics)

    def unsplit_loss(self, batch: Batch) -> float:
        return self.fit_hard(batch, np.zeros(len(batch), dtype=np.int64), 1)[1]
