"""`Episodes`: what playing gives. A `Recorder` collects as much as a `Recording` asks for.

A *metric* is the environment's own measure: numbers in `info`, reduced to one for each episode.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from treepolicy.environments.masks import Masks
from treepolicy.errors import EnvError, InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Controller, Floats, Ints, Result, Schema, TreePolicy
from treepolicy.policy.effects import spreads_of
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
            hint = did_you_mean(metric.key, keys)
            if any(metric.key.endswith(operator + key) for key in keys for operator in "+-*/"):
                hint = " For a limit on a formula, put spaces round its operators."
            raise InputError(
                f"{env} never put the metric '{metric.key}' in a step's info. {known}{hint}"
            )


@dataclass(frozen=True)
class Recording:
    """What to keep beside the returns: `metrics` of `info`, a tree's edge `visits`, all `steps`."""

    metrics: tuple[Metric, ...] = ()
    visits: bool = False
    steps: bool = False

    def with_metrics(self, more: tuple[Metric, ...]) -> Self:
        return dataclasses.replace(self, metrics=tuple(dict.fromkeys(self.metrics + more)))


RETURNS_ONLY, VISITS, STEPS = Recording(), Recording(visits=True), Recording(steps=True)


@dataclass(frozen=True)
class Episodes:
    """The arrays and `metrics` hold a value for each episode. `missing_keys` are those of the
    metrics that some episode never gave. The lists, `measures` and any `masks` hold a value for
    each step, if steps were recorded.

    `visits` counts each split's (no, yes) edges. With it come the `moments` of what each node read,
    the steps at which each input's `faults` made the fallback act, and `extremes`: rows with the
    least and the most of each input.
    """

    seeds: Ints
    returns: Floats
    lengths: Ints
    metrics: dict[str, Floats] = field(default_factory=dict)
    info_keys: frozenset[Any] = frozenset()
    missing_keys: frozenset[str] = frozenset()
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    measures: dict[str, Floats] = field(default_factory=dict)
    masks: Masks | None = None
    visits: Ints | None = None
    moments: Floats | None = None
    faults: Counter[str] | None = None
    extremes: list[Floats] = field(default_factory=list)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]

        def joined(name: str, values: list[Any]) -> Any:
            if values[0] is None:
                return None
            if name in ("visits", "moments", "faults"):
                return functools.reduce(operator.add, values)
            if isinstance(values[0], dict):
                return {key: np.concatenate([value[key] for value in values]) for key in values[0]}
            if isinstance(values[0], np.ndarray):
                return np.concatenate(values)
            return type(values[0])(itertools.chain.from_iterable(values))

        return cls(
            **{name: joined(name, [vars(one)[name] for one in parts]) for name in vars(parts[0])}
        )

    def without_steps(self) -> Self:
        empty: Any = {"observations": [], "actions": [], "rewards": [], "measures": {}}
        return dataclasses.replace(self, **empty, masks=None)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def by_measure(self) -> dict[str, Floats]:
        """The return and each metric."""
        return {"return": self.returns, **self.metrics}

    def encoded(self, schema: Schema) -> Floats:
        """`x` at each step, as a policy with this schema would have read it. If a reading was
        lost, the step's row is NaN.
        """
        return self.encoded_inputs(schema, schema.flatten_batch(self.observations), self.actions)

    def encoded_inputs(self, schema: Schema, inputs: Floats, actions: Any) -> Floats:
        """The same, from the steps of these episodes where they are kept elsewhere."""
        if not schema.signals and np.isfinite(inputs).all():
            return schema.encode_inputs(inputs)
        from treepolicy.rollouts.population import encode_episodes  # It imports numba.

        return encode_episodes(schema, inputs, schema.actions.as_rows(actions), self.lengths)

    def outputs_of(self, teacher: Controller) -> Floats:
        """The teacher's outputs at each step. One with a memory follows each episode."""
        outputs, ends = [], self.lengths.cumsum()
        for seed, start, end in zip(self.seeds.tolist(), ends - self.lengths, ends, strict=True):
            teacher.reset(seed)
            observations, actions = self.observations[start:end], self.actions[start:end]
            masks = None if self.masks is None else self.masks[start:end]
            outputs.append(teacher.outputs(observations, actions, masks))
        return np.concatenate(outputs)

    def summary(self) -> dict[str, Any]:
        """The return, under the keys that every file and every `--json` gives it."""
        std = float(self.returns.std())
        return {"mean_return": self.mean, "std_return": std, "episodes": len(self.seeds)}

    def recorded_in(self, policy: TreePolicy) -> TreePolicy:
        """The policy that played them, with them as the result in its provenance."""
        visits = None if self.visits is None else tuple(map(tuple, self.visits.tolist()))
        result = Result(
            policy.rules_hash,
            **self.summary(),
            first_seed=int(self.seeds[0]),
            visits=visits,
            spreads=None if self.moments is None else spreads_of(self.moments),
        )
        outside = dict(policy.provenance.outside_bounds)
        for name, seen in self.outside_bounds(policy.schema).items():
            ends = (*seen, *outside.get(name, ()))
            outside[name] = min(ends), max(ends)
        return policy.with_provenance(result=result, outside_bounds=outside)

    def outside_bounds(self, schema: Schema) -> dict[str, tuple[float, float]]:
        """The range of each feature that rules can read, if it left its declared bounds."""
        in_signals, outside = set[int]().union(*schema.operands.values()), {}
        for source, seen in enumerate(np.transpose(self.extremes)):
            feature, seen = schema.features[source], seen[np.isfinite(seen)]
            is_unread = feature.excluded and source not in in_signals
            if feature.categories or is_unread or not seen.size:
                continue
            seen, (low, high) = seen.clip(*feature.clamp or (-np.inf, np.inf)), feature.bounds
            if seen.min() < -feature.threshold(-low) or seen.max() > feature.threshold(high):
                outside[feature.name] = float(seen.min()), float(seen.max())
        return outside


class Recorder:
    """Episode `e` is that of player `e // len(seeds)`. Its steps come in order, but those of
    several episodes may be mixed.
    """

    def __init__(self, recording: Recording, seeds: Sequence[int], n_players: int = 1) -> None:
        self.seeds, self.keeps_steps = np.array(seeds, np.int64), recording.steps
        total = n_players * len(seeds)
        self.returns, self.lengths = np.zeros(total), np.zeros(total, np.int64)
        self._reducers = [Reducer(metric, total) for metric in recording.metrics]
        self.keys_seen: set[Any] = set()  # Of `info`, to suggest in place of a misspelt one.
        self._columns: list[list[Any]] = [[] for _ in range(5)]
        self.measures: dict[str, list[float]] = {metric.key: [] for metric in recording.metrics}

    def keep(self, episodes: Iterable[int], *columns: Iterable[Any]) -> None:
        """Steps of these `episodes`: their observations, actions, rewards and any masks."""
        for kept, column in zip(self._columns, (episodes, *columns), strict=False):
            kept.extend(column)

    def measure(self, key: str, episodes: Ints, values: Floats, given: Any = slice(None)) -> None:
        """`info[key]` at steps of these `episodes`. It is NaN where it was not `given`."""
        for reducer in self._reducers:
            if reducer.metric.key == key:
                reducer.add(episodes[given], values[given])
        if self.keeps_steps:
            self.measures[key] += values.tolist()

    def episodes(self) -> list[Episodes]:
        """Those of each player."""
        order = np.argsort(self._columns[0], kind="stable")
        ends, size = np.append(0, self.lengths.cumsum()), len(self.seeds)
        metrics = {str(reducer.metric): reducer.final() for reducer in self._reducers}
        counts = {reducer.metric.key: reducer.counts for reducer in self._reducers}
        by_key, results = {key: np.array(kept) for key, kept in self.measures.items() if kept}, []
        for first in range(0, len(self.returns), size):
            own, rows = slice(first, first + size), order[ends[first] : ends[first + size]].tolist()
            observations, actions, rewards, masks = (
                [column[row] for row in rows] if column else [] for column in self._columns[1:]
            )
            reported = frozenset(key for key in counts if counts[key][own].any())
            results.append(
                Episodes(
                    self.seeds,
                    self.returns[own],
                    self.lengths[own],
                    {name: values[own] for name, values in metrics.items()},
                    reported | (self.keys_seen - counts.keys()),
                    frozenset(key for key in counts if not counts[key][own].all()),
                    observations,
                    actions,
                    rewards,
                    {key: values[rows] for key, values in by_key.items()},
                    np.array(masks) if masks else None,
                )
            )
        return results
