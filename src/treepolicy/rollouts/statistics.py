"""95% intervals and robust statistics. Fewer than two values give the interval (nan, nan)."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.policy import Floats

CONFIDENCE = 0.95
RESAMPLES = 2_000

Interval = tuple[float, float]


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for the mean."""
    sample = np.asarray(values, dtype=np.float64)
    if sample.size < 2:
        return math.nan, math.nan
    half_width = mean_margin(float(sample.std()), sample.size)
    return float(sample.mean() - half_width), float(sample.mean() + half_width)


def mean_margin(std: float, count: int) -> float:
    """Half the width of Student's interval. `std` is without Bessel's correction, as in files."""
    from scipy.special import stdtrit

    if count < 2:
        return math.nan
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * std / math.sqrt(count - 1))


def welch_interval(first: Floats, second: Floats) -> Interval:
    """For the difference between the means of two independent samples."""
    from scipy.stats import ttest_ind

    if min(len(first), len(second)) < 2:
        return math.nan, math.nan
    with warnings.catch_warnings(action="ignore"):  # Of precision, for a constant sample.
        low, high = ttest_ind(first, second, equal_var=False).confidence_interval(CONFIDENCE)
    return float(low), float(high)


def stratified_interval(strata: Sequence[Floats], statistic: Callable[..., Floats]) -> Interval:
    """The percentile bootstrap, with each stratum resampled by itself (Agarwal et al., 2021).

    `statistic` takes an array for each stratum, and reduces their last axis. It is seeded, so the
    same values give the same interval.
    """
    from scipy.stats import bootstrap

    if min(map(len, strata)) < 2:
        return math.nan, math.nan
    low, high = bootstrap(
        strata,
        lambda *resampled, axis: statistic(*resampled),
        n_resamples=RESAMPLES,
        batch=100,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def probability_of_improvement(ours: Floats, theirs: Floats) -> Floats:
    """That one of `ours` beats one of `theirs`, along the last axis. A tie counts as half."""
    signs = np.sign(ours[..., :, None] - theirs[..., None, :])
    return np.asarray((1 + signs.mean(axis=(-2, -1))) / 2)
