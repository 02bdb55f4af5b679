"""The observations within the bounds, as regions over what the rules and a claim read.

Rules read a clamped value and a claim reads the value itself. So a region has the policy's columns
and then the claim's. A question about one number says exactly what it means for both. Otherwise
the two are *loose*: unrelated at first, which is often enough for a proof, and tied one feature at
a time, in a case for each segment of its clamp.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.language.conditions import Condition, Inequality, Joined
from treepolicy.policy import Column, Floats, Schema
from treepolicy.policy.arithmetic import EVERYTHING, Arithmetic, Interval
from treepolicy.verification.proofs.regions import Region, value_range


class Segment(NamedTuple):
    """What the rules see of one column, and the value itself where that differs."""

    seen: Interval
    actual: Interval | None = None


@dataclass(frozen=True)
class Case:
    """`places[c]` is the column of `region` that holds the claim's column `c`.

    For those that are not tied to it, `untied[c]` is the rules' column, with its clamp.
    """

    region: Region
    places: list[int]
    untied: dict[int, tuple[int, Interval]]
    raw: Schema

    def asking(self, question: Inequality) -> Condition:
        """A claim's question about the observation, on the region's columns."""
        own = question._replace(terms=tuple((self.places[c], w) for c, w in question.terms))
        if len(question.terms) != 1 or question.terms[0][0] not in self.untied:
            return own
        ((column, weight),) = question.terms
        seen, (floor, ceiling) = self.untied[column]
        ends = (self.region.arithmetic.nearest(weight * end) for end in (floor, ceiling))
        if any((end > question.threshold) == question.holds for end in ends):
            return Joined("and", (own, question._replace(terms=((seen, weight),))))
        # It is met only beyond one end of the clamp, and then the rules see that end.
        sign, end = (-1.0, ceiling) if (weight > 0) == question.holds else (1.0, floor)
        return Joined("and", (own, Inequality(((seen, sign),), sign * end, holds=False)))

    def inputs(self, region: Region) -> Floats:
        """The inputs of `raw` at the point of a part of the region."""
        inputs = np.zeros(len(self.raw.features))
        for index, (column, place) in enumerate(zip(self.raw.columns, self.places, strict=True)):
            value = region.point[place]
            if index in self.untied and column.feature.kind == "number":
                value = np.clip(region.point[self.untied[index][0]], *region.box[place])
            if column.equals is None:
                inputs[column.source] = np.clip(value, *value_range(column.feature))
            elif value > 0.5:
                inputs[column.source] = column.equals
        return inputs


class Domain:
    """`raw` is `schema` without clamps or exclusions. `read` holds the rules' columns that matter.

    `loose` lists the columns that may have to be tied, each with its segments.
    """

    def __init__(
        self,
        schema: Schema,
        raw: Schema,
        questions: Iterable[Inequality],
        read: Set[int],
        arithmetic: Arithmetic,
    ) -> None:
        self._arithmetic = arithmetic
        self._schema, self._raw, self._read = schema, raw, read
        raw_index = {(c.source, c.equals): index for index, c in enumerate(raw.columns)}
        self._raw_columns = [raw_index[column.source, column.equals] for column in schema.columns]
        in_sums = {column for q in questions if len(q.terms) > 1 for column, _ in q.terms}
        self.loose = [
            (index, _segments(column, arithmetic))
            for index, column in enumerate(schema.columns)
            if index in read
            and _seen(column) != value_range(column.feature)
            and (self._raw_columns[index] in in_sums or column.feature.kind != "number")
        ]

    def case(self, tied: Mapping[int, Segment]) -> Case:
        columns, raw = list(self._schema.columns), self._raw
        box = [_seen(column) for column in columns] + [value_range(c.feature) for c in raw.columns]
        places, untied, plain = list(range(len(columns), len(box))), {}, set()
        for index, (column, raw_column) in enumerate(zip(columns, self._raw_columns, strict=True)):
            segment = tied.get(index)
            if segment is not None:
                box[index] = segment.seen
            if box[index] == value_range(column.feature) if segment is None else not segment.actual:
                places[raw_column] = index
                continue
            plain.add(index)  # What its clamp leaves of a flag or a whole number may be neither.
            if segment is not None and segment.actual:
                box[places[raw_column]] = segment.actual
            elif index in self._read:
                untied[raw_column] = (index, column.feature.clamp or EVERYTHING)
        columns += [c._replace(source=c.source + len(raw.features)) for c in raw.columns]
        return Case(Region.of(columns, box, plain, self._arithmetic), places, untied, raw)


def _seen(column: Column) -> Interval:
    low, high = value_range(column.feature)
    floor, ceiling = column.feature.clamp or EVERYTHING
    return min(max(low, floor), ceiling), min(max(high, floor), ceiling)


def _segments(column: Column, arithmetic: Arithmetic) -> list[Segment]:
    if column.is_binary:
        ends = zip((0.0, 1.0), _seen(column), strict=True)
        return [Segment((end, end), (flag, flag)) for flag, end in ends]
    low, high = value_range(column.feature)
    floor, ceiling = first, last = column.feature.clamp or EVERYTHING
    under, over = arithmetic.below(floor), arithmetic.above(ceiling)
    if column.feature.kind == "integer":
        first, last = float(math.ceil(floor)), float(math.floor(ceiling))
        under, over = float(math.floor(under)), float(math.ceil(over))
    inside = Segment((max(low, first), min(high, last)))
    below = Segment((floor, floor), (low, min(high, under)))
    above = Segment((ceiling, ceiling), (max(low, over), high))
    exists = (inside.seen[0] <= inside.seen[1], low < floor, ceiling < high)
    return list(itertools.compress((inside, below, above), exists))
