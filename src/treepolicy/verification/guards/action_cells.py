"""Cuts the actions into cells, within which every claim treats all actions alike.

A set of cells is a bit mask. A leaf gives a *value* for each output: a class, or a number before
the output rule. A *repair* takes a cell into an allowed one: it has a constant value for each
output, or None for one that stays.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.language.conditions import Condition, Inequality, holds
from treepolicy.policy import Output
from treepolicy.policy.arithmetic import FLOAT64, Interval, last_failing
from treepolicy.policy.single_precision import FLOAT32
from treepolicy.verification.proofs.claims import Vocabulary

MAX_CELLS = 729

Repair = tuple[float | None, ...]


def mask_of(cells: Iterable[int]) -> int:
    return sum(1 << cell for cell in cells)


def members(mask: int) -> list[int]:
    return [cell for cell, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


class Axis:
    """One output, cut where an answer changes after the output rule and the cast.

    Interval `k` has the values above `cuts[k - 1]`, up to `cuts[k]`; a choice has one for each
    class. `edges[k]` gives its least and its greatest action, with few digits.
    """

    def __init__(self, output: Output, questions: Iterable[Inequality]) -> None:
        self.output, self.cuts = output, [k + 0.5 for k in range(len(output.choices) - 1)]
        self.edges: list[Interval] = [(float(k), float(k)) for k in range(len(output.choices))]
        if output.choices:
            return
        found = [[one.last_sum_before(q, output) for one in (FLOAT64, FLOAT32)] for q in questions]
        self._single_cuts = [(cut, FLOAT32.nearest(single)) for cut, single in found]
        self.cuts = sorted({cut for cut, _ in found if abs(cut) < FLOAT64.greatest})
        starts, ends = [-math.inf, *map(FLOAT64.above, self.cuts)], [*self.cuts, math.inf]
        for k, pair in enumerate(zip(starts, ends, strict=True)):
            least, greatest = (self._edge(k, end) if self.cuts else end for end in pair)
            self.edges.append((least, greatest))

    def action(self, value: float) -> float:
        """That of a choice is its class."""
        return value if self.output.choices else FLOAT64.action(self.output, value)

    def value_for(self, action: float) -> float:
        """One with few digits that gives this action, or else the next action up."""
        if math.isinf(action) or self.output.choices or self.output.is_whole:
            return action
        first = FLOAT64.above(last_failing(lambda y: self.action(y) >= action))
        last = last_failing(lambda y: self.action(y) > action)
        # Where the action saturates, all values beyond some point give it.
        middle = last - 1 if first < -1e300 else first + 1 if last > 1e300 else (first + last) / 2
        written = float(str(np.dtype(self.output.head.dtype).type(action)))
        tries = [written, *(float(f"{middle:.{digits}g}") for digits in range(1, 18))]
        return next((y for y in tries if first <= y <= last), first)

    def boundary(
        self, interval: int, bias: float, moves_below: bool, moves_above: bool
    ) -> tuple[int, float]:
        """The sign and the threshold of a split on a leaf's terms, where they enter this interval.

        With the sign 1 its yes side is the upper one. A side that gets a constant may reach a
        little into the other, which saves digits and lets the claim hold in float32 too.
        """
        cut = self.cuts[interval - 1]
        edges = self.edges[interval][0], self.edges[interval - 1][1]
        for digits in (12, 15, 17):
            least, greatest = (float(f"{edge - bias:.{digits}g}") for edge in edges)
            if moves_above and (moves_below or greatest + bias <= cut):
                _, top = self._in_float32(interval - 1)
                return 1, greatest if moves_below else _short_of(greatest, bias, top)
            if moves_below and least + bias > cut:
                bottom, _ = self._in_float32(interval)
                return -1, _short_of(-least, -bias, -bottom)
        return 1, last_failing(lambda total: total + bias > cut)

    def _in_float32(self, interval: int) -> Interval:
        """The values that are in it also when all is computed in float32."""
        end, pairs = [*self.cuts, FLOAT64.greatest][interval], self._single_cuts
        low = max((FLOAT32.above(single) for cut, single in pairs if cut < end), default=-math.inf)
        return low, min((single for cut, single in pairs if cut >= end), default=math.inf)

    def _edge(self, interval: int, end: float) -> float:
        """Moved inwards where float32 would take it out of its interval, as with `speed > 0.3`."""
        edge, (low, high) = self.value_for(self.action(end)), self._in_float32(interval)
        if math.isinf(edge) or low <= FLOAT32.nearest(edge) <= high or low > high:
            return edge
        inner = float(str(np.float32(low if edge < low else high)))
        return inner if bisect_left(self.cuts, inner) == interval else edge


class Cells:
    """The product of the `axes` of some heads. `intervals[cell]` has its interval on each."""

    def __init__(
        self, vocabulary: Vocabulary, heads: Sequence[int], questions: Sequence[Inequality]
    ) -> None:
        columns = {c: own for c, own in vocabulary.action_columns.items() if own.head in heads}
        outputs = {own.output.index: (own.output, c) for c, own in columns.items()}
        self.axes = [
            Axis(output, (q for q in questions if q.terms[0][0] == column))
            for output, column in outputs.values()
        ]
        sizes = [len(axis.edges) for axis in self.axes]
        if (count := math.prod(sizes)) > MAX_CELLS and len(sizes) > 1:
            raise UnsupportedError(
                f"The claims cut the actions into {count:,} ranges, and each leaf would need a "
                f"rule for each; the limit is {MAX_CELLS}. Narrow the action space instead."
            )
        self.intervals = list(itertools.product(*map(range, sizes)))
        self.number_of = {intervals: cell for cell, intervals in enumerate(self.intervals)}
        self.everything = mask_of(range(count))
        self._repairs: dict[tuple[int, int], Repair] = {}
        # What claims read of one action in each cell, which stands for them all.
        self._samples = {}
        for axis, intervals in zip(self.axes, np.transpose(self.intervals), strict=True):
            tops = np.array([axis.action(end) for end in [*axis.cuts, FLOAT64.greatest]])
            for column, (_, output, place) in columns.items():
                if output is axis.output:
                    is_class = (intervals == place).astype(float)
                    self._samples[column] = is_class if output.choices else tops[intervals]

    def meeting(self, condition: Condition) -> int:
        """The cells that meet a condition on the action alone."""
        is_met = np.broadcast_to(holds(condition, self._samples), len(self.intervals))
        return mask_of(np.flatnonzero(is_met).tolist())

    def only(self, allowed: int) -> Repair | None:
        """The one action that is allowed, if there is just one."""
        if allowed.bit_count() != 1:
            return None
        least, greatest = zip(*self._corners(allowed.bit_length() - 1), strict=True)
        return least if least == greatest else None

    def constants(self, allowed: int) -> list[Repair]:
        """Those worth trying: each allowed class, or the ends of the allowed ranges."""
        axis, *more = self.axes
        cells = [] if more else members(allowed)
        ends = (
            (edge,)
            for cell in cells
            for edge, beside in zip(axis.edges[cell], (cell - 1, cell + 1), strict=True)
            if math.isfinite(edge) and (axis.output.choices or beside not in cells)
        )
        return list(dict.fromkeys(ends))

    def repair(self, cell: int, allowed: int) -> Repair | None:
        """To the nearest allowed cell, or None if this one is allowed."""
        if allowed >> cell & 1:
            return None
        here = self.intervals[cell]

        def towards(other: int) -> Repair:
            places = zip(self._corners(other), here, self.intervals[other], strict=True)
            return tuple(None if old == new else ends[new < old] for ends, old, new in places)

        def cost(other: int) -> tuple[int, float]:
            steps = (abs(old - new) for old, new in zip(here, self.intervals[other], strict=True))
            values = zip(self.axes, towards(other), strict=True)
            return sum(steps), sum(abs(axis.action(y)) for axis, y in values if y is not None)

        if (cell, allowed) not in self._repairs:
            self._repairs[cell, allowed] = towards(min(members(allowed), key=cost))
        return self._repairs[cell, allowed]

    def _corners(self, cell: int) -> list[Interval]:
        return [axis.edges[k] for axis, k in zip(self.axes, self.intervals[cell], strict=True)]


def _short_of(threshold: float, bias: float, top: float) -> float:
    """Lowered, if a little will do, until a sum up to it gives at most `top` in float32."""
    near, step = FLOAT32.nearest, FLOAT32.epsilon * max(abs(threshold), abs(bias))
    tries = (threshold, *(float(f"{threshold - k * step:.8g}") for k in (1, 2, 4, 8)))
    return next((one for one in tries if near(near(one) + near(bias)) <= top), threshold)
