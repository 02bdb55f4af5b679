"""All the numbers of a graph as one matrix, so that splits and leaves are treated alike.

Each row holds the coefficients of one equation: its weights, then its constant. A split's is
positive on its `yes` side. The splits come first, then each output of each linear leaf. A policy
whose heads have their own graphs has the rows of one after another.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treepolicy.policy import ContinuousActions, Floats, Graph, Ints, LinearLeaves, TreePolicy
from treepolicy.policy.heads import Actions
from treepolicy.search.states import reach


def coefs_of(graph: Graph) -> Floats:
    coefs = np.column_stack([graph.weights, -graph.thresholds])
    if isinstance(graph.leaves, LinearLeaves):
        equations = np.dstack([graph.leaves.weights, graph.leaves.biases])
        return np.vstack([coefs, *equations])
    return coefs


def with_coefs(graph: Graph, coefs: Floats) -> Graph:
    splits, leaves = coefs[: graph.n_splits], graph.leaves
    if isinstance(leaves, LinearLeaves):
        equations = coefs[graph.n_splits :].reshape(*leaves.biases.shape, -1)
        leaves = LinearLeaves(equations[..., :-1], equations[..., -1])
    return graph.replace(weights=splits[:, :-1], thresholds=-splits[:, -1], leaves=leaves)


def all_coefs(policy: TreePolicy) -> Floats:
    return np.vstack([coefs_of(graph) for graph in policy.graphs])


def with_all_coefs(policy: TreePolicy, coefs: Floats) -> TreePolicy:
    ends = np.cumsum([len(owners(graph)) for graph in policy.graphs])
    return policy.with_graphs(list(map(with_coefs, policy.graphs, np.split(coefs, ends))))


def owners(graph: Graph) -> Ints:
    """The node that each equation belongs to."""
    n_outputs = graph.leaves.biases.shape[1] if isinstance(graph.leaves, LinearLeaves) else 0
    return np.repeat(np.arange(graph.n_nodes), [1] * graph.n_splits + [n_outputs] * graph.n_leaves)


def number_heads(actions: Actions) -> list[ContinuousActions | None]:
    """For each output of a leaf, a head for that one number, or None if it is a choice."""
    heads: list[ContinuousActions | None] = []
    for head in actions.heads:
        if isinstance(head, ContinuousActions):
            bounds = zip(head.names, *head.bounds, strict=True)
            heads += [_one_number(head, name, low, high) for name, low, high in bounds]
        else:
            heads.append(None)
    return heads


def _one_number(head: ContinuousActions, name: str, low: float, high: float) -> ContinuousActions:
    return ContinuousActions((name,), head.rule, (low,), (high,))


def output_unit(number: ContinuousActions) -> float:
    """About how much of a leaf's output moves its action from the middle to a bound."""
    half = float(np.subtract(*number.bounds[::-1])[0]) / 2
    return half if 0 < half < np.inf and number.rule != "tanh" else 1.0


@dataclass(frozen=True)
class CoefScale:
    """The states that an equation `seen` in its `columns`, and how much it varies there.

    A leaf's equation has the `number` that it gives. A choice or a test of one flag `is_fixed`.
    """

    columns: Ints
    seen: Floats
    centre: Floats
    covariance: Floats
    size: float
    is_split: bool
    is_fixed: bool
    number: ContinuousActions | None

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())


def scales_of(policy: TreePolicy, x: Floats, *, ridge: float = 0.1) -> list[CoefScale]:
    """A node sees a thin slice of the states, so it gets `ridge` of the overall variance too."""
    variances = ridge * reach(x) ** 2
    return [scale for part in policy.subpolicies for scale in _scales(part, x, variances)]


def _scales(policy: TreePolicy, x: Floats, variances: Floats) -> Iterator[CoefScale]:
    graph, numbers = policy.graph, number_heads(policy.schema.actions)
    rows = graph.rows_at_nodes(x)
    for place, (coef, node) in enumerate(zip(coefs_of(graph), owners(graph), strict=True)):
        columns, is_split = np.flatnonzero(coef[:-1]), place < graph.n_splits
        seen = x[:, columns][rows[node] if len(rows[node]) else slice(None)]
        centre = seen.mean(axis=0)
        covariance = (seen - centre).T @ (seen - centre) / len(seen) + np.diag(variances[columns])
        size = float(np.sqrt(coef[columns] @ covariance @ coef[columns]))
        number = None if is_split else numbers[(place - graph.n_splits) % len(numbers)]
        if is_split:
            is_fixed = len(columns) == 1 and policy.schema.columns[columns[0]].is_binary
        else:
            is_fixed, size = number is None, max(size, output_unit(number) if number else 1.0)
        yield CoefScale(columns, seen, centre, covariance, size, is_split, is_fixed, number)
