"""The environment's own measures: numbers in `info`, reduced to one for each episode."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from treepolicy.errors import EnvError, InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats, Ints
from treepolicy.verification.requirements.limits import REDUCTIONS

# For each reduction: what takes values into the episodes' totals, and the total of no values.
_FOLDS: dict[str, tuple[Callable[..., None], float]] = {
    "sum": (np.add.at, 0.0),
    "mean": (np.add.at, 0.0),
    "max": (np.fmax.at, math.nan),
    "min": (np.fmin.at, math.nan),
    "last": (np.put, math.nan),
}


class Metric(NamedTuple):
    key: str
    reduction: str

    def __str__(self) -> str:
        return f"{self.key}:{self.reduction}"


def parse_metrics(texts: str | Iterable[str]) -> tuple[Metric, ...]:
    metrics = []
    for text in dict.fromkeys([texts] if isinstance(texts, str) else texts):
        key, _, reduction = text.rpartition(":")
        if not key or reduction not in REDUCTIONS:
            raise InputError(
                f"The metric '{text}' must be a key of the environment's info, a colon, and one "
                f"of {', '.join(REDUCTIONS)}, as in '{key or text}:mean'."
            )
        metrics.append(Metric(key, reduction))
    return tuple(metrics)


def read_measure(info: dict[str, Any], key: str) -> float:
    """The number under `key`, or NaN if this step has none. A NaN in `info` itself is refused."""
    if (value := info.get(key)) is None:
        return math.nan
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise InputError(
            f"A metric must be one number, but info['{key}'] is {value!r:.60}."
        ) from None
    if number != number:
        raise _is_nan(key)
    return number


def _is_nan(key: str) -> InputError:
    return InputError(
        f"The metric info['{key}'] is NaN. Mend its cause, or put None there at steps that have "
        "no value."
    )


class Reducer:
    """Reduces a metric's values in some episodes as they come, in constant memory."""

    def __init__(self, metric: Metric, n_episodes: int) -> None:
        self.metric, self.counts = metric, np.zeros(n_episodes, np.int64)
        self._fold, of_nothing = _FOLDS[metric.reduction]
        self._totals = np.full(n_episodes, of_nothing)

    def add(self, episodes: Ints, values: Floats) -> None:
        """Each value belongs to one of `episodes`. Within an episode they come in order."""
        if np.isnan(values).any():
            raise _is_nan(self.metric.key)
        np.add.at(self.counts, episodes, 1)
        self._fold(self._totals, episodes, values)

    def so_far(self) -> Floats:
        """An episode without a value has a sum of 0, and NaN for the other reductions."""
        if self.metric.reduction == "mean":
            return np.asarray(self._totals / np.where(self.counts, self.counts, np.nan))
        return self._totals

    def final(self) -> Floats:
        values = self.so_far()
        if (wrong := values[(self.counts > 0) & ~np.isfinite(values)]).size:
            raise EnvError(
                f"The metric '{self.metric}' is {wrong[0]}, so it has no mean over the episodes. "
                f"Cap info['{self.metric.key}'], or put None there at steps that have no value."
            )
        return values


def check_reported(metrics: Iterable[Metric], keys_seen: Collection[Any], env: str) -> None:
    keys = sorted(map(str, keys_seen))
    for metric in metrics:
        if metric.key not in keys_seen:
            known = f"Its keys are: {', '.join(keys)}." if keys else "Its info is always empty."
            raise InputError(
                f"{env} never put the metric '{metric.key}' in a step's info. "
                f"{known}{did_you_mean(metric.key, keys)}"
            )
