"""Statistics over a sweep's seeds and across its environments, as in Agarwal et al. (2021), "Deep
reinforcement learning at the edge of the statistical precipice".
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, trim_mean

from treepolicy.policy import Floats
from treepolicy.rollouts.statistics import Interval
from treepolicy.verification.requirements.evidence import CONFIDENCE

# With more variants than this, only the best is compared with each other one.
MOST_COMPARED_IN_PAIRS = 5

_AVERAGED = ("n_splits", "n_terms", "env_steps", "validation_return", "n_parameters", "total_steps")
_AVERAGED_IF_ANY = ("teacher_mean_return", "teacher_agreement", "validation_violation")

# For each environment, a variant's mean return with each seed.
_Returns = dict[str, Floats]
RESAMPLES = 2_000


@dataclass(frozen=True, eq=False)
class Aggregate:
    """`scores` needs two environments, and `improvement` two variants; otherwise they are empty.

    `scales` holds the returns that count as 0 and as 1. `notes` say what was left out.
    """

    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    improvement: pd.DataFrame = field(default_factory=pd.DataFrame)
    scales: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: tuple[str, ...] = ()

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """By the names of their files and JSON keys."""
        return {"aggregate": self.scores, "improvement": self.improvement, "scales": self.scales}


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """With a grid, each environment's variants are ranked by their validation return."""
    rows, averaged = [], [key for key in _AVERAGED + _AVERAGED_IF_ANY if key in runs]
    for (env, method, variant), group in runs.groupby(["env", "method", "variant"], sort=False):
        finished = group[group["error"].isna()]
        row = {"env": env, "method": method, "variant": variant}
        row |= {"seeds": len(finished), "failed": len(group) - len(finished)}
        if len(finished):
            returns = finished["mean_return"].to_numpy(dtype=float)
            row |= _averages([returns]) | {"worst": returns.min(), **finished[averaged].mean()}
            if "requirements_met" in finished:
                row["requirements_met"] = int(finished["requirements_met"].eq(True).sum())
        rows.append(row)
    table = pd.DataFrame(rows)
    if "validation_return" not in table:
        return table
    # A variant that failed on some seeds has a mean that leaves out its worst.
    keys = [key for key in ("env", "failed", "validation_violation") if key in table]
    return table.sort_values(
        [*keys, "validation_return"], ascending=[True] * len(keys) + [False], ignore_index=True
    )


def aggregate(runs: pd.DataFrame, random_return: Callable[[str], float]) -> Aggregate:
    """`random_return` gives what random actions earn in an environment, or NaN if unknown."""
    finished = runs[runs["error"].isna()]
    if finished.empty:
        return Aggregate()
    returns: dict[str, _Returns] = {}
    for (variant, env), seeds in finished.groupby(["variant", "env"], sort=False):
        returns.setdefault(variant, {})[env] = seeds["mean_return"].to_numpy(dtype=float)
    envs = finished["env"].unique().tolist()
    notes = [
        f"{variant} is left out: it has no finished run on {', '.join(lacking)}."
        for variant, found in returns.items()
        if (lacking := [env for env in envs if env not in found])
    ]
    complete = {variant: found for variant, found in returns.items() if len(found) == len(envs)}
    if len(finished) < len(runs):
        notes.append("Runs that failed are left out.")

    scales = []
    for env in envs if len(envs) > 1 and complete else ():
        zero, one = random_return(env), max(found[env].mean() for found in complete.values())
        if one > zero:
            scales.append((env, zero, one))
        elif np.isnan(zero):
            notes.append(f"{env} has no normalised returns: random actions could not be played.")
        else:
            notes.append(f"{env} has no normalised returns: nothing beat random actions.")
    scores = []
    for variant, found in complete.items() if scales else ():
        strata = [(found[env] - zero) / (one - zero) for env, zero, one in scales]
        row = {"variant": variant, "environments": len(strata), "runs": sum(map(len, strata))}
        scores.append(row | _averages(strata))
    ends = pd.DataFrame(scales, columns=["env", "random", "best"])
    return Aggregate(pd.DataFrame(scores), _improvements(complete, envs), ends, tuple(notes))


def _averages(strata: list[Floats]) -> dict[str, float]:
    """Of one environment's returns, or of the normalised returns of several."""

    def mean(*strata: Floats) -> Floats:
        return np.asarray(np.mean([stratum.mean(axis=-1) for stratum in strata], axis=0))

    def iqm(*strata: Floats) -> Floats:
        return np.asarray(trim_mean(np.concatenate(strata, axis=-1), 0.25, axis=-1))

    return _estimate("mean", mean, strata) | _estimate("iqm", iqm, strata)


def _improvements(returns: Mapping[str, _Returns], envs: list[str]) -> pd.DataFrame:
    """It compares runs within an environment, so it needs no normalisation."""

    def probability(*strata: Floats) -> Floats:
        each = map(probability_of_improvement, strata[::2], strata[1::2])
        return np.asarray(np.mean(list(each), axis=0))

    def strata(ours: str, theirs: str) -> list[Floats]:
        return [returns[variant][env] for env in envs for variant in (ours, theirs)]

    ranked = sorted(
        returns, key=lambda v: -sum(probability(*strata(v, other)) for other in returns)
    )
    pairs = list(itertools.combinations(ranked, 2))
    if len(ranked) > MOST_COMPARED_IN_PAIRS:
        pairs = pairs[: len(ranked) - 1]
    return pd.DataFrame(
        {"variant": a, "over": b} | _estimate("probability", probability, strata(a, b))
        for a, b in pairs
    )


def _estimate(
    name: str, statistic: Callable[..., Floats], strata: list[Floats]
) -> dict[str, float]:
    low, high = stratified_interval(strata, statistic)
    return {name: float(statistic(*strata)), f"{name}_low": low, f"{name}_high": high}


def stratified_interval(strata: Sequence[Floats], statistic: Callable[..., Floats]) -> Interval:
    """The percentile bootstrap, with each stratum resampled by itself (Agarwal et al., 2021).

    `statistic` takes an array for each stratum, and reduces their last axis. It is seeded, so the
    same values give the same interval.
    """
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
