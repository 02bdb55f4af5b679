"""All the numbers of a graph as one matrix, so that splits and leaves are treated alike.

Each row holds the coefficients of one equation: its weights, then its constant. A split's is
positive on its `yes` side. The splits come first, then each output of each leaf, where a choice
has no weights. A policy whose heads have their own graphs has the rows of one after another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.policy import Actions, ContinuousActions, Floats, Graph, Ints, Schema, TreePolicy


def reach(x: Floats) -> Floats:
    """Each column's deviation, or more if it seldom moves and then moves far. 1 if it is fixed."""
    span = np.ptp(x, axis=0)
    return np.where(span > 0, np.maximum(x.std(axis=0), span / 6), 1.0)


def coefs_of(graph: Graph) -> Floats:
    splits = np.column_stack([graph.weights, -graph.thresholds])
    return np.vstack([splits, *np.dstack([graph.leaf_weights, graph.leaf_biases])])


def with_coefs(graph: Graph, coefs: Floats) -> Graph:
    splits = coefs[: graph.n_splits]
    equations = coefs[graph.n_splits :].reshape(graph.n_leaves, -1, coefs.shape[1])
    leaves = graph.leaves.with_coefficients(equations[..., :-1], equations[..., -1])
    return graph.with_same_shape(weights=splits[:, :-1], thresholds=-splits[:, -1], leaves=leaves)


def all_coefs(policy: TreePolicy) -> Floats:
    return np.vstack([coefs_of(graph) for graph in policy.graphs])


def with_all_coefs(policy: TreePolicy, coefs: Floats) -> TreePolicy:
    graphs, first = [], 0
    for graph in policy.graphs:
        end = first + graph.n_splits + graph.leaf_biases.size
        graphs.append(with_coefs(graph, coefs[first:end]))
        first = end
    return policy.with_graphs(graphs)


def owners(graph: Graph) -> Ints:
    """The node that each equation belongs to."""
    n_outputs = graph.leaf_biases.shape[1]
    return np.repeat(np.arange(graph.n_nodes), [1] * graph.n_splits + [n_outputs] * graph.n_leaves)


def number_heads(actions: Actions) -> list[ContinuousActions | None]:
    """For each output of a leaf, a head for that one number, or None if it is a choice."""
    return [
        ContinuousActions((one.name,), one.rule, (one.low,), (one.high,)) if one.rule else None
        for one in actions.outputs
    ]


def output_unit(number: ContinuousActions) -> float:
    """About how much of a leaf's output moves its action from the middle to a bound."""
    half = float(np.subtract(*number.bounds[::-1])[0]) / 2
    return half if 0 < half < np.inf and number.rule != "tanh" else 1.0


class CoefScale(NamedTuple):
    """The `rows` of the states that an equation sees, those states in its `columns`, and how much
    it varies there. Its `size` is that `spread`, or half its action's range if that is more.

    A leaf's equation has the `number` that it gives. A choice or a test of one flag `is_fixed`.
    """

    rows: Ints
    columns: Ints
    seen: Floats
    centre: Floats
    covariance: Floats
    spread: float
    size: float
    is_split: bool
    is_fixed: bool
    number: ContinuousActions | None

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())


def scales_of(policy: TreePolicy, x: Floats, *, ridge: float = 0.1) -> list[CoefScale]:
    """A node sees a thin slice of the states, so it gets `ridge` of the overall variance too."""
    each = (graph_scales(graph, head, policy.schema, x, ridge) for head, graph in policy.heads)
    return [scale for scales in each for scale in scales]


def graph_scales(
    graph: Graph, actions: Actions, schema: Schema, x: Floats, ridge: float = 0.1
) -> Iterator[CoefScale]:
    numbers, at_nodes = number_heads(actions), graph.rows_at_nodes(x)
    for place, (coef, node) in enumerate(zip(coefs_of(graph), owners(graph), strict=True)):
        columns, is_split = np.flatnonzero(coef[:-1]), place < graph.n_splits
        rows, own = at_nodes[node] if len(at_nodes[node]) else np.arange(len(x)), x[:, columns]
        seen = own[rows]
        centre = seen.mean(axis=0)
        covariance = (seen - centre).T @ (seen - centre) / len(seen)
        covariance += np.diag(ridge * reach(own) ** 2)
        spread = size = float(np.sqrt(coef[columns] @ covariance @ coef[columns]))
        number = None if is_split else numbers[(place - graph.n_splits) % len(numbers)]
        if number is not None:  # Without bounds, only the constant says how large an action is.
            size = max(size, output_unit(number), 0 if number.is_bounded else abs(coef[-1]))
        reads_one_flag = len(columns) == 1 and schema.columns[columns[0]].is_binary
        is_fixed = reads_one_flag if is_split else number is None
        yield CoefScale(
            rows, columns, seen, centre, covariance, spread, size, is_split, is_fixed, number
        )
