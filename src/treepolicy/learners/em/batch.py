"""The rows that one EM iteration sees."""

from dataclasses import dataclass, replace

import numpy as np

from treepolicy.learners.samples import Samples
from treepolicy.policy import Floats, Ints

# Rows whose mass at a node is below this share of the largest are left out of its sums.
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Batch:
    """Standardised samples. `x` ends in a column of ones, which carries every bias."""

    x: Floats
    targets: Floats
    weights: Floats

    @classmethod
    def of(cls, samples: Samples) -> "Batch":
        x = np.column_stack([samples.x, np.ones(len(samples.x))])
        return cls(x, samples.targets, samples.weights)

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Ints) -> "Batch":
        return Batch(self.x.take(rows, axis=0), self.targets.take(rows, axis=0), self.weights[rows])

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
