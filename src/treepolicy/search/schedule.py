"""The order of work: clean, meet the limits, shrink and polish in turns, round."""

import dataclasses
import math
from collections.abc import Callable

from treepolicy.evaluation.candidates import Candidate
from treepolicy.evaluation.constraints import Constraints
from treepolicy.evaluation.evaluator import Evaluator
from treepolicy.graph import TreePolicy
from treepolicy.progress import progress
from treepolicy.search import goals
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.forced_pruning import (
    drop_excluded,
    meet_limits,
    prune_and_repair,
    prune_to_a_tunable_size,
    walk_frontier,
)
from treepolicy.search.guard_moves import choose_guards
from treepolicy.search.limit_polishing import LimitPolisher
from treepolicy.search.outcome import Outcome
from treepolicy.search.polishing import Coordinates, Polisher, Space
from treepolicy.search.pruning import round_off, shrink
from treepolicy.search.settings import SimplificationSettings
from treepolicy.search.state import SearchState

_MAX_LOOKS = 5
_LOOKS_WITHOUT_GAIN = 3
_TURNS_WITHOUT_GAIN = 2
# With fewer, CMA-ES only wanders, and the steps are better spent on shrinking.
_POLISHING_EPISODES_PER_TERM = 40
# In one turn. A policy that still gains gets another.
_MOST_POLISHING_EPISODES_PER_TERM = 600


def simplify_policy(
    policy: TreePolicy,
    evaluator: Evaluator,
    settings: SimplificationSettings,
    *,
    seed: int,
    on_best: Callable[[TreePolicy], None] | None = None,
    space: Space | None = None,
    quiet: bool = False,
) -> Outcome:
    """`on_best` gets each policy that becomes the best so far. Ctrl-C returns the last of them.

    With a `space`, the search only moves within that.
    """
    constraints, episodes = evaluator.constraints, SearchEpisodes(evaluator, seed)
    kept: list[Candidate] = []
    first_states = None

    def finished(candidate: Candidate) -> Candidate:
        return dataclasses.replace(
            candidate, player=constraints.finished(candidate.policy, candidate.guards)
        )

    def note_best(candidate: Candidate) -> None:
        kept.append(finished(candidate))
        if on_best is not None:
            on_best(kept[-1].policy)

    interrupted, search, title = False, None, "Tuning" if space else "Simplifying"
    with progress(title, settings.n_timesteps, quiet=quiet) as advance:
        evaluator.on_episodes = lambda: advance(evaluator.steps, _note(kept[-1]) if kept else "")
        try:
            start, own_settings = _without_guards(policy, settings, constraints)
            search = SearchState(start, own_settings, episodes, note_best)
            first_states = search.rollout.all_states
            if space is None:
                _work(search)
            else:
                _polish(search, search.spare, space=space)
        except KeyboardInterrupt:
            interrupted = True
        evaluator.on_episodes()

    before, after = (kept[0], kept[-1]) if kept else (None, None)
    best = after.policy if after else constraints.finished(policy)
    validated = map(finished, episodes.validated)
    return Outcome(
        best,
        evaluator.steps,
        interrupted,
        before,
        after,
        objective=search.goal if search else None,
        unmet=tuple(goals.unmet_goals(best, after, settings, evaluator.task.schema)),
        removed_unreached=goals.removed_unreached(policy, best, first_states),
        frontier=goals.best_at_each_size(validated, best) if settings.frontier else (),
    )


def _without_guards(
    policy: TreePolicy, settings: SimplificationSettings, constraints: Constraints
) -> tuple[TreePolicy, SimplificationSettings]:
    """The part that the search may change, and the splits that the guards leave for it."""
    from treepolicy.analysis.cleaning import clean

    policy = policy if settings.polish_only else clean(policy)
    if constraints.guards is None:
        return policy, settings
    guards = constraints.guards = constraints.guards.closest_to(policy)
    policy = guards.strip(policy)
    if settings.max_splits is None:
        return policy, settings
    left = settings.max_splits - (guards.apply(policy).n_splits - policy.n_splits)
    return policy, settings.model_copy(update={"max_splits": max(left, 0)})


def _note(best: Candidate) -> str:
    note = f"splits {best.policy.n_splits}, terms {best.policy.n_terms}, return {best.mean:.4g}"
    return note + (", short of a limit" if best.violation.amount else "")


def _work(search: SearchState) -> None:
    if search.settings.polish_only:
        _polish(search, search.spare)
    else:
        drop_excluded(search)
        if not search.best.violation.amount:
            choose_guards(search)
        if search.settings.frontier:
            walk_frontier(search, 0.7 * search.spare)
        meet_limits(search)
        _shrink_and_polish(search)
    round_off(search)


def _shrink_and_polish(search: SearchState) -> None:
    """What polishing gains, shrinking may spend. Ends once whole turns bring nothing."""
    if search.best.violation.amount:
        prune_to_a_tunable_size(search, search.spare / 6)
        _polish(search, 0.8 * search.spare)
        choose_guards(search)
    if search.is_short:
        _polish(search, search.spare, until_goal=True)
    failures, polished = 0, None
    while search.spare > 0 and failures < _TURNS_WITHOUT_GAIN:
        has_shrunk = shrink(search, _share_of_a_phase(search))
        if search.is_perfect and not has_shrunk:
            return
        unit = search.episodes.episode_length * max(search.best.policy.n_terms, 1)
        steps = min(_share_of_a_phase(search), _MOST_POLISHING_EPISODES_PER_TERM * unit)
        is_worthwhile = steps >= _POLISHING_EPISODES_PER_TERM * unit
        is_worthwhile &= polished is None or search.goal.is_clear_gain(polished, search.best)
        has_gained = is_worthwhile and _polish(search, steps)
        if is_worthwhile and not has_gained:
            polished = search.best  # Polishing is tried again once shrinking has cost something.
        elif has_gained:
            polished = None
        is_fruitful = (
            has_shrunk or has_gained or prune_and_repair(search, min(steps, search.spare / 2))
        )
        failures = 0 if is_fruitful else failures + 1


def _share_of_a_phase(search: SearchState) -> float:
    is_last = search.spare < 6 * search.episodes.validation_steps
    return search.spare if is_last else search.spare / 2


def _polish(
    search: SearchState, steps: float, *, until_goal: bool = False, space: Space | None = None
) -> bool:
    """One run of a polisher, validated now and then. Whether the return clearly rose."""
    episodes, start, end = search.episodes, search.best, search.spent + steps
    if search.is_perfect or steps < 2 * episodes.validation_steps:
        return False
    rollout = search.rollout
    coordinates = space or Coordinates(start.policy, rollout.x)
    if not coordinates.size:
        return False
    kind = LimitPolisher if episodes.constraints.limits else Polisher
    polisher = kind(coordinates, episodes, steps, search.settings.polish_step)
    looks, failures = min(math.ceil(steps / episodes.validation_steps / 5), _MAX_LOOKS), 0
    if episodes.constraints.limits:  # A point near a limit passes only some of the time.
        looks = min(math.ceil(steps / episodes.validation_steps / 3), _MAX_LOOKS + 1)
    for looks_left in range(looks, 0, -1):
        allowance = (end - search.spent) / looks_left - episodes.validation_steps
        candidate = polisher.run_until(search.spent + allowance)
        candidate = candidate if space else rollout.rounded(candidate)
        failures = 0 if search.accept(candidate, search.objective_to_beat) else failures + 1
        if polisher.is_stuck or search.is_perfect:
            break
        if search.best.violation.amount:
            if isinstance(polisher, LimitPolisher) and looks_left <= looks / 2 + 1:
                polisher.tighten()
            continue  # Nothing is gained by stopping short of a limit.
        if failures >= _LOOKS_WITHOUT_GAIN or (until_goal and not search.is_short):
            break
    return search.goal.is_clear_gain(search.best, start)
