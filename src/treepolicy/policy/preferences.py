"""Orders of preference for the leaves of a policy that takes a mask.

`allowed` is (rows, classes), in the order of the classes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.policy.arrays import Floats
from treepolicy.policy.graph import Graph
from treepolicy.policy.leaves import ClassLeaves, first_allowed, full_order


def with_preferences(
    graph: Graph, x: Floats, allowed: Any, scores: Floats, weights: Floats | None = None
) -> Graph:
    """Give each leaf the shortest order that best follows the teacher's `scores` on its rows.

    A leaf that no row reaches keeps its own.
    """
    leaves, reached = graph.leaves, graph.route(x)
    weights = np.ones(len(x)) if weights is None else weights
    best = np.where(allowed, scores, -np.inf).max(axis=1, keepdims=True)
    regrets = np.where(allowed, best - scores, 0.0)
    orders = [
        _decision_list(allowed[rows], regrets[rows], weights[rows]) or own
        for leaf, own in enumerate(leaves.preferences)
        for rows in [reached == leaf]
    ]
    ranked = graph.replace(leaves=ClassLeaves.ranked(orders, leaves.distributions))
    return shorten_preferences(ranked, x, allowed)


def shorten_preferences(graph: Graph, x: Floats | None = None, allowed: Any = None) -> Graph:
    """Drop from each list what changes no action: under any mask, or else on these rows."""
    leaves = graph.leaves
    if not leaves.preferences[0]:
        return graph
    orders = [_without_default_tail(order) for order in leaves.preferences]
    if x is not None:
        reached = graph.route(x)
        for leaf in np.unique(reached):
            orders[leaf] = _needed_for(orders[leaf], np.unique(allowed[reached == leaf], axis=0))
    return graph.replace(leaves=ClassLeaves.ranked(orders, leaves.distributions))


def _decision_list(allowed: Any, regrets: Floats, weights: Floats) -> tuple[int, ...]:
    """Next comes the action with the least mean regret on the rows that it would settle.

    This finds an order without regret whenever there is one (Rivest, 1987).
    """
    order: list[int] = []
    while (settled := weights @ allowed).any():
        mean = np.where(settled > 0, weights @ regrets / np.where(settled > 0, settled, 1), np.inf)
        order.append(choice := int(np.lexsort((-settled, mean))[0]))
        left = ~allowed[:, choice]
        allowed, regrets, weights = allowed[left], regrets[left], weights[left]
    return tuple(order)


def _without_default_tail(order: Sequence[int]) -> tuple[int, ...]:
    kept = tuple(order)
    while len(kept) > 1 and set(range(kept[-1])) <= set(kept):
        kept = kept[:-1]
    return kept


def _needed_for(order: tuple[int, ...], allowed: Any) -> tuple[int, ...]:
    def actions(listed: Sequence[int]) -> list[int]:
        orders = np.broadcast_to(full_order(listed, allowed.shape[1]), allowed.shape)
        return list(first_allowed(orders, allowed))

    wanted = actions(order)
    for choice in reversed(order):
        shorter = tuple(other for other in order if other != choice)
        if shorter and actions(shorter) == wanted:
            order = shorter
    return order
