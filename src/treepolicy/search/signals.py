"""The signals that the search may take up, and how likely it is to try each column."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.language.literals import format_name
from treepolicy.policy import Floats, Schema, Signal
from treepolicy.rollouts.episodes import Episodes
from treepolicy.search.rounding import shortest_within

_MOST_FEATURES, _MOST_ERRORS, _MOST_DIFFERENCES, _MOST_CHOICES = 24, 4, 8, 4
_EXPLAINS_THE_REWARD = 0.02  # Of the variance of its ranks.
_HELD = 0.1  # A set-point changes on at most this share of the steps.
_INTEGRAL_STEPS = 30  # An integral holds a typical error for so many steps.
# How the tries are shared among the kinds of column that there are.
_SHARES = {
    "feature": 8,
    "error": 5,
    "change": 4,
    "integral": 3,
    "difference": 3,
    "action": 1,
    "smooth": 0.5,
}


class _Gap(NamedTuple):
    """A column less an `other` one, or less a `level`."""

    column: int
    other: int | None = None
    level: float = 0.0


class Candidates:
    """The task's own signals, and any that `find` adds.

    `timers` has, for an output that is a choice, the name of the steps since it changed and, by
    class, the names of the flags that say what it was. `levels` has the value that a tracking
    error should take.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema, self._signals = schema, list(schema.signals)
        self._kinds: dict[str, str] = {}
        self.levels: dict[str, float] = {}
        self.timers: dict[str, tuple[str, dict[int, str]]] = {}

    def added_to(self, schema: Schema) -> Schema:
        own = {signal.name for signal in schema.signals}
        new = [signal for signal in self._signals if signal.name not in own]
        return schema.with_signals([*schema.signals, *new]) if new else schema

    def kinds(self, schema: Schema) -> list[str]:
        return [self._kinds.get(name, "feature") for name in schema.column_names]

    def chances(self, schema: Schema) -> Floats:
        kinds = self.kinds(schema)
        return np.array([_SHARES[kind] / kinds.count(kind) for kind in kinds])

    def find(self, played: Episodes) -> None:
        """From the episodes of any policies, however poor."""
        x = played.encoded(self._schema)
        steps = np.delete(np.arange(len(x)), played.lengths.cumsum() - 1)
        steps = steps[np.isfinite(x[steps] + x[steps + 1]).all(axis=1)]
        if not len(steps):
            return
        columns = self._schema.columns
        numeric = [j for j, column in enumerate(columns) if not column.is_binary][:_MOST_FEATURES]
        activity = (x[steps + 1] != x[steps]).mean(axis=0)
        # A reward answers the state that follows its step.
        self._add_gaps(x[steps + 1], np.array(played.rewards)[steps], numeric, activity)
        for column in (columns[j] for j in numeric if activity[j] > _HELD):
            name, unit = column.name, column.feature.unit
            self._add("change", f"change_of_{name}", f"change({format_name(name)})", unit)
            self._add("smooth", f"smooth_{name}", f"smooth({format_name(name)}, 5)", unit)
        self._add_angles(x[steps], numeric)
        self._add_past_actions()

    def _add(self, kind: str, name: str, expression: str, unit: str = "") -> str:
        taken = {one.name for one in self._schema.sources} | {one.name for one in self._signals}
        if name not in taken and name not in self._schema.actions.output_names:
            self._signals.append(Signal(name, expression, unit))
            self._kinds[name] = kind
        return name

    def _add_gaps(self, x: Floats, rewards: Floats, numeric: list[int], activity: Floats) -> None:
        gaps = dict(self._gaps(x, rewards, numeric, activity))
        errors = _tracking_errors(gaps, rewards)
        to_held = [
            gap
            for gap in gaps
            if gap.other is not None and activity[gap.other] < _HELD < activity[gap.column]
        ]
        to_held.sort(key=lambda gap: abs(gaps[gap].mean()) / gaps[gap].std())
        for gap in dict.fromkeys([*errors, *to_held[:_MOST_DIFFERENCES]]):
            column = self._schema.columns[gap.column]
            name, text = column.name, format_name(column.name)
            if gap.other is not None:
                other, kind = self._schema.columns[gap.other].name, "difference"
                difference = f"{text} - {format_name(other)}"
                name = self._add(kind, f"{name}_minus_{other}", difference, column.feature.unit)
                text = format_name(name)
            if gap not in errors:
                continue
            self._kinds[name], self.levels[name] = "error", gap.level
            if gap.level:
                name, text = f"{name}_error", f"{text} {'-+'[gap.level < 0]} {abs(gap.level)!r}"
            size = np.median(np.abs(gaps[gap])) or gaps[gap].std()
            limit = float(f"{_INTEGRAL_STEPS * size:.1g}")
            self._add("integral", f"integral_of_{name}", f"integral({text}, {-limit}, {limit})")

    def _gaps(
        self, x: Floats, rewards: Floats, numeric: list[int], activity: Floats
    ) -> Iterator[tuple[_Gap, Floats]]:
        """Each feature less one that takes like values, and less its value where rewards peak."""
        units = [column.feature.unit for column in self._schema.columns]
        for pair in itertools.combinations(numeric, 2):
            column, other = sorted(pair, key=lambda one: -activity[one])
            gap = x[:, column] - x[:, other]
            if units[column] == units[other] and abs(gap.mean()) < 3 * gap.std():
                yield _Gap(column, other), gap
        best = x[rewards >= np.quantile(rewards, 0.95)]
        for column in (one for one in numeric if activity[one] > _HELD):
            level, error = float(np.median(best[:, column])), float(best[:, column].std())
            level = 0.0 if abs(level) <= error else shortest_within(level, error / 2)
            yield _Gap(column, level=level), x[:, column] - level

    def _add_angles(self, x: Floats, numeric: list[int]) -> None:
        """Two features that stay on the unit circle are an angle's cosine and sine."""
        for pair in itertools.combinations(numeric, 2):
            points = x[:, pair]
            if np.allclose((points**2).sum(axis=1), 1, atol=1e-4) and points.std(axis=0).all():
                names = [self._schema.columns[column].name for column in pair]
                (a, b), name = map(format_name, names), "_".join(names)
                self._add("feature", f"angle_of_{name}", f"atan2({b}, {a})", "rad")
                self._add("change", f"turn_of_{name}", f"{a} * change({b}) - {b} * change({a})")

    def _add_past_actions(self) -> None:
        hidden = {source.name for source in self._schema.sources}
        for output in self._schema.actions.outputs:
            if output.name in hidden:
                continue
            name, text = output.name, format_name(output.name)
            if not output.choices:
                self._add("action", f"previous_{name}", f"previous({text})", output.unit)
            elif len(output.choices) <= _MOST_CHOICES:
                flags = {
                    index: self._add(
                        "action", f"{name}_was_{label}", f"previous({text} == {format_name(label)})"
                    )
                    for index, label in enumerate(output.choices)
                }
                dwell = f"steps_since_change({text})"
                self.timers[name] = self._add("action", f"steps_since_{name}_changed", dwell), flags


def _tracking_errors(gaps: dict[_Gap, Floats], rewards: Floats) -> list[_Gap]:
    """By forward selection: the gaps whose size best explains a low reward."""
    ranks = {gap: _standard_ranks(np.abs(values)) for gap, values in gaps.items()}
    target, chosen = -_standard_ranks(rewards), list[_Gap]()

    def unexplained(gap: _Gap) -> float:
        design = np.column_stack([ranks[one] for one in (*chosen, gap)])
        weights = np.linalg.lstsq(design, target)[0]
        return float((target - design @ weights).var()) if weights[-1] > 0 else left

    left = float(target.var())
    while len(chosen) < min(_MOST_ERRORS, len(gaps)):
        best = min((gap for gap in gaps if gap not in chosen), key=unexplained)
        if left - (then_left := unexplained(best)) < _EXPLAINS_THE_REWARD:
            break
        chosen, left = [*chosen, best], then_left
    return chosen


def _standard_ranks(values: Floats) -> Floats:
    ranks = np.searchsorted(np.sort(values), values)
    return np.asarray((ranks - ranks.mean()) / (ranks.std() or 1))
