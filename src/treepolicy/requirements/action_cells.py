"""Cuts the actions into cells, within which every claim treats all actions alike.

A set of cells is a bit mask. An *output* is what a leaf gives: a class, or the numbers before the
output rule. A *repair* takes a cell into an allowed one: it is a class, or for each number a
constant output, with None for a number that stays.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treepolicy.analysis.arithmetic import last_failing
from treepolicy.errors import UnsupportedError
from treepolicy.graph import Actions, ContinuousActions, DiscreteActions
from treepolicy.graph.rules.conditions import Question

MAX_CELLS = 729

Repair = int | tuple[float | None, ...]


def mask_of(cells: Iterable[int]) -> int:
    return sum(1 << cell for cell in cells)


def members(mask: int) -> list[int]:
    return [cell for cell, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


class ChoiceCells:
    """Each choice is a cell. The methods are described here, for both kinds of action."""

    def __init__(self, actions: DiscreteActions) -> None:
        self._actions = actions
        self.everything = mask_of(range(len(actions.names)))

    def meeting(self, question: Question) -> int:
        """The cells that meet a question, whose columns count from the action's first."""
        weights = dict(question.terms)
        return mask_of(
            cell
            for cell in members(self.everything)
            if (weights.get(cell, 0.0) > question.threshold) == question.holds
        )

    def only(self, allowed: int) -> Repair | None:
        """The one output that is allowed, if there is just one."""
        return allowed.bit_length() - 1 if allowed.bit_count() == 1 else None

    def constants(self, allowed: int) -> list[Repair]:
        """The allowed outputs that are worth trying as a constant."""
        return list(members(allowed))

    def repair(self, cell: int, allowed: int) -> Repair | None:
        """To the nearest allowed cell, or None if this one is allowed."""
        nearest = min(members(allowed), key=lambda other: abs(other - cell))
        return None if nearest == cell else nearest

    def cell_of(self, action: Any) -> int:
        """The cell of one of the environment's actions."""
        return self._actions.values.index(action)

    def repaired(self, action: Any, repair: Any) -> Any:
        """The environment's action after a repair."""
        return self._actions.values[repair]

    def output_for(self, action: Any) -> Repair:
        """An output that gives this action of the environment."""
        return self.cell_of(action)


class NumberCells:
    """Each output is cut where an answer changes, after the output rule and the cast.

    Interval `k` of an output is above `cuts[output][k - 1]` and at most `cuts[output][k]`.
    `edges[output][k]` holds its least and its greatest action, as outputs with few digits.
    """

    def __init__(self, actions: ContinuousActions, questions: Iterable[Question]) -> None:
        self._actions = actions
        self._cut_of = {q[:2]: self._cut(q) for q in questions}
        found = [(terms[0][0], cut) for (terms, _), cut in self._cut_of.items()]
        self.cuts = [
            sorted({cut for of, cut in found if of == output and abs(cut) < np.finfo(float).max})
            for output in range(actions.size)
        ]
        self.shape = [len(cuts) + 1 for cuts in self.cuts]
        if (count := math.prod(self.shape)) > MAX_CELLS:
            raise UnsupportedError(
                f"The claims cut the actions into {count:,} ranges, and each leaf would need a "
                f"rule for each; the limit is {MAX_CELLS}. Narrow the action space instead."
            )
        self.intervals = list(itertools.product(*map(range, self.shape)))
        self.everything = mask_of(range(count))
        self.edges = [self._edges(output) for output in range(actions.size)]
        self._action_cuts = [[self._act(i, c) for c in cuts] for i, cuts in enumerate(self.cuts)]
        self._action_of = {
            (output, edge): self._act(output, edge)
            for output, edges in enumerate(self.edges)
            for edge in itertools.chain(*edges)
        }

    def meeting(self, question: Question) -> int:
        ((output, weight),) = question.terms
        cut, ends = self._cut_of[question[:2]], [*self.cuts[output], np.finfo(float).max]
        return mask_of(
            cell
            for cell, intervals in enumerate(self.intervals)
            if (ends[intervals[output]] > cut) == (question.holds == (weight > 0))
        )

    def only(self, allowed: int) -> Repair | None:
        if allowed.bit_count() != 1:
            return None
        least, greatest = zip(*self._corners(allowed.bit_length() - 1), strict=True)
        return least if least == greatest else None

    def constants(self, allowed: int) -> list[Repair]:
        """The ends of the allowed ranges. A constant is of no use for one number among several."""
        if len(self.shape) > 1:
            return []
        ends: list[Repair] = []
        for cell in members(allowed):
            neighbours = (cell > 0 and allowed >> (cell - 1) & 1, allowed >> (cell + 1) & 1)
            pairs = zip(self.edges[0][cell], neighbours, strict=True)
            ends += [(edge,) for edge, goes_on in pairs if math.isfinite(edge) and not goes_on]
        return list(dict.fromkeys(ends))

    def repair(self, cell: int, allowed: int) -> Repair | None:
        if allowed >> cell & 1:
            return None
        here = self.intervals[cell]

        def towards(other: int) -> tuple[float | None, ...]:
            places = zip(self._corners(other), here, self.intervals[other], strict=True)
            return tuple(None if old == new else ends[new < old] for ends, old, new in places)

        def cost(other: int) -> tuple[int, float]:
            steps = (abs(old - new) for old, new in zip(here, self.intervals[other], strict=True))
            moved = (self._action_of[i, y] for i, y in enumerate(towards(other)) if y is not None)
            return sum(steps), sum(map(abs, moved))

        return towards(min(members(allowed), key=cost))

    def cell_of(self, action: Any) -> int:
        cell, values = 0, np.asarray(action, self._actions.dtype).ravel().tolist()
        for value, cuts in zip(values, self._action_cuts, strict=True):
            cell = cell * (len(cuts) + 1) + bisect_left(cuts, value)
        return cell

    def repaired(self, action: Any, repair: Any) -> Any:
        result = np.array(action, self._actions.dtype)
        for output, constant in enumerate(repair):
            if constant is not None:
                if (output, constant) not in self._action_of:
                    self._action_of[output, constant] = self._act(output, constant)
                result.flat[output] = self._action_of[output, constant]
        return result

    def output_for(self, action: Any) -> Repair:
        return tuple(self._plainest(i, value) for i, value in enumerate(np.ravel(action).tolist()))

    def _corners(self, cell: int) -> list[tuple[float, float]]:
        return [edges[k] for edges, k in zip(self.edges, self.intervals[cell], strict=True)]

    def _act(self, output: int, value: float) -> float:
        with np.errstate(over="ignore"):
            return float(self._actions.decode(np.full(self._actions.size, value)).item(output))

    def _cut(self, question: Question) -> float:
        ((output, weight),) = question.terms
        return last_failing(
            lambda y: (weight * self._act(output, y) > question.threshold) == (weight > 0)
        )

    def _edges(self, output: int) -> list[tuple[float, float]]:
        cuts = self.cuts[output]
        if not cuts:
            return [(-math.inf, math.inf)]
        starts = [-math.inf, *(math.nextafter(cut, math.inf) for cut in cuts)]
        plain = [
            [self._plainest(output, self._act(output, end)) for end in ends]
            for ends in (starts, [*cuts, math.inf])
        ]
        return list(zip(*plain, strict=True))

    def _plainest(self, output: int, action: float) -> float:
        """An output with few digits that gives this action, or else the next action up."""
        if math.isinf(action):
            return action
        first = math.nextafter(last_failing(lambda y: self._act(output, y) >= action), math.inf)
        last = last_failing(lambda y: self._act(output, y) > action)
        # Where the action saturates, all outputs beyond some point give it.
        middle = last - 1 if first < -1e300 else first + 1 if last > 1e300 else (first + last) / 2
        written = float(str(np.dtype(self._actions.dtype).type(action)))
        tries = [written, *(float(f"{middle:.{digits}g}") for digits in range(1, 18))]
        return next((y for y in tries if first <= y <= last), first)


Cells = ChoiceCells | NumberCells


def cells_of(actions: Actions, questions: Sequence[Question]) -> Cells:
    if isinstance(actions, DiscreteActions):
        return ChoiceCells(actions)
    return NumberCells(actions, questions)
