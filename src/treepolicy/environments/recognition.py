"""Flags and small categories that an environment declares only as numbers.

The states seen cannot show that no other value occurs, so a feature keeps its declared range.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from treepolicy.language.literals import format_name
from treepolicy.policy import Feature, Floats, Ints, Schema, Signal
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
    """`inputs` holds the states of episodes of these `lengths`.

    Where the declared range is just these values, the feature changes its kind. Otherwise each
    value gets a signal, so that one test can single it out.
    """
    features, signals = list(schema.features), {signal.name: signal for signal in schema.signals}
    is_code, taken = could_be_codes(inputs), {feature.name for feature in features}
    is_first = np.isin(np.arange(len(inputs)), lengths.cumsum() - lengths)
    for source in sources:
        feature, seen = features[source], np.unique(inputs[:, source]).astype(int).tolist()
        if feature.kind == "integer" and feature.bounds == (0, 1):
            features[source] = replace(feature, kind="flag")
        elif not (is_code[source] and _are_categories(inputs[:, source], is_first)):
            continue
        elif feature.kind == "integer" and feature.bounds == (seen[0], seen[-1]):
            features[source] = Feature.numbered(feature.name, feature.n_values, seen[0])
        else:
            for value in seen:
                if (name := f"{feature.name}_is_{value}") not in taken:
                    signals.setdefault(
                        name, Signal(name, f"{format_name(feature.name)} == {value}")
                    )
    return replace(schema, features=tuple(features), signals=tuple(signals.values()))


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
