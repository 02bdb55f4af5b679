"""What every learner learns from, and the same in the units in which EM and descent work best."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treepolicy.errors import InputError
from treepolicy.policy import Floats, Graph, Ints
from treepolicy.policy.editing import to_raw_units, to_standard_units, with_scaled_outputs

Flags = NDArray[np.bool_]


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
    masks: Flags | None = None

    @classmethod
    def of_values(cls, x: Floats, values: ArrayLike, weights: ArrayLike | None = None) -> "Samples":
        targets = np.asarray(values, np.float64).reshape(len(x), -1)
        weights = np.ones(len(x)) if weights is None else np.asarray(weights, np.float64)
        return cls(np.ascontiguousarray(x, np.float64), targets, weights, is_regression=True)

    @classmethod
    def of_labels(
        cls, x: Floats, labels: ArrayLike, n_classes: int, weights: ArrayLike | None = None
    ) -> "Samples":
        one_hot = np.asarray(labels)[:, None] == np.arange(n_classes)
        return replace(cls.of_values(x, one_hot, weights), is_regression=False)

    def take(self, rows: Ints | Flags) -> "Samples":
        x, targets, weights = self.x[rows], self.targets[rows], self.weights[rows]
        masks = None if self.masks is None else self.masks[rows]
        return Samples(x, targets, weights, self.is_regression, masks)

    def counted(self, least_share: float = 0.0) -> "Samples":
        """The rows that weigh more than this share of the heaviest. All must be usable."""
        if not all(np.isfinite(array).all() for array in (self.x, self.targets, self.weights)):
            raise InputError("The samples hold NaN or infinity. Remove or fill in those rows.")
        if (self.weights < 0).any() or not self.weights.any():
            raise InputError("Sample weights must not be negative, nor all zero.")
        return self.take(self.weights > least_share * self.weights.max())


def spread(values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation. A constant column gets a deviation of 1."""
    mean = np.average(values, axis=0, weights=weights)
    deviation = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)


@dataclass(frozen=True)
class Units:
    """The mean and deviation of each column and of each output. Classes keep 0 and 1."""

    x_mean: Floats
    x_scale: Floats
    varies: Flags
    target_mean: Floats
    target_scale: Floats

    def columns(self, x: Floats) -> Floats:
        return (x - self.x_mean) / self.x_scale * self.varies

    def to_raw(self, graph: Graph) -> Graph:
        """No rule of the result mentions a column that was constant."""
        leaves = graph.leaves.with_coefficients(graph.leaf_weights * self.varies, graph.leaf_biases)
        graph = graph.replace(weights=graph.weights * self.varies, leaves=leaves)
        graph = to_raw_units(graph, self.x_mean, self.x_scale)
        return with_scaled_outputs(graph, self.target_scale, self.target_mean)

    def to_standard(self, graph: Graph) -> Graph:
        graph, scale = to_standard_units(graph, self.x_mean, self.x_scale), self.target_scale
        return with_scaled_outputs(graph, 1 / scale, -self.target_mean / scale)


def standardise(samples: Samples, *, shared_scale: bool = False) -> tuple[Samples, Units]:
    """Distinct rows with columns and outputs of mean 0 and deviation 1, and weights of mean 1.

    `shared_scale` treats all columns alike, as the pixels of an image should be.
    """
    x, targets, weights = _merge_equal_rows(samples.counted())
    (mean, scale), varies = spread(x, weights), np.ptp(x, axis=0) > 0
    if shared_scale and varies.any():
        scale = np.full_like(scale, np.sqrt(np.mean(scale[varies] ** 2)))
    of_targets = spread(targets, weights) if samples.is_regression else (np.zeros(1), np.ones(1))
    units = Units(mean, scale, varies, *of_targets)
    x, targets = units.columns(x), (targets - units.target_mean) / units.target_scale
    return Samples(x, targets, weights / weights.mean(), samples.is_regression), units


def _merge_equal_rows(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Makes a weight of 2 the same as a repeated row, and the order of the rows irrelevant."""
    table = np.ascontiguousarray(np.hstack([samples.x, samples.targets]) + 0.0)  # -0.0 is 0.0.
    as_bytes = table.view(f"V{table.strides[0]}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    x, targets = np.hsplit(table[first], [samples.x.shape[1]])
    return x, targets, np.bincount(group, samples.weights).astype(np.float64)
