"""Samples in the units in which EM and gradient descent work best, and the way back."""

from dataclasses import dataclass

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph import ClassLeaves, Floats, Graph, LinearLeaves
from treepolicy.graph.editing import to_raw_units, to_standard_units
from treepolicy.learners.samples import Samples, spread


@dataclass(frozen=True)
class Units:
    """The mean and deviation of each column and of each output. Classes keep 0 and 1."""

    x_mean: Floats
    x_scale: Floats
    target_mean: Floats
    target_scale: Floats

    def to_raw(self, graph: Graph) -> Graph:
        graph = to_raw_units(graph, self.x_mean, self.x_scale)
        return _map_outputs(graph, self.target_scale, self.target_mean)

    def to_standard(self, graph: Graph) -> Graph:
        graph = to_standard_units(graph, self.x_mean, self.x_scale)
        return _map_outputs(graph, 1 / self.target_scale, -self.target_mean / self.target_scale)


def standardise(samples: Samples) -> tuple[Samples, Units]:
    """Distinct rows with columns and outputs of mean 0 and deviation 1, and weights of mean 1."""
    x, targets, weights = _merge_equal_rows(samples)
    n_targets = targets.shape[1]
    unchanged = np.zeros(n_targets), np.ones(n_targets)
    units = Units(
        *spread(x, weights), *(spread(targets, weights) if samples.is_regression else unchanged)
    )
    # Exactly 0 where a column is constant, so that no rule comes to mention it.
    x = (x - units.x_mean) / units.x_scale * (np.ptp(x, axis=0) > 0)
    targets = (targets - units.target_mean) / units.target_scale
    return Samples(x, targets, weights / weights.mean(), samples.is_regression), units


def check_start(start: Graph, samples: Samples) -> None:
    """Refuse to continue from a graph that was made for other data."""
    n_columns, n_targets = samples.x.shape[1], samples.targets.shape[1]
    if isinstance(start.leaves, ClassLeaves):
        fits = not samples.is_regression and start.leaves.classes.max() < n_targets
    else:
        fits = samples.is_regression and start.leaves.biases.shape[1] == n_targets
    if not fits or start.n_columns != n_columns:
        kind = "outputs" if samples.is_regression else "classes"
        raise InputError(
            f"The tree to start from was not made for data with {n_columns} columns and "
            f"{n_targets} {kind}. Give it the same kind of data, or start afresh."
        )


def _merge_equal_rows(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Makes a weight of 2 the same as a repeated row, and the order of the rows irrelevant."""
    table = np.hstack([samples.x, samples.targets]) + 0.0
    if not (np.isfinite(table).all() and np.isfinite(samples.weights).all()):
        raise InputError("The samples hold NaN or infinity. Remove or fill in those rows.")
    if (samples.weights < 0).any() or not samples.weights.any():
        raise InputError("Sample weights must not be negative, nor all zero.")
    counted = samples.weights > 0
    table = np.ascontiguousarray(table[counted])
    as_bytes = table.view(f"V{table.strides[0]}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    x, targets = np.hsplit(table[first], [samples.x.shape[1]])
    return x, targets, np.bincount(group, samples.weights[counted]).astype(np.float64)


def _map_outputs(graph: Graph, factor: Floats, offset: Floats) -> Graph:
    if isinstance(graph.leaves, ClassLeaves):
        return graph
    weights, biases = graph.leaves.weights * factor[:, None], graph.leaves.biases * factor + offset
    return graph.replace(leaves=LinearLeaves(weights, biases))
