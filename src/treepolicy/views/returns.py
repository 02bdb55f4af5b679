"""Plots of returns: over the episodes, by the leaves that acted, and against a policy's size."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from treepolicy.errors import InputError
from treepolicy.exporters.palette import ACCENT, GUARD, MUTED
from treepolicy.policy import Floats, TreePolicy
from treepolicy.rollouts.statistics import Estimate
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.requirements.limits import Limit
from treepolicy.views import style
from treepolicy.views.steps import leaves_taken

if TYPE_CHECKING:
    from treepolicy.rollouts.evaluation import Evaluation

MAX_PANELS_ACROSS = 3
MAX_LEAVES = 16


@style.plot
def plot_returns(
    evaluations: Sequence["Evaluation"], limits: Sequence[Limit] = (), *, ax: style.AxesLike = None
) -> Figure:
    """A panel for each measure, and in it a row for each player or scenario."""
    formulas = {one.measure: one for one in limits if one.formula}
    measures = [*evaluations[0].measures, *formulas]
    across = min(len(measures), MAX_PANELS_ACROSS)
    height = 0.4 + math.ceil(len(measures) / across) * (0.7 + 0.6 * len(evaluations))
    figure, grid = style.panels(ax, len(measures), across, (6.25 + 1.25 * across, height))
    for place, (axes, measure) in enumerate(zip(grid, measures, strict=True)):
        for row, evaluation in enumerate(evaluations):
            found = evaluation.measures
            _draw_row(
                axes,
                row,
                formulas[measure].values(found) if measure in formulas else found[measure],
            )
        ends = {end for one in limits if one.measure == measure for end in (one.low, one.high)}
        for end in filter(math.isfinite, ends):
            axes.axvline(end, color=style.ink(), linestyle="--", linewidth=1)
        style.widen_if_flat(axes, "x")
        style.name_rows(axes, [style.wrapped(e.name) * (place % across == 0) for e in evaluations])
        axes.set_title(style.wrapped(measure))
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=8 if across == 1 else 5)
    dot = "a seed's mean over the scenarios" if evaluations[0].scenarios else "an episode"
    note = f"A dot is {dot}. The diamond is the mean, with its 95% interval."
    style.add_note(ax, figure, note + " A dashed line is a limit." * bool(limits))
    return figure


def _draw_row(axes: Axes, row: int, values: Floats) -> None:
    # The same episode stands at the same height in every row.
    heights = row - 0.08 + np.random.default_rng(0).uniform(-0.22, 0.22, len(values))
    axes.scatter(values, heights, s=14, color=f"C{row}", alpha=0.55, linewidths=0)
    estimate = Estimate.of(values)
    axes.plot([estimate.low, estimate.high], [row + 0.28] * 2, color=style.ink(), linewidth=1.6)
    axes.plot(estimate.mean, row + 0.28, "D", color=style.ink(), markersize=4.5)


@style.plot
def plot_leaf_use(trace: Trace, worst: float = 0.1, *, ax: style.AxesLike = None) -> Figure:
    """Which leaves act in the worst episodes, against the rest. Their favourites come first."""
    (leaves, labels, _), returns = leaves_taken(trace, "leaf use"), trace.episodes.returns
    if not 0 < worst < 1:
        raise InputError(f"worst is a fraction of the episodes, between 0 and 1, not {worst}.")
    if len(returns) < 2:
        raise InputError("Comparing the worst episodes with the rest needs at least 2 episodes.")
    n_worst = min(max(round(worst * len(returns)), 1), len(returns) - 1)
    is_worst = np.isin(np.arange(len(returns)), returns.argsort(kind="stable")[:n_worst])
    groups = [("worst", is_worst, -0.19, GUARD), ("other", ~is_worst, 0.19, "#aab4bf")]
    used = [leaves[:, trace.per_step(episodes)] for episodes in (is_worst, ~is_worst)]
    shares = [np.bincount(one.ravel(), minlength=len(labels)) / one.shape[1] for one in used]
    excess, visited = shares[0] - shares[1], np.unique(leaves)
    shown = sorted(visited, key=lambda leaf: -abs(excess[leaf]))[:MAX_LEAVES]
    shown.sort(key=lambda leaf: -excess[leaf])

    figure, (axes,) = style.panels(ax, size=(7.5, 1.1 + 0.42 * len(shown)))
    legend = {}
    for (name, episodes, shift, colour), share in zip(groups, shares, strict=True):
        bars = axes.barh(np.arange(len(shown)) + shift, share[shown], height=0.36, color=colour)
        axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small", alpha=0.7)
        legend[f"the {name} {episodes.sum()}, mean return {returns[episodes].mean():.4g}"] = bars
    style.name_rows(axes, [style.wrapped(labels[leaf]) for leaf in shown])
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.margins(x=0.1)
    caption = "share of steps"
    if len(shown) < len(visited):
        caption += f", for the {len(shown)} of {len(visited)} leaves that differ most"
    if np.ptp(returns) == 0:
        caption += " (every return is the same, so the groups are arbitrary)"
    axes.set(title="Leaf use in the worst episodes and in the rest", xlabel=caption)
    style.add_legend(ax, axes, legend)
    return figure


@style.plot
def plot_frontier(
    points: Sequence[tuple[TreePolicy, Floats]],
    *,
    chosen: TreePolicy,
    floor: float | None,
    ax: style.AxesLike = None,
) -> Figure:
    """Each point is a policy with its validation returns; `floor` is the least mean allowed."""
    figure, (axes,) = style.panels(ax, size=(7.5, 3.7))
    points = sorted(points, key=lambda point: (point[0].n_terms, point[0].n_splits))
    terms, estimates = [p.n_terms for p, _ in points], [Estimate.of(r) for _, r in points]
    (line,) = axes.plot(terms, [one.mean for one in estimates], "o-", color=ACCENT, linewidth=1)
    legend = {"mean, with its 95% interval": line}
    for (policy, _), x, one in zip(points, terms, estimates, strict=True):
        axes.vlines(x, one.low, one.high, color=ACCENT, alpha=0.45, linewidth=2.5)
        label, top = str(policy.n_splits), (x, np.fmax(one.mean, one.high))
        axes.annotate(label, top, (0, 7), textcoords="offset points", ha="center", color=MUTED)
        if policy == chosen:
            (legend["the result"],) = axes.plot(x, one.mean, "o", c=GUARD, ms=11, fillstyle="none")
    if floor is not None:
        legend["the bar"] = axes.axhline(floor, color=MUTED, linestyle="--", linewidth=0.8)
    style.scale_sizes(axes, terms)
    axes.margins(y=0.12)
    axes.set(title="Return against size", xlabel="terms (above each point: splits)")
    axes.set_ylabel(f"return on {len(points[0][1])} validation episodes")
    style.add_legend(ax, axes, legend)
    return figure
