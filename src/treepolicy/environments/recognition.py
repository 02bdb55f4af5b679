"""Flags and small categories that an environment declares only as numbers."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Feature, Floats, Ints, Schema
from treepolicy.policy.features import split_frame_name

MAX_VALUES = 8
# A value that turned up less often suggests that others have not turned up yet.
_LEAST_ARRIVALS = 8
# A counter or a position moves by 1. Among three unordered values, a third of the moves are longer.
_LEAST_SHARE_OF_JUMPS = 0.2


def undeclared(schema: Schema, declared: Collection[str]) -> list[int]:
    """The inputs that may be recognised. One with a unit is a quantity."""
    return [
        source
        for source, f in enumerate(schema.features)
        if f.is_numeric
        and not (f.unit or f.excluded or f.digit_of)
        and {f.name, split_frame_name(f.name)[0]}.isdisjoint(declared)
    ]


def could_be_codes(inputs: Floats) -> list[bool]:
    """For each input, whether these rows hold only a few whole numbers."""
    return list((inputs == np.floor(inputs)).all(axis=0) & (np.ptp(inputs, axis=0) < MAX_VALUES))


def recognised(schema: Schema, sources: list[int], inputs: Floats, lengths: Ints) -> Schema:
    """`inputs` holds the states of episodes of these `lengths`."""
    features, is_code = list(schema.features), could_be_codes(inputs)
    is_bit = np.asarray(np.isin(inputs, (0, 1)).all(axis=0))
    sizes = [math.prod(part.shape) for part in schema.parts]
    part_of = np.repeat(np.arange(len(sizes)), sizes)[schema.entry_of]
    # In a one-hot array most flags are never set, so there the others speak for them.
    is_all_bits = [
        is_bit[part_of == part].all() and np.ptp(inputs[:, part_of == part], axis=0).any()
        for part in range(len(sizes))
    ]
    is_first = np.isin(np.arange(len(inputs)), lengths.cumsum() - lengths)
    for source in sources:
        feature, values = features[source], inputs[:, source]
        if is_bit[source] and (np.ptp(values) or is_all_bits[part_of[source]]):
            is_certain = feature.kind == "integer" and feature.bounds == (0, 1)
            features[source] = replace(feature, kind="flag", inferred=not is_certain)
        elif is_code[source] and _are_categories(values, is_first):
            found = Feature.numbered(feature.name, int(np.ptp(values)) + 1, int(values.min()))
            features[source] = replace(found, low=feature.low, high=feature.high, inferred=True)
    return replace(schema, features=tuple(features))


def _are_categories(values: Floats, is_first: NDArray[np.bool_]) -> bool:
    moves = np.abs(np.diff(values, prepend=values[0]))
    distinct, arrivals = np.unique(values[is_first | (moves > 0)], return_counts=True)
    if len(distinct) < 3 or arrivals.min() < _LEAST_ARRIVALS:
        return False
    if np.gcd.reduce(np.diff(distinct).astype(int)) > 1:
        return False
    within_episodes = moves[~is_first & (moves > 0)]
    changes = within_episodes if within_episodes.size else moves[moves > 0]
    return bool(np.mean(changes > 1) >= _LEAST_SHARE_OF_JUMPS)
