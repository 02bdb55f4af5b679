"""How far validation episodes are from keeping the limits with a margin for the test."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treepolicy.environments.seeds import TEST_EPISODES
from treepolicy.policy import Floats, Ints
from treepolicy.verification.requirements.limits import Limit

# Standard errors of the difference between the validation and a test.
_ERRORS = 2.0
# The episodes of a scenario on which finalists are confirmed, and those of a test that must decide.
_CONFIRMED, _DECIDING = 120, 10 * TEST_EPISODES
_UNMEASURED = 1e6
_BREACHES_WEIGHT = 2.0


class Violation(NamedTuple):
    """The sum of the excesses, each as a share of its limit; and those limits, the worst first."""

    amount: float = 0.0
    limits: tuple[str, ...] = ()


def violation(
    limits: Sequence[Limit], measures: Mapping[str, Floats], scenario_of_episode: Ints
) -> Violation:
    excesses = [
        (excess(limit, limit.values(measures)[scenario_of_episode == scenario]), limit.text)
        for limit in limits
        for scenario in np.unique(scenario_of_episode)
    ]
    broken = [pair for pair in excesses if pair[0] > 0]
    texts = dict.fromkeys(text for _, text in sorted(broken, reverse=True))
    return Violation(sum(amount for amount, _ in broken), tuple(texts))


def excess(limit: Limit, values: Floats) -> float:
    """Above 0 if the limit, with its margin, is broken."""
    shortfalls = limit.shortfall(values)
    if not np.isfinite(shortfalls).all():
        return _UNMEASURED
    error = _ERRORS * math.sqrt(1 / max(len(values), _CONFIRMED) + 1 / _DECIDING)
    share = limit.share + error * math.sqrt(limit.share * (1 - limit.share))
    if limit.over == "mean":
        beyond = float(limit.shortfall(values.mean())) + error * values.std()
    elif share < 1:
        beyond = np.quantile(shortfalls, share, method="higher")
    elif (is_broken := shortfalls > 0).any():  # Fewer breaches are progress, and smaller ones too.
        return float(_BREACHES_WEIGHT * np.mean(is_broken * (1 + shortfalls / scale_of(limit))))
    else:
        # The worst of ten times as many episodes, if the tail goes on as it has begun.
        beyond = 2 * shortfalls.max() - np.quantile(shortfalls, 0.9)
        return float(np.tanh(beyond / (values.std() or 1.0)) / len(values))
    return float(beyond / scale_of(limit))


def scale_of(limit: Limit) -> float:
    """The same for every policy, so that their excesses can be compared."""
    return max(abs(end) for end in (limit.low, limit.high) if math.isfinite(end)) or 1.0
