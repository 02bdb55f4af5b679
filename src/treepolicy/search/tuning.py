"""The one tuner: an evolution strategy on the real return of a hard policy."""

import math
from dataclasses import replace

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes

FIRST_STEP = 0.1
# The step is held where this share of the candidates beats their centre. That needs no scale, and
# noise widens it, which keeps the centre away from where policies fail. It also widens while twice
# that share loses no more than is harmless.
_SUCCESS_RATE, _STEP_RATE = 0.27, 1.3
_LEAST_STEP = 1e-4
_MOST_DISTANCE = 0.9  # Ties widen the step, without end where an action is always at a bound.
_NARROWING, _ENOUGH_TO_NARROW = 6, (6, 20)  # In fewer generations it narrows less, or not at all.
_LEAST_GENERATIONS, _FLAT_GENERATIONS, _BATCH = 14, 4, 128
_NEGLIGIBLE_SHARE = 0.1  # Of its sum's spread: below this a weight is pulled to zero.
_REPLAY_WEIGHT = 0.4
# A move follows ranks, and also the scores themselves, since ranks overlook a rare fall.
_BY_RANK, _BY_SCORE = 0.65, 0.5


def tune(
    gaussian: PolicyDistribution,
    episodes: SearchEpisodes,
    steps: float,
    sparsity: float = 0.0,
    *,
    settles: bool = True,
) -> PolicyDistribution:
    """For about `steps`, or until nothing tells candidates apart. `sparsity` pulls weak terms to
    zero. If it `settles`, the step narrows in the second half, since a wide one ends beside a peak.
    Both of these, and the averaging of means, slow rules that are growing, which go without.
    """
    space, end = gaussian.space, episodes.spent + steps
    if not gaussian.n_directions or steps <= 0:
        return gaussian
    if episodes.is_growing:
        sparsity, settles = 0.0, False
    pairs, count = _generation_size(gaussian.n_directions, episodes, steps)
    task = episodes.evaluator.task
    widest = episodes.step_cap * _MOST_DISTANCE / math.sqrt(gaussian.n_directions + 2)
    if episodes.step_cap < 1:
        gaussian = replace(gaussian, step=min(gaussian.step, widest))
    widest = max(widest, gaussian.step)
    # A wide step is also what keeps the centre a margin away from a breach that is rarely seen.
    is_strict = any(limit.over != "mean" for limit in episodes.constraints.limits)
    generations = steps / episodes.length / (2 * pairs * count)
    narrowest = _NARROWING ** np.interp(
        generations, _ENOUGH_TO_NARROW, (0, 1 / 3 if is_strict else 1)
    )
    flat, cost, variance, narrowing = 0, 2 * pairs * episodes.length, 0.0, 1.0
    while episodes.spent + cost / 2 < end and flat < _FLAT_GENERATIONS:
        start = episodes.spent
        z = episodes.rng.standard_normal((pairs, gaussian.n_directions))
        z = np.concatenate([z, -z])
        points = gaussian.points(z)
        policies = list(map(space.policy_at, [gaussian.mean, *points]))
        seeds, weights = _seeds(episodes, policies[0], count, pairs)
        values = episodes.values(policies, seeds)
        all_scores, cost = episodes.fitness.scores(values @ weights), episodes.spent - start
        centre, scores = all_scores[0], all_scores[1:]
        is_perfect = task.is_perfect(values[0, 0]) and not episodes.fitness.parent_fails
        flat = flat + 1 if is_perfect or not np.ptp(scores) else 0

        successes = np.mean((scores > centre) + (scores == centre) / 2)
        successes = max(
            successes, np.mean(scores > centre - episodes.harmless_loss) - _SUCCESS_RATE
        )
        factor = math.exp(_STEP_RATE * (min(successes, 2 * _SUCCESS_RATE) - _SUCCESS_RATE))
        step = gaussian.step * factor ** (1 if successes else 2)
        if settles and (done := 1 - 2 * max(end - episodes.spent, 0) / steps) > 0:
            widest = min(widest, gaussian.step) if narrowing == 1 else widest
            narrowing = narrowest**done
        step = max(min(step, widest / narrowing), _LEAST_STEP)

        sizes = np.log1p(np.abs(points) * space.importance / _NEGLIGIBLE_SHARE).sum(axis=1)
        selection = _selection(scores, sparsity * (sizes - sizes.mean()) / (sizes.std() or 1))
        variance = max(float(scores.var()), 0.8 * variance)
        gains = (scores - scores.mean()) / (math.sqrt(variance) or 1) / len(scores)
        moves = _BY_RANK * selection + _BY_SCORE * gains
        if episodes.is_growing:
            gaussian = replace(gaussian.updated(z, moves, selection, step), earlier_means=())
        else:
            gaussian = gaussian.updated(z, moves if successes else moves / 4, selection, step)
    if narrowing > 1:
        gaussian = replace(gaussian, step=math.sqrt(gaussian.step * widest))
    return gaussian


def _generation_size(n_directions: int, episodes: SearchEpisodes, steps: float) -> tuple[int, int]:
    """Its mirrored pairs, and the episodes of each candidate. More steps buy more of everything."""
    pairs, affordable = round(4 + 2.2 * math.log(n_directions)), steps / episodes.length
    count = math.sqrt(affordable / (2 * pairs) / _LEAST_GENERATIONS)
    if episodes.evaluator.backend_kind != "single":  # A wide batch costs little more.
        width = min(_BATCH * max(round(count / 8), 1), affordable / _LEAST_GENERATIONS)
        count = max(round(min(count, width / _BATCH * 4)), 1)
        pairs = max(pairs, min(int((width / count - 1) // 2), 4 * pairs))
    return pairs, max(round(count), 1)


def _seeds(
    episodes: SearchEpisodes, centre: TreePolicy, count: int, pairs: int
) -> tuple[list[int], Floats]:
    """Fresh seeds that a generation shares, some that failed or are worst cases, and weights."""
    failed, wanted = episodes.failed_seeds, math.ceil(count / 2)
    if episodes.fitness.parent_fails and not failed:
        episodes.values([centre], episodes.fresh_seeds(wanted * pairs))
    replayed = [failed.popleft() for _ in range(min(wanted, len(failed)))]
    replayed += episodes.some_worst_seeds(count)
    weights = np.repeat([1, _REPLAY_WEIGHT], [count, len(replayed)])
    return episodes.fresh_seeds(count) + replayed, weights / weights.sum()


def _selection(scores: Floats, penalties: Floats) -> Floats:
    """Each candidate's weight by its rank. The penalties count in typical differences of score."""
    typical = np.subtract(*np.quantile(scores, [0.85, 0.5])) or scores.std() or 1
    fitness = (scores - scores.max()) / typical - penalties
    by_rank = np.log((len(scores) + 1) / 2 / np.arange(1, len(scores) + 1)).clip(0)
    weights = np.empty(len(scores))
    weights[np.argsort(-fitness)] = by_rank / by_rank.sum()
    # Equals share their weights, so that the order of a tie moves nothing.
    ties = np.unique(fitness, return_inverse=True)[1]
    return np.asarray((np.bincount(ties, weights) / np.bincount(ties))[ties])
