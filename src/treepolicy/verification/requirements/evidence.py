"""What some episodes show about a limit, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.phrasing import counted
from treepolicy.policy import Ints
from treepolicy.verification.requirements.limits import Limit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Evidence:
    """One limit in one scenario. `n_broken` counts the episodes whose own value is beyond it."""

    limit: Limit
    scenario: str
    n_episodes: int
    n_broken: int
    worst: float
    worst_seed: int
    mean: float
    standard_error: float

    @classmethod
    def of(
        cls, limit: Limit, values: ArrayLike, seeds: Sequence[int] | Ints, scenario: str = ""
    ) -> "Evidence":
        """`values` holds the limit's measure for the episode of each seed."""
        values = np.asarray(values, dtype=np.float64)
        if not 0 < len(values) == len(seeds):
            raise InputError(f"'{limit.text}' needs at least one episode, and a seed for each.")
        shortfalls = limit.shortfall(values)
        worst = int(shortfalls.argmax())
        # Summed exactly, or equal values could have a mean just beyond them.
        mean = float(np.clip(math.fsum(values) / len(values), values.min(), values.max()))
        spread = float(values.std(ddof=1)) if len(values) > 1 else math.nan
        return cls(
            limit,
            scenario,
            len(values),
            int((shortfalls > 0).sum()),
            float(values[worst]),
            int(seeds[worst]),
            mean,
            spread / math.sqrt(len(values)),
        )

    @property
    def is_met(self) -> bool:
        """On these episodes. `bound` says how far that carries to others."""
        if self.limit.over == "mean":
            return bool(self.limit.shortfall(self.mean) <= 0)
        return self.n_episodes - self.n_broken >= self.limit.share * self.n_episodes - 1e-9

    @property
    def broken_share_bound(self) -> float:
        """The exact one-sided bound on the chance that an episode breaks it (Clopper-Pearson)."""
        from scipy.special import betaincinv

        n_kept = self.n_episodes - self.n_broken
        return float(betaincinv(self.n_broken + 1, n_kept, CONFIDENCE)) if n_kept else 1.0

    @property
    def mean_interval(self) -> tuple[float, float]:
        """Student's interval; NaN for one episode."""
        from scipy.special import stdtrit

        half_width = float(stdtrit(self.n_episodes - 1, (1 + CONFIDENCE) / 2)) * self.standard_error
        return self.mean - half_width, self.mean + half_width

    @property
    def bound(self) -> str:
        episodes = counted(self.n_episodes, "episode")
        if math.isnan(self.mean) and self.limit.over == "mean":
            return f"no mean, since some of the {episodes} gave no value"
        if self.limit.over == "mean":
            mean = f"mean {self._written(self.mean)} over {episodes}"
            if self.n_episodes < 2:
                return mean
            low, high = map(self._written, self.mean_interval)
            return f"{mean}; {low} to {high} with {CONFIDENCE:.0%} confidence"
        broken = f"broken in {self.n_broken:,} of {episodes}"
        if self.n_broken == self.n_episodes:
            return broken
        # Rounded up, so that it stays a bound.
        percent = Context(2, ROUND_CEILING).create_decimal(100 * self.broken_share_bound)
        return f"{broken}; below {float(percent):g}% with {CONFIDENCE:.0%} confidence"

    @property
    def answer(self) -> str:
        worst = "no value" if math.isnan(self.worst) else self._written(self.worst)
        verdict = "Met" if self.is_met else "Not met"
        return f"{verdict}: {self.bound}. Worst: {worst}, at seed {self.worst_seed}."

    def to_dict(self) -> dict[str, Any]:
        is_mean = self.limit.over == "mean"
        return {
            "limit": self.limit.text,
            "scenario": self.scenario,
            "met": self.is_met,
            "episodes": self.n_episodes,
            "broken": self.n_broken,
            "worst": _finite(self.worst),
            "worst_seed": self.worst_seed,
            "mean": _finite(self.mean),
            "mean_interval": list(map(_finite, self.mean_interval)) if is_mean else None,
            "broken_share_bound": None if is_mean else self.broken_share_bound,
            "answer": self.answer,
        }

    def __str__(self) -> str:
        scenario = f" ({self.scenario})" if self.scenario else ""
        return f"{self.limit.text}{scenario}\n    {self.answer}"

    def _written(self, value: float) -> str:
        """With enough digits to show on which side of the limit it lies."""
        is_broken = self.limit.shortfall(value) > 0
        texts = (format_number(value, digits) for digits in range(4, 18))
        return next(t for t in texts if (self.limit.shortfall(float(t)) > 0) == is_broken)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
