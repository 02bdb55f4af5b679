"""Rounds each number to the fewest digits that its feature's spread allows."""

import numpy as np

from treepolicy.graph import Floats, TreePolicy
from treepolicy.graph.editing import with_plain_flags, with_unit_leads
from treepolicy.search.forms import forms_of, scales_of, with_forms


def rounded(policy: TreePolicy, x: Floats, precision: float) -> TreePolicy:
    """On the states `x`, each form moves by about `precision` of its size at most.

    No term vanishes, so the structure stays as it is.
    """
    policy = policy.with_graph(with_unit_leads(policy.graph))
    forms = forms_of(policy.graph)
    for form, scale in zip(forms, scales_of(policy, x), strict=True):
        allowed = precision * scale.size / np.sqrt(len(scale.columns) + 1)
        exact = form[scale.columns]
        errors = allowed / np.sqrt(scale.covariance.diagonal())
        form[scale.columns] = list(map(shortest_within, exact, errors))
        # The constant takes up what rounding the weights has shifted.
        constant = form[-1] + (exact - form[scale.columns]) @ scale.centre
        form[-1] = 0.0 if abs(constant) <= allowed else shortest_within(constant, allowed)
    return policy.with_graph(with_plain_flags(with_forms(policy.graph, forms), policy.schema))


def shortest_within(value: float, error: float) -> float:
    """`value` with the fewest significant digits that keep it within `error`."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 17))
    return next((short for short in shorter if abs(short - value) <= error), value)
