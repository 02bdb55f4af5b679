"""One episode over time, coloured by the leaf that acted."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from treepolicy.evaluation.trace import Trace
from treepolicy.exporters import palette
from treepolicy.graph import DiscreteActions, Floats, Ints
from treepolicy.views.features import features_by_influence, find_features
from treepolicy.views.leaves import leaf_labels, leaf_shades
from treepolicy.views.style import ACCENT, INK, new_figure, styled, wrapped

DEFAULT_FEATURES = 5
MAX_ACTIONS = 3
MAX_LEGEND = 12


@styled()
def plot_trajectory(trace: Trace, features: Sequence[str] | None = None) -> Figure:
    """A panel for each feature, continuous action and measure, then one for the return."""
    series = _series(trace, features)
    groups, labels, colours = _groups(trace)
    figure = new_figure(8.5, 1.0 + 0.95 * len(series))
    panels = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, (label, values) in zip(panels, series, strict=True):
        _draw_line(axes, values, [colours[group] for group in groups])
        axes.set_title(label, fontsize=8.5, fontweight="normal", color=INK, pad=3)
    panels[-1].set_xlabel("step")
    panels[-1].locator_params(axis="x", integer=True)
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


def _series(trace: Trace, features: Sequence[str] | None) -> list[tuple[str, Floats]]:
    schema = trace.schema
    if features is None:
        chosen = sorted(features_by_influence(trace)[:DEFAULT_FEATURES])
    else:
        names = [features] if isinstance(features, str) else features
        chosen = find_features(schema, names)
    series = [(schema.features[i].label, trace.inputs[:, i]) for i in chosen]
    if not isinstance(schema.actions, DiscreteActions):
        actions = zip(schema.actions.names[:MAX_ACTIONS], trace.actions.T, strict=False)
        series += [(f"action: {name}", values) for name, values in actions]
    series += [(f"info: {key}", values) for key, values in trace.measures.items()]
    return [*series, ("return so far", trace.rewards.cumsum())]


def _groups(trace: Trace) -> tuple[Ints, list[str], list[str]]:
    """Each step's group, and the groups' labels and colours. Without leaves, actions serve."""
    actions = trace.schema.actions
    if trace.policy is not None and trace.leaves is not None:
        return trace.leaves, leaf_labels(trace.policy), leaf_shades(trace.policy)
    if isinstance(actions, DiscreteActions):
        indices = np.array([actions.values.index(value) for value in trace.actions.tolist()])
        return indices, list(actions.names), list(map(palette.colour, range(len(actions.names))))
    return np.zeros(len(trace.rewards), dtype=np.int64), [], [ACCENT]


def _draw_line(axes: Axes, values: Floats, colours: list[str]) -> None:
    """The line from one step to the next has the colour of the leaf that caused the change."""
    points = np.column_stack([np.arange(len(values)), values])
    segments = list(np.stack([points[:-1], points[1:]], axis=1))
    axes.add_collection(LineCollection(segments, colors=colours, linewidths=1.4, capstyle="round"))
    axes.scatter(points[:, 0], values, c=colours, s=9 if len(values) <= 100 else 2, linewidths=0)
    axes.grid(axis="y")
    axes.margins(x=0.01, y=0.12)
    axes.locator_params(axis="y", nbins=3)
