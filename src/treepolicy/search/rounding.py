"""Rounds each number to the fewest digits that its feature's spread allows."""

import math

import numpy as np

from treepolicy.policy import Floats, Graph, TreePolicy
from treepolicy.policy.editing import with_plain_flags
from treepolicy.search.coefficients import all_coefs, reach, scales_of, with_all_coefs

WORKING_PRECISION = 0.015


def rounded(policy: TreePolicy, x: Floats, precision: float) -> TreePolicy:
    """On the states `x`, each equation moves by about `precision` of its size at most.

    No term vanishes, so the structure stays as it is.
    """
    policy = policy.with_graphs([scaled_to_dominant_terms(g, reach(x)) for g in policy.graphs])
    coefs = all_coefs(policy)
    for coef, scale in zip(coefs, scales_of(policy, x), strict=True):
        if scale.is_fixed or (scale.is_split and _is_one_whole_number(x[:, scale.columns])):
            continue
        allowed = precision * scale.size / np.sqrt(len(scale.columns) + 1)
        exact = coef[scale.columns]
        coef[scale.columns] = list(map(shortest_within, exact, allowed / scale.deviations))
        # The constant takes up what rounding the weights has shifted.
        constant = coef[-1] + (exact - coef[scale.columns]) @ scale.centre
        coef[-1] = 0.0 if abs(constant) <= allowed else shortest_within(constant, allowed)
        if not len(scale.columns) and scale.number is not None and scale.number.rule == "clip":
            coef[-1] = np.clip(coef[-1], *scale.number.bounds)[0]
    graphs = with_all_coefs(policy, coefs).graphs
    return policy.with_graphs(
        [_with_whole_thresholds(with_plain_flags(g, policy.schema), policy, x) for g in graphs]
    )


def scaled_to_dominant_terms(graph: Graph, spreads: Floats) -> Graph:
    """Each split with a weight of 1 or -1 on the term that moves its sum most."""
    dominant = (np.abs(graph.weights) * spreads).argmax(axis=1)
    scale = np.abs(graph.weights[np.arange(graph.n_splits), dominant])
    return graph.replace(
        weights=graph.weights / scale[:, None], thresholds=graph.thresholds / scale
    )


def shortest_within(value: float, error: float) -> float:
    """`value` with the fewest significant digits that keep it within `error`."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 17))
    return next((short for short in shorter if abs(short - value) <= error), value)


def _is_one_whole_number(x: Floats) -> bool:
    return x.shape[1] == 1 and bool((x % 1 == 0).all())


def _with_whole_thresholds(graph: Graph, policy: TreePolicy, x: Floats) -> Graph:
    """`total > 16.3` becomes `total < 17` with its sides exchanged, which reads `total >= 17`."""
    weights, thresholds, children = map(np.array, (graph.weights, graph.thresholds, graph.children))
    for split, (terms, threshold, no, yes) in enumerate(graph.splits):
        column, weight = terms[0]
        is_flag = policy.schema.columns[column].is_binary
        if len(terms) > 1 or is_flag or not _is_one_whole_number(x[:, [column]]):
            continue
        if weight > 0:
            weights[split, column], thresholds[split] = -1, -(math.floor(threshold) + 1)
            children[split] = yes, no
        else:
            thresholds[split] = math.floor(threshold)
    return graph.replace(weights=weights, thresholds=thresholds + 0.0, children=children)
