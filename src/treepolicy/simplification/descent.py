"""Removes more than the return can spare, in stages, and repairs each by polishing."""

import math
from collections.abc import Iterator

from treepolicy.graph import Graph
from treepolicy.simplification import goals
from treepolicy.simplification.draft import Draft
from treepolicy.simplification.polishing import Coordinates, Polisher
from treepolicy.simplification.removals import (
    Price,
    alternatives,
    size_of,
    splits_only,
    whole_size,
    without_columns,
)
from treepolicy.simplification.search import Search
from treepolicy.simplification.shrinking import ALTERNATIVES

_FEWEST_EPISODES_TO_POLISH = 100
_SHARE_LEFT_BY_A_STAGE = 0.7
_FEW_SPLITS = 8


def drop_excluded(search: Search) -> None:
    if columns := goals.excluded_columns(search.best.policy, search.task.schema):
        draft = search.draft
        policy = draft.candidate(without_columns(draft.imitation, columns))
        search.keep(search.referee.score(policy))


def meet_limits(search: Search) -> None:
    """Each stage halves the excess. The limits are met even when the budget is spent.

    Over half of the steps are left for polishing the policy that comes out.
    """
    limits = goals.size_limits(search.settings)
    if goals.is_small_enough(search.best.policy, search.settings):
        return
    draft = search.draft
    for price, most in limits:
        while (excess := size_of(draft.policy.graph, price) - most) > 0:
            graph = draft.policy.graph
            stages = sum(max(size_of(graph, p) - m, 0).bit_length() for p, m in limits)
            draft = _force(
                search, draft, price, most + excess // 2, search.spare / (2 * stages + 2)
            )
    search.keep(search.referee.score(draft.policy))


def overreach(search: Search, steps: float) -> bool:
    """Try a policy that is smaller, and may need polish before it clears the bar."""
    size = size_of(search.best.policy.graph)
    if size <= 2 or steps < _FEWEST_EPISODES_TO_POLISH * search.referee.episode_length:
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
    """Race several ways down to `size`. If the winner has clearly lost return, polish it."""
    referee, end, imitation = search.referee, search.spent + steps, draft.imitation
    count = min(max(int(steps / referee.episode_length / 12), 1), ALTERNATIVES)
    graphs = alternatives(imitation, imitation.graph_of(draft.policy), count, price, size)
    winner = referee.race([draft.candidate(graph) for graph in graphs], steps / 3)
    smaller = search.draft_of(winner, draft.model)
    coordinates = Coordinates(winner, smaller.x)
    is_affordable = end - search.spent >= _FEWEST_EPISODES_TO_POLISH * referee.episode_length
    if not (coordinates.size and is_affordable and _has_lost(smaller, draft.model)):
        return smaller
    polisher = Polisher(coordinates, referee, end - search.spent, search.settings.polish_step)
    polished = smaller.rounded(polisher.run_until(end - steps / 8))
    if referee.race([winner, polished], steps / 8) == winner:
        return smaller
    return search.draft_of(polished)


def _has_lost(draft: Draft, model: Draft) -> bool:
    """By more than a standard error. A short polish does a sound policy more harm than good."""
    ours, theirs = draft.episodes.returns, model.episodes.returns
    error = math.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    return bool(theirs.mean() - ours.mean() > error)
