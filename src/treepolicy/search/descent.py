"""Removes more than the return can spare, in stages, and repairs each by polishing."""

import math
from collections.abc import Iterator

from treepolicy.graph import Graph, TreePolicy
from treepolicy.search import goals
from treepolicy.search.draft import Draft
from treepolicy.search.polishing import Coordinates, Polisher
from treepolicy.search.referee import Referee
from treepolicy.search.removals import (
    Price,
    alternatives,
    size_of,
    splits_only,
    whole_size,
    without_columns,
)
from treepolicy.search.search import Search
from treepolicy.search.shrinking import ALTERNATIVES

_EPISODES_IN_A_RACE = 160
_FEWEST_EPISODES_TO_OVERREACH = 100
_FEWEST_EPISODES_TO_POLISH = 400
_REMOVED_ONE_BY_ONE = 4
_SHARE_LEFT_BY_A_STAGE = 0.7
_FEW_SPLITS = 8


def drop_excluded(search: Search) -> None:
    if columns := goals.excluded_columns(search.best.policy, search.task.schema):
        draft = search.draft
        policy = draft.candidate(without_columns(draft.imitation, columns))
        search.keep(search.referee.score(policy))


def meet_limits(search: Search) -> None:
    """The limits are met even when the budget is spent."""
    limits = goals.size_limits(search.settings)
    if goals.is_small_enough(search.best.policy, search.settings):
        return
    draft = search.draft
    for price, most in limits:
        while (excess := size_of(draft.policy.graph, price) - most) > 0:
            stages = sum(len(_excesses(size_of(draft.policy.graph, p) - m)) for p, m in limits)
            steps = search.spare / (stages + 3)
            draft = _force(search, draft, price, most + _excesses(excess)[0], steps)
    search.keep(search.referee.score(draft.policy))


def _excesses(excess: int) -> list[int]:
    """What each stage leaves. The last removals hurt most, so each gets a race of its own."""
    left = []
    while excess > 0:
        excess = excess // 2 if excess > _REMOVED_ONE_BY_ONE else excess - 1
        left.append(excess)
    return left


def overreach(search: Search, steps: float) -> bool:
    """Try a policy that is smaller, and may need polish before it clears the bar."""
    size = size_of(search.best.policy.graph)
    if size <= 2 or steps < _FEWEST_EPISODES_TO_OVERREACH * search.referee.episode_length:
        return False
    draft = _force(search, search.draft, whole_size, math.floor(0.9 * size), steps)
    return search.accept(draft.policy, search.bar)


def walk_frontier(search: Search, steps: float) -> None:
    """Validate a policy at every size down to the least, and keep the smallest that will do."""
    referee, end, draft = search.referee, search.spent + steps, search.draft
    while stages := list(_frontier_stages(draft.policy.graph)):
        allowance = (end - search.spent) / len(stages) - referee.validation_steps
        draft = _force(search, draft, *stages[0], allowance)
        scored = referee.score(draft.policy)
        if search.bar.is_cleared_by(scored):
            search.keep(scored)


def _frontier_stages(graph: Graph) -> Iterator[tuple[Price, int]]:
    """The next stage, and a guess at the rest. Among few splits, no number is passed over."""
    size, splits = float(size_of(graph)), graph.n_splits
    while size > 2:
        terms_a_split = size / max(splits, 1) - 1
        if 1 < splits <= _FEW_SPLITS and terms_a_split <= _FEW_SPLITS / 2:
            size, splits = size * (splits - 1) / splits, splits - 1
            yield splits_only, splits
        else:
            size = max(math.floor(size * _SHARE_LEFT_BY_A_STAGE), 2)
            yield whole_size, int(size)


def _force(search: Search, draft: Draft, price: Price, size: int, steps: float) -> Draft:
    """Race several ways down to `size`. If the winner has clearly lost return, repair it."""
    referee, end = search.referee, search.spent + steps
    race_steps = min(steps / 3, _EPISODES_IN_A_RACE * referee.episode_length)
    winner = referee.race(_ways_down(draft, price, size, race_steps, referee), race_steps)
    smaller = search.draft_of(winner, draft.model)
    if not _has_lost(smaller, draft.model) or search.spent >= end:
        return smaller

    # Its states show what imitation misjudged, such as an engine left on after landing.
    referee.mishaps.append(smaller.x)
    draft.relearn()
    refitted = smaller.candidate(smaller.imitation.refit(smaller.imitation.graph_of(winner)))
    rivals = [winner, refitted, *_ways_down(draft, price, size, race_steps, referee)]
    if (winner := referee.race(rivals, race_steps)) != smaller.policy:
        smaller = search.draft_of(winner, draft.model)
    return _polished(search, smaller, end) if _has_lost(smaller, draft.model) else smaller


def _ways_down(
    draft: Draft, price: Price, size: int, steps: float, referee: Referee
) -> list[TreePolicy]:
    """As many as a race of `steps` can tell apart."""
    count = min(max(int(steps / referee.episode_length / 4), 1), ALTERNATIVES)
    start = draft.imitation.graph_of(draft.policy)
    return list(map(draft.candidate, alternatives(draft.imitation, start, count, price, size)))


def _polished(search: Search, draft: Draft, end: float) -> Draft:
    referee, steps = search.referee, end - search.spent
    coordinates = Coordinates(draft.policy, draft.x)
    if not coordinates.size or steps < _FEWEST_EPISODES_TO_POLISH * referee.episode_length:
        return draft
    polisher = Polisher(coordinates, referee, steps, search.settings.polish_step)
    polished = draft.rounded(polisher.run_until(end - steps / 8))
    if referee.race([draft.policy, polished], steps / 8) == draft.policy:
        return draft
    return search.draft_of(polished)


def _has_lost(draft: Draft, model: Draft) -> bool:
    """By more than a standard error. A short polish does a sound policy more harm than good."""
    ours, theirs = draft.episodes.returns, model.episodes.returns
    error = math.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    return bool(theirs.mean() - ours.mean() > error)
