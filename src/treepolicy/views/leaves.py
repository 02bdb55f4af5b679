"""The leaves as plots and pages show them: numbered through all graphs, with labels and colours."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from treepolicy.errors import UnsupportedError
from treepolicy.exporters import palette
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.trace import Trace
from treepolicy.views.features import is_faulty
from treepolicy.views.style import AxesLike, add_legend, wrapped

MAX_LEGEND = 12

_SHADES = (0.0, -0.4, 0.45, -0.65, 0.65)  # Above zero towards white, below towards black.


def policy_and_leaves(trace: Trace, plot: str) -> tuple[TreePolicy, Ints]:
    """The policy and its `leaves_at` the steps, or a refusal to draw `plot`.

    A faulty step reaches no leaf. It has the number after the last, which stands for the fallback.
    """
    if (policy := trace.policy) is None:
        raise UnsupportedError(
            f"Only a TreePolicy has leaves, so only its evaluation can plot {plot}."
        )
    fallback = sum(graph.n_leaves for graph in policy.graphs)
    return policy, np.where(is_faulty(trace), fallback, leaves_at(policy, trace.x))


def leaves_at(policy: TreePolicy, x: Floats) -> Ints:
    """The leaf that each row reaches in each graph, as (graphs, rows)."""
    return np.array([part.first_leaf + part.graph.route(x) for part in subgraphs(policy)])


def leaf_labels(policy: TreePolicy) -> list[str]:
    labels = []
    for part in subgraphs(policy):
        for leaf in range(part.graph.n_leaves):
            name = ", ".join(part.choices(leaf)) or part.title
            labels.append(f"leaf {part.first_leaf + leaf}{': ' if name else ''}{name}")
    return [*labels, "fallback"]


def leaf_shades(policy: TreePolicy) -> list[str]:
    """The picture's colours. Leaves that share one, having the same action, differ in shade."""
    seen: Counter[str] = Counter()
    shades = []
    for colour in palette.leaf_colours(policy):
        shade = _SHADES[seen[colour] % len(_SHADES)]
        seen[colour] += 1
        darker = "#" + bytes(round(c * (1 - abs(shade))) for c in bytes.fromhex(colour[1:])).hex()
        shades.append(palette.tint(colour, 1 - shade) if shade > 0 else darker)
    return [*shades, palette.GUARD]


def add_colour_legend(
    ax: AxesLike, axes: Axes, groups: Ints, labels: list[str], colours: list[str]
) -> None:
    """Name the commonest of `groups`, which are leaves or choices."""
    present, counts = np.unique(groups.astype(np.int64), return_counts=True)
    shown = sorted(present[np.argsort(-counts, kind="stable")[:MAX_LEGEND]])
    add_legend(
        ax,
        axes,
        [Patch(color=colours[group]) for group in shown],
        [wrapped(labels[group]) for group in shown],
        title=f"{len(shown)} most used of {len(present)}" if len(shown) < len(present) else None,
        loc="right center",
    )
