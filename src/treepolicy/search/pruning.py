"""Removes what the return can spare, and then the digits that it can spare."""

import dataclasses
from collections.abc import Iterator

from treepolicy.evaluation.objective import Objective
from treepolicy.graph import Graph, TreePolicy
from treepolicy.search.removals import alternatives, pruning_path
from treepolicy.search.rollout import WORKING_PRECISION
from treepolicy.search.state import SearchState

ALTERNATIVES = 8
_PRECISIONS = (0.5, 0.2, 0.07, WORKING_PRECISION, 5e-3, 1e-3, 1e-4, 1e-6)


def shrink(search: SearchState, steps: float) -> bool:
    """Validate the smallest graph that screening passes, and back off. Whether one was kept."""
    rollout = search.rollout
    screened = _ScreenedPath(search, search.spent + steps - search.episodes.validation_steps)
    screened.bisect(list(pruning_path(rollout.imitation, screened.last)))
    # That may have ended at a split that must stay, with many terms still to spare.
    screened.bisect(list(pruning_path(rollout.imitation, screened.last, terms_only=True)))
    # Screening lets small losses through, and they add up: validate before going far.
    far = search.spent + search.episodes.validation_steps
    while search.spent < far and screened.take_one_step():
        pass
    passed = len(screened.graphs) - 1
    while passed and search.spare > 0:
        candidate = rollout.candidate(screened.graphs[passed])
        if search.is_perfect:  # No polish follows, so one validation will do.
            candidate = next(_roundings(search, candidate, search.objective), candidate)
        if search.accept(candidate, search.objective):
            return True
        passed = passed * 3 // 4
    rollout.relearn()
    return False


class _ScreenedPath:
    """Ever smaller graphs, of which the last has passed screening."""

    def __init__(self, search: SearchState, end: float) -> None:
        self._search, self._rollout, self._end = search, search.rollout, end
        self.graphs = [self._rollout.imitation.start]

    @property
    def last(self) -> Graph:
        return self.graphs[-1]

    def bisect(self, path: list[Graph]) -> None:
        passed, failed = 0, len(path)
        while passed < failed and self._search.spent < self._end:
            middle = (passed + failed) // 2
            if self._holds_up(path[middle]):
                passed = middle + 1
            else:
                failed = middle
        self.graphs += path[:passed]

    def take_one_step(self) -> bool:
        """Imitation can misjudge what matters, so try single removals in turn."""
        for graph in alternatives(self._rollout.imitation, self.last, ALTERNATIVES):
            if self._search.spent >= self._end:
                break
            if self._holds_up(graph):
                self.graphs.append(graph)
                return True
        return False

    def _holds_up(self, graph: Graph) -> bool:
        slack = self._search.best.mean - self._search.objective.min_mean
        rollout = self._rollout
        return self._search.episodes.screen(
            rollout.candidate(graph), rollout.policy, rollout.played, slack
        )


def round_off(search: SearchState) -> None:
    """Keep the coarsest rounding that meets the objective, and gives up little of the gains."""
    best = search.best
    kept = search.goal.within(search.settings.tolerance, best).min_mean
    objective = dataclasses.replace(search.objective, min_mean=max(search.objective.min_mean, kept))
    for candidate in _roundings(search, best.policy, objective):
        if search.accept(candidate, objective):
            return


def _roundings(
    search: SearchState, policy: TreePolicy, objective: Objective
) -> Iterator[TreePolicy]:
    """Those that pass screening, the coarsest first."""
    rollout, slack = search.rollout, search.best.mean - objective.min_mean
    for candidate in dict.fromkeys(rollout.rounded(policy, each) for each in _PRECISIONS):
        if candidate == policy or search.spent >= search.settings.n_timesteps:
            return
        if search.episodes.screen(candidate, rollout.policy, rollout.played, slack):
            yield candidate
