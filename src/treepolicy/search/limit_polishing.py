"""Tunes the numbers of a policy under limits, by sequential quadratic programming.

An evolution strategy sees a few shared episodes, which show neither a mean in each scenario nor a
rare large cost. Here mirrored pairs of policies, each on episodes of its own, estimate the gradient
of the return and of every limit. A step then follows the return as far as the limits allow.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from treepolicy.policy import Floats, Ints
from treepolicy.rollouts.episodes import Episodes
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.gaussian import Gaussian
from treepolicy.verification.requirements.margins import scale_of

_PAIRS, _EPISODES_A_PAIR = 6, 3
_FIRST_SPREAD, _LAST_OVER_FIRST = 0.13, 0.5
_MOMENTUM = 0.85
_STEP = 0.8  # In spreads.
# At a run's start and end: the share of a step that follows the return, and the share of a limit's
# distance that it makes up. With noisy gradients, following the return leaks across the limits.
_UPHILL, _CORRECTION = (1.0, 0.5), (0.1, 0.25)
# What still leaks is made up by integral action, once this share of the run is done.
_SETTLED, _OFFSET_RATE = 0.2, 0.015
_MARGIN = 0.32  # In deviations of a measure: a little more than validation asks.
_BREACHES_OF_PAIRS = 0.15  # At the first spread, so many are no sign that their centre breaks it.
_RECENT = 0.2  # The share of the generations that levels and the result rest on.


class _Generation(NamedTuple):
    point: Floats
    scenarios: Ints
    values: Floats  # (the return and each limit's cost, episodes)


class LimitPolisher:
    """One run, sized for `steps` in all."""

    def __init__(
        self,
        start: PolicyDistribution,
        episodes: SearchEpisodes,
        steps: float,
        step_size: float | None,
    ) -> None:
        size = start.gaussian.n_directions
        self._origin, self._episodes, self._limits = start, episodes, episodes.constraints.limits
        self._rng = np.random.default_rng(episodes.fresh_seeds(1))
        self._start, self._steps = episodes.evaluator.steps, max(steps, 1)
        self._first_spread = step_size or _FIRST_SPREAD / max(1, size / 10) ** 0.5
        self._margin, self._tolerated = _MARGIN, _BREACHES_OF_PAIRS
        self._point = np.zeros(size)
        self._gradients = np.zeros((1 + len(self._limits), size))
        self._offsets = np.zeros(len(self._limits))
        self._history: list[_Generation] = []

    def run_until(self, steps: float) -> PolicyDistribution:
        evaluator = self._episodes.evaluator
        while evaluator.steps < steps:
            done = min((evaluator.steps - self._start) / self._steps, 1)
            spread = self._first_spread * _LAST_OVER_FIRST**done
            self._measure(spread)
            self._point = self._point + self._step(_STEP * spread, done)
        points = [self._point, *(generation.point for generation in self._recent)]
        gaussian, mean = self._origin.gaussian, self._numbers_at(np.mean(points, axis=0))
        return self._origin.with_gaussian(Gaussian(mean, gaussian.factor, gaussian.step))

    def _numbers_at(self, point: Floats) -> Floats:
        return np.asarray(self._origin.gaussian.centre + self._origin.gaussian.factor @ point)

    def tighten(self) -> None:
        """Validation has found its result short of a limit."""
        self._margin, self._tolerated = self._margin + _MARGIN / 5, self._tolerated * 0.7

    @property
    def _recent(self) -> list[_Generation]:
        return self._history[-max(3, int(_RECENT * len(self._history))) :]

    def _measure(self, spread: float) -> None:
        directions = self._rng.standard_normal((_PAIRS, len(self._point)))
        pairs = [
            self._episodes.evaluator.play_all(
                [
                    self._origin.space.policy_at(self._numbers_at(self._point + side * direction))
                    for side in (spread, -spread)
                ],
                self._episodes.fresh_seeds(_EPISODES_A_PAIR),
                fast=True,
            )
            for direction in directions
        ]
        ahead, behind = (Episodes.join(side) for side in zip(*pairs, strict=True))
        ours, theirs = self._values(ahead), self._values(behind)
        differences = (ours - theirs).reshape(len(ours), _PAIRS, -1).mean(axis=2)
        gradients = differences @ directions / (2 * spread * _PAIRS)
        weight = max(1 - _MOMENTUM, 1 / (len(self._history) + 1))
        self._gradients += weight * (gradients - self._gradients)
        scenarios = ahead.seeds % self._episodes.constraints.n_scenarios
        self._history.append(_Generation(self._point, scenarios, (ours + theirs) / 2))

    def _values(self, played: Episodes) -> Floats:
        rows = [played.returns]
        for limit in self._limits:
            cost = np.nan_to_num(limit.shortfall(played.by_measure[limit.measure]), posinf=0.0)
            if limit.over != "mean":
                # A breach, and a little for its size, or one in every episode could not be mended.
                cost = (cost > 0) + 0.3 * np.log1p(cost.clip(0) / scale_of(limit))
            rows.append(cost)
        return np.array(rows)

    def _levels(self, done: float) -> Floats:
        """How far each limit is broken here, with its margin, in the scenario where it is worst."""
        recent, is_mean = self._recent, np.array([limit.over == "mean" for limit in self._limits])
        scenarios = np.concatenate([generation.scenarios for generation in recent])
        values = np.hstack([generation.values for generation in recent])[1:]
        moved = np.hstack(
            [one.values + (self._gradients @ (self._point - one.point))[:, None] for one in recent]
        )[1:]
        levels = [
            moved[:, here].mean(axis=1) + is_mean * self._margin * values[:, here].std(axis=1)
            for here in (scenarios == scenario for scenario in np.unique(scenarios))
        ]
        allowed = np.array([(1 - limit.share) / 3 for limit in self._limits])
        allowed += self._tolerated * _LAST_OVER_FIRST**done
        return np.asarray(np.max(levels, axis=0) - np.where(is_mean, 0, allowed))

    def _step(self, length: float, done: float) -> Floats:
        """The step nearest to the return's gradient that keeps, or nears, each linearised limit."""
        norms = np.linalg.norm(self._gradients, axis=1) + 1e-12
        uphill, normals = np.split(self._gradients / norms[:, None], [1])
        step, levels = uphill[0] * length * np.interp(done, [0, 1], _UPHILL), self._levels(done)
        if done > _SETTLED:
            self._offsets = np.maximum(self._offsets + _OFFSET_RATE * levels, 0)
        distances = np.interp(done, [0, 1], _CORRECTION) * (levels + self._offsets) / norms[1:]
        # The dual problem. Its ridge keeps opposed limits from asking for a huge step.
        root = np.linalg.cholesky(normals @ normals.T + 0.05 * np.eye(len(normals)))
        wanted = np.linalg.solve(root, distances.clip(-10 * length, length) + normals @ step)
        step = step - nnls(root.T, wanted)[0] @ normals
        return np.asarray(step * min(1, length / max(math.hypot(*step), 1e-12)))
