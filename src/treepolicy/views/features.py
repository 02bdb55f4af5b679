"""Which features a plot or a page shows."""

from collections.abc import Iterable, Sequence

import numpy as np

from treepolicy.errors import InputError
from treepolicy.evaluation.trace import Trace
from treepolicy.graph import Feature, Schema
from treepolicy.phrasing import did_you_mean


def features_by_influence(trace: Trace) -> list[int]:
    """Every feature that rules may read, those that weigh most in the visited nodes first."""
    columns = trace.schema.columns
    influence = np.zeros(len(columns))
    if trace.policy is not None:
        graph = trace.policy.graph
        visits = np.array([len(rows) + 1 for rows in graph.rows_at_nodes(trace.x)])
        effects = graph.magnitudes * (trace.x.std(axis=0) + 1e-12)
        shares = effects / np.maximum(effects.sum(axis=1, keepdims=True), 1e-300)
        influence = visits @ shares
    sources = [column.source for column in columns]
    totals = np.bincount(sources, influence)
    return sorted(set(sources), key=lambda source: (-totals[source], source))


def find_features(schema: Schema, names: Iterable[str]) -> list[int]:
    places = {feature.name: place for place, feature in enumerate(schema.features)}
    found = []
    for name in names:
        if name not in places:
            hint = did_you_mean(str(name), places) or f" The features are {', '.join(places)}."
            raise InputError(f"There is no feature '{name}'.{hint}")
        found.append(places[name])
    return found


def value_names(feature: Feature) -> Sequence[str]:
    """What a flag's or a category's values are called, from the lowest. A number has none."""
    return ("no", "yes") if feature.kind == "flag" else feature.categories
