"""Pruning and tuning in turns, going back from any step that the return does not survive."""

import math
from collections.abc import Callable, Hashable

from treepolicy.policy import TreePolicy
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.growth import with_another_split, with_more_terms
from treepolicy.search.pruning import pruned
from treepolicy.search.state import SearchState
from treepolicy.search.tuning import GROWING, PRUNING, tune

_FIRST_SHARE, _MOST_SHARE = 0.15, 0.5  # Of the terms, removed in one step.
_MAX_FAILURES = 3
_TRIES_AT_A_CLIFF = 3
_CLIFF = 0.025  # Of the return.
_STEPS_A_ROUND = 1.4  # In rounds of tuning: the rest goes to choosing and screening.


def shrink(
    search: SearchState, start: PolicyDistribution, steps: float
) -> list[PolicyDistribution]:
    """Ever smaller ones, each of which seems to meet the objective."""
    end, path = search.spent + steps, [start]
    share, failed, failures = _FIRST_SHARE, set[Hashable](), 0
    while search.spent < end and failures < _MAX_FAILURES:
        n_terms = max(round(share * path[-1].policy.n_terms), 1)
        if (step := pruned(search, path[-1], n_terms, failed)) is None:
            break
        trial = step[0]
        for _ in range(2):
            if (shortfall := _clear_shortfall(search, trial)) <= -search.scale / 1000:
                break
            if search.spare > 0 and search.is_worth_tuning(trial, shortfall):
                trial = _tuned_for_a_round(search, trial)
        if _clear_shortfall(search, trial) <= 0:
            path.append(trial)
            growth = 1.6 if trial is step[0] else 1
            share, failed, failures = min(growth * share, _MOST_SHARE), set(), 0
        else:
            search.note_failure(trial.policy)
            search.episodes.draw_screening()
            share, failed, failures = share / 2, failed | step[1], failures + (n_terms == 1)
    return path[1:]


def _clear_shortfall(search: SearchState, trial: PolicyDistribution) -> float:
    """Beyond noise, if polishing will follow: that mends a few failures."""
    ours, theirs = (
        search.episodes.screen(one).returns for one in (trial.policy, search.best.policy)
    )
    noise = (ours - theirs).std() / math.sqrt(len(ours)) if search.can_tune else 0
    return float(
        search.objective.min_mean - (search.best.mean + (ours - theirs).mean() + noise / 2)
    )


def prune_to(
    search: SearchState,
    current: PolicyDistribution,
    n_terms: int,
    steps: float,
    on_step: Callable[[TreePolicy], None] = lambda _: None,
) -> PolicyDistribution:
    """Whatever it costs, and even when the budget is spent. The terms fall geometrically."""
    end, terms = search.spent + steps, search.sizes.terms
    while (size := terms(current.policy)) > n_terms:
        rounds = (end - search.spent) / (_STEPS_A_ROUND * max(search.round_steps, 1))
        goal = size * (max(n_terms, 1) / size) ** (1 / max(0.8 * rounds, 1))
        wanted = min(max(size - round(goal), 1), size - n_terms)
        trials, failed = [], set[Hashable]()
        for _ in range(_TRIES_AT_A_CLIFF):
            if (step := pruned(search, current, wanted, failed)) is None:
                break
            trials.append(step[0])
            if search.spent >= end:
                break
            trials[-1] = _tuned_for_a_round(search, trials[-1])
            if not _has_fallen(search, trials[-1], current):
                break
            trials[-1] = _tuned_for_a_round(search, trials[-1])
            if not _has_fallen(search, trials[-1], current) or search.spent >= end:
                break
            search.note_failure(trials[-1].policy)
            failed |= step[1]
        if not trials:
            break
        current = max(trials, key=lambda one: search.screened(one.policy)) if failed else trials[0]
        on_step(current.policy)
    return current


def _has_fallen(search: SearchState, trial: PolicyDistribution, before: PolicyDistribution) -> bool:
    losses = search.episodes.screen(before.policy).returns
    losses = losses - search.episodes.screen(trial.policy).returns
    return bool(losses.mean() > max(_CLIFF * search.scale, 1.5 * losses.std() / len(losses) ** 0.5))


def improve(
    search: SearchState, current: PolicyDistribution, n_terms: int | None, steps: float
) -> PolicyDistribution:
    """Tune for as long as that gains, and then swap some terms for others, within `n_terms`.

    Without that limit it may grow, and stops at the goal.
    """
    end, spent = search.spent + steps, -1
    while end - search.spent > search.round_steps > 0 and search.spent > spent:
        spent = search.spent
        if search.goal.is_perfect(search.episodes.screen(current.policy).returns):
            break
        if n_terms is None and search.shortfall(current.policy) <= 0:
            break
        before, current = current, _tuned_for_a_round(search, current)
        screened = (search.episodes.screen(one.policy) for one in (current, before))
        if not search.goal.is_clear_gain(*screened) and end - search.spent > 4 * search.round_steps:
            most = search.sizes.terms(current.policy) + 1 if n_terms is None else n_terms
            current = swapped(search, current, most)
            search.episodes.draw_screening()
    return current


def swapped(search: SearchState, current: PolicyDistribution, n_terms: int) -> PolicyDistribution:
    """With another split or other terms and pruned to `n_terms` again, if that is better."""
    policy, x = current.policy, search.visit(current.policy).x
    grown = with_another_split(search, policy, x) or with_more_terms(search, policy, x)
    if grown is None:
        return current
    larger = PolicyDistribution.around(grown, x, current.gaussian.step)
    larger = tune(larger, search.episodes, 1.5 * search.round_steps, GROWING)
    trial = prune_to(search, larger, n_terms, 2 * search.round_steps)
    return max(current, trial, key=lambda one: search.screened(one.policy))


def _tuned_for_a_round(search: SearchState, current: PolicyDistribution) -> PolicyDistribution:
    """Screening is noisy, so only a clear fall undoes it."""
    tuned = tune(current, search.episodes, search.round_steps, PRUNING)
    return current if _has_fallen(search, tuned, current) else tuned
