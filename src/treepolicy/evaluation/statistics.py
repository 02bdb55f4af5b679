"""95% intervals and a robust average. Fewer than two values give the interval (nan, nan)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.graph import Floats

CONFIDENCE = 0.95
RESAMPLES = 2_000

Interval = tuple[float, float]


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for the mean."""
    from scipy.special import stdtrit

    sample = np.asarray(values, dtype=np.float64)
    if sample.size < 2:
        return math.nan, math.nan
    quantile = stdtrit(sample.size - 1, (1 + CONFIDENCE) / 2)
    half_width = quantile * sample.std(ddof=1) / math.sqrt(sample.size)
    return float(sample.mean() - half_width), float(sample.mean() + half_width)


def bootstrap_interval(values: ArrayLike, statistic: Callable[[Floats], float]) -> Interval:
    """The percentile bootstrap. It is seeded, so the same values give the same interval."""
    from scipy.stats import bootstrap

    sample = np.asarray(values, dtype=np.float64)
    if sample.size < 2:
        return math.nan, math.nan
    low, high = bootstrap(
        (sample,),
        statistic,
        n_resamples=RESAMPLES,
        vectorized=False,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def interquartile_mean(values: ArrayLike) -> float:
    """The mean without the lowest and the highest quarter, each rounded down."""
    from scipy.stats import trim_mean

    return float(trim_mean(values, 0.25))
