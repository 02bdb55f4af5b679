"""The last touches, each of which is kept only if the return can spare it."""

import dataclasses

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.editing import merge_duplicates
from treepolicy.search.coefficients import all_coefs, scales_of, with_all_coefs
from treepolicy.search.rounding import WORKING_PRECISION, rounded
from treepolicy.search.state import SearchState

# In a longer policy, coarse digits bring failures that are too rare for validation to show.
_FEW_TERMS, _COARSE = 10, (0.5, 0.2)
_FINE = (0.07, 0.03, WORKING_PRECISION, 5e-3, 1e-3, 1e-4, 1e-6)
_NEGLIGIBLE = 0.03  # Of an equation's size: a term that never moves it further says nothing.
_NEAR_A_BOUND = 0.1  # Of an action's range.
_AFFORDABLE_LOSS = 0.002  # Of the return.


def tidy(search: SearchState) -> None:
    """Validates the tidiest version that screening passes, and then finer ones."""
    best, x = search.best, search.visit(search.best.policy).x
    slack = min(_AFFORDABLE_LOSS * search.scale, best.mean - search.objective.min_mean)
    if search.settings.max_terms is not None:
        slack = _AFFORDABLE_LOSS * search.scale
    slack *= not search.is_perfect

    def holds(policy: TreePolicy) -> bool:
        return search.screened(policy) >= search.screened(best.policy) - slack

    policy = best.policy
    touches = [at_bounds] + [without_negligible_terms] * (not search.settings.polish_only)
    for touch in touches:
        if (touched := touch(policy, x)) != policy and holds(touched):
            policy = touched
    is_short = policy.n_terms <= _FEW_TERMS or search.is_perfect
    precisions = _COARSE * is_short + _FINE
    floor = max(best.mean - 2 * slack, min(search.objective.min_mean, best.mean - slack))
    objective = dataclasses.replace(search.objective, min_mean=floor)
    for candidate in dict.fromkeys(rounded(policy, x, precision) for precision in precisions):
        if candidate == best.policy or search.spent >= 1.03 * search.settings.n_timesteps:
            return
        if holds(candidate) and search.accept(candidate, objective):
            return


def at_bounds(policy: TreePolicy, x: Floats) -> TreePolicy:
    """With each constant action that is near a bound, or beyond it, at that bound."""
    coefs = all_coefs(policy)
    for coef, scale in zip(coefs, scales_of(policy, x), strict=True):
        if scale.number is None or scale.number.rule != "clip" or len(scale.columns):
            continue
        low, high = np.ravel(scale.number.bounds)
        near = _NEAR_A_BOUND * (high - low) if scale.number.is_bounded else 0
        coef[-1] = low if coef[-1] <= low + near else high if coef[-1] >= high - near else coef[-1]
    return with_all_coefs(policy, coefs)


def without_negligible_terms(policy: TreePolicy, x: Floats) -> TreePolicy:
    """A term that hardly varies at its node joins the constant, as do all of an equation whose
    action hardly varies, since it is always beyond a bound.
    """
    coefs = all_coefs(policy)
    for coef, scale in zip(coefs, scales_of(policy, x, ridge=0), strict=True):
        weights = coef[scale.columns]
        reach = np.abs((scale.seen - scale.centre) * weights).max(axis=0)
        is_negligible = reach < _NEGLIGIBLE * scale.size
        if scale.number is not None and scale.number.is_bounded:
            actions = scale.number.apply_rule(scale.seen @ weights + coef[-1])
            is_negligible |= np.ptp(actions) < _NEGLIGIBLE / 10 * np.ptp(scale.number.bounds)
        coef[-1] += weights[is_negligible] @ scale.centre[is_negligible]
        coef[scale.columns[is_negligible]] = 0.0
    graphs = with_all_coefs(policy, coefs).graphs
    return policy.with_graphs([merge_duplicates(graph) for graph in graphs])
