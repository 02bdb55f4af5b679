"""Rounds each number to the fewest digits that its feature's spread allows."""

import numpy as np

from treepolicy.graph import Floats, TreePolicy
from treepolicy.graph.editing import with_plain_flags, with_unit_leads
from treepolicy.search.coefficients import coefs_of, scales_of, with_coefs


def rounded(policy: TreePolicy, x: Floats, precision: float) -> TreePolicy:
    """On the states `x`, each equation moves by about `precision` of its size at most.

    No term vanishes, so the structure stays as it is.
    """
    policy = policy.with_graph(with_unit_leads(policy.graph))
    coefs = coefs_of(policy.graph)
    for coef, scale in zip(coefs, scales_of(policy, x), strict=True):
        allowed = precision * scale.size / np.sqrt(len(scale.columns) + 1)
        exact = coef[scale.columns]
        errors = allowed / np.sqrt(scale.covariance.diagonal())
        coef[scale.columns] = list(map(shortest_within, exact, errors))
        # The constant takes up what rounding the weights has shifted.
        constant = coef[-1] + (exact - coef[scale.columns]) @ scale.centre
        coef[-1] = 0.0 if abs(constant) <= allowed else shortest_within(constant, allowed)
    return policy.with_graph(with_plain_flags(with_coefs(policy.graph, coefs), policy.schema))


def shortest_within(value: float, error: float) -> float:
    """`value` with the fewest significant digits that keep it within `error`."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 17))
    return next((short for short in shorter if abs(short - value) <= error), value)
