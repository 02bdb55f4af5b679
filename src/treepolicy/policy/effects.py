"""A term's *effect*: the size of its weight, times its feature's standard deviation (its *spread*)
on the states that reach it. Unlike a weight, it does not depend on the feature's unit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.graph import Graph
from treepolicy.policy.tree_policy import TreePolicy


class TermEffect(NamedTuple):
    """A term of `node` in `policy.graphs[graph]`. In a leaf it is part of one `output`'s sum.

    `reach` is the share of the states that come to the node, and `mean` is the column's there.
    """

    graph: int
    node: int
    output: int | None
    column: int
    weight: float
    reach: float
    mean: float
    effect: float


def term_effects(policy: TreePolicy, x: Floats) -> list[TermEffect]:
    """On the states `x`, in the order of the rules."""
    x, found = _healthy(policy, x), []
    for place, graph in enumerate(policy.graphs):
        sums: list[tuple[int, int | None, Terms]] = [
            (node, None, split[0]) for node, split in enumerate(graph.splits)
        ]
        for node, equations in enumerate(graph.leaves.equations, graph.n_splits):
            sums += [(node, output, terms) for output, (terms, _) in enumerate(equations)]
        rows = graph.rows_at_nodes(x)
        for node, output, terms in sums:
            reach = len(rows[node]) / max(len(x), 1)
            for column, weight in terms:
                values = x[rows[node], column] if reach else np.zeros(1)
                # Measured from the first value, so that a constant has no spread at all.
                mean, spread = values[0] + (values - values[0]).mean(), (values - values[0]).std()
                numbers = reach, float(mean), abs(weight) * float(spread)
                found.append(TermEffect(place, node, output, column, weight, *numbers))
    return found


def column_importances(policy: TreePolicy, x: Floats) -> Floats:
    """Each column's share of the effects in a node, over all the nodes that the states pass.

    A split that always gives the same answer counts for nothing. They sum to 1, or all are 0.
    """
    x, importances = _healthy(policy, x), np.zeros(len(policy.schema.columns))
    for graph in policy.graphs:
        decides = np.append(graph.edge_visits(x).all(axis=1), [True] * graph.n_leaves)
        for node, weights, values in _reads(graph, x):
            if len(values) and decides[node]:
                effects = weights[weights > 0] * (values - values[0]).std(axis=0)
                importances[weights > 0] += len(values) * effects / (effects.sum() or 1)
    return importances / float(importances.sum() or 1)


def moments(policy: TreePolicy, x: Floats) -> Floats:
    """For each column that a node reads: the states there, and its sum and sum of squares."""
    x, powers = _healthy(policy, x), [np.empty((3, 0))]
    for graph in policy.graphs:
        for _, _, values in _reads(graph, x):
            with np.errstate(over="ignore"):
                powers.append(np.array([(values**power).sum(axis=0) for power in range(3)]))
    return np.hstack(powers)


def spreads_of(moments: Floats) -> tuple[float, ...]:
    """As a `Result` keeps them. Three digits are enough to put terms in order."""
    counts, sums, squares = moments / np.maximum(moments[0], 1)
    with np.errstate(all="ignore"):
        spreads = np.sqrt(counts * squares - sums**2)
    return tuple(float(f"{one:.3g}") for one in np.nan_to_num(spreads, posinf=0))


def recorded_spreads(policy: TreePolicy) -> Floats | None:
    """Those of its stored result, as (nodes of all its graphs, columns)."""
    recorded = policy.provenance.result.spreads if policy.provenance.result else None
    spreads = np.vstack([graph.magnitudes for graph in policy.graphs])
    if recorded is None or len(recorded) != np.count_nonzero(spreads):
        return None
    spreads[spreads > 0] = recorded
    return spreads


def _reads(graph: Graph, x: Floats) -> Iterator[tuple[int, Floats, Floats]]:
    """Each node that reads columns, its `magnitudes`, and those columns of the states there."""
    for node, (weights, rows) in enumerate(
        zip(graph.magnitudes, graph.rows_at_nodes(x), strict=True)
    ):
        if (columns := np.flatnonzero(weights)).size:
            yield node, weights, x[np.ix_(rows, columns)]


def _healthy(policy: TreePolicy, x: Floats) -> Floats:
    """The rules do not decide a step whose inputs are faulty."""
    return x if np.isfinite(x).all() else x[np.isfinite(x[:, policy.read_columns]).all(axis=1)]
