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
from treepolicy.language.conditions import Inequality
from treepolicy.policy import Actions, Floats
from treepolicy.verification.proofs.arithmetic import (
    FLOAT32,
    FLOAT64,
    Arithmetic,
    Interval,
    last_failing,
    type_of,
)
from treepolicy.verification.proofs.claims import holds

MAX_CELLS = 729

Repair = tuple[float | None, ...]


def mask_of(cells: Iterable[int]) -> int:
    return sum(1 << cell for cell in cells)


def members(mask: int) -> list[int]:
    return [cell for cell, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


class Cells:
    """Each output is cut where an answer changes, after the output rule and the cast.

    Interval `k` of an output is above `cuts[output][k - 1]` and at most `cuts[output][k]`.
    `edges[output][k]` holds its least and its greatest action, as values with few digits.
    `single_ranges[output][k]` has the values that are in it also when all is computed in float32.
    A choice has an interval for each class.
    """

    def __init__(self, actions: Actions, questions: Sequence[Inequality]) -> None:
        self._outputs = actions.outputs
        # For each of a question's columns: its output, and for a choice the class that it asks for.
        self._columns: list[tuple[int, int | None]] = [
            (output.index, k)
            for output in self._outputs
            for k in range(len(output.choices)) or [None]
        ]
        on_numbers = [q for q in questions if self._columns[q.terms[0][0]][1] is None]
        self._cut_of = {q[:2]: self._cut(q, FLOAT64) for q in on_numbers}
        found = [(self._columns[terms[0][0]][0], cut) for (terms, _), cut in self._cut_of.items()]
        found += [(output, k - 0.5) for output, k in self._columns if k]
        self.cuts = [
            sorted({cut for of, cut in found if of == output and abs(cut) < np.finfo(float).max})
            for output in range(actions.size)
        ]
        self.single_ranges = [self._single_ranges(i, on_numbers) for i in range(actions.size)]
        self.shape = [len(cuts) + 1 for cuts in self.cuts]
        if (count := math.prod(self.shape)) > MAX_CELLS and actions.size > 1:
            raise UnsupportedError(
                f"The claims cut the actions into {count:,} ranges, and each leaf would need a "
                f"rule for each; the limit is {MAX_CELLS}. Narrow the action space instead."
            )
        self.intervals = list(itertools.product(*map(range, self.shape)))
        self.everything = mask_of(range(count))
        self.edges = [self._edges(output) for output in range(actions.size)]
        self._action_cuts = [[self._act(i, c) for c in cuts] for i, cuts in enumerate(self.cuts)]
        self._action_of: dict[tuple[int, float], float] = {}
        self._repairs: dict[tuple[int, int], Repair] = {}

    def meeting(self, question: Inequality) -> int:
        """The cells that meet a question, whose columns count from the action's first."""
        (column, weight), *_ = question.terms
        output, asked_class = self._columns[column]
        if asked_class is not None:
            return mask_of(c for c in range(len(self.intervals)) if self._choices_meet(question, c))
        cut, ends = self._cut_of[question[:2]], [*self.cuts[output], np.finfo(float).max]
        return mask_of(
            cell
            for cell, intervals in enumerate(self.intervals)
            if (ends[intervals[output]] > cut) == (question.holds == (weight > 0))
        )

    def only(self, allowed: int) -> Repair | None:
        """The one action that is allowed, if there is just one."""
        if allowed.bit_count() != 1:
            return None
        least, greatest = zip(*self._corners(allowed.bit_length() - 1), strict=True)
        return least if least == greatest else None

    def constants(self, allowed: int) -> list[Repair]:
        """Those worth trying: each allowed class, or the ends of the allowed ranges."""
        if len(self.shape) > 1:
            return []
        if self._outputs[0].choices:
            return [(float(cell),) for cell in members(allowed)]
        ends: list[Repair] = []
        for cell in members(allowed):
            neighbours = (cell > 0 and allowed >> (cell - 1) & 1, allowed >> (cell + 1) & 1)
            pairs = zip(self.edges[0][cell], neighbours, strict=True)
            ends += [(edge,) for edge, goes_on in pairs if math.isfinite(edge) and not goes_on]
        return list(dict.fromkeys(ends))

    def repair(self, cell: int, allowed: int) -> Repair | None:
        """To the nearest allowed cell, or None if this one is allowed."""
        if allowed >> cell & 1:
            return None
        here = self.intervals[cell]

        def towards(other: int) -> tuple[float | None, ...]:
            places = zip(self._corners(other), here, self.intervals[other], strict=True)
            return tuple(None if old == new else ends[new < old] for ends, old, new in places)

        def cost(other: int) -> tuple[int, float]:
            steps = (abs(old - new) for old, new in zip(here, self.intervals[other], strict=True))
            moved = (self._act(i, y) for i, y in enumerate(towards(other)) if y is not None)
            return sum(steps), sum(map(abs, moved))

        if (cell, allowed) not in self._repairs:
            self._repairs[cell, allowed] = towards(min(members(allowed), key=cost))
        return self._repairs[cell, allowed]

    def cell_of(self, row: Floats) -> int:
        """That of a row of the environment's action."""
        cell = 0
        for value, cuts in zip(self._cast(row), self._action_cuts, strict=True):
            cell = cell * (len(cuts) + 1) + bisect_left(cuts, value)
        return cell

    def repaired(self, row: Floats, repair: Repair) -> Floats:
        row = row.copy()
        for output, value in zip(self._outputs, repair, strict=True):
            if value is not None:
                if (key := (output.index, value)) not in self._action_of:
                    choices = list(output.choices.values())
                    self._action_of[key] = choices[int(value)] if choices else self._act(*key)
                row[output.index] = self._action_of[key]
        return row

    def values_for(self, row: Floats) -> Repair:
        """What a leaf must give for this row of the environment's action."""
        return tuple(self._plainest(i, action) for i, action in enumerate(self._cast(row)))

    def _cast(self, row: Floats) -> list[float]:
        """Each number in its own type, and each choice's class."""
        return [
            float(list(output.choices.values()).index(action))
            if output.choices
            else float(np.array(action, type_of(output)))
            for output, action in zip(self._outputs, row.tolist(), strict=True)
        ]

    def _choices_meet(self, question: Inequality, cell: int) -> bool:
        taken = [float(self.intervals[cell][output] == k) for output, k in self._columns]
        return holds(question, taken, FLOAT64)

    def _corners(self, cell: int) -> list[tuple[float, float]]:
        return [edges[k] for edges, k in zip(self.edges, self.intervals[cell], strict=True)]

    def _act(self, output: int, value: float, arithmetic: Arithmetic = FLOAT64) -> float:
        own = self._outputs[output]
        return value if own.choices else arithmetic.action(own, value)

    def _cut(self, question: Inequality, arithmetic: Arithmetic) -> float:
        ((column, weight),), near = question.terms, arithmetic.nearest

        def is_past(value: float) -> bool:
            action = self._act(self._columns[column][0], value, arithmetic)
            return (near(near(weight) * action) > near(question.threshold)) == (weight > 0)

        return near(last_failing(is_past))

    def _single_ranges(self, output: int, questions: Sequence[Inequality]) -> list[Interval]:
        own = (q for q in questions if self._columns[q.terms[0][0]][0] == output)
        pairs = [(self._cut_of[q[:2]], self._cut(q, FLOAT32)) for q in own]
        return [
            (
                max((FLOAT32.above(one) for cut, one in pairs if cut < end), default=-math.inf),
                min((one for cut, one in pairs if cut >= end), default=math.inf),
            )
            for end in [*self.cuts[output], np.finfo(float).max]
        ]

    def _edges(self, output: int) -> list[Interval]:
        cuts = self.cuts[output]
        if self._outputs[output].choices:
            return [(float(k), float(k)) for k in range(len(cuts) + 1)]
        if not cuts:
            return [(-math.inf, math.inf)]
        starts = [-math.inf, *(math.nextafter(cut, math.inf) for cut in cuts)]
        return [
            (self._edge(output, k, start), self._edge(output, k, end))
            for k, (start, end) in enumerate(zip(starts, [*cuts, math.inf], strict=True))
        ]

    def _edge(self, output: int, interval: int, end: float) -> float:
        """Moved inwards where float32 would take it out of its interval, as with `speed > 0.3`."""
        edge = self._plainest(output, self._act(output, end))
        low, high = self.single_ranges[output][interval]
        if math.isinf(edge) or low <= FLOAT32.nearest(edge) <= high or low > high:
            return edge
        inner = float(str(np.float32(low if edge < low else high)))
        return inner if bisect_left(self.cuts[output], inner) == interval else edge

    def _plainest(self, output: int, action: float) -> float:
        """A value with few digits that gives this action, or else the next action up."""
        own = self._outputs[output]
        if math.isinf(action) or own.choices or own.is_whole:
            return action
        first = math.nextafter(last_failing(lambda y: self._act(output, y) >= action), math.inf)
        last = last_failing(lambda y: self._act(output, y) > action)
        # Where the action saturates, all outputs beyond some point give it.
        middle = last - 1 if first < -1e300 else first + 1 if last > 1e300 else (first + last) / 2
        written = float(str(np.dtype(type_of(own)).type(action)))
        tries = [written, *(float(f"{middle:.{digits}g}") for digits in range(1, 18))]
        return next((y for y in tries if first <= y <= last), first)
