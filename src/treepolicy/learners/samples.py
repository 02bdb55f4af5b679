"""What every learner learns from."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treepolicy.policy import Floats, Ints


@dataclass(frozen=True)
class Samples:
    """`x` is (rows, columns) in the user's units and `weights` is (rows,).

    `targets` is (rows, classes) of probabilities, or (rows, outputs) for regression. Several heads
    have theirs side by side. `masks` is (rows, classes), and true where a class was allowed.
    """

    x: Floats
    targets: Floats
    weights: Floats
    is_regression: bool = False
    masks: NDArray[np.bool_] | None = None

    def take(self, rows: Ints | NDArray[np.bool_]) -> "Samples":
        masks = None if self.masks is None else self.masks[rows]
        return Samples(
            self.x[rows], self.targets[rows], self.weights[rows], self.is_regression, masks
        )

    @classmethod
    def of_labels(
        cls, x: ArrayLike, labels: ArrayLike, n_classes: int, weights: ArrayLike | None = None
    ) -> "Samples":
        one_hot = np.asarray(labels)[:, None] == np.arange(n_classes)
        return cls.of_probabilities(x, one_hot, weights)

    @classmethod
    def of_probabilities(
        cls, x: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None
    ) -> "Samples":
        x = np.ascontiguousarray(x, dtype=np.float64)
        targets = np.asarray(probabilities, dtype=np.float64).reshape(len(x), -1)
        return cls(x, targets, np.ones(len(x)) if weights is None else np.asarray(weights, float))

    @classmethod
    def of_values(
        cls, x: ArrayLike, values: ArrayLike, weights: ArrayLike | None = None
    ) -> "Samples":
        return dataclasses.replace(cls.of_probabilities(x, values, weights), is_regression=True)


def spread(values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation. A constant column gets a deviation of 1."""
    mean = np.average(values, axis=0, weights=weights)
    deviation = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
