"""The picture in Graphviz's DOT language: each graph of the policy, and the caption."""

from collections.abc import Container

import graphviz

from treepolicy.errors import InputError
from treepolicy.exporters.palette import INK, LINE, MUTED, PAPER, leaf_colours
from treepolicy.exporters.picture.caption import write_caption
from treepolicy.exporters.picture.drawing import FONT_FAMILY
from treepolicy.exporters.picture.markup import SMALL_SIZE, bold, text
from treepolicy.exporters.picture.nodes import Nodes
from treepolicy.exporters.picture.truncation import split_limits
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.policy import TreePolicy

DEFAULT_DIGITS = 4
# Graphviz takes minutes to lay out many more.
MOST_SPLITS = 1_000

_FONT = {"fontname": FONT_FAMILY, "fontsize": "11", "fontcolor": INK}
_PAGE = {"nodesep": "0.3", "ranksep": "0.55", "pad": "0.15", "margin": "0", "labeljust": "l"}
_NODE = {"shape": "box", "style": "rounded,filled", "margin": "0.09,0.05", "height": "0.3"}
_FRAME = {"style": "rounded", "color": LINE, "penwidth": "0.6", "margin": "12"}
_GRAPHS_IN_A_ROW = 3


def to_dot(
    policy: TreePolicy,
    *,
    digits: int = DEFAULT_DIGITS,
    max_splits: int | None = None,
    caption: bool = True,
    left_to_right: bool = False,
    lit: Container[str] | None = None,
) -> str:
    """Numbers have `digits` significant digits, and the picture is cut to `max_splits`.

    With `lit`, the nodes and edges with those ids stand out, and the others fade.
    """
    if max_splits is not None and not 1 <= max_splits <= MOST_SPLITS:
        raise InputError(f"A picture shows 1 to {MOST_SPLITS:,} splits, not {max_splits:,}.")
    result, colours = policy.provenance.result, leaf_colours(policy)
    parts = [
        Nodes(part, colours, result.visits if result else None, digits, limit, lit)
        for part, limit in zip(
            subgraphs(policy), split_limits(policy.graphs, max_splits), strict=True
        )
    ]
    # `yes` goes to the left, unless that would tangle the edges into shared nodes.
    are_trees = all(graph.n_parents.max() <= 1 for graph in policy.graphs)
    layout = {"rankdir": "LR" if left_to_right else "TB", "ordering": "out" if are_trees else ""}
    dot = graphviz.Digraph(
        "policy",
        graph_attr=_FONT | _PAGE | layout,
        node_attr=_FONT | _NODE | {"color": MUTED, "fillcolor": PAPER, "penwidth": "0.8"},
        edge_attr=_FONT | {"color": LINE, "fontsize": str(SMALL_SIZE)},
    )
    if len(parts) == 1:
        parts[0].add_to(dot)
    else:
        _add_in_rows(dot, parts)
    if caption:
        dot.attr(label=f"<{write_caption(policy, parts, digits)}>")
    return str(dot.source)


def _add_in_rows(dot: graphviz.Digraph, parts: list[Nodes]) -> None:
    """Each head's graph stands in a frame, under the head's name."""
    # Its margin keeps the frames apart.
    around = graphviz.Digraph(
        "cluster_heads", graph_attr={"style": "invis", "margin": "10", "label": ""}
    )
    for part in parts:
        heading = f'<<font point-size="13">{bold(text(part.title))}</font>>'
        frame = graphviz.Digraph(f"cluster_{part.root}", graph_attr=_FRAME | {"label": heading})
        part.add_to(frame)
        around.subgraph(frame)
    dot.subgraph(around)
    for upper, lower in zip(parts, parts[_GRAPHS_IN_A_ROW:], strict=False):
        for end in upper.ends:
            dot.edge(end, lower.root, style="invis", minlen="2")
