"""What a plot or a page shows: actuators, and features and signals by their places in
`Schema.sources`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Feature, Floats, Schema
from treepolicy.policy.effects import column_importances
from treepolicy.rollouts.trace import Trace

# What a signal reads gets this share of its influence, so that the signal comes first.
_PASSED_ON = 0.5


class Actuator(NamedTuple):
    """The `values` of a choice are places in `choices`, and `allowed` is its (steps, choices)."""

    head: int
    name: str
    unit: str
    values: Floats
    bounds: tuple[float, float]
    choices: Sequence[str]
    allowed: NDArray[np.bool_] | None


def actuators(schema: Schema, actions: Any, masks: Any = None) -> list[Actuator]:
    """Each output of a batch of actions."""
    rows = np.reshape(schema.actions.as_rows(actions), (-1, schema.actions.size))
    allowed, found = None if masks is None else schema.actions.allowed(masks), []
    for output in schema.actions.outputs:
        values = rows[:, output.index]
        if output.choices:
            values = (values[:, None] == list(output.choices.values())).argmax(axis=1)
        head, bounds = schema.actions.heads.index(output.head), (output.low, output.high)
        numbers = values.astype(np.float64), bounds, list(output.choices), allowed
        found.append(Actuator(head, output.name, output.unit, *numbers))
    return found


def is_faulty(trace: Trace) -> NDArray[np.bool_]:
    """For each step, whether a faulty input took the decision from the rules."""
    return np.zeros(len(trace.rewards), dtype=bool) if trace.faults is None else trace.faults >= 0


def faulty_name(trace: Trace, step: int) -> str:
    assert trace.faults is not None
    features = trace.schema.features
    return features[at].name if (at := trace.faults[step]) < len(features) else "A computed value"


def source_values(trace: Trace) -> Floats:
    """For each step the features as they were observed, and then the signals."""
    return np.hstack([trace.inputs, trace.x[:, trace.schema.n_feature_columns :]])


def features_by_influence(trace: Trace) -> list[int]:
    """All that rules or signals may read, what weighs most in the visited nodes first."""
    schema = trace.schema
    sources = [column.source for column in schema.columns]
    influence = column_importances(trace.policy, trace.x) if trace.policy else [0] * len(sources)
    totals, shown = np.bincount(sources, influence), set(sources)
    for signal in reversed(range(len(schema.features), len(schema.sources))):
        totals[list(read := sources_of(schema, signal))] += _PASSED_ON * totals[signal]
        shown |= read
    return sorted(shown, key=lambda source: (-totals[source], source))


def sources_of(schema: Schema, signal: int) -> set[int]:
    """The features and signals that the signal in this place names."""
    first = len(schema.features)
    parts = schema.expressions[signal - first].walk()
    return {p.index + first * (p.op == "signal") for p in parts if p.op in ("input", "signal")}


def find_features(schema: Schema, names: Iterable[str]) -> list[int]:
    places = {feature.name: place for place, feature in enumerate(schema.sources)}
    found = []
    for name in names:
        if name not in places:
            hint = did_you_mean(str(name), places) or f" The features are {', '.join(places)}."
            raise InputError(f"There is no feature '{name}'.{hint}")
        found.append(places[name])
    return found


def definition(schema: Schema, place: int) -> str:
    """A signal's expression. A feature has none."""
    signal = place - len(schema.features)
    return schema.signals[signal].expression if signal >= 0 else ""


def value_names(feature: Feature) -> Sequence[str]:
    """What a flag's or a category's values are called, from the lowest. A number has none."""
    return ("no", "yes") if feature.kind == "flag" else feature.categories
