"""The last touches, each of which is kept only if the return can spare it."""

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.editing import merge_duplicates
from treepolicy.search.archive import NEGLIGIBLE, Archive
from treepolicy.search.coefficients import all_coefs, scales_of, with_all_coefs
from treepolicy.search.rounding import rounded

# In a longer policy, coarse digits bring failures that are too rare for validation to show.
_FEW_TERMS, _COARSE = 10, (0.5, 0.2)
_FINE = (0.07, 0.03, 0.01, 0.003)
_NEGLIGIBLE = 0.03  # Of an equation's size: a term that never moves it further says nothing.
_NEAR_A_BOUND = 0.1  # Of an action's range.


def tidy(archive: Archive) -> None:
    """Leaves the tidiest version of the chosen policy as the archive's choice."""
    (bar, best), lead, episodes = archive.goal(), archive.lead, archive.episodes
    floor = best.mean - NEGLIGIBLE * lead * (not archive.is_perfect(best))
    if archive.given and archive.settings.max_terms is None and not archive.settings.polish_only:
        floor = max(floor, min(bar, best.mean))
    episodes.length, constraints = best.length, episodes.constraints
    x = episodes.visit(best.policy, archive.budget / 100).x

    def holds(policy: TreePolicy) -> bool:
        nonlocal best
        entry = archive.progress <= 1 and archive.challenge(best, policy, best.mean - floor)
        if not entry or entry.mean < floor or entry.violation > best.violation:
            return False
        if archive.keeps_tail(best, lead) and not archive.keeps_tail(entry, lead):
            return False
        best = entry
        return True

    # Where claims leave several actions, a constant one may stand in for the policy's own choice.
    for variant in constraints.guards.variants() if constraints.guards else ():
        guards, constraints.guards = constraints.guards, variant
        if not (archive.sizes.of(best.policy) < best.size and holds(best.policy)):
            constraints.guards = guards
    for touch in [at_bounds] + [without_negligible_terms] * (not archive.settings.polish_only):
        if (touched := touch(best.policy, x)) != best.policy:
            holds(touched)
    is_short = best.policy.n_terms <= _FEW_TERMS or archive.is_perfect(best)
    precisions = _COARSE * is_short + _FINE
    for shorter in dict.fromkeys(rounded(best.policy, x, one) for one in precisions):
        if shorter == best.policy or holds(shorter):
            break
    archive.result = best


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
