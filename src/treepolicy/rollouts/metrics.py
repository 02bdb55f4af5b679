"""The environment's own measures: numbers in `info`, reduced to one for each episode."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.errors import EnvError, InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats, Ints
from treepolicy.verification.requirements.limits import REDUCTIONS

# For each reduction: what takes values into the episodes' totals, and the total of no values.
_FOLDS: dict[str, tuple[Callable[..., None], float]] = {
    "sum": (np.add.at, 0.0),
    "mean": (np.add.at, 0.0),
    "max": (np.maximum.at, -math.inf),
    "min": (np.minimum.at, math.inf),
    "last": (np.put, 0.0),
}


@dataclass(frozen=True)
class Metric:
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


class Metrics:
    """Reduces the values of some episodes as they come, in constant memory."""

    def __init__(self, metrics: Sequence[Metric], n_episodes: int) -> None:
        self._counts = {metric.key: np.zeros(n_episodes, np.int64) for metric in metrics}
        self._totals = {one: np.full(n_episodes, _FOLDS[one.reduction][1]) for one in metrics}
        self.keys = list(self._counts)

    def add(self, key: str, episodes: Ints, values: Floats) -> None:
        """Each value belongs to one of `episodes`. Within an episode they come in order."""
        if np.isnan(values).any():
            raise _is_nan(key)
        np.add.at(self._counts[key], episodes, 1)
        for metric, totals in self._totals.items():
            if metric.key == key:
                _FOLDS[metric.reduction][0](totals, episodes, values)

    def so_far(self, metric: Metric) -> Floats:
        """For the episodes that have had a value."""
        totals, counts = self._totals[metric], self._counts[metric.key]
        return totals / np.maximum(counts, 1) if metric.reduction == "mean" else totals

    def values(self) -> dict[str, Floats]:
        """An episode without a value has a sum of 0, and NaN for the other reductions."""
        reduced = {}
        for metric in self._totals:
            values, has_any = self.so_far(metric), self._counts[metric.key] > 0
            if (wrong := values[has_any & ~np.isfinite(values)]).size:
                raise EnvError(
                    f"The metric '{metric}' is {wrong[0]}, so it has no mean over the episodes. "
                    f"Cap info['{metric.key}'], or put None there at steps that have no value."
                )
            reduced[str(metric)] = np.where(has_any | (metric.reduction == "sum"), values, np.nan)
        return reduced

    def keys_reported(self, episodes: slice) -> tuple[frozenset[str], frozenset[str]]:
        """The keys with a value in any of these episodes, and those that one of them lacks."""
        counts = self._counts.items()
        return (
            frozenset(key for key, own in counts if own[episodes].any()),
            frozenset(key for key, own in counts if not own[episodes].all()),
        )


def check_reported(metrics: Iterable[Metric], keys_seen: Collection[Any], env: str) -> None:
    keys = sorted(map(str, keys_seen))
    for metric in metrics:
        if metric.key not in keys_seen:
            known = f"Its keys are: {', '.join(keys)}." if keys else "Its info is always empty."
            raise InputError(
                f"{env} never put the metric '{metric.key}' in a step's info. "
                f"{known}{did_you_mean(metric.key, keys)}"
            )
