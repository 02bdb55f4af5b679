"""The order of work: clean, race the starts, prune and tune in turns, polish, tidy."""

import dataclasses
import itertools
from collections.abc import Callable

from treepolicy.policy import Schema, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.candidates import Candidate
from treepolicy.search import goals
from treepolicy.search.descent import improve, prune_to, shrink, swapped
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.guard_moves import choose_guards
from treepolicy.search.journal import JournalledEvaluator
from treepolicy.search.outcome import Outcome
from treepolicy.search.polishing import polish
from treepolicy.search.pruning import pruned
from treepolicy.search.settings import SimplificationSettings
from treepolicy.search.sizes import Sizes
from treepolicy.search.starts import best_start
from treepolicy.search.state import SearchState
from treepolicy.search.tidying import tidy
from treepolicy.verification.proofs.forms import in_smaller_form

_SHARE_OF_POLISHING, _SHARE_OF_A_TURN = 0.17, 0.3  # Of the budget.
_POLISHES_OF_A_START, _FAR_SMALLER = 3, 4
_NEAR = 0.02  # Of the return.
_TURNS_WITHOUT_GAIN = 2
_TUNABLE_UNDER_LIMITS = 14  # Terms and splits.


def simplify_policy(
    policy: TreePolicy,
    evaluator: JournalledEvaluator,
    settings: SimplificationSettings,
    *,
    seed: int,
    on_best: Callable[[TreePolicy], None] | None = None,
    only_within: PolicyDistribution | None = None,
    quiet: bool = False,
) -> Outcome:
    """`on_best` gets each policy that becomes the best so far. Ctrl-C returns the last of them.

    With `only_within`, the search polishes that distribution and does nothing else.
    """
    constraints = evaluator.constraints
    episodes = SearchEpisodes(evaluator, seed, settings.n_timesteps)
    kept: list[Candidate] = []

    def finished(candidate: Candidate) -> Candidate:
        policy = constraints.finished(candidate.policy, candidate.guards)
        if not settings.polish_only:
            policy = in_smaller_form(policy).without_unread_signals()
        return dataclasses.replace(candidate, player=policy)

    def note_best(candidate: Candidate) -> None:
        kept.append(finished(candidate))
        if on_best is not None:
            on_best(kept[-1].policy)

    def show_progress() -> None:
        if evaluator.steps > evaluator.replayed_steps:  # Or the time left would seem too short.
            advance(evaluator.steps, _note(kept[-1]) if kept else "")

    interrupted, search, unreached = False, None, set[int]()
    title = "Tuning" if only_within else "Simplifying"
    with progress(title, settings.n_timesteps, quiet=quiet) as advance:
        evaluator.on_episodes = show_progress
        try:
            start = _without_guards(policy, settings, evaluator)
            search = SearchState(start, settings, episodes, note_best)
            unreached = goals.unreached(policy, episodes)
            if only_within is None:
                _work(search)
            elif not search.is_perfect:
                polish(search, only_within, search.spare)
        except KeyboardInterrupt:
            interrupted = True
        evaluator.on_episodes()

    before, after = (finished(search.baseline), finished(search.best)) if search else (None, None)
    best = after.policy if after else constraints.finished(policy)
    validated = map(finished, episodes.validated)
    too_large = Sizes(settings, constraints, evaluator.task.schema).unmet(best)
    return Outcome(
        best,
        evaluator.steps,
        interrupted,
        before,
        after,
        objective=search.goal if search else None,
        unmet=(*goals.unmet_goals(after, settings), *too_large),
        removed_unreached=goals.no_longer_asked(policy, best, unreached),
        frontier=goals.best_at_each_size(validated, best) if settings.frontier else (),
        resumed_steps=evaluator.replayed_steps,
    )


def _without_guards(
    policy: TreePolicy, settings: SimplificationSettings, evaluator: JournalledEvaluator
) -> TreePolicy:
    """The part that the search may change."""
    from treepolicy.verification.proofs.cleaning import clean

    if not settings.polish_only:
        policy = _with_signals_of(evaluator.task.schema, in_smaller_form(clean(policy)))
    if (constraints := evaluator.constraints).guards is None:
        return policy
    constraints.guards = constraints.guards.closest_to(policy)
    return constraints.guards.strip(policy)


def _with_signals_of(described: Schema, policy: TreePolicy) -> TreePolicy:
    """The search may find a use for signals that the rules do not read yet."""
    own = policy.schema.signals
    names = {signal.name for signal in own}
    others = [signal for signal in described.signals if signal.name not in names]
    return policy.with_schema(policy.schema.with_signals([*own, *others])) if others else policy


def _note(best: Candidate) -> str:
    note = f"splits {best.policy.n_splits}, terms {best.policy.n_terms}, return {best.mean:.4g}"
    return note + (", short of a limit" if best.violation.amount else "")


def _work(search: SearchState) -> None:
    if search.settings.polish_only:
        if not search.is_perfect:
            polish(search, search.around(search.given), search.spare)
    else:
        if not search.best.violation.amount:
            choose_guards(search)
        current = best_start(search)
        if search.settings.frontier:
            current = _walk_frontier(search, current)
        if search.settings.max_terms is None:
            _find_the_smallest(search, current)
        else:
            _find_the_best_within(search, current, search.settings.max_terms)
    tidy(search)


def _before_polishing(search: SearchState) -> float:
    return search.spare - _SHARE_OF_POLISHING * search.settings.n_timesteps


def _walk_frontier(search: SearchState, current: PolicyDistribution) -> PolicyDistribution:
    """Down to one term. Gives the best that it has met."""
    search.consider(current.policy)
    prune_to(search, current, 1, 0.8 * _before_polishing(search), search.consider)
    return search.around(search.best.policy)


def _find_the_best_within(search: SearchState, current: PolicyDistribution, n_terms: int) -> None:
    share = 0.3 if search.has_limits else 0.9
    current = prune_to(search, current, n_terms, share * _before_polishing(search))
    search.propose(current.policy)
    if not (search.has_limits or search.is_perfect):
        current = improve(search, current, n_terms, _before_polishing(search))
    if not search.is_perfect:
        polish(search, current, search.spare)
    choose_guards(search)


def _find_the_smallest(search: SearchState, current: PolicyDistribution) -> None:
    """In turns: shrink on the word of screening, polish, and validate."""
    current, failures = _first_validated(search, current), 0
    while search.spare > 0 and failures < (1 if search.is_perfect else _TURNS_WITHOUT_GAIN):
        before, steps = search.best, _steps_of_a_turn(search)
        end = search.spent + steps
        path = shrink(search, current, (0.55 if search.can_tune else 0.3) * steps / (1 + failures))
        if not search.can_tune:
            current, path = _last_that_passes(search, path) or current, []
        elif not path and failures:
            current = swapped(search, current, search.sizes.terms(current.policy))
        polished = [current, *path][-1]
        if not search.is_perfect:
            polished = polish(search, polished, end - search.spent)
        if polished.policy == search.best.policy:
            current = polished
        else:
            current = _last_that_passes(search, path) or current
        has_shrunk = search.sizes.whole(search.best.policy) < search.sizes.whole(before.policy)
        failures = 0 if has_shrunk or search.has_gained_on(before) else failures + 1


def _steps_of_a_turn(search: SearchState) -> float:
    turns = round(search.spare / (_SHARE_OF_A_TURN * search.settings.n_timesteps))
    return search.spare / max(turns, 1)


def _first_validated(search: SearchState, start: PolicyDistribution) -> PolicyDistribution:
    """The start, once it is good enough to be the best. If it never is, the best stays."""
    if not search.sizes.allows(search.best.policy):
        search.propose(start.policy)
    if search.best.violation.amount:
        start = polish(search, _tunable(search, start), 0.8 * search.spare)
        choose_guards(search)
    elif start.policy == search.best.policy and not search.goal.is_met_by(search.best):
        start = improve(search, start, None, _before_polishing(search) * 2 / 3)
        is_near = search.shortfall(start.policy) <= 0
        start = polish(search, start, search.spare * (1 / 4 if is_near else 3 / 4))
    steps = _SHARE_OF_POLISHING * search.settings.n_timesteps
    for polishes in itertools.count():
        shortfall = search.shortfall(start.policy)
        is_promising = shortfall <= 0 or not search.can_tune
        if start.policy == search.best.policy or (is_promising and search.propose(start.policy)):
            return start
        # The rest of the budget would not prune the best down to anything near that size.
        is_far_smaller = _FAR_SMALLER * start.policy.n_terms <= search.best.policy.n_terms
        goes_on = search.can_tune and is_far_smaller and shortfall < _NEAR * search.scale
        if search.has_limits or (polishes >= _POLISHES_OF_A_START and not goes_on):
            break
        spent, start = search.spent, polish(search, start, min(steps, search.spare))
        if search.spent == spent:
            break
    return search.around(search.best.policy)


def _last_that_passes(
    search: SearchState, path: list[PolicyDistribution]
) -> PolicyDistribution | None:
    """Screening lets small losses through, and they add up."""
    while path and search.spare > -search.episodes.validation_steps:
        if search.propose(path[-1].policy):
            return path[-1]
        search.note_failure(path[-1].policy)
        path = path[: 2 * len(path) // 3]
    return None


def _tunable(search: SearchState, current: PolicyDistribution) -> PolicyDistribution:
    """A policy that breaks a limit has no return to hold, and fewer numbers polish far better."""
    returns, end = search.episodes.screen(current.policy).returns, search.spent + search.spare / 6
    while search.spent < end:
        size = current.policy.n_terms + current.policy.n_splits
        if size <= _TUNABLE_UNDER_LIMITS:
            break
        step = pruned(search, current, min(round(0.3 * size), size - _TUNABLE_UNDER_LIMITS), set())
        if step is None or search.screened(step[0].policy) < returns.mean() - returns.std():
            break  # More than polishing would win back.
        current = step[0]
    if current.policy != search.best.policy:
        search.restart_from(search.episodes.score(current.policy))
    return current
