"""A sweep's plots, with a panel for each environment and the legend under them.

`runs` has a row for each run. Its `method` has one colour in every plot, whatever the size.
"""

import itertools
import math
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from treepolicy.errors import InputError
from treepolicy.exporters.palette import MUTED
from treepolicy.views import style
from treepolicy.views.style import SERIES, AxesLike

_PANELS_A_ROW = 3
_BAND = 0.15
_LARGEST_DOT = 22
_MARKERS = "Ds^vPX<>"
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
# For legends.
_BAND_MARK = Patch(color=MUTED, alpha=2 * _BAND, linewidth=0)
_DOT_MARK = Line2D([], [], color=MUTED, marker="o", markersize=4, linestyle="", alpha=0.6)
_BAR_MARK = Line2D([], [], color=MUTED, marker="|", markersize=10, linestyle="")


def _looks(runs: pd.DataFrame) -> dict[str, Any]:
    """For each variant: its method's colour and marker, and a dash for its size."""
    looks = {}
    for index, (_, own) in enumerate(runs.groupby("method", sort=False)):
        turn, place = divmod(index, len(SERIES))
        method = {"color": SERIES[place], "marker": _MARKERS[(place + turn) % len(_MARKERS)]}
        for variant, dash in zip(own["variant"].unique(), itertools.cycle(_DASHES)):
            looks[variant] = method | {"linestyle": dash}
    return looks


@style.plot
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
            axes.fill_between(steps, seeds.min(0), seeds.max(0), color=colour, alpha=_BAND, lw=0)
        axes.set_ylim(axes.get_ylim())  # The interval of a few episodes would flatten the curves.
        points = rows.dropna(subset="episodes")
        shades, at = [looks[variant]["color"] for variant in points["variant"]], points["env_steps"]
        areas = _LARGEST_DOT * points["episodes"] / most_episodes
        axes.vlines(at, points["low"], points["high"], shades, linewidth=0.7, alpha=0.3)
        axes.scatter(at, points["validation_return"], areas, shades, alpha=0.5, linewidths=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    marks: dict[str, Artist] = {
        variant: Line2D([], [], **looks[variant] | {"marker": ""})
        for variant in curves["variant"].unique()
    }
    marks["mean of the seeds"] = Line2D([], [], color=MUTED)
    marks["lowest to highest seed"] = _BAND_MARK
    if pd.notna(most_episodes):
        counts = dict.fromkeys(f"{n:.0f}" for n in (curves["episodes"].min(), most_episodes))
        marks[f"by size: {' to '.join(counts)} episodes"] = _DOT_MARK
        marks["95% interval of those"] = _BAR_MARK
    style.add_legend(ax, each[-1][0], marks)
    return figure


@style.plot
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
                marks["MLP: 95% interval"] = _BAND_MARK
                continue
            axes.scatter(seeds[key], seeds["mean_return"], 12, look["color"], alpha=0.4, lw=0)
            axes.vlines(points[key], points["mean_low"], points["mean_high"], look["color"], lw=1)
            (methods[method],) = axes.plot(points[key], points["mean"], ms=5, **look)
            marks |= {"one seed": _DOT_MARK, "95% interval of a mean": _BAR_MARK}
        if "teacher_mean_return" in rows and rows["teacher_mean_return"].notna().any():
            teacher = rows["teacher_mean_return"].mean()
            methods["teacher"] = axes.axhline(
                teacher, color=style.ink(), linestyle=":", linewidth=1.2
            )
        style.scale_sizes(axes, rows[key].dropna().tolist())
    if table["seeds"].between(2, 3).any():
        marks["(up to 3 seeds: their range)"] = Line2D([], [], linestyle="")
    style.add_legend(ax, each[-1][0], methods | marks)
    return figure


def _draw_network(axes: Axes, row: pd.Series, colour: str) -> Artist:
    if not math.isnan(row["mean_low"]):
        axes.axhspan(row["mean_low"], row["mean_high"], color=colour, alpha=_BAND, lw=0)
    if pd.notna(row.get("n_parameters")):
        title = f"MLP: {row['n_parameters']:,.0f} parameters"
        axes.set_title(title, loc="right", fontsize="small", fontweight="normal", color=MUTED)
    return axes.axhline(row["mean"], color=colour, linestyle="--")


@style.plot
def plot_aggregate(
    scores: pd.DataFrame, improvement: pd.DataFrame, runs: pd.DataFrame, *, ax: AxesLike = None
) -> Figure:
    """The interquartile mean of the normalised returns, and the probability of improvement."""
    looks, parts = _looks(runs), [frame for frame in (scores, improvement) if len(frame)]
    inches = 5.2 * len(parts), 1.4 + 0.42 * max(map(len, parts))
    figure, each = style.panels(ax, len(parts), len(parts), inches)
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
        style.name_rows(axes, ["\n".join(map(style.wrapped, n.splitlines())) for n in names])
    style.add_note(ax, figure, "Bars are 95% stratified bootstrap intervals.")
    return figure


def _panels(
    ax: AxesLike, frame: pd.DataFrame, x: str, y: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    envs = list(frame.groupby("env", sort=False))
    down, across = math.ceil(len(envs) / _PANELS_A_ROW), min(len(envs), _PANELS_A_ROW)
    figure, each = style.panels(ax, len(envs), across, (max(4.4 * across, 5.6), 3.1 * down))
    for axes, (env, _) in zip(each, envs, strict=True):
        axes.set(xlabel=x, ylabel=y)
        axes.set_title(env, loc="left")
        axes.grid(axis="y")
    return figure, [(axes, rows) for axes, (_, rows) in zip(each, envs, strict=True)]
