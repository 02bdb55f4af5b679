"""The leaves as plots and pages show them: their labels and their colours."""

from collections import Counter

from treepolicy.errors import UnsupportedError
from treepolicy.evaluation.trace import Trace
from treepolicy.exporters import palette
from treepolicy.graph import Ints, TreePolicy

_SHADES = (0.0, -0.4, 0.45, -0.65, 0.65)  # Above zero towards white, below towards black.


def policy_and_leaves(trace: Trace, plot: str) -> tuple[TreePolicy, Ints]:
    """The policy and its leaf at each step, or a refusal to draw `plot`."""
    if trace.policy is None or trace.leaves is None:
        raise UnsupportedError(
            f"Only a TreePolicy has leaves, so only its evaluation can plot {plot}."
        )
    return trace.policy, trace.leaves


def leaf_labels(policy: TreePolicy) -> list[str]:
    leaves = policy.graph.leaves
    names = (leaves.action_name(leaf, policy.schema.actions) for leaf in range(len(leaves)))
    return [f"leaf {leaf}: {name}" if name else f"leaf {leaf}" for leaf, name in enumerate(names)]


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
