"""The order of work: clean, meet the limits, shrink and polish in turns, round."""

import math
from collections.abc import Callable

from treepolicy.environments.descriptions import Task
from treepolicy.evaluation.pool import EpisodePool
from treepolicy.graph import TreePolicy
from treepolicy.progress import progress
from treepolicy.search import goals
from treepolicy.search.descent import drop_excluded, meet_limits, overreach, walk_frontier
from treepolicy.search.outcome import Outcome
from treepolicy.search.polishing import Coordinates, Polisher
from treepolicy.search.referee import Bar, Referee, Scored
from treepolicy.search.search import Search
from treepolicy.search.settings import SimplificationSettings
from treepolicy.search.shrinking import round_off, shrink

_MAX_LOOKS = 5
_LOOKS_WITHOUT_GAIN = 3
_TURNS_WITHOUT_GAIN = 2
# With fewer, CMA-ES only wanders, and the steps are better spent on shrinking.
_POLISHING_EPISODES_PER_TERM = 40


def simplify_policy(
    policy: TreePolicy,
    task: Task,
    settings: SimplificationSettings,
    *,
    seed: int,
    workers: int | None = 1,
    on_best: Callable[[TreePolicy], None] | None = None,
    quiet: bool = False,
) -> Outcome:
    """`on_best` gets each policy that becomes the best so far. Ctrl-C returns the last of them."""
    from treepolicy.analysis.cleaning import clean

    kept: list[Scored] = []

    def note_best(scored: Scored) -> None:
        kept.append(scored)
        if on_best is not None:
            on_best(scored.policy)

    interrupted = False
    with (
        EpisodePool(task.environment, workers) as pool,
        progress("Simplifying", settings.n_timesteps, quiet=quiet) as advance,
    ):
        referee = Referee(pool, seed, advance)
        try:
            start = policy if settings.polish_only else clean(policy)
            _work(Search(start, task, settings, referee, note_best))
        except KeyboardInterrupt:
            interrupted = True
        advance(pool.steps, referee.note)

    before, after = (kept[0], kept[-1]) if kept else (None, None)
    best = after.policy if after else policy
    return Outcome(
        best,
        pool.steps,
        interrupted,
        before,
        after,
        bar=goals.bar_for(settings, before, task.best_return) if before else None,
        unmet=tuple(goals.unmet_goals(best, after.mean if after else None, settings, task.schema)),
        frontier=goals.best_at_each_size(referee.validated, best) if settings.frontier else (),
    )


def _work(search: Search) -> None:
    if search.settings.polish_only:
        _polish(search, search.spare)
    else:
        drop_excluded(search)
        if search.settings.frontier:
            walk_frontier(search, 0.7 * search.spare)
        meet_limits(search)
        _shrink_and_polish(search)
    round_off(search)


def _shrink_and_polish(search: Search) -> None:
    """What polishing gains, shrinking may spend. Ends once whole turns bring nothing."""
    if search.is_short:
        _polish(search, search.spare, until_goal=True)
    failures = 0
    while search.spare > 0 and failures < _TURNS_WITHOUT_GAIN:
        has_shrunk = shrink(search, _share_of_a_phase(search))
        if search.is_perfect(search.best.mean) and not has_shrunk:
            return
        steps = _share_of_a_phase(search)
        episodes = steps / search.referee.episode_length
        is_worthwhile = episodes >= _POLISHING_EPISODES_PER_TERM * search.best.policy.n_terms
        has_gained = is_worthwhile and _polish(search, steps)
        is_fruitful = has_shrunk or has_gained or overreach(search, search.spare / 2)
        failures = 0 if is_fruitful else failures + 1


def _share_of_a_phase(search: Search) -> float:
    is_last = search.spare < 6 * search.referee.validation_steps
    return search.spare if is_last else search.spare / 2


def _polish(search: Search, steps: float, *, until_goal: bool = False) -> bool:
    """One run of CMA-ES, validated now and then. Whether the return rose."""
    referee, start, end = search.referee, search.best, search.spent + steps
    if search.is_perfect(start.mean) or steps < 2 * referee.validation_steps:
        return False
    draft = search.draft
    coordinates = Coordinates(start.policy, draft.x)
    if not coordinates.size:
        return False
    polisher = Polisher(coordinates, referee, steps, search.settings.polish_step)
    looks, failures = min(math.ceil(steps / referee.validation_steps / 5), _MAX_LOOKS), 0
    for looks_left in range(looks, 0, -1):
        allowance = (end - search.spent) / looks_left - referee.validation_steps
        candidate = draft.rounded(polisher.run_until(search.spent + allowance))
        bar = Bar(math.nextafter(search.best.mean, math.inf), search.bar.tail)
        failures = 0 if search.accept(candidate, bar) else failures + 1
        if polisher.is_stuck or search.is_perfect(search.best.mean):
            break
        if failures == _LOOKS_WITHOUT_GAIN or (until_goal and not search.is_short):
            break
    return search.best is not start
