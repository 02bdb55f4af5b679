"""What the plots and pages are about: the leaves' names and colours, and the features."""

import textwrap
from collections import Counter
from collections.abc import Iterable

import numpy as np

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.evaluation.trace import Trace
from treepolicy.exporters import palette
from treepolicy.graph import Ints, Schema, TreePolicy
from treepolicy.phrasing import did_you_mean

_SHADES = (0.0, -0.4, 0.45, -0.65, 0.65)  # Above zero towards white, below towards black.


def graph_of(trace: Trace, plot: str) -> tuple[TreePolicy, Ints]:
    """The policy and its leaf at each step, or a refusal to draw `plot`."""
    if trace.policy is None or trace.leaves is None:
        raise UnsupportedError(
            f"Only a TreePolicy has leaves, so only its evaluation can plot {plot}."
        )
    return trace.policy, trace.leaves


def leaf_labels(policy: TreePolicy) -> list[str]:
    leaves = policy.graph.leaves
    names = (leaves.action_name(leaf, policy.schema.actions) for leaf in range(len(leaves)))
    return [f"leaf {leaf}: {name}" if name else f"leaf {leaf}" for leaf, name in enumerate(names)]


def leaf_shades(policy: TreePolicy) -> list[str]:
    """The picture's colours. Leaves that share one, having the same action, differ in shade."""
    seen: Counter[str] = Counter()
    shades = []
    for colour in palette.leaf_colours(policy):
        shade = _SHADES[seen[colour] % len(_SHADES)]
        seen[colour] += 1
        darker = "#" + bytes(round(c * (1 - abs(shade))) for c in bytes.fromhex(colour[1:])).hex()
        shades.append(palette.tint(colour, 1 - shade) if shade > 0 else darker)
    return shades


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


def wrapped(label: str, width: int = 30) -> str:
    """A long name on several lines, so that it leaves room for the plot."""
    return textwrap.fill(label, width)
