"""Removes what the return can spare, and then the digits that it can spare."""

from collections.abc import Iterator

from treepolicy.graph import Graph, TreePolicy
from treepolicy.search.draft import WORKING_PRECISION
from treepolicy.search.referee import Bar
from treepolicy.search.removals import alternatives, ladder
from treepolicy.search.search import Search

ALTERNATIVES = 8
_PRECISIONS = (0.5, 0.2, 0.07, WORKING_PRECISION, 5e-3, 1e-3, 1e-4, 1e-6)


def shrink(search: Search, steps: float) -> bool:
    """Validate the smallest graph that screening passes, and back off. Whether one was kept."""
    draft = search.draft
    trail = _Trail(search, search.spent + steps - search.referee.validation_steps)
    trail.bisect(list(ladder(draft.imitation, trail.last)))
    # That may have ended at a split that must stay, with many terms still to spare.
    trail.bisect(list(ladder(draft.imitation, trail.last, terms_only=True)))
    # Screening lets small losses through, and they add up: validate before going far.
    far = search.spent + search.referee.validation_steps
    while search.spent < far and trail.take_one_step():
        pass
    passed = len(trail.graphs) - 1
    while passed and search.spare > 0:
        candidate = draft.candidate(trail.graphs[passed])
        if search.is_perfect(search.best.mean):  # No polish follows, so one validation will do.
            candidate = next(_roundings(search, candidate, search.bar), candidate)
        if search.accept(candidate, search.bar):
            return True
        passed = passed * 3 // 4
    draft.relearn()
    return False


class _Trail:
    """Ever smaller graphs, of which the last has passed screening."""

    def __init__(self, search: Search, end: float) -> None:
        self._search, self._draft, self._end = search, search.draft, end
        self.graphs = [self._draft.imitation.start]

    @property
    def last(self) -> Graph:
        return self.graphs[-1]

    def bisect(self, rungs: list[Graph]) -> None:
        passed, failed = 0, len(rungs)
        while passed < failed and self._search.spent < self._end:
            middle = (passed + failed) // 2
            if self._holds_up(rungs[middle]):
                passed = middle + 1
            else:
                failed = middle
        self.graphs += rungs[:passed]

    def take_one_step(self) -> bool:
        """Imitation can misjudge what matters, so try single removals in turn."""
        for graph in alternatives(self._draft.imitation, self.last, ALTERNATIVES):
            if self._search.spent >= self._end:
                break
            if self._holds_up(graph):
                self.graphs.append(graph)
                return True
        return False

    def _holds_up(self, graph: Graph) -> bool:
        slack = self._search.best.mean - self._search.bar.mean
        return self._search.referee.screen(
            self._draft.candidate(graph), self._draft.episodes, slack
        )


def round_off(search: Search) -> None:
    """Keep the coarsest rounding that clears the bar, and gives up little of what was gained."""
    best = search.best
    bar = Bar(
        max(search.bar.mean, Bar.below(best, search.settings.tolerance).mean), search.bar.tail
    )
    for candidate in _roundings(search, best.policy, bar):
        if search.accept(candidate, bar):
            return


def _roundings(search: Search, policy: TreePolicy, bar: Bar) -> Iterator[TreePolicy]:
    """Those that pass screening, the coarsest first."""
    draft = search.draft
    for candidate in dict.fromkeys(draft.rounded(policy, each) for each in _PRECISIONS):
        if candidate == policy or search.spent >= search.settings.n_timesteps:
            return
        if search.referee.screen(candidate, draft.episodes, search.best.mean - bar.mean):
            yield candidate
