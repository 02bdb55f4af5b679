"""One episode over time, coloured by the leaf that acted."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from treepolicy.exporters import palette
from treepolicy.policy import Floats, Ints, Schema
from treepolicy.policy.names import with_unit
from treepolicy.rollouts.trace import Trace
from treepolicy.views.actuators import Actuator, actuators
from treepolicy.views.features import (
    definition,
    features_by_influence,
    find_features,
    source_values,
    value_names,
)
from treepolicy.views.leaves import leaf_labels, leaf_shades, leaves_at
from treepolicy.views.limit_lines import LimitLine, limit_lines
from treepolicy.views.style import (
    ACCENT,
    GRID,
    INK,
    MUTED,
    WARNING,
    new_figure,
    shortened,
    styled,
    wrapped,
)

DEFAULT_FEATURES = 5
MAX_LEGEND = 12
MAX_PANELS_DOWN = 11
MAX_NAMED_TICKS = 12

_TIME_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))


class _Panel(NamedTuple):
    """An action `is_held` until the next step. `ticks` names the values 0, 1, ... of a choice.

    The panel shows the limits on any of `names`. An action has its `head`, and under a mask what
    was `allowed`.
    """

    names: Collection[str]
    title: str
    values: Floats
    is_held: bool = False
    ticks: Sequence[str] = ()
    head: int | None = None
    allowed: NDArray[np.bool_] | None = None

    @property
    def height(self) -> float:
        return max(0.95, 0.3 + 0.16 * min(len(self.ticks), MAX_NAMED_TICKS))


@styled()
def plot_trajectory(
    trace: Trace,
    features: Sequence[str] | None = None,
    *,
    step_seconds: float | None = None,
) -> Figure:
    """A panel for each feature, signal, actuator and measure, then one for the return.

    The policy's limits are drawn as lines. With `step_seconds` the axis is real time.
    """
    limits = limit_lines(trace.policy) if trace.policy else []
    panels = _panels(trace, features, {limit.name for limit in limits})
    groups, labels, colours = _groups(trace)
    time_label, step = _time_axis(len(trace.rewards), step_seconds)
    across = 1 if len(panels) <= MAX_PANELS_DOWN else 2
    down = math.ceil(len(panels) / across)
    heights = [max(panel.height for panel in panels[row::down]) for row in range(down)]
    figure = new_figure(7.5 + across, 1.0 + sum(heights))
    grid = figure.subplots(down, across, sharex=True, squeeze=False, height_ratios=heights)
    places = list(grid.T.flat)
    for axes, panel in zip(places, panels, strict=False):
        own = 0 if len(groups) == 1 else panel.head  # No one graph accounts for a feature.
        _draw_line(axes, panel, step, [MUTED] if own is None else [colours[g] for g in groups[own]])
        _draw_limits(axes, [limit for limit in limits if limit.name in panel.names])
        axes.set_title(panel.title, fontsize=8.5, fontweight="normal", color=INK, pad=3)
    for unused in places[len(panels) :]:
        unused.set_visible(False)
    for lowest in (places[down - 1], places[len(panels) - 1]):
        lowest.set_xlabel(time_label)
        lowest.tick_params(labelbottom=True)
        lowest.locator_params(axis="x", integer=step_seconds is None)
    seed, total = trace.episodes.seeds[0], trace.episodes.returns[0]
    figure.suptitle(f"The episode with seed {seed}: return {total:.5g}", x=0.01, ha="left")
    if labels:
        add_legend(figure, groups, labels, colours)
    return figure


def add_legend(figure: Figure, groups: Ints, labels: list[str], colours: list[str]) -> None:
    """Name the commonest of `groups`, to the right of the plot."""
    present, counts = np.unique(groups, return_counts=True)
    shown = sorted(present[np.argsort(-counts, kind="stable")[:MAX_LEGEND]])
    figure.legend(
        [Patch(color=colours[group]) for group in shown],
        [wrapped(labels[group]) for group in shown],
        title=f"{len(shown)} most used of {len(present)}" if len(shown) < len(present) else None,
        loc="outside right center",
        handlelength=1,
    )


def _panels(trace: Trace, features: Sequence[str] | None, limited: set[str]) -> list[_Panel]:
    schema, observed = trace.schema, source_values(trace)
    if features is None:
        with_limits = (i for i, feature in enumerate(schema.sources) if feature.name in limited)
        chosen = sorted({*features_by_influence(trace)[:DEFAULT_FEATURES], *with_limits})
    else:
        chosen = find_features(schema, [features] if isinstance(features, str) else features)
    panels = [_feature_panel(schema, place, observed[:, place]) for place in chosen]
    panels += map(_action_panel, actuators(trace))
    panels += [p for key in trace.measures for p in _measure_panels(key, trace, limited)]
    return [*panels, _Panel({"return"}, "return so far", trace.rewards.cumsum())]


def _feature_panel(schema: Schema, place: int, values: Floats) -> _Panel:
    feature, expression = schema.sources[place], definition(schema, place)
    title = f"{feature.label} = {shortened(expression, 44)}" if expression else feature.label
    if not value_names(feature):
        return _Panel({feature.name}, title, values)
    return _Panel((), title, values - feature.start, True, value_names(feature))


def _action_panel(actuator: Actuator) -> _Panel:
    head, name, unit, values, choices, allowed = actuator
    title = "action" if name == "action" and choices else f"action: {with_unit(name, unit)}"
    if allowed is not None:
        title += " (grey: not allowed)"
    return _Panel((), title, values, True, choices, head, allowed)


def _measure_panels(key: str, trace: Trace, limited: set[str]) -> list[_Panel]:
    """A limit on a sum is a line only in a panel that sums."""
    values, summed = trace.measures[key], f"{key}:sum"
    others = {name for name in limited - {summed} if name.rpartition(":")[0] == key}
    each = _Panel(others, f"info: {key}", values)
    so_far = _Panel({summed}, f"info: {key}, summed so far", np.nancumsum(values))
    return [each] if summed not in limited else [each, so_far] if others else [so_far]


def _time_axis(n_steps: int, step_seconds: float | None) -> tuple[str, float]:
    """The axis's label, and a step's length on it."""
    if step_seconds is None:
        return "step", 1.0
    fitting = (unit for unit in _TIME_UNITS if n_steps * step_seconds >= 3 * unit[1])
    name, seconds = next(fitting, ("s", 1))
    return f"time ({name})", step_seconds / seconds


def _groups(trace: Trace) -> tuple[Ints, list[str], list[str]]:
    """Each step's group in each graph, with labels and colours. Without leaves, actions serve."""
    if trace.policy is not None:
        return (
            leaves_at(trace.policy, trace.x),
            leaf_labels(trace.policy),
            leaf_shades(trace.policy),
        )
    first, *others = actuators(trace)
    if first.choices and not others:
        colours = list(map(palette.colour, range(len(first.choices))))
        return first.values[None].astype(np.int64), list(first.choices), colours
    return np.zeros((1, len(trace.rewards)), dtype=np.int64), [], [ACCENT]


def _draw_line(axes: Axes, panel: _Panel, step: float, colours: list[str]) -> None:
    """The line from one step to the next has the colour of the leaf that caused the change."""
    values = panel.values
    points = np.column_stack([step * np.arange(len(values)), values])
    segments = list(np.stack([points[:-1], points[1:]], axis=1))
    if panel.is_held:
        axes.step(*points.T, where="post", color=palette.LINE, linewidth=0.4, zorder=0.8)
        segments = list(np.stack([points, points + np.array([step, 0])], axis=1))
    axes.add_collection(LineCollection(segments, colors=colours, linewidths=1.4, capstyle="round"))
    axes.scatter(points[:, 0], values, c=colours, s=9 if len(values) <= 100 else 2, linewidths=0)
    axes.grid(axis="y")
    axes.margins(x=0.01, y=0.12)
    axes.locator_params(axis="y", nbins=3)
    if panel.ticks:
        taken = np.unique(values).astype(int).tolist()
        named = list(range(len(panel.ticks))) if len(panel.ticks) <= MAX_NAMED_TICKS else taken
        named = named[:: math.ceil(len(named) / MAX_NAMED_TICKS)]
        axes.set_yticks(named, [shortened(panel.ticks[value], 20) for value in named])
        axes.set_ylim(named[0] - 0.5, max(named[-1], taken[-1]) + 0.5)
    if panel.allowed is not None:
        edges = step * np.arange(len(values) + 1), np.arange(len(panel.ticks) + 1) - 0.5
        forbidden = np.ma.masked_equal(~panel.allowed.T, False)
        axes.pcolormesh(*edges, forbidden, cmap=ListedColormap([GRID]), zorder=0.4, rasterized=True)


def _draw_limits(axes: Axes, limits: Sequence[LimitLine]) -> None:
    """They are named above the panel, where no words cover the data."""
    by_value = {limit.value: limit.label for limit in limits}
    for value in by_value:
        axes.axhline(value, color=WARNING, linestyle="--", linewidth=0.9)
    if by_value:
        axes.autoscale(axis="y")
        room = max(44 // len(by_value), 12)
        names = (f"{value:g}: {shortened(by_value[value], room)}" for value in sorted(by_value))
        title = shortened("- - " + ", ".join(names), 70)
        axes.set_title(title, loc="right", color=WARNING, fontsize=8, fontweight="normal", pad=3)
