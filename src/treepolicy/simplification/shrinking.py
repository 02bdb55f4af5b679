"""Removes what the return can spare, and then the digits that it can spare."""

from treepolicy.graph import Floats
from treepolicy.simplification.draft import WORKING_PRECISION
from treepolicy.simplification.referee import Bar
from treepolicy.simplification.removals import alternatives, ladder
from treepolicy.simplification.search import Search

ALTERNATIVES = 8
_PATIENCE = 2
_PRECISIONS = (0.5, 0.2, 0.07, WORKING_PRECISION, 5e-3, 1e-3, 1e-4, 1e-6)


def shrink(search: Search, steps: float) -> bool:
    """Whether anything was removed."""
    start, end, failures = search.best, search.spent + steps, 0
    while failures < _PATIENCE and search.spent < end:
        has_shrunk = _leap(search) or (search.spent < end and _step(search))
        failures = 0 if has_shrunk else failures + 1
    return search.best is not start


def _leap(search: Search) -> bool:
    """Bisect the ladder of smaller graphs for the last that holds up, and back off from there."""
    draft = search.draft
    rungs = list(ladder(draft.imitation, draft.imitation.start))
    passed, failed = 0, len(rungs)
    mishaps: list[Floats] = []
    while passed < failed and search.spare > 0:
        middle = (passed + failed) // 2
        slack = search.best.mean - search.bar.mean
        astray = search.referee.screen(draft.candidate(rungs[middle]), draft.episodes, slack)
        if astray is None:
            passed = middle + 1
        else:
            failed = middle
            mishaps.append(astray)
    while passed and search.spare > 0:
        if search.accept(draft.candidate(rungs[passed - 1]), search.bar):
            return True
        passed = passed * 2 // 3
    draft.learn_from(mishaps)
    return False


def _step(search: Search) -> bool:
    """Imitation can misjudge what matters, so let episodes choose among single removals."""
    draft, referee = search.draft, search.referee
    candidates = [draft.candidate(graph) for graph in alternatives(draft.imitation, ALTERNATIVES)]
    if not candidates:
        return False
    return search.accept(referee.race(candidates, referee.validation_steps / 2), search.bar)


def round_off(search: Search) -> None:
    """Keep the coarsest rounding that clears the bar, and gives up little of what was gained."""
    best, draft = search.best, search.draft
    bar = Bar(
        max(search.bar.mean, Bar.below(best, search.settings.tolerance).mean), search.bar.tail
    )
    for candidate in dict.fromkeys(draft.rounded(best.policy, each) for each in _PRECISIONS):
        if candidate == best.policy or search.spent >= search.settings.n_timesteps:
            return
        holds_up = search.referee.screen(candidate, draft.episodes, best.mean - bar.mean) is None
        if holds_up and search.accept(candidate, bar):
            return
