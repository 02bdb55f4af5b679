"""Searches for the episode that comes nearest to breaking each limit.

An episode is a seed, which holds its scenario, its draw from each range and the environment's own
chance. Each round plays a few at random, and then variations on the worst so far: most move its
draw and keep its chance, so that only the draw makes the difference, and the others do the reverse.
A model of the episodes so far picks among the moves. Corners of the ranges are tried too, and
mostly those while the measure is flat, as a count of trips is until the first one.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.policy import Floats
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.evaluator import Evaluator, Player
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.scenarios import RESET_SEEDS, seed_for, shares_at

# What is searched for where there is no limit.
LOWEST_RETURN = Limit("the lowest return", "return", low=0.0)

_FIRST_EPISODES = 12
_RANDOM_EPISODES, _GUIDED_EPISODES = 1, 4  # In a round, which grows with the episodes played.
_EPISODES_PER_GROWTH = 100
_SHARE_WITH_NEW_CHANCE = 0.1
_SHARE_OF_CORNERS, _SHARE_OF_CORNERS_IF_FLAT = 0.05, 0.7
_MOVES_TO_PICK_FROM, _EPISODES_IN_MODEL = 24, 150
_SHARE_OF_LEAPS, _SHARE_ALONG_RIDGES = 0.25, 0.3
_LEAST_STEP = 0.03  # As a share of a range. The greatest is all of it.
# Episodes this far apart along some range count as different ways to fail.
_NICHE, _NICHES = 0.25, 4
_WORST_SEEDS = 4
_LENGTH_SCALE = 0.07  # Of the model, as a share of each range.
_NOISE = 0.001  # The share of a measure's variance that the model leaves to chance.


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
        requirements = evaluator.constraints.requirements
        self.limits, self.scenarios = (
            requirements.limits or (LOWEST_RETURN,),
            requirements.scenarios,
        )
        self._player, self._evaluator = player, evaluator
        self._recording, self._on_episodes = recording, on_episodes
        self._rng = np.random.default_rng(derived_seeds(seed, "stress", 1))
        self._next_limit = itertools.cycle(self.limits)
        self._next_scenario = itertools.cycle(range(len(self.scenarios)))
        self.seeds: list[int] = []
        self.is_random: list[bool] = []
        self.measures: dict[str, Floats] = {}
        self._shares: dict[int, Floats] = {}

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
        shortfalls = limit.shortfall(self.measures[limit.measure])
        return list(np.lexsort((self.measures["return"], -shortfalls)).tolist())

    def worst_seeds(self, limit: Limit, count: int) -> list[int]:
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

    def _guided_seeds(self, count: int) -> list[int]:
        if not count:
            return []
        rng, limit = self._rng, next(self._next_limit)
        is_flat = not np.ptp(self.measures[limit.measure])
        parents, seeds = self.worst_seeds(limit, _NICHES), []
        for rank in np.minimum(rng.geometric(0.7, count), len(parents)) - 1:
            if rng.random() < (_SHARE_OF_CORNERS_IF_FLAT if is_flat else _SHARE_OF_CORNERS):
                seeds.append(self._at_a_corner())
            elif self._shares[parents[rank]].size and rng.random() > _SHARE_WITH_NEW_CHANCE:
                seeds.append(self._moved(parents[rank], limit))
            else:
                seeds.append(self._with_new_chance(parents[rank]))
        return seeds

    def _at_a_corner(self) -> int:
        count = len(self.scenarios)
        seed = self._random_seed(int(self._rng.integers(count)))
        corner = self._rng.integers(2, size=len(self.scenarios[seed % count].ranges))
        return seed_for(count, seed, corner.tolist())

    def _with_new_chance(self, seed: int) -> int:
        """Perhaps in another scenario, where the same draw is likely to be hard too."""
        rng, count, shares = self._rng, len(self.scenarios), shares_at(self.scenarios, seed)
        scenario = int(rng.integers(count))
        if rng.random() < 0.5 or len(self.scenarios[scenario].ranges) != len(shares):
            scenario = seed % count
        return seed_for(count, self._random_seed(scenario), shares)

    def _moved(self, seed: int, limit: Limit) -> int:
        rng, count, shares = self._rng, len(self.scenarios), self._shares[seed]
        worst = self.ranked(limit)[:_EPISODES_IN_MODEL]
        known = [episode for episode in worst if (self.seeds[episode] - seed) % count == 0]
        points = np.array([self._shares[self.seeds[episode]] for episode in known])
        shape = (_MOVES_TO_PICK_FROM, len(shares))
        sizes = np.exp(rng.uniform(math.log(_LEAST_STEP), 0, shape))
        steps = sizes * rng.standard_normal(shape) * (rng.random(shape) < 0.5)
        if rng.random() < _SHARE_OF_LEAPS:
            # Two ranges are drawn afresh, in case the worst so far is only the worst nearby.
            is_drawn = rng.permutation(len(shares)) < 2
            steps = is_drawn * (rng.uniform(-0.1, 1.1, shape) - shares)
        elif rng.random() < _SHARE_ALONG_RIDGES:
            # The worst episodes line up along a ridge, and so does their longest axis.
            ridge = points[: max(len(points) // 5, 1)]
            axis = np.linalg.svd(ridge - ridge.mean(axis=0), full_matrices=False)[2][0]
            steps = 0.1 * steps + axis * rng.normal(scale=0.4, size=(len(steps), 1))
        # Clipping lands on the ends of a range, which is where most failures are.
        moves = np.clip(shares + steps, 0, 1)
        promise = _promise(moves, points, limit.shortfall(self.measures[limit.measure][known]))
        return seed_for(count, seed % RESET_SEEDS, moves[promise.argmax()].tolist())


def _promise(moves: Floats, points: Floats, values: Floats) -> Floats:
    """The upper confidence bound of a Gaussian process through these values, at each move."""

    def kernel(a: Floats, b: Floats) -> Floats:
        distance = np.linalg.norm(a[:, None] - b, axis=2) / (_LENGTH_SCALE * math.sqrt(a.shape[1]))
        return np.asarray((1 + distance) * np.exp(-distance))  # Matern 3/2.

    across = kernel(points, moves)
    weights = np.linalg.solve(kernel(points, points) + _NOISE * np.eye(len(points)), across)
    deviation = np.sqrt(np.maximum(1 - (weights * across).sum(axis=0), 0))
    return np.asarray((values - values.mean()) / (values.std() or 1) @ weights + 2 * deviation)


def worst_seeds(player: Player, evaluator: Evaluator, steps: float, seed: int) -> list[int]:
    """A few of the worst episodes for each limit, for this evaluator to play again.

    Without a range there are none, since ordinary episodes then meet every scenario.
    """
    if not any(scenario.ranges for scenario in evaluator.constraints.requirements.scenarios):
        return []
    search = WorstCaseSearch(player, evaluator, seed)
    search.run(steps)
    found = (one for limit in search.limits for one in search.worst_seeds(limit, _WORST_SEEDS))
    return list(dict.fromkeys(found))
