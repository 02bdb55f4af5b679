"""Removes more than the return can spare, in stages, and repairs each by polishing."""

import math
from collections.abc import Iterator

from treepolicy.graph import Graph, TreePolicy
from treepolicy.search import goals
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.polishing import Coordinates, Polisher
from treepolicy.search.pruning import ALTERNATIVES
from treepolicy.search.removals import (
    Price,
    alternatives,
    size_of,
    splits_only,
    whole_size,
    without_columns,
)
from treepolicy.search.rollout import Rollout
from treepolicy.search.state import SearchState

_EPISODES_IN_A_RACE = 160
_FEWEST_EPISODES_TO_REPAIR = 100
_FEWEST_EPISODES_TO_POLISH = 400
_REMOVED_ONE_BY_ONE = 4
_SHARE_LEFT_BY_A_STAGE = 0.7
_FEW_SPLITS = 8
_TUNABLE_SIZE = 14


def drop_excluded(search: SearchState) -> None:
    if columns := goals.excluded_columns(search.best.policy, search.task.schema):
        rollout = search.rollout
        policy = rollout.candidate(without_columns(rollout.imitation, columns))
        search.keep(search.episodes.score(policy))


def meet_limits(search: SearchState) -> None:
    """The limits are met even when the budget is spent."""
    limits = goals.size_limits(search.settings)
    if goals.is_small_enough(search.best.policy, search.settings):
        return
    rollout = search.rollout
    for price, most in limits:
        while (excess := size_of(rollout.policy.graph, price) - most) > 0:
            stages = sum(len(_excesses(size_of(rollout.policy.graph, p) - m)) for p, m in limits)
            steps = search.spare / (stages + 3)
            rollout = _force(search, rollout, price, most + _excesses(excess)[0], steps)
    search.keep(search.episodes.score(rollout.policy))


def _excesses(excess: int) -> list[int]:
    """What each stage leaves. The last removals hurt most, so each gets a race of its own."""
    left = []
    while excess > 0:
        excess = excess // 2 if excess > _REMOVED_ONE_BY_ONE else excess - 1
        left.append(excess)
    return left


def prune_and_repair(search: SearchState, steps: float) -> bool:
    """Try a policy that is smaller, and may need polish before it meets the objective."""
    size = size_of(search.best.policy.graph)
    if size <= 2 or steps < _FEWEST_EPISODES_TO_REPAIR * search.episodes.episode_length:
        return False
    rollout = _force(search, search.rollout, whole_size, math.floor(0.9 * size), steps)
    return search.accept(rollout.policy, search.objective)


def prune_to_a_tunable_size(search: SearchState, steps: float) -> None:
    """A policy that breaks a limit has no return to hold, and fewer numbers polish far better."""
    rollout, end = search.rollout, search.spent + steps
    returns = rollout.played.returns
    while (size := size_of(rollout.policy.graph)) > _TUNABLE_SIZE and search.spent < end:
        wanted = max(math.floor(size * _SHARE_LEFT_BY_A_STAGE), _TUNABLE_SIZE)
        smaller = _force(search, rollout, whole_size, wanted, steps / 3, repairs=False)
        if smaller.played.mean < returns.mean() - returns.std():
            break  # More than polishing would win back.
        rollout = smaller
    if rollout is not search.rollout:
        search.restart_from(search.episodes.score(rollout.policy))


def walk_frontier(search: SearchState, steps: float) -> None:
    """Validate a policy at every size down to the least, and keep the smallest that will do."""
    episodes, end, rollout = search.episodes, search.spent + steps, search.rollout
    while stages := list(_frontier_stages(rollout.policy.graph)):
        allowance = (end - search.spent) / len(stages) - episodes.validation_steps
        rollout = _force(search, rollout, *stages[0], allowance)
        candidate = episodes.score(rollout.policy)
        if search.objective.is_met_by(candidate):
            search.keep(candidate)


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


def _force(
    search: SearchState,
    rollout: Rollout,
    price: Price,
    size: int,
    steps: float,
    *,
    repairs: bool = True,
) -> Rollout:
    """Race several ways down to `size`. If the winner has clearly lost return, repair it."""
    episodes, end = search.episodes, search.spent + steps
    race_steps = min(steps / 3, _EPISODES_IN_A_RACE * episodes.episode_length)
    winner = episodes.best_of(_ways_down(rollout, price, size, race_steps, episodes), race_steps)
    smaller = search.rollout_of(winner, rollout.model)
    if not (repairs and _has_lost(smaller, rollout.model)) or search.spent >= end:
        return smaller

    # Its states show what imitation misjudged, such as an engine left on after landing.
    episodes.failure_states.append(smaller.x)
    rollout.relearn()
    refitted = smaller.candidate(smaller.imitation.refit(smaller.imitation.graph_of(winner)))
    rivals = [winner, refitted, *_ways_down(rollout, price, size, race_steps, episodes)]
    if (winner := episodes.best_of(rivals, race_steps)) != smaller.policy:
        smaller = search.rollout_of(winner, rollout.model)
    return _polished(search, smaller, end) if _has_lost(smaller, rollout.model) else smaller


def _ways_down(
    rollout: Rollout, price: Price, size: int, steps: float, episodes: SearchEpisodes
) -> list[TreePolicy]:
    """As many as a race of `steps` can tell apart."""
    count = min(max(int(steps / episodes.episode_length / 4), 1), ALTERNATIVES)
    start = rollout.imitation.graph_of(rollout.policy)
    return list(map(rollout.candidate, alternatives(rollout.imitation, start, count, price, size)))


def _polished(search: SearchState, rollout: Rollout, end: float) -> Rollout:
    episodes, steps = search.episodes, end - search.spent
    coordinates = Coordinates(rollout.policy, rollout.x)
    if not coordinates.size or steps < _FEWEST_EPISODES_TO_POLISH * episodes.episode_length:
        return rollout
    polisher = Polisher(coordinates, episodes, steps, search.settings.polish_step)
    polished = rollout.rounded(polisher.run_until(end - steps / 8))
    if episodes.best_of([rollout.policy, polished], steps / 8) == rollout.policy:
        return rollout
    return search.rollout_of(polished)


def _has_lost(rollout: Rollout, model: Rollout) -> bool:
    """By more than a standard error. A short polish does a sound policy more harm than good."""
    ours, theirs = rollout.played.returns, model.played.returns
    error = math.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    return bool(theirs.mean() - ours.mean() > error)
