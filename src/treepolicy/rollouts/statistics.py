"""The figures of a result: a mean with its 95% interval, and a policy's size.

Fewer than two values give the interval (nan, nan).
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.policy import Floats, TreePolicy
from treepolicy.verification.requirements.evidence import CONFIDENCE, student_margin

Interval = tuple[float, float]


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for the mean."""
    sample = np.asarray(values, dtype=np.float64)
    if sample.size < 2:
        return math.nan, math.nan
    half_width = mean_margin(float(sample.std()), sample.size)
    return float(sample.mean() - half_width), float(sample.mean() + half_width)


def mean_margin(std: float, count: int) -> float:
    """Half its width. `std` is without Bessel's correction, as in files."""
    return student_margin(std / math.sqrt(count - 1), count) if count > 1 else math.nan


@dataclass(frozen=True)
class Estimate:
    """A mean over episodes, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "Estimate":
        """Episodes that have no value are left out."""
        known = values[np.isfinite(values)]
        return cls(float(known.mean()) if known.size else math.nan, *mean_interval(known))

    @classmethod
    def of_difference(cls, first: Floats, second: Floats, *, paired: bool) -> "Estimate":
        """The first mean minus the second. Unless they hold the same episodes, by Welch's test."""
        if paired:
            return cls.of(first - second)
        from scipy.stats import ttest_ind

        mean = cls.of(first).mean - cls.of(second).mean
        known = [values[np.isfinite(values)] for values in (first, second)]
        if min(map(len, known)) < 2:
            return cls(mean, math.nan, math.nan)
        with warnings.catch_warnings(action="ignore"):  # Of precision, for a constant sample.
            low, high = ttest_ind(*known, equal_var=False).confidence_interval(CONFIDENCE)
        return cls(mean, float(low), float(high))

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def texts(self, sign: str = "") -> tuple[str, str]:
        """The mean and the interval, with as many decimals as the interval's width warrants."""
        scale = self.high - self.low if self.high > self.low else abs(self.mean)
        if math.isnan(self.mean):
            return "n/a", ""
        if scale <= 1e-9 * abs(self.mean):
            scale = abs(self.mean)  # The width is rounding error.
        style = f"{sign}.{max(1, 1 - math.floor(math.log10(scale or 1)))}f"
        interval = "" if math.isnan(self.low) else f"[{self.low:{style}}, {self.high:{style}}]"
        return f"{self.mean:{style}}", interval

    def in_words(self, sign: str = "") -> str:
        """The mean, with its interval named."""
        mean, interval = self.texts(sign)
        ends = interval.strip("[]").replace(", ", " to ")
        return f"{mean} (95% interval {ends})" if ends else mean

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean": None if math.isnan(self.mean) else self.mean,
            "interval": None if math.isnan(self.low) else [self.low, self.high],
        }


def size_of(policy: TreePolicy) -> dict[str, Any]:
    names = ("n_splits", "n_terms", "depth", "mean_path_length")
    return {name: getattr(policy, name) for name in names}
