"""What every learner is given: samples, limits on size, and a graph to continue from.

EM and descent work best in standard units, and so take their samples in those.
"""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.policy import Flags, Floats, Graph, Ints
from treepolicy.policy.editing import to_raw_units, to_standard_units, unfold, with_scaled_outputs
from treepolicy.policy.graph import MAX_DEPTH, MAX_SPLITS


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


def size_limits(
    max_splits: int | None, depth: int | None, start: Graph | None, *, default_depth: int
) -> tuple[int, int]:
    """The most splits and the greatest depth. With neither given, `start` keeps its size."""
    for name, value in (("max_splits", max_splits), ("depth", depth)):
        if value is not None and not (isinstance(value, Integral) and int(value) >= 0):
            raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    if max_splits is None and depth is None:
        if start is None:
            depth = default_depth
        else:
            max_splits = unfold(start, max_splits=MAX_SPLITS).n_splits
    depth = MAX_DEPTH if depth is None else min(int(depth), MAX_DEPTH)
    return min(2**depth - 1, MAX_SPLITS if max_splits is None else int(max_splits)), depth


def check_start(start: Graph, samples: Samples, depth: int) -> None:
    n_columns, n_targets = samples.x.shape[1], samples.targets.shape[1]
    n_outputs, chooses = start.leaf_biases.shape[1], bool(start.leaves.preferences[0])
    fits = start.leaf_biases.max() < n_targets if chooses else n_outputs == n_targets
    if not fits or chooses == samples.is_regression or start.n_columns != n_columns:
        kind = "outputs" if samples.is_regression else "classes"
        raise InputError(
            f"The graph to start from was not made for data with {n_columns} columns and "
            f"{n_targets} {kind}. Give it the same kind of data, or start afresh."
        )
    if start.depth > depth:
        raise InputError(
            f"The graph to start from has depth {start.depth}, more than the limit of {depth}. "
            "Raise depth, simplify the graph, or start afresh."
        )


def starting_tree(
    start: Graph, samples: Samples, units: Units, max_splits: int, depth: int
) -> Graph:
    """`start` as a tree in standard units, unless it was made for other data or is too large."""
    check_start(start, samples, depth)
    tree = unfold(start, max_splits=MAX_SPLITS)
    if tree.n_splits > max_splits:
        raise InputError(
            f"The tree to start from has {tree.n_splits} splits, more than the limit of "
            f"{max_splits}. Raise max_splits, simplify the tree, or start afresh."
        )
    tree, scale = to_standard_units(tree, units.x_mean, units.x_scale), units.target_scale
    return with_scaled_outputs(tree, 1 / scale, -units.target_mean / scale)
