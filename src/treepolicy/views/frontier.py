"""Return against size, for the policies that a simplification passed through."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from treepolicy.policy import Floats, TreePolicy
from treepolicy.rollouts.statistics import mean_interval
from treepolicy.views.style import ACCENT, MUTED, WARNING, AxesLike, add_legend, panels, plot


@plot
def plot_frontier(
    points: Sequence[tuple[TreePolicy, Floats]],
    *,
    chosen: TreePolicy,
    floor: float | None,
    ax: AxesLike = None,
) -> Figure:
    """Each point is a policy with its validation returns; `floor` is the least mean allowed."""
    figure, (axes,) = panels(ax)
    points = sorted(points, key=lambda point: (point[0].n_terms, point[0].n_splits))
    terms = [policy.n_terms for policy, _ in points]
    means = [float(returns.mean()) for _, returns in points]
    lows, highs = zip(*(mean_interval(returns) for _, returns in points), strict=True)

    axes.vlines(terms, lows, highs, color=ACCENT, alpha=0.45, linewidth=2.5)
    axes.plot(terms, means, "o-", color=ACCENT, linewidth=1, label="mean, with its 95% interval")
    for (policy, _), mean, high in zip(points, means, highs, strict=True):
        label, at = str(policy.n_splits), (policy.n_terms, high)
        axes.annotate(label, at, (0, 7), textcoords="offset points", ha="center", color=MUTED)
        if policy == chosen:
            axes.plot(at[0], mean, "o", color=WARNING, label="the result", ms=11, fillstyle="none")
    if floor is not None:
        axes.axhline(floor, color=MUTED, linestyle="--", linewidth=0.8, label="the bar")

    axes.set_xscale("symlog", base=2, linthresh=2, linscale=0.5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.margins(y=0.12)
    axes.grid(axis="y")
    axes.set_title("Return against size")
    axes.set_xlabel("terms (above each point: splits)")
    axes.set_ylabel(f"return on {len(points[0][1])} validation episodes")
    add_legend(ax, axes, loc="lower center", ncols=3)
    return figure
