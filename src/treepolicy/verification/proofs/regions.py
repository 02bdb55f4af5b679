"""The set of inputs that give certain answers to linear questions, and what follows without an LP.

Everything here is exact for the router's own floating-point sums, ties included: rounding is
monotonic, so a sum is least and greatest at corners of a box, and equal terms give equal sums.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

from treepolicy.language.conditions import Condition, Inequality, scaled
from treepolicy.policy import Column, Feature
from treepolicy.policy.arithmetic import EVERYTHING, FLOAT64, Arithmetic, Interval, last_failing
from treepolicy.policy.arrays import Terms


@dataclass(frozen=True)
class Region:
    """`box` bounds each column and `sums` each sum of several terms; all intervals are closed.

    The columns in `binary` are 0 or 1, and exactly one column of each range in `one_hot` is 1.
    Those in `whole` are whole numbers.
    `point` is a guess at a member. It is always in the box, though it may be fractional.
    All values and sums are those of `arithmetic`. The terms of each of `relations` add up to a
    number in its interval, but for rounding; only a linear program uses them.
    """

    box: tuple[Interval, ...]
    binary: frozenset[int]
    one_hot: tuple[range, ...]
    point: tuple[float, ...]
    sums: dict[Terms, Interval] = field(default_factory=dict)
    whole: frozenset[int] = frozenset()
    arithmetic: Arithmetic = FLOAT64
    relations: tuple[tuple[Terms, Interval], ...] = ()

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        box: Iterable[Interval],
        plain: Set[int],
        arithmetic: Arithmetic = FLOAT64,
    ) -> "Region":
        """All of `box`. A flag or an integer is whole, unless it is among the `plain` numbers."""
        categories = (index for index, column in enumerate(columns) if column.equals is not None)
        runs = [list(run) for _, run in groupby(categories, lambda index: columns[index].source)]
        # A category that was only inferred may take a value that it does not list.
        one_hot = tuple(range(r[0], r[-1] + 1) for r in runs if not columns[r[0]].feature.inferred)
        typed = [(i, c.feature) for i, c in enumerate(columns) if i not in plain]
        binary = frozenset(i for i, f in typed if f.kind == "flag" and not f.inferred).union(*runs)
        whole = frozenset(i for i, f in typed if f.kind == "integer")
        region = cls((), binary, one_hot, (0.0,) * len(columns), {}, whole, arithmetic)
        return region._boxed([(0.0, 1.0) if i in binary else ends for i, ends in enumerate(box)])

    def where(self, terms: Terms, threshold: float, holds: bool) -> "Region | None":
        """The part in which `terms > threshold` is `holds`; None if that is plainly empty."""
        arithmetic = self.arithmetic
        wanted = (arithmetic.above(threshold), math.inf)
        if not holds:
            wanted = (-math.inf, arithmetic.at_most(threshold))
        if terms and terms[0][1] < 0:
            terms = scaled(terms, -1)
            wanted = (-wanted[1], -wanted[0])
        if self.whole and all(self._is_whole(column) and w % 1 == 0 for column, w in terms):
            wanted = _whole_part(wanted)
        known = self.extent(terms)
        low, high = _meet(known, wanted)
        if low > high or low == math.inf or high == -math.inf:
            return None
        if (low, high) == known:
            return self
        box = self._narrowed_box(terms, wanted)
        if box is None:
            ends = _meet(wanted, self.sums.get(terms, EVERYTHING))
            return replace(self, sums=self.sums | {terms: ends})
        has_categories_left = all(self._open(box, group) for group in self.one_hot)
        if any(low > high for low, high in box) or not has_categories_left:
            return None
        region = self._boxed(box)
        overlaps = (_meet(arithmetic.extent(t, region.box), ends) for t, ends in self.sums.items())
        return None if any(low > high for low, high in overlaps) else region

    def within(self, column: int, interval: Interval) -> "Region | None":
        terms, (low, high) = ((column, 1.0),), interval
        part = self.where(terms, high, False)
        if part and low > part.box[column][0]:
            return part.where(terms, self.arithmetic.below(low), True)
        return part

    def extent(self, terms: Terms) -> Interval:
        """What is known of this sum without a linear program."""
        if terms and terms[0][1] < 0:
            low, high = self.extent(scaled(terms, -1))
            return -high, -low
        return _meet(self.arithmetic.extent(terms, self.box), self.sums.get(terms, EVERYTHING))

    def answer(self, condition: Condition) -> bool | Inequality:
        """The condition's truth throughout the region, or else a question that it waits for."""
        if isinstance(condition, Inequality):
            low, high = self.extent(condition.terms)
            is_open = low <= condition.threshold < high
            return condition if is_open else (low > condition.threshold) == condition.holds
        answers = [self.answer(part) for part in condition.parts]
        if (decisive := condition.joiner == "or") in answers:
            return decisive
        return next((answer for answer in answers if isinstance(answer, Inequality)), not decisive)

    def hull(self, other: "Region") -> "Region":
        """A region that holds both."""
        sums = {t: _join(ends, other.sums[t]) for t, ends in self.sums.items() if t in other.sums}
        return replace(self, box=tuple(map(_join, self.box, other.box)), sums=sums)

    def at(self, point: Iterable[float]) -> "Region":
        pairs = zip(map(self.arithmetic.nearest, point), self.box, strict=True)
        return replace(self, point=tuple(min(max(v, low), high) for v, (low, high) in pairs))

    @property
    def holds_point(self) -> bool:
        total = self.arithmetic.total
        in_sums = (low <= total(t, self.point) <= high for t, (low, high) in self.sums.items())
        return not self.relations and all(in_sums)

    def _is_whole(self, column: int) -> bool:
        return column in self.whole or column in self.binary

    def _narrowed_box(self, terms: Terms, wanted: Interval) -> list[Interval] | None:
        """The box that answers a question about a single feature; None for other questions."""
        box, (least, greatest), weights = list(self.box), wanted, dict(terms)
        for group in self.one_hot:
            if all(column in group for column in weights):
                for column in group:
                    if not least <= weights.get(column, 0.0) <= greatest:
                        box[column] = (box[column][0], 0.0)
                return box
        if len(terms) > 1:
            return None
        ((column, weight),) = terms
        if weight != 1 and least > -math.inf:
            least = -_last_at_most(weight, -least, self.arithmetic)
        if weight != 1 and greatest < math.inf:
            greatest = _last_at_most(weight, greatest, self.arithmetic)
        low, high = _meet(box[column], (least, greatest))
        if column in self.whole:
            low, high = _whole_part((low, high))
        box[column] = (float(low > 0), float(high >= 1)) if column in self.binary else (low, high)
        return box

    @staticmethod
    def _open(box: Sequence[Interval], group: range) -> list[int]:
        return [column for column in group if box[column][1]]

    def _boxed(self, box: list[Interval]) -> "Region":
        point = list(map(self._inside, self.point, box))
        for group in self.one_hot:
            first, *others = self._open(box, group)
            if not others:
                box[first] = (1.0, 1.0)
            if sum(point[column] for column in group) != 1:
                point[group.start : group.stop] = [float(column == first) for column in group]
        return replace(self, box=tuple(box), point=tuple(point))

    def _inside(self, value: float, interval: Interval) -> float:
        """`value`, or if it is outside the interval, a value well inside."""
        low, high = interval
        if low <= value <= high:
            return value
        edge = low if value < low else high
        step = min(max(abs(edge), 1.0), high / 2 - low / 2)
        moved = self.arithmetic.nearest(edge + step if value < low else edge - step)
        return moved if math.isfinite(moved) else edge


def value_range(feature: Feature) -> Interval:
    """The least and the greatest value within its declared bounds, as a step tests them."""
    ends = feature.tested_bounds
    return _whole_part(ends) if feature.kind == "integer" else ends


@lru_cache(maxsize=4_096)
def _last_at_most(weight: float, product: float, arithmetic: Arithmetic) -> float:
    """The greatest x with `weight * x <= product`, for a positive weight."""
    near = arithmetic.nearest
    return near(last_failing(lambda x: near(weight * near(x)) > product))


def _whole_part(interval: Interval) -> Interval:
    low, high = interval
    return (
        float(math.ceil(low)) if math.isfinite(low) else low,
        float(math.floor(high)) if math.isfinite(high) else high,
    )


def _meet(first: Interval, second: Interval) -> Interval:
    return max(first[0], second[0]), min(first[1], second[1])


def _join(first: Interval, second: Interval) -> Interval:
    return min(first[0], second[0]), max(first[1], second[1])
