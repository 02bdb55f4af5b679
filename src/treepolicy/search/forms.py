"""All the numbers of a graph as one matrix, so that splits and leaves are treated alike.

A *form* is a row of weights with a constant at its end. A split's form is positive on its `yes`
side. The splits come first, then each output of each linear leaf.
"""

from dataclasses import dataclass

import numpy as np

from treepolicy.graph import ContinuousActions, Floats, Graph, Ints, LinearLeaves, TreePolicy
from treepolicy.learners.samples import spread

# A node sees a thin slice of the states. This share of the overall variance keeps it honest.
_OVERALL_SHARE = 0.1


def forms_of(graph: Graph) -> Floats:
    forms = np.column_stack([graph.weights, -graph.thresholds])
    if isinstance(graph.leaves, LinearLeaves):
        equations = np.dstack([graph.leaves.weights, graph.leaves.biases])
        return np.vstack([forms, *equations])
    return forms


def with_forms(graph: Graph, forms: Floats) -> Graph:
    splits, leaves = forms[: graph.n_splits], graph.leaves
    if isinstance(leaves, LinearLeaves):
        equations = forms[graph.n_splits :].reshape(*leaves.biases.shape, -1)
        leaves = LinearLeaves(equations[..., :-1], equations[..., -1])
    return graph.replace(weights=splits[:, :-1], thresholds=-splits[:, -1], leaves=leaves)


def owners(graph: Graph) -> Ints:
    """The node that each form belongs to."""
    n_outputs = graph.leaves.biases.shape[1] if isinstance(graph.leaves, LinearLeaves) else 0
    return np.repeat(np.arange(graph.n_nodes), [1] * graph.n_splits + [n_outputs] * graph.n_leaves)


def output_units(actions: ContinuousActions) -> Floats:
    """For each output of a leaf, about how much moves its action from the middle to a bound."""
    low, high = actions.bounds
    half = (high - low) / 2
    return np.where(np.isfinite(half) & (half > 0) & (actions.rule != "tanh"), half, 1.0)


@dataclass(frozen=True)
class FormScale:
    """The states that a form sees, in the `columns` that it reads, and how much it varies there."""

    columns: Ints
    centre: Floats
    covariance: Floats
    size: float


def scales_of(policy: TreePolicy, x: Floats) -> list[FormScale]:
    graph, actions = policy.graph, policy.schema.actions
    forms, rows = forms_of(graph), graph.rows_at_nodes(x)
    least_sizes = np.zeros(len(forms))
    if isinstance(actions, ContinuousActions):
        least_sizes[graph.n_splits :] = np.tile(output_units(actions) / 2, graph.n_leaves)
    overall = spread(x)[1] ** 2
    scales = []
    for form, node, least_size in zip(forms, owners(graph), least_sizes, strict=True):
        columns = np.flatnonzero(form[:-1])
        seen = (x[rows[node]] if len(rows[node]) else x)[:, columns]
        centre = seen.mean(axis=0)
        covariance = (seen - centre).T @ (seen - centre) / len(seen)
        covariance += _OVERALL_SHARE * np.diag(overall[columns])
        size = np.sqrt(form[columns] @ covariance @ form[columns])
        scales.append(FormScale(columns, centre, covariance, float(max(size, least_size))))
    return scales
