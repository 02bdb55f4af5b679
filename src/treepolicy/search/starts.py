"""The race between starts: students of the given policy, the smallest first, and then itself."""

import math
from collections.abc import Iterator

import numpy as np

from treepolicy.policy import ClassLeaves, Floats, TreePolicy
from treepolicy.search.coefficients import number_heads
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.state import SearchState
from treepolicy.search.states import States
from treepolicy.search.students import student_of
from treepolicy.search.tuning import GROWING, tune

_SPLITS = (0, 1, 2, 3, 4, 5, 7, 10)
_SHARE_OF_THE_BUDGET = 0.35
_MAX_TUNABLE_TERMS = 110
# Against `max_terms`: a start has up to so many times as many, and its equations keep so many each.
_MOST_EXCESS, _LEAST_EXCESS, _TERMS_AN_EQUATION = 3.5, 1.3, 2.4
_TUNING_ADDS, _COST_OF_HALVING = 0.015, 0.02  # Of the return.
_LEAST_ROUNDS, _ROUNDS_AHEAD = 2, 4


def best_start(search: SearchState) -> PolicyDistribution:
    """The first that promises to reach the goal, or else the best that can be pruned far enough."""
    states, end = search.visit(search.given), search.spent + _SHARE_OF_THE_BUDGET * search.spare
    raced = []
    for n_splits in _splits_to_try(search):
        if search.spent >= end:
            break
        start = _tuned(search, search.around(*_student(search, states, n_splits)), end)
        if search.settings.frontier:
            search.episodes.score(start.policy)
        if _shortfall(search, start) <= 0:
            return start
        raced.append(start)

    own = _given(search, states)
    most = search.settings.max_terms
    if most is None and own.policy == search.given:
        return own
    all_fail = all(_shortfall(search, start) > search.scale for start in raced)
    if most is None or all_fail or search.sizes.terms(own.policy) <= _MOST_EXCESS * most:
        raced.append(own)
    # Pruning will cost the larger ones more, so they have to be clearly better.
    handicap = 0 if most is None else _COST_OF_HALVING * search.scale
    return min(
        raced,
        key=lambda one: _shortfall(search, one) + handicap * math.log2(one.policy.n_terms + 1),
    )


def _shortfall(search: SearchState, start: PolicyDistribution) -> float:
    """Tuning mends rare failures and adds a little, so a start is judged by its usual episodes."""
    if not search.can_tune:
        return search.shortfall(start.policy)
    ours, theirs = (
        _without_the_worst(search.episodes.screen(policy).returns)
        for policy in (start.policy, search.best.policy)
    )
    return search.goal.min_mean - (search.best.mean + ours - theirs) - _TUNING_ADDS * search.scale


def _without_the_worst(returns: Floats) -> float:
    return float(np.sort(returns)[len(returns) // 5 :].mean())


def _tuned(search: SearchState, start: PolicyDistribution, end: float) -> PolicyDistribution:
    """For as long as it may yet reach the goal. A linear rule always begins badly."""
    shortfalls, best = [_shortfall(search, start)], start
    if search.has_limits or (start.policy.n_splits and shortfalls[0] > search.scale):
        return start
    while shortfalls[-1] > 0 and search.spent < end:
        if (tuned := tune(start, search.episodes, search.round_steps, GROWING)) is start:
            break
        start = tuned
        shortfalls.append(_shortfall(search, start))
        best = start if shortfalls[-1] <= min(shortfalls) else best
        if len(shortfalls) > _LEAST_ROUNDS:
            gain = (shortfalls[-1 - _LEAST_ROUNDS] - shortfalls[-1]) / _LEAST_ROUNDS
            if shortfalls[-1] > _ROUNDS_AHEAD * gain:
                break
    return best


def _given(search: SearchState, states: States) -> PolicyDistribution:
    given = search.given
    if search.sizes.has_an_allowed_shape(given):
        return search.around(given, states)
    n_splits = min(search.sizes.free_splits(given) / len(given.graphs), given.n_splits)
    return search.around(*student_of(search, states, int(n_splits)))


def _student(search: SearchState, states: States, n_splits: int) -> tuple[TreePolicy, States]:
    n_terms = min(_MAX_TUNABLE_TERMS, search.given.n_terms - 1)
    if search.settings.max_terms is not None and n_splits:
        n_terms = min(n_terms, int(_MOST_EXCESS * search.settings.max_terms))
    return student_of(search, states, n_splits, n_terms)


def _splits_to_try(search: SearchState) -> Iterator[int]:
    """In each graph."""
    given, most = search.given, search.settings.max_terms
    if search.has_limits and given.provenance.method is None:
        return  # A person's rules keep limits by a structure that a student would not copy.
    if most is not None and search.sizes.terms(given) <= _LEAST_EXCESS * most:
        return
    n_graphs, n_numbers = len(given.graphs), sum(map(bool, number_heads(given.schema.actions)))
    choices = [g.leaves.classes for g in given.graphs if isinstance(g.leaves, ClassLeaves)]
    fewest = max((max(len(np.unique(classes)) - 1, 1) for classes in choices), default=0)
    for n_splits in _SPLITS:
        n_equations = n_graphs * n_splits + (n_splits + 1) * n_numbers
        is_roomy = most is None or n_splits == fewest or _TERMS_AN_EQUATION * n_equations <= most
        is_smaller = n_graphs * n_splits < given.n_splits
        is_allowed = n_graphs * n_splits <= search.sizes.free_splits(given)
        if n_splits >= fewest and is_roomy and is_smaller and is_allowed:
            yield n_splits
