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

_FEWEST_EPISODES_TO_POLISH = 50
_SHARE_LEFT_BY_A_STAGE = 0.7
_FEW_SPLITS = 8


def drop_excluded(search: Search) -> None:
    if columns := goals.excluded_columns(search.best.policy, search.task.schema):
        draft = search.draft
        policy = draft.candidate(without_columns(draft.imitation, columns))
        search.keep(search.referee.score(policy))


def meet_limits(search: Search) -> None:
    """Each stage halves the excess. The limits are met even when the budget is spent."""
    limits = goals.size_limits(search.settings)
    if goals.is_small_enough(search.best.policy, search.settings):
        return
    draft = search.draft
    for price, most in limits:
        while (excess := size_of(draft.policy.graph, price) - most) > 0:
            graph = draft.policy.graph
            stages = sum(max(size_of(graph, p) - m, 0).bit_length() for p, m in limits)
            draft = _force(search, draft, price, most + excess // 2, search.spare / (stages + 3))
    search.keep(search.referee.score(draft.policy))


def overreach(search: Search, steps: float) -> bool:
    """Try a policy that is smaller, and may need polish before it clears the bar."""
    size = size_of(search.best.policy.graph)
    if size <= 2 or steps < 2 * _FEWEST_EPISODES_TO_POLISH * search.referee.episode_length:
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
    """Race several ways down to `size`, and polish the winner with the rest of the steps."""
    referee, end = search.referee, search.spent + steps
    count = min(max(int(steps / referee.episode_length / 12), 1), ALTERNATIVES)
    graphs = alternatives(draft.imitation, draft.imitation.start, count, price, size)
    smaller = search.draft_of(referee.race([draft.candidate(g) for g in graphs], steps / 4))
    coordinates = Coordinates(smaller.policy, smaller.x)
    is_affordable = end - search.spent >= _FEWEST_EPISODES_TO_POLISH * referee.episode_length
    if search.is_perfect(smaller.episodes.mean) or not (coordinates.size and is_affordable):
        return smaller
    polisher = Polisher(coordinates, referee, end - search.spent, search.settings.polish_step)
    return search.draft_of(smaller.rounded(polisher.run_until(end)))
