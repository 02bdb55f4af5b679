"""The picture in Graphviz's DOT language: each graph of the policy, and the caption."""

import textwrap
from collections.abc import Container, Iterator, Sequence
from pathlib import PurePath

import graphviz

from treepolicy.errors import InputError
from treepolicy.exporters.captions import conditions_of_use, return_phrase, size_phrase
from treepolicy.exporters.palette import INK, LINE, MUTED, PAPER, leaf_colours
from treepolicy.exporters.picture.drawing import FONT_FAMILY
from treepolicy.exporters.picture.markup import SMALL_SIZE, bold, more, small, stack, text
from treepolicy.exporters.picture.nodes import Nodes, split_limits
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.phrasing import counted
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.effects import recorded_spreads
from treepolicy.policy.names import with_unit

DEFAULT_DIGITS = 4
# Graphviz takes minutes to lay out many more.
MOST_SPLITS = 1_000

_FONT = {"fontname": FONT_FAMILY, "fontsize": "11", "fontcolor": INK}
_PAGE = {"nodesep": "0.3", "ranksep": "0.55", "pad": "0.15", "margin": "0", "labeljust": "l"}
_NODE = {"shape": "box", "style": "rounded,filled", "margin": "0.09,0.05", "height": "0.3"}
_FRAME = {"style": "rounded", "color": LINE, "penwidth": "0.6", "margin": "12"}
_GRAPHS_IN_A_ROW = 3
MAX_SIGNALS = 16

_WIDTH = 76
_LINES_OF_A_SIGNAL = 4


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
        dot.attr(label=f"<{_caption(policy, parts, digits)}>")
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


def _caption(policy: TreePolicy, parts: Sequence[Nodes], digits: int) -> str:
    """Comes after the nodes, whose labels note whether they rounded a number."""
    n_shown = sum(len(part.shown) for part in parts)
    size, env = size_phrase(policy), policy.provenance.redacted().env or ""
    env = PurePath(env).name if ".py:" in env else env  # Its folder would widen the picture.
    is_cut = n_shown < policy.n_splits
    notes = (line for note in _notes(policy, parts, digits) for line in textwrap.wrap(note, _WIDTH))
    return stack(
        small(" "),
        *_signals(policy.schema),
        bold(text(f"{env}: {size}" if env else size)),
        return_phrase(policy),
        f"<i>Cut to {n_shown} of {policy.n_splits:,} splits.</i>" if is_cut else "",
        *(small(text(line)) for line in notes),
        align="left",
    )


def _signals(schema: Schema) -> Iterator[str]:
    for signal in schema.signals[:MAX_SIGNALS]:
        name = with_unit(signal.name, signal.unit)
        first, *rest = textwrap.wrap(
            signal.expression,
            _WIDTH - min(len(name), 30),
            max_lines=_LINES_OF_A_SIGNAL,
            placeholder=" …",
        )
        if note := textwrap.shorten(signal.note, _WIDTH, placeholder=" …"):
            yield small(f"<i># {text(note)}</i>")
        yield f"{bold(text(name))} = {text(first)}"
        yield from (f"    {text(line)}" for line in rest)
    if schema.signals:
        yield more(len(schema.signals) - MAX_SIGNALS, "signal")
        yield small(" ")


def _notes(policy: TreePolicy, parts: Sequence[Nodes], digits: int) -> Iterator[str]:
    yield from conditions_of_use(policy)
    if any(
        part.is_guard(node) for part in subgraphs(policy) for node in range(part.graph.n_splits)
    ):
        yield "A box with corners is a guard: it keeps the claim that it names."
    if any(part.has_visits for part in parts):
        pale = "; a pale edge was never taken" * any(part.has_unused_edges for part in parts)
        yield f"Edge width shows the share of steps{pale}."
    has_effects = recorded_spreads(policy) is not None
    if has_effects and any(part.labels.has_sums for part in parts):
        yield "Terms are in order of effect: weight times the feature's spread there."
    if any(part.labels.has_table for part in parts):
        measure = "effect" if has_effects else "weight, since no episode is recorded"
        yield f"Each column is a sum. The darker a cell, the larger its {measure}."
    if any(part.labels.has_rounded for part in parts):
        yield f"Numbers are rounded to {counted(digits, 'significant digit')}."
    if any(feature.clamp for feature in policy.schema.features if not feature.excluded):
        yield "Features are first clamped; the rule text gives the limits."
