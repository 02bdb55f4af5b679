"""The distribution of the returns, and of each metric, over the episodes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from treepolicy.policy import Floats
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.summaries import Estimate
from treepolicy.verification.requirements.limits import Limit
from treepolicy.views.style import INK, MUTED, SERIES, new_figure, styled, wrapped

MAX_PANELS_ACROSS = 3


@styled()
def plot_returns(evaluations: Sequence[Evaluation], limits: Sequence[Limit] = ()) -> Figure:
    """A panel for each measure, and in it a row for each player or scenario."""
    measures = list(evaluations[0].measures)
    across = min(len(measures), MAX_PANELS_ACROSS)
    down = math.ceil(len(measures) / across)
    figure = new_figure(7.5 + 1.25 * (across - 1), 0.4 + down * (0.7 + 0.6 * len(evaluations)))
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes, measure in zip(panels, measures, strict=False):
        for row, (evaluation, colour) in enumerate(zip(evaluations, itertools.cycle(SERIES))):
            _draw_row(axes, row, evaluation.measures[measure], colour)
        ends = {end for one in limits if one.measure == measure for end in (one.low, one.high)}
        for end in filter(math.isfinite, ends):
            axes.axvline(end, color=INK, linestyle="--", linewidth=1)
        left, right = axes.dataLim.intervalx
        if (
            0 <= right - left <= 1e-9 * max(abs(left), 1)
        ):  # Or the ticks would show rounding errors.
            axes.set_xlim(left - 1, left + 1)
        axes.set_title(wrapped(measure))
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0, labelcolor=INK)
        axes.locator_params(axis="x", nbins=8 if across == 1 else 5)
    for unused in panels[len(measures) :]:
        unused.set_visible(False)
    panels[0].set_yticks(range(len(evaluations)), [wrapped(one.name) for one in evaluations])
    panels[0].set_ylim(len(evaluations) - 0.5, -0.5)
    caption = "A dot is an episode. The diamond is the mean, with its 95% interval."
    if limits:
        caption += " A dashed line is a limit."
    elif evaluations[0].scenarios:
        caption = caption.replace("an episode", "a seed's mean over the scenarios")
    figure.supxlabel(caption, color=MUTED, fontsize=8.5)
    return figure


def _draw_row(axes: Axes, row: int, values: Floats, colour: str) -> None:
    values = values[np.isfinite(values)]
    if not values.size:
        return
    # The same episode stands at the same height in every row.
    heights = row - 0.08 + np.random.default_rng(0).uniform(-0.22, 0.22, len(values))
    axes.scatter(values, heights, s=14, color=colour, alpha=0.55, linewidths=0)
    estimate = Estimate.of(values)
    axes.plot([estimate.low, estimate.high], [row + 0.28] * 2, color=INK, linewidth=1.6)
    axes.plot(estimate.mean, row + 0.28, "D", color=INK, markersize=4.5)
