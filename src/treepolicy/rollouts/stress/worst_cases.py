"""Searches for the episode that comes nearest to breaking each limit, and for how far each end
of a range can move before one breaks, while the other ranges stay.

An episode is a seed, which holds its scenario, its draw from each range and the environment's own
chance. Each round plays a few at random, and then variations on the worst so far: most move its
draw and keep its chance, so that only the draw makes the difference, and the others do the reverse.
A model of the episodes so far picks among the moves. Corners of the ranges are tried too, and
mostly those while the measure is flat, as a count of trips is until the first one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.errors import EnvError, InputError
from treepolicy.language import format_number
from treepolicy.policy import Floats
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.evaluator import Evaluator, Player
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.scenarios import (
    MAX_DELAY,
    RESET_SEEDS,
    Factor,
    Range,
    Scenario,
    seed_for,
    shares_at,
)

# What is searched for where there is no limit.
LOWEST_RETURN = Limit("the lowest return", "return", low=0.0)

_FIRST_EPISODES = 12
_RANDOM_EPISODES, _GUIDED_EPISODES = 1, 4  # In a round, which grows with the episodes played.
_EPISODES_PER_GROWTH = 100
_SHARE_WITH_NEW_CHANCE = 0.1
_SHARE_OF_CORNERS, _SHARE_OF_CORNERS_IF_FLAT = 0.05, 0.7
_MOVES_TO_PICK_FROM, _EPISODES_IN_MODEL = 100, 150
_LEAST_STEP = 0.03  # As a share of a range. The greatest is all of it.
# Episodes this far apart along some range count as different ways to fail.
_NICHE, _NICHES = 0.25, 4
# The model's length scales, as shares of a range, and how many others each round tries.
_FIRST_SCALE, _SCALE_BOUNDS, _FITTING_TRIES = 0.3, (0.03, 3.0), 6
_NOISE = 0.001  # The share of a measure's variance that the model leaves to chance.

# An end moves by these shares of the range's width until a limit breaks, and then back by halves.
_STRIDES, _HALVINGS = (0.25, 0.5, 1.0, 2.0), 3
_WORST_SEEDS, _RANDOM_SEEDS = 3, 30

# Plays these seeds in these scenarios, or gives None if the budget does not allow it.
Play = Callable[[list[Scenario], list[int]], Episodes | None]


class WorstCaseSearch:
    """`seeds`, `is_random` and each of `measures` have an entry for every episode played."""

    def __init__(
        self,
        player: Player,
        evaluator: Evaluator,
        seed: int,
        recording: Recording = RETURNS_ONLY,
        on_episodes: Callable[[Episodes], None] = lambda _: None,
    ) -> None:
        required = evaluator.constraints.requirements
        self.limits, self.scenarios = required.limits or (LOWEST_RETURN,), required.scenarios
        self._player, self._evaluator = player, evaluator
        self._recording, self._on_episodes = recording, on_episodes
        self._rng = np.random.default_rng(derived_seeds(seed, "stress", 1))
        self._next_limit = itertools.cycle(self.limits)
        self._next_scenario = itertools.cycle(range(len(self.scenarios)))
        self.seeds: list[int] = []
        self.is_random: list[bool] = []
        self.measures: dict[str, Floats] = {}
        self._shares: dict[int, Floats] = {}
        self._scales: dict[tuple[Limit, int], Floats] = {}  # Of the models, by scenario.

    def run(self, steps: float, episodes: float = math.inf) -> None:
        """Until it has played this many more steps, or this many episodes in all."""
        evaluator, end = self._evaluator, self._evaluator.steps + steps
        if not self.seeds:
            self._play([self._random_seed()], [])  # That shows how long one is.
        while True:
            affordable = (end - evaluator.steps) // evaluator.longest_episode
            if (room := int(min(affordable, episodes - len(self.seeds)))) < 1:
                return
            growth = 1 + len(self.seeds) // _EPISODES_PER_GROWTH
            n_random = max(_FIRST_EPISODES, len(self.scenarios)) - len(self.seeds)
            n_guided = 0 if n_random > 0 else _GUIDED_EPISODES * growth
            if n_guided:
                # A mean or a share is judged on the random episodes alone.
                has_means = any(not limit.is_on_every_episode for limit in self.limits)
                n_random = n_guided if has_means else _RANDOM_EPISODES * growth
            random = [self._random_seed() for _ in range(min(n_random, room))]
            self._play(random, self._guided_seeds(min(n_guided, room - len(random))))

    def ranked(self, limit: Limit) -> list[int]:
        """The episodes, the worst first. Where the measure is flat, a low return leads the way."""
        shortfalls = limit.shortfall(limit.values(self.measures))
        return list(np.lexsort((self.measures["return"], -shortfalls)).tolist())

    def worst_seeds(self, limit: Limit, count: int = _NICHES) -> list[int]:
        """The worst, and the worst of those unlike it, and so on."""
        scenarios, found = self.scenarios, dict[int, Floats]()
        for episode in self.ranked(limit)[:_EPISODES_PER_GROWTH]:
            seed = self.seeds[episode]
            shares = self._shares[seed]
            alike = (own for other, own in found.items() if (other - seed) % len(scenarios) == 0)
            if not any(own.size and np.abs(own - shares).max() < _NICHE for own in alike):
                found[seed] = shares
            if len(found) == count:
                break
        return list(found)

    def _play(self, random: Sequence[int], guided: Sequence[int]) -> None:
        episodes = self._evaluator.play(self._player, [*random, *guided], self._recording)
        self._on_episodes(episodes)
        self.seeds += [*random, *guided]
        self._shares |= {s: np.array(shares_at(self.scenarios, s)) for s in [*random, *guided]}
        self.is_random += [True] * len(random) + [False] * len(guided)
        for measure, values in episodes.by_measure.items():
            self.measures[measure] = np.append(self.measures.get(measure, []), values)

    def _random_seed(self, scenario: int | None = None) -> int:
        """It is never a test seed."""
        scenario = next(self._next_scenario) if scenario is None else scenario
        count = len(self.scenarios)
        return int(self._rng.integers(2**31 // count + 1, RESET_SEEDS // count)) * count + scenario

    def _guided_seeds(self, n_seeds: int) -> list[int]:
        if not n_seeds:
            return []
        rng, count, limit = self._rng, len(self.scenarios), next(self._next_limit)
        is_flat = not np.ptp(limit.values(self.measures))
        parents, model_of = self.worst_seeds(limit), cache(lambda one: self._model(limit, one))

        def varied(seed: int) -> int:
            shares, other = self._shares[seed], int(rng.integers(count))
            n_ranges = len(self.scenarios[other].ranges)
            if rng.random() < (_SHARE_OF_CORNERS_IF_FLAT if is_flat else _SHARE_OF_CORNERS):
                corner = rng.integers(2, size=n_ranges).tolist()
                return seed_for(count, self._random_seed(other), corner)
            if shares.size and rng.random() > _SHARE_WITH_NEW_CHANCE:
                steps = rng.standard_normal((_MOVES_TO_PICK_FROM, len(shares)))
                steps *= _LEAST_STEP ** rng.random((len(steps), 1))
                # Clipping lands on the ends of a range, which is where most failures are.
                moves = np.clip(shares + steps, 0, 1)
                best = moves[model_of(seed % count)(moves).argmax()]
                return seed_for(count, seed % RESET_SEEDS, best.tolist())
            # Perhaps in another scenario, where the same draw is likely to be hard too.
            scenario = other if rng.random() < 0.5 and n_ranges == len(shares) else seed % count
            return seed_for(count, self._random_seed(scenario), shares.tolist())

        ranks = np.minimum(rng.geometric(0.7, n_seeds), len(parents)) - 1
        return [varied(parents[rank]) for rank in ranks]

    def _model(self, limit: Limit, scenario: int) -> Callable[[Floats], Floats]:
        """The upper confidence bound of a Gaussian process through a scenario's worst episodes.

        Its length scale along each range moves towards the likeliest, a little in each round.
        """
        ranked, count = self.ranked(limit), len(self.scenarios)
        known = [one for one in ranked if self.seeds[one] % count == scenario][:_EPISODES_IN_MODEL]
        points = np.array([self._shares[self.seeds[episode]] for episode in known])
        values = limit.shortfall(limit.values(self.measures)[known])
        values = (values - values.mean()) / (values.std() or 1)

        def covariance(scales: Floats) -> Floats:
            return _matern(points, points, scales) + _NOISE * np.eye(len(points))

        def misfit(scales: Floats) -> float:
            matrix = covariance(scales)
            return float(values @ np.linalg.solve(matrix, values) + np.linalg.slogdet(matrix)[1])

        before = self._scales.get((limit, scenario), np.full(points.shape[1], _FIRST_SCALE))
        tries = before * np.exp(self._rng.normal(0, 0.4, (_FITTING_TRIES, len(before))))
        scales = min([before, *tries.clip(*_SCALE_BOUNDS)], key=misfit)
        self._scales[limit, scenario], inverse = scales, np.linalg.inv(covariance(scales))

        def promise(moves: Floats) -> Floats:
            across = _matern(moves, points, scales)
            variance = 1 - (across @ inverse * across).sum(axis=1)
            return np.asarray(across @ inverse @ values + 2 * np.sqrt(variance.clip(0)))

        return promise


def _matern(a: Floats, b: Floats, scales: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    distance = cdist(a / scales, b / scales)
    return np.asarray((1 + distance) * np.exp(-distance))


def worst_seeds(player: Player, evaluator: Evaluator, steps: float, seed: int) -> list[int]:
    """A few of the worst episodes for each limit, for this evaluator to play again.

    Without a range there are none, since ordinary episodes then meet every scenario.
    """
    if not any(scenario.ranges for scenario in evaluator.constraints.requirements.scenarios):
        return []
    search = WorstCaseSearch(player, evaluator, seed)
    search.run(steps)
    return list(dict.fromkeys(one for limit in search.limits for one in search.worst_seeds(limit)))


@dataclass(frozen=True)
class End:
    """The limits hold with the end at `kept`. At `broken`, if that is known, `cause` does not."""

    kept: float
    broken: float | None = None
    cause: str | None = None

    def __str__(self) -> str:
        if self.broken is None:
            return f"{format_number(self.kept)}, and no further was shown"
        return f"{format_number(self.kept)}; {format_number(self.broken)} breaks {self.cause}"


@dataclass(frozen=True)
class Widening:
    range: str
    low: End
    high: End


def widenings(search: WorstCaseSearch, play: Play) -> tuple[Widening, ...]:
    """The ends take turns, so that a budget that runs out leaves each with some answer."""
    ranges = list(dict.fromkeys(item for one in search.scenarios for item in one.ranges.items()))
    ends = [End(end) for _, own in ranges for end in own]
    movers = [_moving(search, play, *item, side) for item in ranges for side in (0, 1)]
    for latest in itertools.zip_longest(*movers):
        ends = [new or old for new, old in zip(latest, ends, strict=True)]
    return tuple(
        Widening(factor.with_values([own]), low, high)
        for (factor, own), low, high in zip(ranges, ends[::2], ends[1::2], strict=True)
    )


def _moving(
    search: WorstCaseSearch, play: Play, factor: Factor, own: Range, side: int
) -> Iterator[End]:
    """What is known after each trial."""
    width, sign = own.high - own.low, 2 * side - 1
    decimals = 0 if factor.kind == "delay" else 2 - math.floor(math.log10(width))
    # A range of one sign keeps it: a negative mass or gain would be another plant.
    least = 0 if own.low >= 0 and factor.kind != "bias" else -math.inf
    most = MAX_DELAY if factor.kind == "delay" else 0 if own.high < 0 else math.inf
    end, strides = End(own[side]), iter(_STRIDES)
    halvings = _HALVINGS
    while halvings:
        if end.broken is not None:
            value, halvings = (end.kept + end.broken) / 2, halvings - 1
        elif stride := next(strides, None):
            value = own[side] + sign * stride * width
        else:
            return
        value = min(max(round(value, decimals), least), most)
        if value == end.broken or sign * (value - end.kept) <= 0:
            continue
        wider = Range(own.low, value) if side else Range(value, own.high)
        if (cause := _broken_by(search, play, factor, own, wider)) is None:
            return
        yield (end := End(end.kept, value, cause) if cause else End(value, end.broken, end.cause))


def _broken_by(
    search: WorstCaseSearch, play: Play, factor: Factor, own: Range, wider: Range
) -> str | None:
    """What breaks in the wider range; empty if nothing does, and None if that stays unknown.

    It plays each limit's worst episodes at the new end, and for a mean or a share random ones.
    """
    before, count = search.scenarios, len(search.scenarios)
    has_range = [one.values[factor] == own for one in before]
    scenarios = [
        Scenario(one.values | {factor: wider}) if has_it else one
        for one, has_it in zip(before, has_range, strict=True)
    ]

    def at_new_end(seed: int) -> int:
        shares = dict(zip(before[seed % count].ranges, shares_at(before, seed), strict=True))
        shares[factor] = float(wider.low == own.low)
        return seed_for(count, seed % RESET_SEEDS, list(shares.values()))

    is_known = True
    for limit in search.limits:
        ranked = [e for e in search.ranked(limit) if has_range[search.seeds[e] % count]]
        if not ranked:
            return None
        worst = search.seeds[ranked[0]]
        if limit.is_on_every_episode:
            unlike = [s for s in search.worst_seeds(limit, _WORST_SEEDS) if has_range[s % count]]
            seeds = list(map(at_new_end, dict.fromkeys([worst, *unlike])))
        else:
            is_here = np.array(search.is_random) & (np.array(search.seeds) % count == worst % count)
            seeds = list(itertools.compress(search.seeds, is_here))
            first = limit.values(search.measures)[is_here][:_RANDOM_SEEDS]
            seeds = seeds[: Evidence.of(limit, first, seeds[:_RANDOM_SEEDS]).episodes_needed]
        try:
            if (episodes := play(scenarios, seeds)) is None:
                return None
            status = Evidence.of(limit, limit.values(episodes.by_measure), seeds).status
        except (EnvError, InputError):  # It failed, or did not report the measure.
            return "the environment"
        if status == "broken":
            return f"'{limit.text}'"
        is_known &= status == "met"
    return "" if is_known else None
