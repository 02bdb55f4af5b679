"""The distribution of the returns, and of each metric, over the episodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from treepolicy.policy import Floats
from treepolicy.rollouts.summaries import Estimate
from treepolicy.verification.requirements.limits import Limit
from treepolicy.views.style import AxesLike, add_note, ink, panels, plot, wrapped

MAX_PANELS_ACROSS = 3


class Played(Protocol):
    """What this plot needs of an `Evaluation`."""

    name: str

    @property
    def measures(self) -> Mapping[str, Floats]: ...

    @property
    def scenarios(self) -> Mapping[str, object]: ...


@plot
def plot_returns(
    evaluations: Sequence[Played], limits: Sequence[Limit] = (), *, ax: AxesLike = None
) -> Figure:
    """A panel for each measure, and in it a row for each player or scenario."""
    measures = list(evaluations[0].measures)
    across = min(len(measures), MAX_PANELS_ACROSS)
    down = math.ceil(len(measures) / across)
    size = 7.5 + 1.25 * (across - 1), 0.4 + down * (0.7 + 0.6 * len(evaluations))
    figure, grid = panels(ax, len(measures), across, size)
    for place, (axes, measure) in enumerate(zip(grid, measures, strict=True)):
        for row, evaluation in enumerate(evaluations):
            _draw_row(axes, row, evaluation.measures[measure], f"C{row}")
        ends = {end for one in limits if one.measure == measure for end in (one.low, one.high)}
        for end in filter(math.isfinite, ends):
            axes.axvline(end, color=ink(), linestyle="--", linewidth=1)
        left, right = axes.dataLim.intervalx
        if 0 <= right - left <= 1e-9 * max(abs(left), 1):
            axes.set_xlim(left - 1, left + 1)  # Or the ticks would show rounding errors.
        axes.set_title(wrapped(measure))
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=8 if across == 1 else 5)
        axes.set_yticks(range(len(evaluations)), [wrapped(one.name) for one in evaluations])
        axes.tick_params(axis="y", length=0, labelcolor=ink(), labelleft=place % across == 0)
        axes.set_ylim(len(evaluations) - 0.5, -0.5)
    caption = "A dot is an episode. The diamond is the mean, with its 95% interval."
    if limits:
        caption += " A dashed line is a limit."
    elif evaluations[0].scenarios:
        caption = caption.replace("an episode", "a seed's mean over the scenarios")
    add_note(ax, figure, caption)
    return figure


def _draw_row(axes: Axes, row: int, values: Floats, colour: str) -> None:
    values = values[np.isfinite(values)]
    if not values.size:
        return
    # The same episode stands at the same height in every row.
    heights = row - 0.08 + np.random.default_rng(0).uniform(-0.22, 0.22, len(values))
    axes.scatter(values, heights, s=14, color=colour, alpha=0.55, linewidths=0)
    estimate = Estimate.of(values)
    axes.plot([estimate.low, estimate.high], [row + 0.28] * 2, color=ink(), linewidth=1.6)
    axes.plot(estimate.mean, row + 0.28, "D", color=ink(), markersize=4.5)
