"""One episode over time, coloured by the leaf that acted."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from treepolicy.exporters.palette import ACCENT, GUARD, LINE, MUTED
from treepolicy.language.conditions import inequalities_of
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.claims import Vocabulary
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.views import steps, style
from treepolicy.views.steps import Series

DEFAULT_FEATURES = 5
MAX_PANELS_DOWN = 11
MAX_NAMED_TICKS = 12
MAX_NAMED_LIMITS = 4

_TIME_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))

_Lines = list[tuple[float, str]]  # The height and the label of each.


@style.plot
def plot_trajectory(
    trace: Trace,
    features: Sequence[str] | None = None,
    *,
    step_seconds: float | None = None,
    ax: style.AxesLike = None,
) -> Figure:
    """A panel for each feature, signal, actuator and measure, then one for the return.

    The policy's limits are drawn as lines. With `step_seconds` the axis is real time.
    """
    shown, groups, n_steps = _panels(trace, features), _groups(trace), len(trace.rewards)
    time_label, step = _time_axis(n_steps, step_seconds)
    across = 1 if len(shown) <= MAX_PANELS_DOWN else 2
    ticks = [min(len(series.choices), MAX_NAMED_TICKS) for _, series, _ in shown]
    heights = [
        max(0.95, 0.3 + 0.16 * max(ticks[k : k + across])) for k in range(0, len(shown), across)
    ]
    figure, grid = style.panels(ax, len(shown), across, (7.5 + across, 1 + sum(heights)), heights)
    colours = np.array(groups.colours)[groups.of_steps].tolist()
    for place, (axes, (title, series, lines)) in enumerate(zip(grid, shown, strict=True)):
        own = 0 if len(colours) == 1 else series.head  # No one graph accounts for a feature.
        _draw_series(axes, series, step, [MUTED] if own is None else colours[own])
        _draw_limits(axes, lines)
        axes.set_title(title, loc="left", fontsize="medium", fontweight="normal", pad=3)
        is_lowest = place >= len(shown) - across
        axes.set(
            xlim=(-0.01 * step * n_steps, 1.01 * step * n_steps), xlabel=time_label * is_lowest
        )
        axes.tick_params(labelbottom=is_lowest)
        axes.locator_params(axis="x", integer=step_seconds is None)
    if ax is None:
        seed, total = trace.episodes.seeds[0], trace.episodes.returns[0]
        figure.suptitle(f"The episode with seed {seed}: return {total:.5g}", x=0.01, ha="left")
    if groups.labels:
        style.add_legend(ax, grid[-1], *groups.legend(), beside=True)
    return figure


def _limit_lines(policy: TreePolicy) -> dict[str, _Lines]:
    """By feature, or by measure KEY:HOW: the splits that have a note, and the requirements."""
    lines = defaultdict(list)

    def add(schema: Schema, terms: Terms, threshold: float, label: str) -> None:
        """Only a question about one quantity has a line."""
        if label and len(terms) == 1 and not (column := schema.columns[terms[0][0]]).is_binary:
            lines[column.name].append((threshold / terms[0][1], label))

    for part in policy.subpolicies:
        for split, (terms, threshold, _, _) in enumerate(part.graph.splits):
            add(policy.schema, terms, threshold, part.notes.get(split, ""))
    required = read_requirements(policy.schema, recorded=policy.provenance.requirements)
    for claim in required.claims:
        vocabulary = Vocabulary(claim.schema)
        for question in inequalities_of(claim.when):
            if not vocabulary.mentions_action(question):
                add(vocabulary.raw, question.terms, question.threshold, claim.name)
    for limit in required.limits:
        over = {"mean": " on average", "share": f" in {100 * limit.share:g}% of episodes"}
        for end in filter(math.isfinite, {limit.low, limit.high}):
            lines[limit.measure].append((end, f"the limit{over.get(limit.over, '')}"))
    return lines


def _panels(trace: Trace, features: Sequence[str] | None) -> list[tuple[str, Series, _Lines]]:
    """Each with its title."""
    limits = _limit_lines(trace.policy) if trace.policy else {}
    observed, found = steps.sources(trace), list[tuple[str, Series, _Lines]]()
    if features is None:
        limited = (place for place, one in enumerate(observed) if one.name in limits)
        chosen = sorted({*steps.by_influence(trace)[:DEFAULT_FEATURES], *limited})
    else:
        chosen = steps.places_of([features] if isinstance(features, str) else features, observed)
    for one in (observed[place] for place in chosen):
        definition = one.definition and f" = {style.shortened(one.definition, 44)}"
        found.append((one.label + definition, one, limits.get(one.name, [])))
    for one in steps.actuators(trace.schema, trace.actions, trace.masks):
        title = "action" if one.name == "action" and one.choices else f"action: {one.label}"
        found.append((title + " (grey: not allowed)" * (one.allowed is not None), one, []))
    for key, values in trace.measures.items():
        # A limit on a sum is a line only in a panel that sums.
        on_sum = limits.pop(f"{key}:sum", [])
        others = [
            line for name in limits if name.rpartition(":")[0] == key for line in limits[name]
        ]
        if others or not on_sum:
            found.append((f"info: {key}", Series(key, values), others))
        if on_sum:
            found.append((f"info: {key}, summed so far", Series(key, np.nancumsum(values)), on_sum))
    total = Series("return", trace.rewards.cumsum())
    return [*found, ("return so far", total, limits.get("return", []))]


def _time_axis(n_steps: int, step_seconds: float | None) -> tuple[str, float]:
    """The axis's label, and a step's length on it."""
    if step_seconds is None:
        return "step", 1.0
    fitting = (unit for unit in _TIME_UNITS if n_steps * step_seconds >= 3 * unit[1])
    name, seconds = next(fitting, ("s", 1))
    return f"time ({name})", step_seconds / seconds


def _groups(trace: Trace) -> steps.Groups:
    if trace.policy is not None:
        return steps.leaves_taken(trace)
    first, *others = steps.actuators(trace.schema, trace.actions)
    if first.choices and not others:
        return steps.choices_taken(first)
    return steps.Groups(np.zeros((1, len(trace.rewards)), dtype=np.int64), [], [ACCENT])


def _draw_series(axes: Axes, series: Series, step: float, colours: list[str]) -> None:
    """The line from one step to the next has the colour of the leaf that caused the change."""
    values, names = series.values, series.choices
    points = np.column_stack([step * np.arange(len(values)), values])
    segments = list(np.stack([points[:-1], points[1:]], axis=1))
    if names or series.head is not None:  # It is held until the next step.
        axes.step(*points.T, where="post", color=LINE, linewidth=0.4, zorder=0.8)
        segments = list(np.stack([points, points + np.array([step, 0])], axis=1))
    axes.add_collection(LineCollection(segments, colors=colours, linewidths=1.4, capstyle="round"))
    axes.scatter(points[:, 0], values, c=colours, s=9 if len(values) <= 100 else 2, linewidths=0)
    axes.grid(axis="y")
    axes.margins(y=0.12)
    axes.locator_params(axis="y", nbins=3)
    style.widen_if_flat(axes, "y")
    if names:
        taken = np.intersect1d(values, range(len(names))).astype(int).tolist() or [0]
        named = list(range(len(names))) if len(names) <= MAX_NAMED_TICKS else taken
        named = named[:: math.ceil(len(named) / MAX_NAMED_TICKS)]
        axes.set_yticks(named, [style.shortened(names[value], 20) for value in named])
        axes.set_ylim(named[0] - 0.5, max([named[-1], *taken]) + 0.5)
    if series.allowed is not None:
        edges = step * np.arange(len(values) + 1), np.arange(len(names) + 1) - 0.5
        forbidden, grey = np.ma.masked_equal(~series.allowed.T, False), ListedColormap([style.GRID])
        axes.pcolormesh(*edges, forbidden, cmap=grey, zorder=0.4, rasterized=True)


def _draw_limits(axes: Axes, lines: _Lines) -> None:
    """They are named above the panel, where no words cover the data."""
    texts = []
    for value in sorted({value for value, _ in lines}):
        axes.axhline(value, color=GUARD, linestyle="--", linewidth=0.9)
        names = dict.fromkeys(style.shortened(label, 40) for at, label in lines if at == value)
        texts.append(style.wrapped(f"- - {value:g}: {'; '.join(names)}", 70))
    if texts:
        axes.autoscale(axis="y")
        key = "\n".join(texts[:MAX_NAMED_LIMITS])
        axes.set_title(key, loc="right", pad=3, color=GUARD, fontsize="small", fontweight="normal")
