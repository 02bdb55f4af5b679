"""Variants compared across environments, as in Agarwal et al. (2021), "Deep reinforcement learning
at the edge of the statistical precipice".
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from treepolicy.policy import Floats
from treepolicy.rollouts.statistics import probability_of_improvement, stratified_interval

# With more variants than this, only the best is compared with each other one.
MOST_COMPARED_IN_PAIRS = 5

# For each environment, a variant's mean return with each seed.
_Returns = dict[str, Floats]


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

    scales = {}
    for env in envs if len(envs) > 1 and complete else ():
        zero, one = random_return(env), max(found[env].mean() for found in complete.values())
        if one > zero:
            scales[env] = zero, one
        else:
            why = (
                "random actions could not be played"
                if np.isnan(zero)
                else "nothing beat random actions"
            )
            notes.append(f"{env} has no normalised returns: {why}.")
    scores = [_scores(variant, found, scales) for variant, found in complete.items() if scales]
    return Aggregate(
        pd.DataFrame(scores),
        pd.DataFrame(_improvements(complete, envs)),
        pd.DataFrame(
            [(env, *ends) for env, ends in scales.items()], columns=["env", "random", "best"]
        ),
        tuple(notes),
    )


def _scores(
    variant: str, returns: _Returns, scales: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    def mean(*strata: Floats) -> Floats:
        return np.asarray(np.mean([stratum.mean(axis=-1) for stratum in strata], axis=0))

    def iqm(*strata: Floats) -> Floats:
        return np.asarray(trim_mean(np.concatenate(strata, axis=-1), 0.25, axis=-1))

    strata = [(returns[env] - zero) / (one - zero) for env, (zero, one) in scales.items()]
    row = {"variant": variant, "environments": len(strata), "runs": sum(map(len, strata))}
    return row | _estimate("mean", mean, strata) | _estimate("iqm", iqm, strata)


def _improvements(returns: Mapping[str, _Returns], envs: list[str]) -> list[dict[str, Any]]:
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
    return [
        {"variant": ours, "over": theirs}
        | _estimate("probability", probability, strata(ours, theirs))
        for ours, theirs in pairs
    ]


def _estimate(
    name: str, statistic: Callable[..., Floats], strata: list[Floats]
) -> dict[str, float]:
    low, high = stratified_interval(strata, statistic)
    return {name: float(statistic(*strata)), f"{name}_low": low, f"{name}_high": high}
