"""Which features and signals a plot or a page shows, by their places in `Schema.sources`."""

from collections.abc import Iterable, Sequence

import numpy as np

from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Feature, Floats, Schema
from treepolicy.rollouts.trace import Trace

# What a signal reads gets this share of its influence, so that the signal comes first.
_PASSED_ON = 0.5


def source_values(trace: Trace) -> Floats:
    """For each step the features as they were observed, and then the signals."""
    return np.hstack([trace.inputs, trace.x[:, trace.schema.n_feature_columns :]])


def features_by_influence(trace: Trace) -> list[int]:
    """All that rules or signals may read, what weighs most in the visited nodes first."""
    schema = trace.schema
    influence = np.zeros(len(schema.columns))
    for graph in trace.policy.graphs if trace.policy else ():
        visits = np.array([len(rows) + 1 for rows in graph.rows_at_nodes(trace.x)])
        effects = graph.magnitudes * (trace.x.std(axis=0) + 1e-12)
        influence += visits @ (effects / np.maximum(effects.sum(axis=1, keepdims=True), 1e-300))
    sources = [column.source for column in schema.columns]
    totals, shown = np.bincount(sources, influence), set(sources)
    first = len(schema.features)
    for signal, tree in reversed(list(enumerate(schema.expressions, first))):
        named = (node for node in tree.walk() if node.op in ("input", "signal"))
        read = list({node.index + first * (node.op == "signal") for node in named})
        totals[read] += _PASSED_ON * totals[signal]
        shown.update(read)
    return sorted(shown, key=lambda source: (-totals[source], source))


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
