"""The observations within the bounds, as regions over what the rules and a claim read.

Rules read a clamped value and a claim reads the value itself. So a region has the policy's columns
and then the claim's, and each clamp that matters cuts the observations into cases.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from treepolicy.analysis.regions import EVERYTHING, Interval, Region
from treepolicy.graph import Column, Floats, Schema


@dataclass(frozen=True)
class Case:
    """`places[c]` is the column of `region` that holds the claim's column `c`."""

    region: Region
    places: list[int]
    raw: Schema

    def inputs(self, point: tuple[float, ...]) -> Floats:
        inputs = np.zeros(len(self.raw.features))
        for column, place in zip(self.raw.columns, self.places, strict=True):
            if column.equals is None:
                inputs[column.source] = np.clip(point[place], *column.feature.bounds)
            elif point[place] > 0.5:
                inputs[column.source] = column.equals
        return inputs


class _Segment(NamedTuple):
    """What the rules see of one column, and the value itself where that differs."""

    seen: Interval
    actual: Interval | None = None


def cases(schema: Schema, raw: Schema, mentioned: set[int]) -> Iterator[Case]:
    """`raw` is `schema` without clamps or exclusions; a claim reads its `mentioned` columns."""
    raw_index = {(column.source, column.equals): index for index, column in enumerate(raw.columns)}
    raw_columns = [raw_index[column.source, column.equals] for column in schema.columns]
    options = [
        _segments(c, raw_column in mentioned)
        for c, raw_column in zip(schema.columns, raw_columns, strict=True)
    ]
    columns = [
        # A flag that its clamp cuts is no longer 0 or 1.
        c._replace(feature=replace(c.feature, kind="number")) if segments[0].actual else c
        for c, segments in zip(schema.columns, options, strict=True)
    ]
    columns += [c._replace(source=c.source + len(raw.features)) for c in raw.columns]
    first_raw = len(schema.columns)
    for choice in itertools.product(*options):
        box = [segment.seen for segment in choice] + [c.feature.bounds for c in raw.columns]
        places = list(range(first_raw, len(columns)))
        for index, (raw_column, segment) in enumerate(zip(raw_columns, choice, strict=True)):
            if segment.actual is None:
                places[raw_column] = index
            else:
                box[first_raw + raw_column] = segment.actual
        yield Case(Region.of(columns, box, flags=True), places, raw)


def _segments(column: Column, is_mentioned: bool) -> list[_Segment]:
    low, high = column.feature.bounds
    floor, ceiling = column.feature.clamp or EVERYTHING
    seen = (min(max(low, floor), ceiling), min(max(high, floor), ceiling))
    if seen == (low, high) or not (is_mentioned or column.is_binary):
        return [_Segment(seen)]
    if column.is_binary:
        return [
            _Segment((end, end), (flag, flag)) for flag, end in zip((0.0, 1.0), seen, strict=True)
        ]
    inside = _Segment((max(low, floor), min(high, ceiling)))
    below = _Segment((floor, floor), (low, min(high, math.nextafter(floor, -math.inf))))
    above = _Segment((ceiling, ceiling), (max(low, math.nextafter(ceiling, math.inf)), high))
    exists = (low <= ceiling and floor <= high, low < floor, ceiling < high)
    return list(itertools.compress((inside, below, above), exists))
