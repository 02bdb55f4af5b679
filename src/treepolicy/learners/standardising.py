"""Samples in the units in which EM and gradient descent work best, and the way back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.limits import check_samples
from treepolicy.learners.samples import Samples, spread
from treepolicy.policy import Floats, Graph
from treepolicy.policy.editing import to_raw_units, to_standard_units, with_scaled_outputs

Flags = NDArray[np.bool_]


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
        return self.to_raw_outputs(to_raw_units(graph, self.x_mean, self.x_scale))

    def to_raw_outputs(self, graph: Graph) -> Graph:
        return with_scaled_outputs(graph, self.target_scale, self.target_mean)

    def to_standard(self, graph: Graph) -> Graph:
        graph = to_standard_units(graph, self.x_mean, self.x_scale)
        return with_scaled_outputs(
            graph, 1 / self.target_scale, -self.target_mean / self.target_scale
        )


def standardise(samples: Samples, *, shared_scale: bool = False) -> tuple[Samples, Units]:
    """Distinct rows with columns and outputs of mean 0 and deviation 1, and weights of mean 1.

    `shared_scale` treats all columns alike, as the pixels of an image should be.
    """
    check_samples(samples)
    x, targets, weights = _merge_equal_rows(samples)
    mean, scale = spread(x, weights)
    varies = np.ptp(x, axis=0) > 0
    if shared_scale and varies.any():
        scale = np.full_like(scale, np.sqrt(np.mean(scale[varies] ** 2)))
    unchanged = np.zeros(1), np.ones(1)
    units = Units(
        mean, scale, varies, *(spread(targets, weights) if samples.is_regression else unchanged)
    )
    targets = (targets - units.target_mean) / units.target_scale
    return Samples(
        units.columns(x), targets, weights / weights.mean(), samples.is_regression
    ), units


def _merge_equal_rows(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Makes a weight of 2 the same as a repeated row, and the order of the rows irrelevant."""
    table = np.hstack([samples.x, samples.targets]) + 0.0
    counted = samples.weights > 0
    table = np.ascontiguousarray(table[counted])
    as_bytes = table.view(f"V{table.strides[0]}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    x, targets = np.hsplit(table[first], [samples.x.shape[1]])
    return x, targets, np.bincount(group, samples.weights[counted]).astype(np.float64)
