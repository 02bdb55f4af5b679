"""All the numbers of a graph as one matrix, so that splits and leaves are treated alike.

Each row holds the coefficients of one equation: its weights, then its constant. A split's is
positive on its `yes` side. The splits come first, then each output of each linear leaf.
"""

from dataclasses import dataclass

import numpy as np

from treepolicy.graph import ContinuousActions, Floats, Graph, Ints, LinearLeaves, TreePolicy
from treepolicy.learners.samples import spread

# A node sees a thin slice of the states. This share of the overall variance keeps it honest.
_OVERALL_SHARE = 0.1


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


def owners(graph: Graph) -> Ints:
    """The node that each equation belongs to."""
    n_outputs = graph.leaves.biases.shape[1] if isinstance(graph.leaves, LinearLeaves) else 0
    return np.repeat(np.arange(graph.n_nodes), [1] * graph.n_splits + [n_outputs] * graph.n_leaves)


def output_units(actions: ContinuousActions) -> Floats:
    """For each output of a leaf, about how much moves its action from the middle to a bound."""
    low, high = actions.bounds
    half = (high - low) / 2
    return np.where(np.isfinite(half) & (half > 0) & (actions.rule != "tanh"), half, 1.0)


@dataclass(frozen=True)
class CoefScale:
    """The states that an equation sees, in its `columns`, and how much it varies there."""

    columns: Ints
    centre: Floats
    covariance: Floats
    size: float


def scales_of(policy: TreePolicy, x: Floats) -> list[CoefScale]:
    graph, actions = policy.graph, policy.schema.actions
    coefs, rows = coefs_of(graph), graph.rows_at_nodes(x)
    least_sizes = np.zeros(len(coefs))
    if isinstance(actions, ContinuousActions):
        least_sizes[graph.n_splits :] = np.tile(output_units(actions) / 2, graph.n_leaves)
    overall = spread(x)[1] ** 2
    scales = []
    for coef, node, least_size in zip(coefs, owners(graph), least_sizes, strict=True):
        columns = np.flatnonzero(coef[:-1])
        seen = (x[rows[node]] if len(rows[node]) else x)[:, columns]
        centre = seen.mean(axis=0)
        covariance = (seen - centre).T @ (seen - centre) / len(seen)
        covariance += _OVERALL_SHARE * np.diag(overall[columns])
        size = np.sqrt(coef[columns] @ covariance @ coef[columns])
        scales.append(CoefScale(columns, centre, covariance, float(max(size, least_size))))
    return scales
