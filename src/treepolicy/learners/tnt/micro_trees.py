"""Grows and prunes the small tree that is to replace one node."""

from typing import Any, NamedTuple

import numpy as np

from treepolicy.learners.em.newton import newton_step
from treepolicy.learners.samples import spread
from treepolicy.learners.tnt import kernels
from treepolicy.learners.tnt.criteria import Criterion
from treepolicy.learners.tnt.kernels import OBLIQUE, RANK_SHIFT, ROW_MASK, TOLERANCE
from treepolicy.policy import Floats, Ints

NEWTON_STEPS = 6
LOGISTIC_RIDGE = 1e-4

# Picking rows out of sorted keys beats sorting them afresh while they are at least this share.
PICK_FROM_SHARE = 0.2


class Split(NamedTuple):
    """`x[column] > threshold`, or `weights · x > threshold` if the column is `OBLIQUE`."""

    column: int
    threshold: float
    weights: Floats | None = None


class MicroTree(NamedTuple):
    """A split with two branches, or else a prediction. `cost` includes its splits' price."""

    cost: float
    prediction: Any
    n_splits: int = 0
    depth: int = 0
    split: Split | None = None
    branches: tuple["MicroTree", ...] = ()


class TreeBuilder:
    """CART on subsets of the same rows, which are ranked only once."""

    def __init__(self, x: Floats, *, oblique: bool) -> None:
        self._x = x
        self._oblique = oblique
        self._keys = np.array([_keys_of(column, np.arange(len(x))) for column in x.T])
        self._sorted_keys = np.sort(self._keys)
        self._marks = np.zeros(len(x), np.uint8)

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
        split, ordered = Split(column, 0.0), keys[column]
        if self._oblique and (weights := self._direction(criterion, rows)) is not None:
            oblique = Split(OBLIQUE, 0.0, weights)
            oblique_keys = np.sort(_keys_of(self._values(oblique, rows), rows))
            oblique_score, _, oblique_count = criterion.best_cut(oblique_keys[None], is_last)
            if oblique_count and oblique_score > score * (1 + TOLERANCE):
                split, ordered, count = oblique, oblique_keys, oblique_count
        low, high = self._values(split, ordered[count - 1 : count + 1] & ROW_MASK).tolist()
        middle = low / 2 + high / 2  # Between neighbouring floats, this may round up to `high`.
        return Split(split.column, middle if middle < high else low, split.weights)

    def _direction(self, criterion: Criterion, rows: Ints) -> Floats | None:
        """The weights of a logistic regression on the criterion's two groups, with a unit lead."""
        x, signed_weights = self._x[rows], criterion.signed_weights(rows)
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
        if split.weights is None:
            return self._x[:, split.column][rows]
        return kernels.project(split.weights, self._x, rows)


def _keys_of(values: Floats, rows: Ints) -> Ints:
    ranks = np.unique(values, return_inverse=True)[1].astype(np.int64)
    return ranks << RANK_SHIFT | rows
