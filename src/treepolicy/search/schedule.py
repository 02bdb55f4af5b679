"""The order of work: clean, meet the limits, shrink and polish in turns, round."""

import dataclasses
import math
from collections.abc import Callable

from treepolicy.evaluation.candidates import Candidate
from treepolicy.evaluation.evaluator import Evaluator
from treepolicy.graph import TreePolicy
from treepolicy.progress import progress
from treepolicy.search import goals
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.forced_pruning import (
    drop_excluded,
    meet_limits,
    prune_and_repair,
    walk_frontier,
)
from treepolicy.search.outcome import Outcome
from treepolicy.search.polishing import Coordinates, Polisher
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
    quiet: bool = False,
) -> Outcome:
    """`on_best` gets each policy that becomes the best so far. Ctrl-C returns the last of them."""
    from treepolicy.analysis.cleaning import clean

    kept: list[Candidate] = []

    def note_best(candidate: Candidate) -> None:
        kept.append(candidate)
        if on_best is not None:
            on_best(candidate.policy)

    interrupted, task, episodes = False, evaluator.task, SearchEpisodes(evaluator, seed)
    with progress("Simplifying", settings.n_timesteps, quiet=quiet) as advance:
        evaluator.on_episodes = lambda: advance(evaluator.steps, _note(kept[-1]) if kept else "")
        try:
            start = policy if settings.polish_only else clean(policy)
            _work(SearchState(start, settings, episodes, note_best))
        except KeyboardInterrupt:
            interrupted = True
        evaluator.on_episodes()

    before, after = (kept[0], kept[-1]) if kept else (None, None)
    best = after.policy if after else policy
    return Outcome(
        best,
        evaluator.steps,
        interrupted,
        before,
        after,
        objective=goals.objective_for(settings, before, task.best_return) if before else None,
        unmet=tuple(goals.unmet_goals(best, after.mean if after else None, settings, task.schema)),
        frontier=goals.best_at_each_size(episodes.validated, best) if settings.frontier else (),
    )


def _note(best: Candidate) -> str:
    return f"splits {best.policy.n_splits}, terms {best.policy.n_terms}, return {best.mean:.4g}"


def _work(search: SearchState) -> None:
    if search.settings.polish_only:
        _polish(search, search.spare)
    else:
        drop_excluded(search)
        if search.settings.frontier:
            walk_frontier(search, 0.7 * search.spare)
        meet_limits(search)
        _shrink_and_polish(search)
    round_off(search)


def _shrink_and_polish(search: SearchState) -> None:
    """What polishing gains, shrinking may spend. Ends once whole turns bring nothing."""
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
        is_worthwhile &= polished is None or search.goal.is_clear_gain(
            polished.returns, search.best.returns
        )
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


def _polish(search: SearchState, steps: float, *, until_goal: bool = False) -> bool:
    """One run of CMA-ES, validated now and then. Whether the return clearly rose."""
    episodes, start, end = search.episodes, search.best, search.spent + steps
    if search.is_perfect or steps < 2 * episodes.validation_steps:
        return False
    rollout = search.rollout
    coordinates = Coordinates(start.policy, rollout.x)
    if not coordinates.size:
        return False
    polisher = Polisher(coordinates, episodes, steps, search.settings.polish_step)
    looks, failures = min(math.ceil(steps / episodes.validation_steps / 5), _MAX_LOOKS), 0
    for looks_left in range(looks, 0, -1):
        allowance = (end - search.spent) / looks_left - episodes.validation_steps
        candidate = rollout.rounded(polisher.run_until(search.spent + allowance))
        higher = math.nextafter(search.best.mean, math.inf)
        objective = dataclasses.replace(search.objective, min_mean=higher)
        failures = 0 if search.accept(candidate, objective) else failures + 1
        if polisher.is_stuck or search.is_perfect:
            break
        if failures == _LOOKS_WITHOUT_GAIN or (until_goal and not search.is_short):
            break
    return search.goal.is_clear_gain(search.best.returns, start.returns)
