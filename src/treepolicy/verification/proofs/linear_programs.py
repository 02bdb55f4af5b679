"""Linear programs that find a point of a region, or a checked proof that it has none.

The solver's word is never taken. Its dual solution weights the constraints so that they add up to
a contradiction (Farkas' lemma), and that sum is checked here with every rounding error against it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Floats
from treepolicy.verification.proofs.regions import Region

# Bounds beyond the first would swamp a proof's margin, and beyond the second the solver.
_WIDE = 1e6
_TOO_WIDE = 1e15
# What a point pays for missing an equation, against 1 for its margin.
_EQUATION_PRICE = 1e4
_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Solution(NamedTuple):
    """The best point found. No member of the region has all its values within ±`empty_within`."""

    point: tuple[float, ...]
    empty_within: float


class Solver:
    """Rules out a region if it is empty for inputs up to ±`reach`, and keeps count."""

    def __init__(self, reach: float = math.inf) -> None:
        self.n_programs = 0
        self.least_reach = math.inf
        self._reach = reach
        self._solved: dict[object, Solution] = {}

    def narrow(self, region: Region | None) -> Region | None:
        """None if the region is proved empty; else the region, at the best point found."""
        if region is None or region.holds_point:
            return region
        key = (region.box, frozenset(region.sums.items()), region.relations)
        if key not in self._solved:
            self.n_programs += 1
            with np.errstate(all="ignore"):
                self._solved[key] = _Program(region).solve()
        point, empty_within = self._solved[key]
        if empty_within >= self._reach:
            self.least_reach = min(self.least_reach, empty_within)
            return None
        return region.at(point)


class _Program:
    """`rows @ (x / scale) >= limits` over the columns that the region's sums read."""

    def __init__(self, region: Region) -> None:
        sums = [*region.sums.items(), *region.relations]
        read = {column for terms, _ in sums for column, _ in terms}
        groups = [group for group in region.one_hot if not read.isdisjoint(group)]
        self._region = region
        self._columns = sorted(read.union(*groups))
        self._groups = [np.isin(self._columns, group) for group in groups]
        box = np.array([region.box[column] for column in self._columns])
        # These keep to their box. The bounds of the others are rows, so the point keeps clear.
        self._held = np.isin(self._columns, list(region.binary)) | (box[:, 0] == box[:, 1])

        weights = np.array([[dict(t).get(c, 0.0) for c in self._columns] for t, _ in sums])
        self._scale = np.where(self._held, 1.0, 1 / np.abs(weights).max(axis=0))
        self._box = box / self._scale[:, None]
        rows = np.vstack([weights * self._scale, np.eye(len(box))[~self._held]])
        ends = np.vstack([[ends for _, ends in sums], self._box[~self._held]])
        # Each term is rounded at most once for each term of its sum. A bound is not rounded.
        roundings, is_equation = np.zeros((2, len(rows)))
        roundings[: len(sums)] = np.count_nonzero(weights, axis=1)
        is_equation[len(region.sums) : len(sums)] = 1  # A relation needs no margin either.
        underflow = region.arithmetic.underflow * max(np.abs(weights).max(), 1)
        ends += np.outer(roundings * underflow, [-1, 1])
        rows, limits = np.vstack([rows, -rows]), np.concatenate([ends[:, 0], -ends[:, 1]])
        length = np.linalg.norm(rows, axis=1)
        kept = limits / length > -_TOO_WIDE
        self._rows, self._limits = (rows / length[:, None])[kept], (limits / length)[kept]
        self._rounding = np.tile(roundings * region.arithmetic.epsilon, 2)[kept]
        self._is_equation = np.tile(is_equation, 2)[kept]

    def solve(self) -> Solution:
        """Maximises the margin by which a point meets every row; it is negative if none does.

        An equation has no margin. It has a slack instead, so that there is always a solution.
        """
        from scipy.optimize import linprog

        point = np.array(self._region.point)
        n_columns = len(self._columns)
        if not (np.isfinite(self._rows).all() and np.isfinite(self._limits).all()):
            return Solution(self._region.point, 0.0)
        ranges = np.where(self._held[:, None], self._box, [-np.inf, np.inf])
        result = linprog(
            np.append(np.zeros(n_columns), [-1.0, _EQUATION_PRICE]),
            A_ub=np.column_stack([-self._rows, 1 - self._is_equation, -self._is_equation]),
            b_ub=-self._limits,
            A_eq=np.array([np.append(g, [0, 0]) for g in self._groups]).reshape(-1, n_columns + 2),
            b_eq=np.ones(len(self._groups)),
            bounds=[*ranges, (-np.inf, 1), (0, np.inf)],
            options=_TOLERANCES,
        )
        if result.status != 0:
            return Solution(self._region.point, 0.0)
        point[self._columns] = result.x[:n_columns] * self._scale
        return Solution(tuple(point.tolist()), self._empty_within(-result.ineqlin.marginals))

    def _empty_within(self, duals: Floats) -> float:
        used = duals > 1e-12
        duals, rows, limits = duals[used], self._rows[used], self._limits[used]
        # That of the router, and that of the check itself.
        rounding = self._rounding[used] + 2 * (sum(rows.shape) + 4) * np.finfo(float).eps
        size = np.abs(self._box).max(axis=1)
        bounded = self._held | (size <= _WIDE)
        wide = ~bounded & rows.any(axis=0)

        # Every member has `weights · x + errors · |x| >= duals · limits`.
        weights, errors = duals @ rows, (rounding * duals) @ np.abs(rows)
        gap = duals @ (limits - rounding * np.abs(limits)) - np.finfo(float).tiny
        gap -= self._greatest(weights, bounded) + errors[bounded] @ size[bounded]
        if not gap > 0:
            return 0.0
        if not wide.any():
            return math.inf
        # So only the wide columns can close the gap, and only from `radius` outwards.
        drift = np.linalg.norm(np.abs(weights[wide]) + errors[wide])
        radius = gap / drift
        # Out there every row would have to be nearly tight, which independent rows forbid.
        if len(rows) >= wide.sum():
            least_singular = np.linalg.svd(rows[:, wide], compute_uv=False).min()
            least_singular -= np.linalg.norm(drift / duals + 2 * rounding)
            offsets = np.abs(limits) + 2 * np.abs(rows[:, bounded]) @ size[bounded]
            if least_singular * radius > np.linalg.norm(offsets):
                return math.inf
        if radius > np.linalg.norm(size[wide]):
            return math.inf
        return float(radius / np.linalg.norm(1 / self._scale[wide]))

    def _greatest(self, weights: Floats, among: NDArray[np.bool_]) -> float:
        """The most that the columns `among` can add to `weights · x`."""
        ends = (weights[:, None] * self._box).max(axis=1)
        for group in self._groups:
            ends[group] = 0.0
            ends[group.argmax()] = weights[group & (self._box[:, 1] > 0)].max()
        return float(ends[among].sum())
