"""A column that is defined by others, and what that adds to a region.

A linear or piecewise linear one is tied exactly: by the intervals that rounding gives, and by an
equation for the linear programs. A product or an `atan2` is only kept within the range that its
operands allow.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from treepolicy.language.conditions import ALWAYS, Condition, Question, questions_of
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals import bounds
from treepolicy.verification.proofs.arithmetic import Arithmetic, Interval, last_failing
from treepolicy.verification.proofs.regions import Region


class Linear(NamedTuple):
    """`(terms + bias) / divisor`, with the terms added as the router adds, and `divisor > 0`."""

    terms: Terms
    bias: float = 0.0
    divisor: float = 1.0


class Piecewise(NamedTuple):
    """The column is `yes` where the condition holds, and `no` elsewhere."""

    column: int
    yes: Linear
    no: Linear = Linear(())
    condition: Condition = ALWAYS

    @property
    def operands(self) -> set[int]:
        sums = [self.yes.terms, self.no.terms, *(q.terms for q in questions_of(self.condition))]
        return {column for terms in sums for column, _ in terms}


class Nonlinear(NamedTuple):
    column: int
    op: str
    operands: tuple[int, ...]


Definition = Piecewise | Nonlinear


def tightened(region: Region | None, definitions: Sequence[Definition]) -> Region | None:
    """With all that the definitions add to it; None if they leave nothing."""
    equations = {}
    for definition in [*reversed(definitions), *definitions] * 2:
        if region is None:
            return None
        if (linear := _linear_in(region, definition)) is not None:
            terms = (*linear.terms, (definition.column, -linear.divisor))
            equations[definition.column] = (terms, -linear.bias)
            region = _tied(region, definition.column, linear)
        elif isinstance(definition, Nonlinear):
            region = region.within(definition.column, _range_in(region, definition))
    return region and replace(region, equations=tuple(equations.values()))


def open_question(region: Region, definitions: Iterable[Definition]) -> Question | None:
    """One whose answer would make another definition linear."""
    answers = (_answer(region, d.condition) for d in definitions if isinstance(d, Piecewise))
    return next((answer for answer in answers if isinstance(answer, Question)), None)


def halving(region: Region, definitions: Iterable[Definition], turn: int) -> Question | None:
    """One that narrows the range of a product or an `atan2`. Their operands take turns."""
    loose = (d for d in definitions if _linear_in(region, d) is None)
    columns = sorted({c for d in loose for c in d.operands if region.box[c][0] < region.box[c][1]})
    if not columns:
        return None
    low, high = region.box[column := columns[turn % len(columns)]]
    middle = low / 2 + high / 2
    if not math.isfinite(middle):
        middle = 0.0 if low < 0 < high else 2 * low + 1 if low >= 0 else 2 * high - 1
    return Question(((column, 1.0),), middle)


def _linear_in(region: Region, definition: Definition) -> Linear | None:
    if isinstance(definition, Piecewise):
        answer = _answer(region, definition.condition)
        return None if isinstance(answer, Question) else definition.yes if answer else definition.no
    for one, other in (definition.operands, definition.operands[::-1]):
        low, high = region.box[one]
        if definition.op == "*" and low == high:
            return Linear(((other, low),) if low else ())
    return None


def _answer(region: Region, condition: Condition) -> bool | Question:
    """The condition's truth throughout the region, or else a question that it waits for."""
    if isinstance(condition, Question):
        low, high = region.extent(condition.terms)
        is_open = low <= condition.threshold < high
        return condition if is_open else (low > condition.threshold) == condition.holds
    answers = [_answer(region, part) for part in condition.parts]
    if (decisive := condition.joiner == "or") in answers:
        return decisive
    return next((answer for answer in answers if isinstance(answer, Question)), not decisive)


def _tied(region: Region, column: int, linear: Linear) -> Region | None:
    """Narrows the column to what the sum allows, and the sum to what the column allows."""
    terms, bias, divisor = linear
    arithmetic = region.arithmetic
    least, greatest = (_finished(end, bias, divisor, arithmetic) for end in region.extent(terms))
    low, high = region.box[column]
    part = region.within(column, (least, greatest))
    if part and least < low:
        part = part.where(
            terms, _last_up_to(arithmetic.below(low), bias, divisor, arithmetic), True
        )
    if part and high < greatest:
        part = part.where(terms, _last_up_to(high, bias, divisor, arithmetic), False)
    return part


def _finished(total: float, bias: float, divisor: float, arithmetic: Arithmetic) -> float:
    near = arithmetic.nearest
    return near(near(near(total) + bias) / divisor)


@lru_cache(maxsize=4_096)
def _last_up_to(result: float, bias: float, divisor: float, arithmetic: Arithmetic) -> float:
    return last_failing(lambda total: _finished(total, bias, divisor, arithmetic) > result)


def _range_in(region: Region, definition: Nonlinear) -> Interval:
    first, second = (bounds.Interval(*region.box[column]) for column in definition.operands)
    low, high, _ = bounds.RULES[definition.op](first, second)
    if definition.op == "atan2" and (second.low > 0 or first.low > 0 or first.high < 0):
        # Away from its jump it is least and greatest at corners. Libraries differ a little.
        corners = [math.atan2(y, x) for y in first[:2] for x in second[:2]]
        margin = 16 * region.arithmetic.epsilon
        low, high = min(corners) - margin, max(corners) + margin
    return region.arithmetic.nearest(low), region.arithmetic.nearest(high)
