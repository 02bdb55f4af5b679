"""Which leaves act in the worst episodes, against the rest."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from treepolicy.errors import InputError
from treepolicy.rollouts.trace import Trace
from treepolicy.views.leaves import leaf_labels, policy_and_leaves
from treepolicy.views.style import WARNING, AxesLike, add_legend, ink, panels, plot, wrapped

MAX_LEAVES = 16


@plot
def plot_leaf_use(trace: Trace, worst: float = 0.1, *, ax: AxesLike = None) -> Figure:
    """The leaves that the worst episodes favour most come first."""
    policy, leaves = policy_and_leaves(trace, "leaf use")
    returns = trace.episodes.returns
    if not 0 < worst < 1:
        raise InputError(f"worst is a fraction of the episodes, between 0 and 1, not {worst}.")
    if len(returns) < 2:
        raise InputError("Comparing the worst episodes with the rest needs at least 2 episodes.")
    n_worst = min(max(round(worst * len(returns)), 1), len(returns) - 1)
    is_worst = np.isin(np.arange(len(returns)), returns.argsort(kind="stable")[:n_worst])
    groups = {"worst": is_worst, "other": ~is_worst}
    labels = leaf_labels(policy)
    used = [leaves[:, trace.per_step(episodes)] for episodes in groups.values()]
    shares = np.array([np.bincount(u.ravel(), minlength=len(labels)) / u.shape[1] for u in used])
    excess = shares[0] - shares[1]
    visited = np.unique(leaves)
    shown = visited[np.argsort(-np.abs(excess[visited]), kind="stable")[:MAX_LEAVES]]
    shown = shown[np.argsort(-excess[shown], kind="stable")]

    figure, (axes,) = panels(ax, size=(7.5, 1.4 + 0.42 * len(shown)))
    rows = np.arange(len(shown))
    looks = [(-0.19, WARNING), (0.19, "#aab4bf")]
    for (name, episodes), share, (shift, colour) in zip(groups.items(), shares, looks, strict=True):
        label = f"the {name} {episodes.sum()}, mean return {returns[episodes].mean():.4g}"
        bars = axes.barh(rows + shift, share[shown], height=0.36, color=colour, label=label)
        axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small", alpha=0.7)
    axes.set_yticks(rows, [wrapped(labels[leaf]) for leaf in shown])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0, labelcolor=ink())
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.margins(x=0.1)
    axes.set_xlabel(_caption(len(shown), len(visited), is_tied=bool(np.ptp(returns) == 0)))
    axes.set_title("Leaf use in the worst episodes and in the rest")
    add_legend(ax, axes, loc="lower center", ncols=2)
    return figure


def _caption(n_shown: int, n_visited: int, *, is_tied: bool) -> str:
    caption = "share of steps"
    if n_shown < n_visited:
        caption += f", for the {n_shown} of {n_visited} leaves that differ most"
    return caption + (" (every return is the same, so the groups are arbitrary)" if is_tied else "")
