"""A column that is defined by others, and what that adds to a region.

A linear or piecewise linear one is tied exactly: by the intervals that rounding gives, and by an
equation for the linear programs. While its piece is open, a `max` is at least each operand, which
is all that a bound from above needs. Any other is kept within the range that its operands allow,
and a product or a quotient also within its linear envelope (McCormick, 1976).
"""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from treepolicy.language.conditions import ALWAYS, Condition, Inequality, inequalities_of
from treepolicy.policy.arithmetic import Arithmetic, Interval, last_failing
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals import bounds
from treepolicy.verification.proofs.regions import Region


class Linear(NamedTuple):
    """`(terms + bias) / divisor`, with the terms added as the router adds, and `divisor > 0`."""

    terms: Terms
    bias: float = 0.0
    divisor: float = 1.0


class Piecewise(NamedTuple):
    """The column is `yes` where the condition holds, and `no` elsewhere.

    `extreme` is 1 if that makes it the greater of the two, and -1 if the less.
    """

    yes: Linear
    no: Linear = Linear(())
    condition: Condition = ALWAYS
    extreme: int = 0

    @property
    def operands(self) -> set[int]:
        sums = [self.yes.terms, self.no.terms, *(q.terms for q in inequalities_of(self.condition))]
        return {column for terms in sums for column, _ in terms}


class Nonlinear(NamedTuple):
    op: str
    operands: tuple[int, ...]


Definition = Piecewise | Nonlinear
Definitions = dict[int, Definition]  # By column, operands first.
Relations = list[tuple[Terms, Interval]]

# An envelope with a weight beyond these would only upset the solver.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-9, 1e9


def needed_in(part: Region, whole: Region, definitions: Definitions) -> Definitions:
    """Those behind the columns that something was asked of."""
    needed = {column for terms in part.sums for column, _ in terms}
    needed |= {column for column, ends in enumerate(part.box) if ends != whole.box[column]}
    for column, definition in reversed(definitions.items()):
        if column in needed:
            needed.update(definition.operands)
    return {column: definition for column, definition in definitions.items() if column in needed}


def tightened(region: Region | None, definitions: Definitions) -> Region | None:
    """With all that the definitions add to it; None if they leave nothing."""
    for column in [*reversed(definitions), *definitions] * 2:
        region = region and _narrowed(region, column, definitions[column])
    if region is None:
        return None
    relations = (one for defined in definitions.items() for one in _relations(region, *defined))
    return replace(region, relations=tuple(relations))


def open_question(region: Region, definitions: Definitions) -> Inequality | None:
    """One whose answer would make another definition linear, the outermost first."""
    pieces = (d for d in reversed(definitions.values()) if isinstance(d, Piecewise))
    answers = (region.answer(piece.condition) for piece in pieces)
    return next((answer for answer in answers if isinstance(answer, Inequality)), None)


def halving(region: Region, definitions: Definitions, turn: int) -> Inequality | None:
    """One that narrows the range of what is not linear. The operands take turns."""
    loose = (d for d in definitions.values() if _linear_in(region, d) is None)
    columns = sorted({c for d in loose for c in d.operands if region.box[c][0] < region.box[c][1]})
    if not columns:
        return None
    low, high = region.box[column := columns[turn % len(columns)]]
    middle = low / 2 + high / 2
    if not math.isfinite(middle):
        middle = 0.0 if low < 0 < high else 2 * low + 1 if low >= 0 else 2 * high - 1
    return Inequality(((column, 1.0),), middle)


def _linear_in(region: Region, definition: Definition) -> Linear | None:
    if isinstance(definition, Piecewise):
        answer = region.answer(definition.condition)
        if isinstance(answer, bool):
            return definition.yes if answer else definition.no
    elif definition.op == "*":
        for one, other in (definition.operands, definition.operands[::-1]):
            low, high = region.box[one]
            if low == high:
                return Linear(((other, low),) if low else ())
    return None


def _narrowed(region: Region, column: int, definition: Definition) -> Region | None:
    arithmetic = region.arithmetic
    part: Region | None = region
    if (linear := _linear_in(region, definition)) is not None:
        part = region.within(column, _extent(region, linear))
        return part and _held_within(part, linear, region.box[column])
    if isinstance(definition, Nonlinear):
        part = region.within(column, _range_in(region, definition))
        if part and definition.op == "sqrt":
            low, high = part.box[column]
            least = arithmetic.above(_last_root_up_to(arithmetic.below(low), arithmetic))
            part = part.within(definition.operands[0], (least, _last_root_up_to(high, arithmetic)))
    elif definition.extreme:
        pick, (low, high) = max if definition.extreme > 0 else min, region.box[column]
        yes, no = _extent(region, definition.yes), _extent(region, definition.no)
        part = region.within(column, (pick(yes[0], no[0]), pick(yes[1], no[1])))
        ends = (-math.inf, high) if definition.extreme > 0 else (low, math.inf)
        for operand in (definition.yes, definition.no):
            part = part and _held_within(part, operand, ends)
    return part


def _relations(region: Region, column: int, definition: Definition) -> Relations:
    def relation(linear: Linear, side: int) -> tuple[Terms, Interval]:
        """The column equals it, or is above it for a `side` of 1, or below it for -1."""
        ends = (-math.inf if side > 0 else -linear.bias, math.inf if side < 0 else -linear.bias)
        return (*linear.terms, (column, -linear.divisor)), ends

    if (linear := _linear_in(region, definition)) is not None:
        return [relation(linear, 0)]
    if isinstance(definition, Piecewise):
        operands = (definition.yes, definition.no) if definition.extreme else ()
        return [relation(operand, definition.extreme) for operand in operands]
    if definition.op == "*":
        return _envelope(region, column, *definition.operands)
    if definition.op == "/":
        dividend, divisor = definition.operands
        return _envelope(region, dividend, column, divisor)
    return []


def _envelope(region: Region, product: int, a: int, b: int) -> Relations:
    """`(a - an end of a) * (b - an end of b)` has a known sign, and is linear in the product."""
    arithmetic, relations = region.arithmetic, []
    # A quotient's underflow grows by its divisor.
    slack = arithmetic.underflow * min(max(map(abs, region.box[b])), arithmetic.greatest)
    for i, j in itertools.product((0, 1), repeat=2):
        a_end, b_end = region.box[a][i], region.box[b][j]
        if all(not end or _LEAST_WEIGHT < abs(end) < _MOST_WEIGHT for end in (a_end, b_end)):
            weights = defaultdict(float, {product: 1.0})
            weights[a] -= b_end
            weights[b] -= a_end
            corner = -a_end * b_end
            ends = (corner - slack, math.inf) if i == j else (-math.inf, corner + slack)
            if terms := tuple((column, weight) for column, weight in weights.items() if weight):
                relations.append((terms, ends))
    return relations


def _extent(region: Region, linear: Linear) -> Interval:
    (least, greatest), rest = region.extent(linear.terms), (*linear[1:], region.arithmetic)
    return _finished(least, *rest), _finished(greatest, *rest)


def _held_within(region: Region, linear: Linear, ends: Interval) -> Region | None:
    """The part in which the sum comes to a number between these."""
    (terms, bias, divisor), (low, high), arithmetic = linear, ends, region.arithmetic
    least, greatest = _extent(region, linear)
    part: Region | None = region
    if least < low:
        under = _last_up_to(arithmetic.below(low), bias, divisor, arithmetic)
        part = region.where(terms, under, True)
    if part and high < greatest:
        part = part.where(terms, _last_up_to(high, bias, divisor, arithmetic), False)
    return part


def _finished(total: float, bias: float, divisor: float, arithmetic: Arithmetic) -> float:
    near = arithmetic.nearest
    return near(near(near(total) + bias) / divisor)


@lru_cache(maxsize=4_096)
def _last_up_to(result: float, bias: float, divisor: float, arithmetic: Arithmetic) -> float:
    return last_failing(lambda total: _finished(total, bias, divisor, arithmetic) > result)


@lru_cache(maxsize=4_096)
def _last_root_up_to(root: float, arithmetic: Arithmetic) -> float:
    near = arithmetic.nearest
    return near(last_failing(lambda x: near(x) >= 0 and near(math.sqrt(near(x))) > root))


def _range_in(region: Region, definition: Nonlinear) -> Interval:
    operands = [bounds.Interval(*region.box[column]) for column in definition.operands]
    low, high, _ = bounds.RULES[definition.op](*operands)
    first, second = operands[0], operands[-1]
    margin = 16 * region.arithmetic.epsilon  # Libraries differ a little.
    if definition.op == "tanh":
        low, high = low - margin, high + margin
    if definition.op == "atan2" and (second.low > 0 or first.low > 0 or first.high < 0):
        # Away from its jump it is least and greatest at corners.
        corners = [math.atan2(y, x) for y in first[:2] for x in second[:2]]
        low, high = min(corners) - margin, max(corners) + margin
    return region.arithmetic.nearest(low), region.arithmetic.nearest(high)
