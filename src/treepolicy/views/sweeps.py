"""A sweep's plots, with a panel for each environment and the legend under them.

`runs` has a row for each run. Its `method` has one colour in every plot, whatever the size.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from treepolicy.errors import InputError
from treepolicy.views.style import MUTED, SERIES, AxesLike, add_note, ink, panels, plot, wrapped

_PANELS_A_ROW = 3
_BAND = 0.15
_LARGEST_DOT = 22
_MARKERS = "Ds^vPX<>"
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))


def _looks(runs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """For each variant: its method's colour and marker, and a dash for its size."""
    looks = {}
    for index, (_, own) in enumerate(runs.groupby("method", sort=False)):
        turn, place = divmod(index, len(SERIES))
        method = {"color": SERIES[place], "marker": _MARKERS[(place + turn) % len(_MARKERS)]}
        for variant, dash in zip(own["variant"].unique(), itertools.cycle(_DASHES)):
            looks[variant] = method | {"linestyle": dash}
    return looks


@plot
def plot_learning_curves(
    curves: pd.DataFrame, runs: pd.DataFrame, *, ax: AxesLike = None
) -> Figure:
    """`curves` has env, variant and seed, and the columns of each run's curve.csv."""
    looks = _looks(runs)
    curves = curves.reindex(columns=curves.columns.union(["episodes", "low", "high"]))
    most_episodes = curves["episodes"].max()
    figure, each = _panels(ax, curves, "learning steps", "validation return")
    for axes, rows in each:
        for variant, points in rows.groupby("variant", sort=False):
            own = [(r["env_steps"], r["validation_return"]) for _, r in points.groupby("seed")]
            # From where every seed has a value. A run that stopped early keeps its last one.
            steps = np.unique(points["env_steps"])
            steps = steps[steps >= max(run_steps.min() for run_steps, _ in own)]
            seeds = np.array([np.interp(steps, *run) for run in own])
            colour, marker = looks[variant]["color"], "o" if len(steps) == 1 else ""
            axes.plot(steps, seeds.mean(axis=0), **looks[variant] | {"marker": marker})
            axes.fill_between(
                steps, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=_BAND, linewidth=0
            )
        axes.set_ylim(axes.get_ylim())  # The interval of a few episodes would flatten the curves.
        _draw_validations(axes, rows.dropna(subset="episodes"), looks, most_episodes)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    marks: dict[str, Artist] = {
        variant: Line2D([], [], **looks[variant] | {"marker": ""})
        for variant in curves["variant"].unique()
    }
    marks |= {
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
    _add_legend(ax, figure, each[-1][0], marks)
    return figure


def _draw_validations(
    axes: Axes, points: pd.DataFrame, looks: Mapping[str, Any], most: float
) -> None:
    shades, steps = [looks[variant]["color"] for variant in points["variant"]], points["env_steps"]
    areas = _LARGEST_DOT * points["episodes"] / most
    axes.vlines(steps, points["low"], points["high"], shades, linewidth=0.7, alpha=0.3)
    axes.scatter(steps, points["validation_return"], areas, shades, alpha=0.5, linewidths=0)


@plot
def plot_return_against_size(
    runs: pd.DataFrame,
    table: pd.DataFrame,
    size: Literal["terms", "splits"] = "terms",
    *,
    ax: AxesLike = None,
) -> Figure:
    """`table` summarises `runs`. A network has no terms, so it is a line across the panel."""
    if size not in ("terms", "splits"):
        raise InputError(f"The size is 'terms' or 'splits', not {size!r}.")
    looks, key = _looks(runs), f"n_{size}"
    table = table[table["seeds"] > 0].reindex(columns=table.columns.union([key]))
    runs = runs[runs["error"].isna()].reindex(columns=runs.columns.union([key]))
    figure, each = _panels(ax, runs, size, "test return")
    methods, marks = dict[str, Artist](), dict[str, Artist]()
    for axes, rows in each:
        means = table[table["env"] == rows["env"].iloc[0]]
        for method, seeds in rows.groupby("method", sort=False):
            look = looks[seeds["variant"].iloc[0]] | {"linestyle": "-"}
            points = means[means["method"] == method].sort_values([key, "mean"])
            if points[key].isna().all():
                methods[method] = _draw_network(axes, points.iloc[0], look["color"])
                marks["MLP: 95% interval"] = Patch(color=MUTED, alpha=2 * _BAND, linewidth=0)
                continue
            axes.scatter(seeds[key], seeds["mean_return"], 12, look["color"], alpha=0.4, lw=0)
            axes.vlines(points[key], points["mean_low"], points["mean_high"], look["color"], lw=1)
            (methods[method],) = axes.plot(points[key], points["mean"], ms=5, **look)
            marks["one seed"] = Line2D([], [], color=MUTED, marker="o", ms=3.5, ls="", alpha=0.6)
            marks["95% interval of a mean"] = Line2D([], [], color=MUTED, marker="|", ms=10, ls="")
        if "teacher_mean_return" in rows and rows["teacher_mean_return"].notna().any():
            teacher = rows["teacher_mean_return"].mean()
            methods["teacher"] = axes.axhline(teacher, color=ink(), linestyle=":", linewidth=1.2)
        _scale_sizes(axes, rows[key].dropna().tolist())
    if table["seeds"].between(2, 3).any():
        marks["(up to 3 seeds: their range)"] = Line2D([], [], linestyle="")
    _add_legend(ax, figure, each[-1][0], methods | marks)
    return figure


def _draw_network(axes: Axes, row: pd.Series, colour: str) -> Artist:
    if not math.isnan(row["mean_low"]):
        axes.axhspan(row["mean_low"], row["mean_high"], color=colour, alpha=_BAND, lw=0)
    if pd.notna(row.get("n_parameters")):
        title = f"MLP: {row['n_parameters']:,.0f} parameters"
        axes.set_title(title, loc="right", fontsize="small", fontweight="normal", color=MUTED)
    return axes.axhline(row["mean"], color=colour, linestyle="--")


@plot
def plot_aggregate(
    scores: pd.DataFrame, improvement: pd.DataFrame, runs: pd.DataFrame, *, ax: AxesLike = None
) -> Figure:
    """The interquartile mean of the normalised returns, and the probability of improvement."""
    looks, parts = _looks(runs), [frame for frame in (scores, improvement) if len(frame)]
    inches = 5.2 * len(parts), 1.4 + 0.42 * max(map(len, parts))
    figure, each = panels(ax, len(parts), len(parts), inches)
    for axes, frame in zip(each, parts, strict=True):
        if frame is scores:
            key, names = "iqm", frame["variant"]
            axes.set_title("Interquartile mean")
            axes.set_xlabel("normalised return: 0 is random, 1 the best variant")
        else:
            key, names = "probability", frame["variant"] + "\n> " + frame["over"]
            axes.set_title("Probability of improvement")
            axes.set(xlabel="that a run beats a run of the other", xlim=(-0.03, 1.03))
            axes.axvline(0.5, color=MUTED, linestyle="--", linewidth=0.8)
        rows, shades = range(len(frame)), [looks[variant]["color"] for variant in frame["variant"]]
        axes.hlines(rows, frame[f"{key}_low"], frame[f"{key}_high"], shades, lw=7, alpha=0.4)
        axes.scatter(frame[key], rows, color=shades, marker="D", zorder=3)
        axes.set_yticks(rows, ["\n".join(map(wrapped, name.splitlines())) for name in names])
        axes.set_ylim(len(frame) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0, labelcolor=ink())
        axes.grid(axis="x")
    add_note(ax, figure, "Bars are 95% stratified bootstrap intervals.")
    return figure


def _scale_sizes(axes: Axes, sizes: list[float]) -> None:
    if not sizes:
        axes.set_xticks([])
    elif max(sizes) > 30 * max(min(sizes), 1):
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # A constant rule has no terms.
        axes.set_xlim(min(sizes) / 1.5 - 0.2, 1.5 * max(sizes))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _panels(
    ax: AxesLike, frame: pd.DataFrame, x: str, y: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    envs = list(frame.groupby("env", sort=False))
    down, across = math.ceil(len(envs) / _PANELS_A_ROW), min(len(envs), _PANELS_A_ROW)
    figure, each = panels(ax, len(envs), across, (max(4.4 * across, 5.6), 3.1 * down))
    for axes, (env, _) in zip(each, envs, strict=True):
        axes.set(xlabel=x, ylabel=y)
        axes.set_title(env, loc="left")
        axes.grid(axis="y")
    return figure, [(axes, rows) for axes, (_, rows) in zip(each, envs, strict=True)]


def _add_legend(ax: AxesLike, figure: Figure, axes: Axes, entries: Mapping[str, Artist]) -> None:
    """A figure of our own grows by the legend's height, so that the panels keep theirs."""
    handles, labels = list(entries.values()), [wrapped(label, 40) for label in entries]
    if ax is not None:
        axes.legend(handles, labels)
        return
    longest = max(len(line) for label in labels for line in label.splitlines())
    across = max(1, int(figure.get_figwidth() / (0.6 + 0.07 * longest)))
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=across)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
