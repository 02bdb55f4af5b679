"""Tunes the numbers of a hard policy on its real return, with CMA-ES."""

import math
import warnings
from typing import Any, Protocol

import numpy as np

from treepolicy.graph import Floats, Ints, TreePolicy
from treepolicy.search.coefficients import CoefScale, coefs_of, scales_of, with_coefs
from treepolicy.search.episodes import SearchEpisodes

_STEP_SIZES = (0.2, 0.1, 0.05, 0.025)
_BEARABLE_LOSS = 0.05
_PROBES = 8
_MIN_POPULATION, _MAX_POPULATION = 12, 32
_MAX_FULL_COVARIANCE = 100
_MAX_FLAT_GENERATIONS = 3
_SCOUTS_PER_EPISODE = 5


class Space(Protocol):
    """Policies laid out around the one at the origin."""

    size: int

    def policy_at(self, point: Floats) -> TreePolicy: ...


class Coordinates:
    """The policies near one, laid out so that equal steps change actions about equally."""

    def __init__(self, policy: TreePolicy, x: Floats) -> None:
        self._policy = policy
        self._coefs = coefs_of(policy.graph)
        self._directions: list[Floats] = []
        for place, (coef, scale) in enumerate(zip(self._coefs, scales_of(policy, x), strict=True)):
            is_split = place < policy.n_splits
            reads = [policy.schema.columns[column] for column in scale.columns]
            is_fixed = is_split and len(reads) == 1 and reads[0].is_binary
            directions = _directions(coef, scale, is_split)
            self._directions.append(directions[:0] if is_fixed else directions)
        self._ends = np.cumsum([0, *map(len, self._directions)])
        self.size = int(self._ends[-1])

    def policy_at(self, point: Floats) -> TreePolicy:
        parts = np.split(point, self._ends[1:])
        moves = [part @ along for part, along in zip(parts, self._directions, strict=False)]
        return self._policy.with_graph(with_coefs(self._policy.graph, self._coefs + moves))


def _directions(coef: Floats, scale: CoefScale, is_split: bool) -> Floats:
    """Changes to an equation that are uncorrelated on its states, each as large as itself."""
    root = np.linalg.cholesky(scale.covariance)
    weights = np.linalg.inv(root)
    if is_split:  # Scaling a split changes nothing, so that direction is left out.
        weights = np.linalg.svd([coef[scale.columns] @ root])[2][1:] @ weights
    directions = np.zeros((len(weights) + 1, len(coef)))
    directions[:-1, scale.columns] = weights
    directions[:, -1] = np.append(-weights @ scale.centre, 1)
    return directions * scale.size


def favour_the_worst(returns: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """One episode from each of `count` strata, which widen from the worst episode up.

    The weights lie between equal ones and those that would give the plain mean.
    """
    widening = np.linspace(0, 1, count) ** 2
    ends = np.arange(1, count + 1) + np.round(widening * (len(returns) - count)).astype(int)
    strata = np.split(np.argsort(returns, kind="stable"), ends[:-1])
    weights = np.sqrt([len(stratum) for stratum in strata])
    return np.array([rng.choice(stratum) for stratum in strata]), weights / weights.sum()


class Polisher:
    """One run of CMA-ES, sized for `steps` in all. A generation shares its fresh seeds."""

    def __init__(
        self,
        coordinates: Space,
        episodes: SearchEpisodes,
        steps: float,
        step_size: float | None,
    ) -> None:
        self._coordinates = coordinates
        self._search_episodes = episodes
        self._rng = np.random.default_rng(episodes.fresh_seeds(1))
        self._flat_generations = 0
        # More episodes buy both more generations and less noise in each.
        per_generation = 1.2 * math.sqrt(max(steps, 0) / episodes.episode_length)
        population = int(np.clip(per_generation / 6, _MIN_POPULATION, _MAX_POPULATION))
        self._episodes = max(1, round(per_generation / (population + _SCOUTS_PER_EPISODE)))
        self._strategy = self._start(step_size or self._find_step_size(), population)

    @property
    def is_stuck(self) -> bool:
        return self._flat_generations >= _MAX_FLAT_GENERATIONS

    def run_until(self, steps: float) -> TreePolicy:
        """The average of the last means, which is steadier than the very last."""
        size = self._coordinates.size
        means = [np.array(self._strategy.mean)]
        while self._search_episodes.evaluator.steps < steps and not self.is_stuck:
            points = self._strategy.ask()
            policies = [self._coordinates.policy_at(point[:size]) for point in points]
            seeds, weights = self._choose_seeds(self._coordinates.policy_at(means[-1][:size]))
            returns = self._search_episodes.returns(policies, seeds) @ weights
            self._flat_generations = 0 if np.ptp(returns) else self._flat_generations + 1
            self._strategy.tell(points, (-returns).tolist())
            means.append(np.array(self._strategy.mean))
        recent = means[-math.ceil(len(means) / 3) :]
        return self._coordinates.policy_at(np.mean(recent, axis=0)[:size])

    def _choose_seeds(self, centre: TreePolicy) -> tuple[list[int], Floats]:
        """A generation's seeds and their weights, with more than their share of hard ones.

        CMA-ES sees only ranks. On a few random episodes it would raise the typical return at the
        price of rare crashes, so the centre scouts more seeds for those that go badly.
        """
        episodes, count = self._search_episodes, self._episodes
        if count == 1:
            return episodes.fresh_seeds(1), np.ones(1)
        seeds = episodes.fresh_seeds(_SCOUTS_PER_EPISODE * count)
        returns = episodes.returns([centre], seeds)[0]
        chosen, weights = favour_the_worst(returns, self._episodes, self._rng)
        return [seeds[place] for place in chosen], weights

    def _find_step_size(self) -> float:
        """The largest at which most neighbours still play about as well."""
        size, episodes = self._coordinates.size, self._search_episodes
        seeds = episodes.fresh_seeds(_PROBES)
        centre = episodes.returns([self._coordinates.policy_at(np.zeros(size))], seeds)[0]
        bearable = _BEARABLE_LOSS * max(abs(centre.mean()), centre.std())
        for step_size in _STEP_SIZES:
            points = step_size * self._rng.standard_normal((_PROBES, size))
            returns = [
                episodes.returns([self._coordinates.policy_at(point)], [seed]).item()
                for point, seed in zip(points, seeds, strict=True)
            ]
            if np.median(centre - returns) <= bearable:
                break
        return step_size

    def _start(self, step_size: float, population: int) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import cma

        size = max(self._coordinates.size, 2)  # cma does not work in one dimension.
        options = {
            "popsize": population,
            "CMA_diagonal": size > _MAX_FULL_COVARIANCE,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,  # The other kind dislikes noise.
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "seed": math.nan,  # Leaves NumPy's global generator alone.
            "verbose": -9,
        }
        return cma.CMAEvolutionStrategy(np.zeros(size), step_size, options)
