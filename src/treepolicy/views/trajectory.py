"""One episode over time, coloured by the leaf that acted."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from treepolicy.exporters import palette
from treepolicy.language.conditions import inequalities_of
from treepolicy.policy import Floats, Ints, Schema, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.names import with_unit
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.views.features import (
    Actuator,
    actuators,
    definition,
    features_by_influence,
    find_features,
    source_values,
    value_names,
)
from treepolicy.views.leaves import add_colour_legend, leaf_labels, leaf_shades, policy_and_leaves
from treepolicy.views.style import (
    ACCENT,
    GRID,
    MUTED,
    WARNING,
    AxesLike,
    panels,
    plot,
    shortened,
    wrapped,
)

DEFAULT_FEATURES = 5
MAX_PANELS_DOWN = 11
MAX_NAMED_TICKS = 12
MAX_NAMED_LIMITS = 4

_TIME_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))


class _LimitLine(NamedTuple):
    """A line at `value`, in the panel of the feature, or of the measure KEY:HOW, called `name`."""

    name: str
    value: float
    label: str


def _limit_lines(policy: TreePolicy) -> list[_LimitLine]:
    """For the requirements that the policy records, and for its splits that have a note."""
    required = read_requirements(policy.schema, recorded=policy.provenance.requirements)
    noted = (
        line
        for part in policy.subpolicies
        for split, (terms, threshold, _, _) in enumerate(part.graph.splits)
        if part.notes.get(split)
        for line in _threshold(policy.schema, terms, threshold, part.notes[split])
    )
    claimed = (line for claim in required.claims for line in _of_claim(policy.schema, claim))
    return [*noted, *claimed, *(line for limit in required.limits for line in _of_limit(limit))]


def _of_claim(schema: Schema, claim: Claim) -> Iterator[_LimitLine]:
    vocabulary = Vocabulary(schema)
    for question in inequalities_of(claim.when):
        if not vocabulary.mentions_action(question):
            yield from _threshold(vocabulary.raw, question.terms, question.threshold, claim.name)


def _of_limit(limit: Limit) -> Iterator[_LimitLine]:
    over = {"every": "", "mean": " on average", "share": f" in {limit.share:.0%} of episodes"}
    for end in filter(math.isfinite, {limit.low, limit.high}):
        yield _LimitLine(limit.measure, end, f"the limit{over[limit.over]}")


def _threshold(schema: Schema, terms: Terms, threshold: float, label: str) -> Iterator[_LimitLine]:
    """Only a question about one quantity has a line."""
    if len(terms) == 1 and not (column := schema.columns[terms[0][0]]).is_binary:
        yield _LimitLine(column.name, threshold / terms[0][1], label)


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


@plot
def plot_trajectory(
    trace: Trace,
    features: Sequence[str] | None = None,
    *,
    step_seconds: float | None = None,
    ax: AxesLike = None,
) -> Figure:
    """A panel for each feature, signal, actuator and measure, then one for the return.

    The policy's limits are drawn as lines. With `step_seconds` the axis is real time.
    """
    limits = _limit_lines(trace.policy) if trace.policy else []
    shown = _panels(trace, features, {limit.name for limit in limits})
    groups, labels, colours = _groups(trace)
    time_label, step = _time_axis(len(trace.rewards), step_seconds)
    across = 1 if len(shown) <= MAX_PANELS_DOWN else 2
    rows = range(0, len(shown), across)
    heights = [max(panel.height for panel in shown[row : row + across]) for row in rows]
    figure, grid = panels(ax, len(shown), across, (7.5 + across, 1.0 + sum(heights)), heights)
    for place, (axes, panel) in enumerate(zip(grid, shown, strict=True)):
        own = 0 if len(groups) == 1 else panel.head  # No one graph accounts for a feature.
        _draw_line(axes, panel, step, [MUTED] if own is None else [colours[g] for g in groups[own]])
        _draw_limits(axes, [limit for limit in limits if limit.name in panel.names])
        axes.set_title(panel.title, loc="left", fontsize="medium", fontweight="normal", pad=3)
        is_lowest = place >= len(shown) - across
        axes.set_xlim(-0.01 * step * len(panel.values), 1.01 * step * len(panel.values))
        axes.set_xlabel(time_label * is_lowest)
        axes.tick_params(labelbottom=is_lowest)
        axes.locator_params(axis="x", integer=step_seconds is None)
    if ax is None:
        seed, total = trace.episodes.seeds[0], trace.episodes.returns[0]
        figure.suptitle(f"The episode with seed {seed}: return {total:.5g}", x=0.01, ha="left")
    if labels:
        add_colour_legend(ax, grid[-1], groups, labels, colours)
    return figure


def _panels(trace: Trace, features: Sequence[str] | None, limited: set[str]) -> list[_Panel]:
    schema, observed = trace.schema, source_values(trace)
    if features is None:
        with_limits = (i for i, feature in enumerate(schema.sources) if feature.name in limited)
        chosen = sorted({*features_by_influence(trace)[:DEFAULT_FEATURES], *with_limits})
    else:
        chosen = find_features(schema, [features] if isinstance(features, str) else features)
    found = [_feature_panel(schema, place, observed[:, place]) for place in chosen]
    found += map(_action_panel, actuators(schema, trace.actions, trace.masks))
    found += [p for key in trace.measures for p in _measure_panels(key, trace, limited)]
    return [*found, _Panel({"return"}, "return so far", trace.rewards.cumsum())]


def _feature_panel(schema: Schema, place: int, values: Floats) -> _Panel:
    feature, expression = schema.sources[place], definition(schema, place)
    title = f"{feature.label} = {shortened(expression, 44)}" if expression else feature.label
    if not value_names(feature):
        return _Panel({feature.name}, title, values)
    return _Panel((), title, values - feature.start, True, value_names(feature))


def _action_panel(actuator: Actuator) -> _Panel:
    head, name, unit, values, _, choices, allowed = actuator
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
        policy, leaves = policy_and_leaves(trace, "its leaves")
        return leaves, leaf_labels(policy), leaf_shades(policy)
    first, *others = actuators(trace.schema, trace.actions)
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
    axes.margins(y=0.12)
    axes.locator_params(axis="y", nbins=3)
    known = values[np.isfinite(values)]
    if known.size and np.ptp(known) <= 1e-9 * max(abs(known[0]), 1e-3):
        # Or the axis would be scaled to rounding errors.
        axes.update_datalim([(0, known[0] - 1), (0, known[0] + 1)])
        axes.autoscale(axis="y")
    if panel.ticks:
        taken = np.unique(known).astype(int).tolist()
        named = list(range(len(panel.ticks))) if len(panel.ticks) <= MAX_NAMED_TICKS else taken
        named = named[:: math.ceil(len(named) / MAX_NAMED_TICKS)]
        axes.set_yticks(named, [shortened(panel.ticks[value], 20) for value in named])
        axes.set_ylim(named[0] - 0.5, max([named[-1], *taken]) + 0.5)
    if panel.allowed is not None:
        edges = step * np.arange(len(values) + 1), np.arange(len(panel.ticks) + 1) - 0.5
        forbidden = np.ma.masked_equal(~panel.allowed.T, False)
        axes.pcolormesh(*edges, forbidden, cmap=ListedColormap([GRID]), zorder=0.4, rasterized=True)


def _draw_limits(axes: Axes, limits: Sequence[_LimitLine]) -> None:
    """They are named above the panel, where no words cover the data."""
    labels: dict[float, dict[str, None]] = {}
    for limit in sorted(limits, key=lambda limit: limit.value):
        labels.setdefault(limit.value, {})[limit.label] = None
    for value in labels:
        axes.axhline(value, color=WARNING, linestyle="--", linewidth=0.9)
    if labels:
        axes.autoscale(axis="y")
        lines = (
            wrapped(f"- - {value:g}: {'; '.join(shortened(name, 40) for name in names)}", 70)
            for value, names in list(labels.items())[:MAX_NAMED_LIMITS]
        )
        style: dict[str, Any] = {"color": WARNING, "fontsize": "small", "fontweight": "normal"}
        axes.set_title("\n".join(lines), loc="right", pad=3, **style)
