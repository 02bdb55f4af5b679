"""Ranks policies that played the same few episodes: by their breach of limits, and their return."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.episodes import Episodes
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.margins import excess, scale_of

# A typical difference in a breach costs this many typical differences in return. At the best
# point on a limit the two trade evenly, so any weight clearly above 1 holds the limit.
_WEIGHT_OF_A_BREACH = 2.5
_STRICTEST = 5.0  # Times that, for a limit that the parent clearly breaks, at a `strictness` of 1.


class Fitness:
    """For the changes to one `parent`, which earned `measures` in these `scenarios`.

    A few episodes cannot show whether a mean is within its limit. They do show how far a candidate
    is from the parent, which plays them too, and the parent's own level is known.
    """

    def __init__(
        self,
        limits: Sequence[Limit],
        parent: TreePolicy,
        measures: Mapping[str, Floats],
        scenarios: Ints,
        lead: float,
        strictness: float = 1.0,
    ) -> None:
        self._limits, self._lead = limits, lead
        self._is_relative = np.array(
            [False, *(limit.share < 1 or _on_mean(limit) for limit in limits)]
        )
        self.anchors = [parent] * bool(self._is_relative.any())
        median, good = np.quantile(measures["return"], [0.5, 0.85])
        self._fall = median - max(5 * (good - median), lead / 4)
        self._margins, levels = [], [0.0]
        for limit in limits:
            values = limit.values(measures)
            shortfalls = limit.shortfall(values)
            edge = 1 - (1 - limit.share) / 2
            self._margins.append(np.subtract(*np.quantile(shortfalls, [edge, edge * 0.9])))
            worst = max(excess(limit, values[scenarios == one]) for one in np.unique(scenarios))
            levels.append(worst * scale_of(limit))
        self._levels = np.array(levels)
        is_broken = self._levels[1:] > [0.02 * scale_of(limit) for limit in limits]
        self._weights = _WEIGHT_OF_A_BREACH * _STRICTEST ** (strictness * is_broken)
        self.parent_fails = bool(self.failures(measures).any())

    def values(self, played: Sequence[Episodes]) -> Floats:
        """(policies, the return and each limit's excess, episodes). The anchors come first in
        `played`, and are left out.
        """
        values = np.array([self._values(episodes.by_measure) for episodes in played])
        if self.anchors:
            values += self._is_relative[:, None] * (self._levels[:, None] - values[0])
        return values[len(self.anchors) :]

    def _values(self, measures: Mapping[str, Floats]) -> list[Floats]:
        rows = [measures["return"]]
        for limit, margin in zip(self._limits, self._margins, strict=True):
            shortfalls = limit.shortfall(limit.values(measures))
            rows.append(shortfalls if _on_mean(limit) else np.maximum(shortfalls + margin, 0))
        return rows

    def scores(self, means: Floats) -> Floats:
        """In units of return, from `values` averaged over their episodes."""
        if not self._limits:
            return means[:, 0]
        of_return, *of_limits = map(_typical_difference, means.T)
        slopes = [(of_return or self._lead) / one if one else 0.0 for one in of_limits]
        return np.asarray(means[:, 0] - means[:, 1:].clip(0) @ (self._weights * slopes))

    def step_costs(self, played: Episodes, rng: np.random.Generator) -> Floats:
        """Of each recorded step: its part in a limit the parent breaks, or minus its reward."""
        levels = zip(self._limits, self._levels[1:], strict=True)
        # A formula is of the whole episode, so no step has a part in it.
        broken = [one for one, level in levels if level > 0 and not one.formula]
        if not broken:
            return -np.array(played.rewards)
        limit = broken[rng.integers(len(broken))]
        values = played.measures.get(limit.measure.rpartition(":")[0], np.array(played.rewards))
        return np.nan_to_num(values if limit.high < np.inf else -values)

    def failures(self, measures: Mapping[str, Floats]) -> Floats:
        """1 for each episode that fell far below the usual return, or broke a limit by itself."""
        return np.asarray((measures["return"] < self._fall) | self.breaches(measures), float)

    def breaches(self, measures: Mapping[str, Floats]) -> NDArray[np.bool_]:
        """Whether each episode broke a limit by itself."""
        is_broken = np.zeros(len(measures["return"]), bool)
        for limit in (one for one in self._limits if not _on_mean(one)):
            is_broken |= limit.shortfall(limit.values(measures)) > 0
        return is_broken


def _on_mean(limit: Limit) -> bool:
    return limit.over == "mean"


def _typical_difference(values: Floats) -> float:
    gaps = np.abs(values - values[0])
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 0.0
