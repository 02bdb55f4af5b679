"""Builds graphs from constants and from parts of other graphs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from treepolicy.policy import (
    NO,
    YES,
    Actions,
    Floats,
    Graph,
    ProductGraph,
    Schema,
    TreePolicy,
    constant_graph,
)
from treepolicy.policy.editing import merge_duplicates
from treepolicy.search.coefficients import all_coefs, number_heads, scales_of, with_all_coefs


def constant_policy(schema: Schema, row: Floats) -> TreePolicy:
    """With a graph for each head."""
    actions, n_columns = schema.actions, len(schema.columns)
    pairs = zip(actions.heads, actions.slices, strict=True)
    graphs = [constant_graph(head, n_columns, row[at]) for head, at in pairs]
    return TreePolicy(ProductGraph(graphs, actions) if len(graphs) > 1 else graphs[0], schema)


def random_constant(actions: Actions, rng: np.random.Generator) -> Floats:
    """Any class. Numbers anywhere in their range, or at any scale from a bound or the middle."""
    anchor, scale = (
        rng.choice([0, 0, 0.5, 0.5, 1]),
        rng.choice([0, 1, 1, 10 ** rng.uniform(-2.5, 0)]),
    )
    row = []
    for output, number in zip(actions.outputs, number_heads(actions), strict=True):
        share = anchor + scale * (rng.random() - anchor)
        if number is None:
            row.append(rng.integers(len(output.choices)))
        elif number.is_bounded:
            row.append(number.before_rule(number.bounds[0] + share * np.ptp(number.bounds))[0])
        else:
            low, high = np.ravel(number.bounds)
            value = np.clip(0, low, high) + rng.normal() * scale * 10 ** rng.uniform(0, 3)
            row.append(np.clip(value, low, high))
    return np.array(row, float)


def grafted(graph: Graph, nodes: Sequence[int], branch: Graph) -> Graph:
    """Every edge into one of `nodes` leads to `branch` instead."""
    own, new = np.arange(graph.n_nodes), np.arange(branch.n_nodes) + graph.n_splits
    own[graph.n_splits :] += branch.n_splits
    new[branch.n_splits :] += graph.n_leaves
    own[list(nodes)] = new[0]
    return Graph(
        np.vstack([graph.weights, branch.weights]),
        np.append(graph.thresholds, branch.thresholds),
        np.vstack([own[graph.children], new[branch.children]]),
        graph.leaves.joined(branch.leaves),
        root=int(own[0]),
    )


def split_on(column: int, sign: int, threshold: float, yes: Graph, no: Graph) -> Graph:
    """One split, which goes to `yes` where `sign` times that column is above the threshold."""
    weights = sign * np.eye(1, no.n_columns, column)
    graph = Graph(weights, [threshold], [(1, 2)], no.leaves.take([0, 0]))
    graph = grafted(graph, [graph.children[0, YES]], yes)
    return grafted(graph, [graph.children[0, NO]], no)


def with_graph_at(policy: TreePolicy, index: int, graph: Graph) -> TreePolicy:
    graphs = [*policy.graphs]
    graphs[index] = merge_duplicates(graph)
    return policy.with_graphs(graphs)


def clipped(policy: TreePolicy, x: Floats) -> TreePolicy:
    """With the nearest clipped sum, in the action's units, in place of each tanh."""
    coefs = all_coefs(policy)
    for coef, scale in zip(coefs, scales_of(policy, x), strict=True):
        if scale.number is not None and scale.number.rule == "tanh":
            sums = scale.seen @ coef[scale.columns] + coef[-1]
            # A line through the unsaturated part: the slope where its actions are, on average.
            weights = 1 - np.tanh(sums) ** 2 + 1e-9
            middle = np.average(sums, weights=weights)
            actions = scale.number.apply_rule(sums)
            variance = np.average((sums - middle) ** 2, weights=weights)
            mean_action = np.average(actions, weights=weights)
            moment = np.average((sums - middle) * (actions - mean_action), weights=weights)
            coef[-1] -= middle
            coef *= moment / variance if variance > 1e-12 else 0.0
            coef[-1] += mean_action
    own = policy.schema.actions
    heads = [head.with_rule("clip" if head.rule == "tanh" else None) for head in own.heads]
    schema = dataclasses.replace(policy.schema, actions=own.with_heads(heads))
    return dataclasses.replace(with_all_coefs(policy, coefs), schema=schema)
