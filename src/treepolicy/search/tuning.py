"""Tunes the numbers of a hard policy on its real return, one generation after another."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.gaussian import Gaussian

POPULATION = 24
# A budget is divided into so many generations, or as few as `_FEWEST` where episodes are so short
# that a candidate would play under `_STEPS_A_CANDIDATE`. A very large one also buys more episodes.
_GENERATIONS, _FEWEST, _STEPS_A_CANDIDATE = 400, 45, 100
_FLAT_GENERATIONS = 3
# The median does not show a minority that fails, so the step is capped: lower for more numbers.
_LEAST_STEP, _MOST_STEP, _MOST_DISTANCE = 0.01, (0.12, 0.25), 0.55
_CLIFF = 0.25  # Of the return.
_NEGLIGIBLE_SHARE = 0.1  # Of its sum's spread: below this a weight is pulled to zero.
_REPLAY_WEIGHT = 0.4
# A move follows ranks, and also the returns themselves, since ranks overlook a rare fall.
_BY_RANK, _BY_RETURN = 0.65, 0.5
_SPREADS_AVERAGED = 10

_RANK_WEIGHTS = np.log(POPULATION / 2 + 0.5) - np.log(np.arange(1, POPULATION + 1))
_RANK_WEIGHTS = _RANK_WEIGHTS.clip(0) / _RANK_WEIGHTS.clip(0).sum()


class Aim(NamedTuple):
    """The step size is held where the median candidate trails the centre by `loss` of the
    return, unless many beat the centre. So wide a population keeps the centre away from cliffs.
    Where candidates outnumber the directions, they stay at least `distance` from the centre, short
    of a cliff: that leaves a poor optimum. In more directions only small steps climb at all.
    `sparsity` pulls weak terms to zero.
    `rate` scales the moves of the centre.
    """

    loss: float
    sparsity: float
    distance: float = 0.0
    rate: float = 1.0


PRUNING = Aim(loss=0.012, sparsity=0.4)
GROWING = Aim(loss=0.012, sparsity=0.1, distance=0.45)
POLISHING = Aim(loss=0.008, sparsity=0.0, rate=0.8)


def tune(
    distribution: PolicyDistribution, episodes: SearchEpisodes, steps: float, aim: Aim
) -> PolicyDistribution:
    """For about `steps`, or until all candidates earn the same."""
    space, gaussian, end = distribution.space, distribution.gaussian, episodes.spent + steps
    spreads: list[float] = []
    flat_generations, cost, count = 0, 0, _episodes_a_candidate(episodes)
    notch = 1 + 1.3 / math.sqrt(max(episodes.affordable / (POPULATION * count), _FEWEST))
    while gaussian.n_directions and episodes.spent + cost / 2 < end:
        start = episodes.spent
        z = episodes.rng.standard_normal((POPULATION // 2, gaussian.n_directions))
        z = np.concatenate([z, -z])
        points = gaussian.points(z)
        policies = list(map(space.policy_at, [gaussian.mean, *points]))
        seeds, weights = _seeds(episodes, policies[0], count)
        each = episodes.returns(policies, seeds)
        episodes.note_failures(seeds, each)
        returns, cost = each[1:] @ weights, episodes.spent - start
        flat_generations = 0 if np.ptp(returns) else flat_generations + 1
        if flat_generations == _FLAT_GENERATIONS:
            break

        fresh = each[:, weights == weights[0]]
        is_over_a_cliff = _loss(fresh, 0.85) > _CLIFF
        may_widen = (
            _is_narrow(gaussian, aim) or _loss(fresh, 0.5) <= aim.loss or _loss(fresh, 0.72) <= 0
        )
        notches = -3 if is_over_a_cliff else 1 if may_widen else -1
        step = _next_step(gaussian, notch**notches)
        if is_over_a_cliff and step < gaussian.step:
            gaussian = dataclasses.replace(gaussian, step=step)  # Nearly all fell.
            continue
        spreads.append(float(returns.var()))
        spread = math.sqrt(np.mean(spreads[-_SPREADS_AVERAGED:]))
        sizes = np.log1p(np.abs(points) * space.importance / _NEGLIGIBLE_SHARE).sum(axis=1)
        selection = _selection(returns, aim.sparsity * _standardised(sizes))
        gains = (returns - returns.mean()) / (spread or 1) / POPULATION
        moves = aim.rate * (_BY_RANK * selection + _BY_RETURN * gains)
        gaussian = gaussian.updated(z, moves, selection, step)
    if gaussian is distribution.gaussian:
        return distribution
    return distribution.with_gaussian(gaussian)


def _is_narrow(gaussian: Gaussian, aim: Aim) -> bool:
    n_directions = gaussian.n_directions
    return n_directions <= POPULATION and gaussian.step * math.sqrt(n_directions) < aim.distance


def _next_step(gaussian: Gaussian, factor: float) -> float:
    """A first step that was asked for may lie outside the usual range."""
    most = np.clip(_MOST_DISTANCE / math.sqrt(gaussian.n_directions), *_MOST_STEP)
    step = gaussian.step
    return float(np.clip(step * factor, min(_LEAST_STEP, step), max(most, step * min(factor, 1))))


def _loss(returns: Floats, quantile: float) -> float:
    """How far that quantile of the candidates trails their centre, the first row, as a share."""
    centre, *candidates = returns.mean(axis=1)
    scale = max(abs(centre), returns.std()) or 1
    return float((centre - np.quantile(candidates, quantile)) / scale)


def _episodes_a_candidate(episodes: SearchEpisodes) -> int:
    count = episodes.affordable / (POPULATION * _GENERATIONS)
    least = min(_STEPS_A_CANDIDATE / episodes.episode_length, _GENERATIONS / _FEWEST * count)
    return max(round(min(count, math.sqrt(8 * count))), round(least), 1)


def _seeds(episodes: SearchEpisodes, centre: TreePolicy, count: int) -> tuple[list[int], Floats]:
    """Fresh seeds that a generation shares, some that have failed before, and their weights."""
    wanted = math.ceil(count / 2)
    replayed = episodes.failed_seeds(centre, wanted, scouts=wanted * POPULATION)
    weights = np.repeat([1, _REPLAY_WEIGHT], [count, len(replayed)])
    return episodes.fresh_seeds(count) + replayed, weights / weights.sum()


def _selection(returns: Floats, penalties: Floats) -> Floats:
    """Each candidate's weight by its rank. The penalties count in typical differences of return."""
    typical = np.subtract(*np.quantile(returns, [0.85, 0.5])) or returns.std() or 1
    fitness = returns / typical - penalties
    weights = np.empty(POPULATION)
    weights[np.argsort(-fitness)] = _RANK_WEIGHTS
    # Equals share their weights, so that the order of a tie moves nothing.
    ties = np.unique(fitness, return_inverse=True)[1]
    return np.asarray((np.bincount(ties, weights) / np.bincount(ties))[ties])


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1))
