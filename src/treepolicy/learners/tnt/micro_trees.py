"""Grows and prunes the small tree that is to replace one node.

Its criterion is classes or values at a leaf, and "which side" at a split. Losses are shares. Summed
over all rows they are the weighted error rate, or for values the share of the variance left
unexplained, so one price for a split suits any data.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.em.newton import newton_step
from treepolicy.learners.samples import Samples, spread
from treepolicy.learners.settings import TnTSettings
from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.kernels import OBLIQUE, RANK_SHIFT, ROW_MASK, TOLERANCE
from treepolicy.policy import NO, YES, Floats, Graph, Ints
from treepolicy.policy.editing import drop_unvisited, merge_duplicates

NEWTON_STEPS = 6
LOGISTIC_RIDGE = 1e-4

# Picking rows out of sorted keys beats sorting them afresh while they are at least this share.
PICK_FROM_SHARE = 0.2


class Criterion(ABC):
    """By default, cuts lower the squared error of `_unexplained`."""

    _weights: Floats
    _unexplained: Floats
    _min_rows = 1

    @abstractmethod
    def fit(self, rows: Ints) -> tuple[Any, float]:
        """The best single prediction for these rows, and its cost. Comes before the other two."""

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        """See `kernels.least_squares_cut`. `is_last` says that no split will follow this one."""
        return kernels.least_squares_cut(keys, self._weights, self._unexplained, self._min_rows)

    def signed_weights(self, rows: Ints) -> Floats:
        """Two groups for an oblique split to part: the sign is the group, the size the weight."""
        weights, targets = self._weights[rows], self._unexplained[rows]
        targets -= weights @ targets / weights.sum()
        # Along the direction in which the targets vary most.
        direction = np.linalg.eigh((targets.T * weights) @ targets).eigenvectors[:, -1]
        signed_weights: Floats = weights * (targets @ direction)
        return signed_weights


class SideCriterion(Criterion):
    """`advantages[row]` is the loss that a row is spared by going to `yes`, not `no`."""

    def __init__(self, n_rows: int) -> None:
        self.advantages = np.zeros(n_rows)

    def fit(self, rows: Ints) -> tuple[int, float]:
        on_no, on_yes = kernels.side_totals(rows, self.advantages)
        return (YES, on_yes) if on_yes < on_no * (1 - TOLERANCE) else (NO, on_no)

    def best_cut(self, keys: Ints, is_last: bool) -> tuple[float, int, int]:
        # The Gini impurity prepares for later splits. The last split can go for the error itself.
        return kernels.side_cut(keys, self.advantages, is_last)

    def signed_weights(self, rows: Ints) -> Floats:
        return self.advantages[rows]


class ClassCriterion(Criterion):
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


class RegressionCriterion(Criterion):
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


class Split(NamedTuple):
    """`weights · x > threshold`. `column` is the one that it reads, or else `OBLIQUE`."""

    column: int
    weights: NDArray[Any]
    threshold: float = 0.0


class MicroTree(NamedTuple):
    """A split with two branches, or else a prediction. `cost` includes its splits' price."""

    cost: float
    prediction: Any
    n_splits: int = 0
    depth: int = 0
    split: Split | None = None
    branches: tuple["MicroTree", ...] = ()


class TrainingSet:
    """The rows of one fit, with their leaves' criterion. They are ranked once, for CART on any
    subset of them. No path may come to pass more than `max_depth` splits.
    """

    def __init__(self, samples: Samples, settings: TnTSettings, max_depth: int) -> None:
        self.x, self.rows, self.max_depth = samples.x, np.arange(len(samples.x)), max_depth
        self.criterion: ClassCriterion | RegressionCriterion
        if samples.is_regression:
            self.criterion = RegressionCriterion(samples, settings)
        else:
            self.criterion = ClassCriterion(samples)
        self._oblique, self._axes = settings.oblique, np.arange(self.x.shape[1])
        self._keys = np.array([_keys_of(column, self.rows) for column in self.x.T])
        self._sorted_keys = np.sort(self._keys)
        self._marks = np.zeros(len(self.x), np.uint8)

    def cleaned(self, graph: Graph) -> Graph:
        """Remove dead nodes, and merge equal leaves and subgraphs. No row's prediction changes."""
        return merge_duplicates(drop_unvisited(graph, self.x))

    def grow(
        self, criterion: Criterion, rows: Ints, price: float, depth: int, keys: Ints | None = None
    ) -> MicroTree:
        """The cheapest subtree of the greedy tree. `keys` are those of a superset of `rows`."""
        prediction, cost = criterion.fit(rows)
        leaf = MicroTree(cost, prediction)
        to_beat = cost - price - TOLERANCE
        if depth <= 0 or to_beat <= 0:
            return leaf
        keys = self._sorted(rows, self._sorted_keys if keys is None else keys)
        split = self._best_split(criterion, rows, keys, is_last=depth == 1)
        if split is None:
            return leaf
        holds = self._values(split, rows) > split.threshold
        no = self.grow(criterion, rows.compress(~holds), price, depth - 1, keys)
        if no.cost >= to_beat:
            return leaf
        yes = self.grow(criterion, rows.compress(holds), price, depth - 1, keys)
        if no.cost + yes.cost >= to_beat:
            return leaf
        n_splits, depth = 1 + no.n_splits + yes.n_splits, 1 + max(no.depth, yes.depth)
        return MicroTree(no.cost + yes.cost + price, prediction, n_splits, depth, split, (no, yes))

    def _sorted(self, rows: Ints, superset: Ints) -> Ints:
        if len(rows) >= PICK_FROM_SHARE * superset.shape[1]:
            return kernels.keep_rows(superset, rows, self._marks)
        keys = self._keys.take(rows, axis=1)
        keys.sort()
        return keys

    def _best_split(
        self, criterion: Criterion, rows: Ints, keys: Ints, *, is_last: bool
    ) -> Split | None:
        score, column, count = criterion.best_cut(keys, is_last)
        if count == 0:
            return None
        split, ordered = Split(column, self._axes == column), keys[column]
        if self._oblique and (weights := self._direction(criterion, rows)) is not None:
            oblique = Split(OBLIQUE, weights)
            oblique_keys = np.sort(_keys_of(self._values(oblique, rows), rows))
            oblique_score, _, oblique_count = criterion.best_cut(oblique_keys[None], is_last)
            if oblique_count and oblique_score > score * (1 + TOLERANCE):
                split, ordered, count = oblique, oblique_keys, oblique_count
        low, high = self._values(split, ordered[count - 1 : count + 1] & ROW_MASK).tolist()
        middle = low / 2 + high / 2  # Between neighbouring floats, this may round up to `high`.
        return Split(split.column, split.weights, middle if middle < high else low)

    def _direction(self, criterion: Criterion, rows: Ints) -> Floats | None:
        """The weights of a logistic regression on the criterion's two groups, with a unit lead."""
        x, signed_weights = self.x[rows], criterion.signed_weights(rows)
        varies = np.ptp(x, axis=0) > 0
        if varies.sum() < 2 or len(rows) <= 2 * varies.sum() or not signed_weights.any():
            return None
        signed_weights = signed_weights / np.abs(signed_weights).sum()
        mean, scale = spread(x[:, varies], np.abs(signed_weights))
        design = np.column_stack([(x[:, varies] - mean) / scale, np.ones(len(x))])
        no, yes = np.maximum(-signed_weights, 0), np.maximum(signed_weights, 0)
        fitted, ridge = np.zeros(design.shape[1]), LOGISTIC_RIDGE * np.eye(design.shape[1])
        for _ in range(NEWTON_STEPS):
            fitted = newton_step(fitted, design, no, yes, ridge)
        weights = np.zeros(x.shape[1])
        weights[varies] = fitted[:-1] / scale
        terms = weights[weights != 0]
        return weights / terms[0] if len(terms) else None

    def _values(self, split: Split, rows: Ints) -> Floats:
        if split.column != OBLIQUE:
            return self.x[:, split.column][rows]
        return kernels.project(split.weights, self.x, rows)


def _keys_of(values: Floats, rows: Ints) -> Ints:
    ranks = np.unique(values, return_inverse=True)[1].astype(np.int64)
    return ranks << RANK_SHIFT | rows
