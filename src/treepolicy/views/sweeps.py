"""A sweep's plots, with a panel for each environment and the legend under them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from treepolicy.views.style import INK, MUTED, SERIES, new_figure, styled, wrapped

_PANELS_A_ROW = 3
_BAND = 0.15
_LARGEST_DOT = 22

Colours = Mapping[str, str]


def variant_colours(variants: Sequence[str]) -> Colours:
    """Give this to each plot, so that a variant has one colour in all of them."""
    return dict(zip(dict.fromkeys(variants), itertools.cycle(SERIES)))


@styled()
def plot_learning_curves(curves: pd.DataFrame, colours: Colours) -> Figure:
    """`curves` has env, variant and seed, and the columns of each run's curve.csv."""
    figure = new_figure()
    curves = curves.reindex(columns=curves.columns.union(["episodes", "low", "high"]))
    most_episodes = curves["episodes"].max()
    for axes, rows in _panels(figure, curves, "learning steps", "validation return"):
        for variant, points in rows.groupby("variant", sort=False):
            runs = [(r["env_steps"], r["validation_return"]) for _, r in points.groupby("seed")]
            # From where every seed has a value. A run that stopped early keeps its last one.
            steps = np.unique(points["env_steps"])
            steps = steps[steps >= max(run_steps.min() for run_steps, _ in runs)]
            seeds = np.array([np.interp(steps, *run) for run in runs])
            colour, marker = colours[variant], "o" if len(steps) == 1 else ""
            axes.plot(steps, seeds.mean(axis=0), color=colour, marker=marker)
            axes.fill_between(
                steps, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=_BAND, linewidth=0
            )
        axes.set_ylim(axes.get_ylim())  # The interval of a few episodes would flatten the curves.
        _draw_validations(axes, rows.dropna(subset="episodes"), colours, most_episodes)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    marks: dict[str, Artist] = {
        "mean of the seeds": Line2D([], [], color=MUTED),
        "lowest to highest seed": Patch(color=MUTED, alpha=2 * _BAND, linewidth=0),
    }
    if pd.notna(most_episodes):
        counts = dict.fromkeys(f"{n:.0f}" for n in (curves["episodes"].min(), most_episodes))
        area = f"by size: {' to '.join(counts)} episodes"
        marks[area] = Line2D([], [], color=MUTED, marker="o", ms=4, ls="", alpha=0.6)
        marks["95% interval of those"] = Line2D(
            [], [], color=MUTED, marker="|", ms=10, ls="", alpha=0.6
        )
    _add_legend(figure, curves, colours, marks)
    return figure


def _draw_validations(axes: Axes, points: pd.DataFrame, colours: Colours, most: float) -> None:
    shades, steps = [colours[variant] for variant in points["variant"]], points["env_steps"]
    areas = _LARGEST_DOT * points["episodes"] / most
    axes.vlines(steps, points["low"], points["high"], shades, linewidth=0.7, alpha=0.3)
    axes.scatter(steps, points["validation_return"], areas, shades, alpha=0.5, linewidths=0)


@styled()
def plot_return_against_size(runs: pd.DataFrame, table: pd.DataFrame, colours: Colours) -> Figure:
    """`table` summarises `runs`. A network has no terms, so it is a line across the panel."""
    figure, marks = new_figure(), dict[str, Artist]()
    summaries = {(row["env"], row["variant"]): row for row in table.to_dict("records")}
    for axes, rows in _panels(figure, runs, "terms", "test return"):
        networks = []
        for variant, seeds in rows.groupby("variant", sort=False):
            row, colour = summaries[seeds["env"].iloc[0], variant], colours[variant]
            if pd.isna(row.get("n_terms")):
                axes.axhline(row["mean"], color=colour, linestyle="--")
                if not math.isnan(row["mean_low"]):
                    axes.axhspan(row["mean_low"], row["mean_high"], color=colour, alpha=_BAND, lw=0)
                networks.append(row.get("n_parameters"))
                continue
            axes.scatter(seeds["n_terms"], seeds["mean_return"], 14, colour, alpha=0.45, lw=0)
            axes.vlines(row["n_terms"], row["mean_low"], row["mean_high"], color=colour)
            axes.scatter(row["n_terms"], row["mean"], color=colour, marker="D")
            marks["one seed"] = Line2D([], [], color=MUTED, marker="o", ms=3.5, ls="", alpha=0.6)
            marks["mean, 95% interval"] = Line2D([], [], color=MUTED, marker="D", ms=5)
        if networks:
            marks["MLP: mean"] = Line2D([], [], color=MUTED, linestyle="--")
            marks["MLP: 95% interval"] = Patch(color=MUTED, alpha=2 * _BAND, linewidth=0)
        if sizes := sorted({f"{n:,.0f}" for n in networks if pd.notna(n)}):
            size = f"MLP: {' or '.join(sizes)} parameters"
            axes.set_title(size, loc="right", fontsize=8, fontweight="normal", color=MUTED)
        _scale_terms(axes, rows["n_terms"].dropna().tolist() if "n_terms" in rows else [])
    if table["seeds"].between(2, 3).any():
        marks["(up to 3 seeds: their range)"] = Line2D([], [], linestyle="")
    _add_legend(figure, runs, colours, marks)
    return figure


@styled()
def plot_aggregate(scores: pd.DataFrame, improvement: pd.DataFrame, colours: Colours) -> Figure:
    """The interquartile mean of the normalised returns, and the probability of improvement."""
    parts = [frame for frame in (scores, improvement) if len(frame)]
    figure = new_figure(5.2 * len(parts), 1.4 + 0.42 * max(map(len, parts)))
    for axes, frame in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        if frame is scores:
            key, names = "iqm", frame["variant"]
            axes.set_title("Interquartile mean")
            axes.set_xlabel("normalised return: 0 is random, 1 the best variant")
        else:
            key, names = "probability", frame["variant"] + "\n> " + frame["over"]
            axes.set_title("Probability of improvement")
            axes.set(xlabel="that a run beats a run of the other", xlim=(-0.03, 1.03))
            axes.axvline(0.5, color=MUTED, linestyle="--", linewidth=0.8)
        rows, shades = range(len(frame)), [colours[variant] for variant in frame["variant"]]
        axes.hlines(rows, frame[f"{key}_low"], frame[f"{key}_high"], shades, lw=7, alpha=0.4)
        axes.scatter(frame[key], rows, color=shades, marker="D", zorder=3)
        axes.set_yticks(rows, ["\n".join(map(wrapped, name.splitlines())) for name in names])
        axes.set_ylim(len(frame) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0, labelcolor=INK)
        axes.grid(axis="x")
    figure.supxlabel("Bars are 95% stratified bootstrap intervals.", color=MUTED, fontsize=8.5)
    return figure


def _scale_terms(axes: Axes, terms: list[float]) -> None:
    if not terms:
        axes.set_xticks([])
    elif max(terms) > 30 * max(min(terms), 1):
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # A constant rule has no terms.
        axes.set_xlim(min(terms) / 1.5 - 0.2, 1.5 * max(terms))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _panels(
    figure: Figure, frame: pd.DataFrame, x: str, y: str
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    count = frame["env"].nunique()
    down, across = math.ceil(count / _PANELS_A_ROW), min(count, _PANELS_A_ROW)
    figure.set_size_inches(max(4.4 * across, 5.6), 3.1 * down)
    for index, (env, rows) in enumerate(frame.groupby("env", sort=False), 1):
        axes = figure.add_subplot(down, across, index, xlabel=x, ylabel=y)
        axes.set_title(env, loc="left")
        axes.grid(axis="y")
        yield axes, rows


def _add_legend(
    figure: Figure, frame: pd.DataFrame, colours: Colours, marks: Mapping[str, Artist]
) -> None:
    """The figure grows by the legend's height, so that the panels keep theirs."""
    variants = frame["variant"].unique()
    labels = [*(wrapped(variant, 40) for variant in variants), *marks]
    handles = [*(Patch(color=colours[variant]) for variant in variants), *marks.values()]
    longest = max(len(line) for label in labels for line in label.splitlines())
    across = max(1, int(figure.get_figwidth() / (0.6 + 0.07 * longest)))
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=across)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
