"""What some episodes show about a limit, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.phrasing import counted
from treepolicy.policy import Ints
from treepolicy.verification.requirements.limits import Limit

CONFIDENCE = 0.95
# Fewer may all miss a rare event, and then their spread says nothing.
_LEAST_EPISODES_FOR_A_MEAN = 30
_MOST_EPISODES_NEEDED = 10**7

Status = Literal["met", "broken", "undecided"]
IS_MET: dict[Status, bool | None] = {"met": True, "broken": False, "undecided": None}
HEADLINES: dict[Status, str] = {"met": "Met", "broken": "Not met", "undecided": "Undecided"}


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
        if (missing := np.flatnonzero(~np.isfinite(values))).size:
            raise InputError(
                f"'{limit.text}' cannot be judged: in the episode with seed {seeds[missing[0]]}, "
                f"'{limit.measure}' has no finite value."
            )
        shortfalls = limit.shortfall(values)
        worst = int(shortfalls.argmax())
        # Summed exactly, or equal values could have a mean just beyond them.
        mean = float(np.clip(math.fsum(values) / len(values), values.min(), values.max()))
        spread = float((values - mean).std(ddof=1)) if len(values) > 1 else math.nan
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
    def status(self) -> Status:
        """A mean or a share is met, or broken, only if its whole confidence interval is."""
        limit = self.limit
        if limit.over == "mean":
            low, high = self.mean_interval
            is_enough = self.n_episodes >= _LEAST_EPISODES_FOR_A_MEAN
            if is_enough and (limit.shortfall([low, high]) <= 0).all():
                return "met"
            least, most = limit.allowed
            return "broken" if high < least or low > most else "undecided"
        if limit.is_on_every_episode:
            return "broken" if self.n_broken else "met"
        if self.broken_share_bound <= 1 - limit.share:
            return "met"
        kept_share_bound = _share_bound(self.n_episodes - self.n_broken, self.n_episodes)
        return "broken" if kept_share_bound < limit.share else "undecided"

    @property
    def is_met(self) -> bool:
        return self.status == "met"

    @property
    def episodes_needed(self) -> int:
        """How many in all would decide it, if the others turn out like these."""
        like, count = self, self.n_episodes
        while like.status == "undecided" and count < _MOST_EPISODES_NEEDED:
            count = math.ceil(1.1 * count)
            error = np.nan_to_num(self.standard_error) * math.sqrt(self.n_episodes / count)
            broken = round(self.n_broken * count / self.n_episodes)
            like = replace(self, n_episodes=count, n_broken=broken, standard_error=error)
        return count

    @property
    def broken_share_bound(self) -> float:
        return _share_bound(self.n_broken, self.n_episodes)

    @property
    def mean_interval(self) -> tuple[float, float]:
        half_width = student_margin(self.standard_error, self.n_episodes)
        return self.mean - half_width, self.mean + half_width

    @property
    def bound(self) -> str:
        episodes = counted(self.n_episodes, "episode")
        if self.limit.over == "mean":
            mean = f"mean {self.limit.written(self.mean)} over {episodes}"
            if self.n_episodes < 2:
                return mean
            low, high = map(self.limit.written, self.mean_interval)
            is_few = self.status == "undecided" and self.n_episodes < _LEAST_EPISODES_FOR_A_MEAN
            remark = f", but a mean needs {_LEAST_EPISODES_FOR_A_MEAN} episodes" * is_few
            return f"{mean}; {low} to {high} with {CONFIDENCE:.0%} confidence{remark}"
        broken = f"broken in {self.n_broken:,} of {episodes}"
        if self.n_broken == self.n_episodes:
            return broken
        # Rounded up, so that it stays a bound.
        percent = Context(2, ROUND_CEILING).create_decimal(100 * self.broken_share_bound)
        return f"{broken}; below {float(percent):g}% with {CONFIDENCE:.0%} confidence"

    @property
    def answer(self) -> str:
        worst = self.limit.written(self.worst)
        return f"{HEADLINES[self.status]}: {self.bound}. Worst: {worst}, at seed {self.worst_seed}."

    def to_dict(self) -> dict[str, Any]:
        is_mean = self.limit.over == "mean"
        interval = [end if math.isfinite(end) else None for end in self.mean_interval]
        return {
            "limit": self.limit.text,
            "scenario": self.scenario,
            "met": IS_MET[self.status],
            "status": self.status,
            "episodes": self.n_episodes,
            "broken": self.n_broken,
            "worst": self.worst,
            "worst_seed": self.worst_seed,
            "mean": self.mean,
            "mean_interval": interval if is_mean else None,
            "broken_share_bound": None if is_mean else self.broken_share_bound,
            "answer": self.answer,
        }

    def __str__(self) -> str:
        scenario = f" ({self.scenario})" if self.scenario else ""
        return f"{self.limit.text}{scenario}\n    {self.answer}"


def student_margin(standard_error: float, count: int) -> float:
    """Half the width of Student's interval for a mean; NaN for one value."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_error


def _share_bound(count: int, total: int) -> float:
    """The exact one-sided bound on the chance of what happened so often (Clopper-Pearson)."""
    from scipy.special import betaincinv

    return float(betaincinv(count + 1, total - count, CONFIDENCE)) if count < total else 1.0
