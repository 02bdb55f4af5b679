"""The criteria of micro trees: classes or values at a leaf, and "which side" at a split.

Losses are shares. Summed over all rows they are the weighted error rate, or for values the share
of the variance left unexplained, so one price for a split suits any data.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.samples import Samples, spread
from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.policy import NO, YES, ClassLeaves, Floats, Ints, Leaves, LinearLeaves


class Criterion(Protocol):
    def fit(self, rows: Ints) -> tuple[Any, float]:
        """The best single prediction for these rows, and its cost. Comes before the other two."""

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        """See `kernels.least_squares_cut`. `is_last` says that no split will follow this one."""

    def signed_weights(self, rows: Ints) -> Floats:
        """Two groups for an oblique split to part: the sign is the group, the size the weight."""


class SideCriterion:
    """`advantages[row]` is the loss that a row is spared by going to `yes`, not `no`."""

    def __init__(self, n_rows: int) -> None:
        self.advantages = np.zeros(n_rows)

    def fit(self, rows: Ints) -> tuple[int, float]:
        on_no, on_yes = kernels.side_totals(rows, self.advantages)
        return (YES, on_yes) if on_yes < on_no * (1 - kernels.TOLERANCE) else (NO, on_no)

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        # The Gini impurity prepares for later splits. The last split can go for the error itself.
        return kernels.side_cut(keys, self.advantages, is_last)

    def signed_weights(self, rows: Ints) -> Floats:
        return self.advantages[rows]


class _LeastSquares:
    """Cuts that lower the squared error of `_unexplained`."""

    _weights: Floats
    _unexplained: Floats
    _min_rows = 1

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        return kernels.least_squares_cut(keys, self._weights, self._unexplained, self._min_rows)

    def signed_weights(self, rows: Ints) -> Floats:
        """Along the direction in which the targets vary most."""
        weights, targets = self._weights[rows], self._unexplained[rows]
        targets -= weights @ targets / weights.sum()
        direction = np.linalg.eigh((targets.T * weights) @ targets).eigenvectors[:, -1]
        signed_weights: Floats = weights * (targets @ direction)
        return signed_weights


class ClassCriterion(_LeastSquares):
    """A leaf's prediction is a class `k`, whose loss on a row is `1 - targets[row, k]`.

    The part of that loss which no class avoids is left out, so that a perfect graph has none.
    """

    def __init__(self, samples: Samples) -> None:
        self._weights = samples.weights / samples.weights.sum()
        self._unexplained = samples.targets
        self._losses = self._weights[:, None] * (
            samples.targets.max(axis=1, keepdims=True) - samples.targets
        )

    def fit(self, rows: Ints) -> tuple[int, float]:
        mean, impurity = kernels.moments(rows, self._weights, self._unexplained)
        return int(mean.round(12).argmax()), impurity

    def losses(self, predictions: NDArray[Any], leaves: Ints, rows: Ints) -> Floats:
        losses: Floats = self._losses.take(rows * self._losses.shape[1] + predictions.take(leaves))
        return losses

    def predictions_of(self, leaves: Leaves) -> NDArray[Any]:
        assert isinstance(leaves, ClassLeaves)
        return leaves.classes

    def leaves_of(self, predictions: NDArray[Any]) -> Leaves:
        return ClassLeaves(predictions)


class RegressionCriterion(_LeastSquares):
    """A leaf's prediction is an affine map, as (outputs, columns and the bias)."""

    def __init__(self, samples: Samples, settings: TnTSettings) -> None:
        self._x, self._targets = samples.x, samples.targets
        shares = samples.weights / samples.weights.sum()
        variance = shares @ (self._targets - shares @ self._targets) ** 2
        self._weights = shares / (variance.sum() if np.ptp(self._targets, axis=0).any() else 1.0)
        self._unexplained = np.zeros_like(self._targets)
        self._is_linear = settings.linear_leaves
        self._scale = spread(self._x, shares)[1]
        self._ridge = settings.leaf_ridge * self._weights.sum()
        if self._is_linear:
            # With fewer rows a map would fit noise. One-hot columns do not all vary at once.
            self._min_rows = min(2 * (self._x.shape[1] + 1), 50)

    def fit(self, rows: Ints) -> tuple[Floats, float]:
        weights, targets = self._weights[rows], self._targets[rows]
        shares = weights / weights.sum()
        prediction = np.zeros((targets.shape[1], self._x.shape[1] + 1))
        prediction[:, -1] = shares @ targets
        targets -= prediction[:, -1]
        if self._is_linear and len(rows) >= self._min_rows:
            x = self._x[rows]
            origin = x[0].copy()
            x -= origin  # Exactly 0 in a constant column, which so gets no term.
            mean = shares @ x
            x = (x - mean) / self._scale
            weighted = x.T * weights
            slopes = np.linalg.solve(
                weighted @ x + self._ridge * np.eye(len(mean)), weighted @ targets
            )
            targets -= x @ slopes
            prediction[:, :-1] = slopes.T / self._scale
            prediction[:, -1] -= prediction[:, :-1] @ (origin + mean)
        self._unexplained[rows] = targets
        return prediction, float((weights @ targets**2).sum())

    def losses(self, predictions: NDArray[Any], leaves: Ints, rows: Ints) -> Floats:
        errors: Floats = kernels.squared_errors(predictions, leaves, self._x, self._targets, rows)
        return errors * self._weights[rows]

    def predictions_of(self, leaves: Leaves) -> NDArray[Any]:
        assert isinstance(leaves, LinearLeaves)
        return np.dstack([leaves.weights, leaves.biases])

    def leaves_of(self, predictions: NDArray[Any]) -> Leaves:
        return LinearLeaves(predictions[:, :, :-1], predictions[:, :, -1])


LeafCriterion = ClassCriterion | RegressionCriterion
