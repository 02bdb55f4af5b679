"""What a micro tree is fitted to: classes or values at a leaf, and "which side" at a split.

Losses are shares. Summed over all rows they are the weighted error rate, or for values the share
of the variance left unexplained, so one price for a split suits any data.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from treepolicy.graph import NO, YES, ClassLeaves, Floats, Ints, Leaves, LinearLeaves
from treepolicy.learners.samples import Samples, spread
from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.settings import TnTSettings


class Problem(Protocol):
    def fit(self, rows: Ints) -> tuple[Any, float]:
        """The best single answer for these rows, and its cost. Comes before the other two."""

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        """See `kernels.least_squares_cut`. `is_last` says that no split will follow this one."""

    def leanings(self, rows: Ints) -> Floats:
        """Two groups for an oblique split to part: the sign is the group, the size the weight."""


class Sides:
    """`advantages[row]` is the loss that a row is spared by going to `yes`, not `no`."""

    def __init__(self, n_rows: int) -> None:
        self.advantages = np.zeros(n_rows)

    def fit(self, rows: Ints) -> tuple[int, float]:
        on_no, on_yes = kernels.side_totals(rows, self.advantages)
        return (YES, on_yes) if on_yes < on_no * (1 - kernels.TOLERANCE) else (NO, on_no)

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        # The Gini impurity prepares for later splits. The last split can go for the error itself.
        return kernels.side_cut(keys, self.advantages, is_last)

    def leanings(self, rows: Ints) -> Floats:
        return self.advantages[rows]


class _LeastSquares:
    """Cuts that lower the squared error of `_unexplained`."""

    _weights: Floats
    _unexplained: Floats
    _min_rows = 1

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        return kernels.least_squares_cut(keys, self._weights, self._unexplained, self._min_rows)

    def leanings(self, rows: Ints) -> Floats:
        """Along the direction in which the targets vary most."""
        weights, targets = self._weights[rows], self._unexplained[rows]
        targets -= weights @ targets / weights.sum()
        direction = np.linalg.eigh((targets.T * weights) @ targets).eigenvectors[:, -1]
        leanings: Floats = weights * (targets @ direction)
        return leanings


class Classes(_LeastSquares):
    """A leaf's answer is a class `k`, whose loss on a row is `1 - targets[row, k]`.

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

    def losses(self, answers: NDArray[Any], leaves: Ints, rows: Ints) -> Floats:
        losses: Floats = self._losses.take(rows * self._losses.shape[1] + answers.take(leaves))
        return losses

    def answers_of(self, leaves: Leaves) -> NDArray[Any]:
        assert isinstance(leaves, ClassLeaves)
        return leaves.classes

    def leaves_of(self, answers: NDArray[Any]) -> Leaves:
        return ClassLeaves(answers)


class Values(_LeastSquares):
    """A leaf's answer is an affine map, as (outputs, columns and the bias)."""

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
        answer = np.zeros((targets.shape[1], self._x.shape[1] + 1))
        answer[:, -1] = shares @ targets
        targets -= answer[:, -1]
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
            answer[:, :-1] = slopes.T / self._scale
            answer[:, -1] -= answer[:, :-1] @ (origin + mean)
        self._unexplained[rows] = targets
        return answer, float((weights @ targets**2).sum())

    def losses(self, answers: NDArray[Any], leaves: Ints, rows: Ints) -> Floats:
        errors: Floats = kernels.squared_errors(answers, leaves, self._x, self._targets, rows)
        return errors * self._weights[rows]

    def answers_of(self, leaves: Leaves) -> NDArray[Any]:
        assert isinstance(leaves, LinearLeaves)
        return np.dstack([leaves.weights, leaves.biases])

    def leaves_of(self, answers: NDArray[Any]) -> Leaves:
        return LinearLeaves(answers[:, :, :-1], answers[:, :, -1])


LeafProblem = Classes | Values
