"""The environment's own measures: numbers in `info`, reduced to one for each episode."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats
from treepolicy.verification.requirements.limits import REDUCTIONS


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
    """The number under `key`, or NaN if this step has none."""
    if (value := info.get(key)) is None:
        return math.nan
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise InputError(
            f"A metric must be one number, but info['{key}'] is {value!r:.60}."
        ) from None


class Running:
    """Every reduction of the numbers so far, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        self.sum = 0.0
        self.max = self.min = self.last = math.nan

    def add(self, value: float) -> None:
        if not value <= self.max:
            self.max = value
        if not value >= self.min:
            self.min = value
        self.count += 1
        self.sum += value
        self.last = value

    @property
    def mean(self) -> float:
        return self.sum / self.count if self.count else math.nan

    def reduced(self, metric: Metric) -> float:
        value: float = getattr(self, metric.reduction)
        if self.count and not math.isfinite(value):
            raise InputError(
                f"The metric '{metric}' is {value}, so it has no mean over the episodes. "
                f"Cap info['{metric.key}'], or put None there at steps that have no value."
            )
        return value


class MetricRecorder:
    """A step whose info lacks a key does not count towards its metric."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self.keys_seen: set[Any] = set()
        self._values: dict[Metric, list[float]] = {metric: [] for metric in metrics}
        self._running = {metric.key: Running() for metric in metrics}

    def add(self, info: dict[str, Any], done: bool) -> None:
        self.keys_seen.update(info)
        for key, running in self._running.items():
            value = info.get(key)
            value = value if type(value) is float else read_measure(info, key)
            if value == value:  # Not NaN, without a call: this runs at every step of a search.
                running.add(value)
        if done:
            for metric, values in self._values.items():
                values.append(self._running[metric.key].reduced(metric))
            self._running = {key: Running() for key in self._running}

    def values(self) -> dict[str, Floats]:
        """For each metric, its value in each episode."""
        return {str(metric): np.array(values) for metric, values in self._values.items()}


def check_reported(metrics: Iterable[Metric], keys_seen: set[Any], env: str) -> None:
    keys = sorted(map(str, keys_seen))
    for metric in metrics:
        if metric.key not in keys_seen:
            known = f"Its keys are: {', '.join(keys)}." if keys else "Its info is always empty."
            raise InputError(
                f"{env} never put the metric '{metric.key}' in a step's info. "
                f"{known}{did_you_mean(metric.key, keys)}"
            )
