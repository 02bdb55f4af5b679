"""The colours of actions and leaves, the same in every picture, page and plot."""

import colorsys
from collections.abc import Iterable

from treepolicy.policy import TreePolicy

INK = "#1f2933"
MUTED = "#616e7c"
LINE = "#9aa5b1"
PAPER = "#f5f7fa"
ACCENT = "#2563a8"
GUARD = "#c8452d"
POSITIVE, NEGATIVE = "#2f7fc1", "#e08a1e"

# Okabe and Ito's colours and Paul Tol's, which colour-blind readers can tell apart. A second blue
# or orange comes late, since as a pale background it looks like the first.
_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#332288", "#999933", "#d55e00",
    "#f0e442", "#882255", "#56b4e9", "#44aa99", "#aa4499",
)  # fmt: skip
_GOLDEN_RATIO = 0.618033988749895


def colour(index: int) -> str:
    """The colour of action number `index`, or of that leaf where actions are continuous."""
    if index < len(_COLOURS):
        return _COLOURS[index]
    # No palette keeps this many apart for every reader, so a colour never stands without a name.
    return _as_hex(*colorsys.hls_to_rgb(index * _GOLDEN_RATIO % 1, 0.35 + index % 3 / 10, 0.6))


def leaf_colours(policy: TreePolicy) -> list[str]:
    """For each leaf, through all the graphs. Leaves that choose alike have the same colour."""
    indices: list[int] = []
    for graph in policy.graphs:
        listed, first = graph.leaves.preferences, max(indices, default=-1) + 1
        own: Iterable[int] = range(graph.n_leaves)
        if policy.schema.masked:
            own = map(sorted(set(listed)).index, listed)
        elif all(listed):
            own = (choices[0] for choices in listed)
        indices += [first + index for index in own]
    return list(map(colour, indices))


def tint(hex_colour: str, strength: float = 0.25, towards: float = 1) -> str:
    """The colour mixed with a grey from 0 to 1: by default white, as a background for dark text."""
    channels = bytes.fromhex(hex_colour.removeprefix("#"))
    return _as_hex(*(towards + strength * (channel / 255 - towards) for channel in channels))


def _as_hex(*channels: float) -> str:
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
