"""A sweep's plots, with a panel for each environment."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from treepolicy.views.style import SERIES, new_figure, styled

_PANELS_A_ROW = 3


@styled()
def plot_learning_curves(curves: pd.DataFrame) -> Figure:
    """`curves` has env, variant, seed, env_steps and validation_return. Bands span the seeds."""
    figure = new_figure()
    for axes, variants in _panels(figure, curves, "environment steps", "validation return"):
        for colour, variant, points in variants:
            steps = np.unique(points["env_steps"])
            # A run that stopped early, having solved its task, keeps its last value.
            runs = [(r["env_steps"], r["validation_return"]) for _, r in points.groupby("seed")]
            seeds = np.array([np.interp(steps, *run) for run in runs])
            axes.plot(steps, seeds.mean(axis=0), color=colour, label=variant)
            axes.fill_between(
                steps, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.15, linewidth=0
            )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


@styled()
def plot_return_against_size(runs: pd.DataFrame) -> Figure:
    """A dot for each seed and a diamond for their mean. An MLP has no terms: it is a line."""
    figure = new_figure()
    for axes, variants in _panels(figure, runs, "terms", "test return"):
        for colour, variant, seeds in variants:
            returns = seeds["mean_return"]
            if "n_terms" not in seeds or seeds["n_terms"].isna().all():
                axes.axhline(returns.mean(), color=colour, linestyle="--", label=variant)
                continue
            terms = seeds["n_terms"].clip(lower=1)
            axes.scatter(terms, returns, color=colour, s=14, alpha=0.45, linewidths=0)
            axes.scatter(terms.mean(), returns.mean(), color=colour, marker="D", label=variant)
        low, high = axes.get_xlim()
        if low > 0 and high > 30 * low:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


def _panels(
    figure: Figure, frame: pd.DataFrame, x: str, y: str
) -> Iterator[tuple[Axes, list[tuple[str, str, pd.DataFrame]]]]:
    count = frame["env"].nunique()
    down, across = math.ceil(count / _PANELS_A_ROW), min(count, _PANELS_A_ROW)
    figure.set_size_inches(5.2 * across, 3.6 * down)
    colours = {name: SERIES[i % len(SERIES)] for i, name in enumerate(frame["variant"].unique())}
    for index, (env, rows) in enumerate(frame.groupby("env", sort=False), 1):
        axes = figure.add_subplot(down, across, index, xlabel=x, ylabel=y)
        axes.set_title(env, loc="left")
        axes.grid(axis="y")
        variants = rows.groupby("variant", sort=False)
        yield axes, [(colours[name], name, part) for name, part in variants]
        axes.legend(frameon=True)  # Unframed, its marks would pass for data.
