"""The leaves as plots and pages show them: numbered through all graphs, with labels and colours."""

from collections import Counter

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.exporters import palette
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.trace import Trace, leaves_reached

_SHADES = (0.0, -0.4, 0.45, -0.65, 0.65)  # Above zero towards white, below towards black.


def policy_and_leaves(trace: Trace, plot: str) -> tuple[TreePolicy, Ints]:
    """The policy and its `leaves_at` the steps, or a refusal to draw `plot`."""
    if trace.policy is None:
        raise UnsupportedError(
            f"Only a TreePolicy has leaves, so only its evaluation can plot {plot}."
        )
    return trace.policy, leaves_at(trace.policy, trace.x)


def leaves_at(policy: TreePolicy, x: Floats) -> Ints:
    """The leaf that each row reaches in each graph, as (graphs, rows)."""
    return np.array([part.first_leaf + leaves_reached(part.graph, x) for part in subgraphs(policy)])


def leaf_labels(policy: TreePolicy) -> list[str]:
    labels = []
    for part in subgraphs(policy):
        for leaf in range(part.graph.n_leaves):
            name = ", ".join(part.choices(leaf)) or part.title
            labels.append(f"leaf {part.first_leaf + leaf}{': ' if name else ''}{name}")
    return labels


def leaf_shades(policy: TreePolicy) -> list[str]:
    """The picture's colours. Leaves that share one, having the same action, differ in shade."""
    seen: Counter[str] = Counter()
    shades = []
    for colour in palette.leaf_colours(policy):
        shade = _SHADES[seen[colour] % len(_SHADES)]
        seen[colour] += 1
        darker = "#" + bytes(round(c * (1 - abs(shade))) for c in bytes.fromhex(colour[1:])).hex()
        shades.append(palette.tint(colour, 1 - shade) if shade > 0 else darker)
    return shades
