"""The picture in Graphviz's DOT language: as much of each graph as has room, and the caption."""

import heapq
import textwrap
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from pathlib import PurePath

import graphviz

from treepolicy.errors import InputError
from treepolicy.exporters.captions import conditions_of_use, return_phrase, size_phrase
from treepolicy.exporters.palette import ACCENT, GUARD, INK, LINE, MUTED, PAPER, leaf_colours, tint
from treepolicy.exporters.picture import labels
from treepolicy.exporters.picture.drawing import FONT_FAMILY
from treepolicy.exporters.picture.labels import bold, cell, small, stack, text
from treepolicy.phrasing import counted
from treepolicy.policy import NO, YES, Graph, Schema, TreePolicy
from treepolicy.policy.names import with_unit
from treepolicy.policy.printing.subgraphs import DEFAULT_DIGITS, Subgraph, subgraphs

MOST_SPLITS = 1_000  # Graphviz takes minutes to lay out many more.
MAX_SIGNALS = 16

_FONT = {"fontname": FONT_FAMILY, "fontsize": "11", "fontcolor": INK}
_PAGE = {"nodesep": "0.3", "ranksep": "0.55", "pad": "0.15", "margin": "0", "labeljust": "l"}
_NODE = {"shape": "box", "style": "rounded,filled", "margin": "0.09,0.05", "height": "0.3"}
# An answer stands on its own edge, so that it cannot be taken for another's.
_EDGE = {"labelangle": "0", "labeldistance": "1.3", "arrowsize": "0.55"}
_FRAME = {"style": "rounded", "color": LINE, "penwidth": "0.6", "margin": "12"}
_FADED = {"color": tint(LINE, 0.6), "fillcolor": "white", "fontcolor": LINE}
_THINNEST_EDGE, _THICKEST_EDGE = 0.7, 5.0
_GRAPHS_IN_A_ROW = 3
_CAPTION_WIDTH, _NOTE_WIDTH, _MOST_LINES = 76, 36, 4  # The lines are a note's, or a signal's.

# What fits on a page. Cut branches all end side by side, so a cut picture is wide.
_TERMS_ON_A_PAGE, _FEWEST_SPLITS, _SPLITS_ON_A_PAGE, _SPLITS_IF_CUT = 700, 7, 31, 15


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
    limits = zip(subgraphs(policy, digits), _split_limits(policy.graphs, max_splits), strict=True)
    drawn = [_DrawnGraph(part, limit, leaf_colours(policy), lit) for part, limit in limits]
    # `yes` goes to the left, unless that would tangle the edges into shared nodes.
    are_trees = all(graph.n_parents.max() <= 1 for graph in policy.graphs)
    layout = {"rankdir": "LR" if left_to_right else "TB", "ordering": "out" if are_trees else ""}
    dot = graphviz.Digraph(
        "policy",
        graph_attr=_FONT | _PAGE | layout,
        node_attr=_FONT | _NODE | {"color": MUTED, "fillcolor": PAPER, "penwidth": "0.8"},
        edge_attr=_FONT | {"fontsize": str(labels.SMALL_SIZE)},
    )
    if len(drawn) == 1:
        drawn[0].add_to(dot)
    else:
        _add_in_rows(dot, drawn)
    if caption:
        dot.attr(label=f"<{_caption(policy, drawn, digits)}>")
    return str(dot.source)


def _split_limits(graphs: Sequence[Graph], max_splits: int | None) -> list[int]:
    """How many splits of each graph to show. The largest are cut first, and none to nothing."""
    wanted = [graph.n_splits if max_splits else _readable_splits(graph) for graph in graphs]
    most = room = max_splits or 2 * _SPLITS_ON_A_PAGE
    while most > 1 and sum(min(n, most) for n in wanted) > room:
        most -= 1
    return [min(n, most) for n in wanted]


def _readable_splits(graph: Graph) -> int:
    """How many fit on a page: fewer, the more terms they and their leaves hold."""
    fitting = _TERMS_ON_A_PAGE * graph.n_splits // max(graph.n_terms, 1)
    room = min(max(fitting, _FEWEST_SPLITS), _SPLITS_ON_A_PAGE)
    return graph.n_splits if graph.n_splits <= room else min(room, _SPLITS_IF_CUT)


class _DrawnGraph:
    """Its `splits` are drawn whole. Its `ends` are leaves, and boxes that stand for the rest."""

    def __init__(
        self, part: Subgraph, max_splits: int, colours: Sequence[str], lit: Container[str] | None
    ) -> None:
        self.part, self._graph, self._colours, self._lit = part, part.graph, colours, lit
        self._visits = Counter({0: sum(part.visits[0]) if part.visits else 0})
        for children, counts in zip(self._graph.children.tolist(), part.visits, strict=False):
            for child, count in zip(children, counts, strict=True):
                self._visits[child] += count
        self.splits = sorted(self._reached(0, max_splits))
        self.ends = sorted({0, *self._graph.children[self.splits].flat} - {*self.splits})

    def name(self, node: int) -> str:
        return str(self.part.first_node + node)

    def add_to(self, dot: graphviz.Digraph) -> None:
        for node in sorted(self.splits + self.ends):
            (lines, style), name = self._node(node), self.name(node)
            if self._lit is not None:
                style |= {"color": INK} if f"node-{name}" in self._lit else _FADED
            dot.node(name, f"<{stack(*lines)}>", id=f"node-{name}", **style)
        for split in self.splits:
            self._add_edge(dot, split, YES, "yes")
            self._add_edge(dot, split, NO, "no")

    def _reached(self, start: int, limit: int, avoided: Container[int] = ()) -> set[int]:
        """Up to `limit` splits joined to `start`: the most visited, or else the nearest to it."""
        found, frontier = set[int](), [(0, 0, start)]
        while frontier and len(found) < limit:
            _, depth, node = heapq.heappop(frontier)
            if node < self._graph.n_splits and node not in found and node not in avoided:
                found.add(node)
                for child in self._graph.children[node].tolist():
                    heapq.heappush(frontier, (-self._visits[child], depth + 1, child))
        return found

    def _node(self, node: int) -> tuple[list[str], dict[str, str]]:
        """The lines of its label, and its style."""
        part, leaf = self.part, node - self._graph.n_splits
        if node in self.splits:
            guard = {"color": GUARD, "penwidth": "1.4", "style": "filled"}
            lines = [*self._note(node), labels.question_label(part, node)]
            return lines, guard if part.is_guard(node) else {}
        if leaf < 0:
            hidden = counted(
                len(self._reached(node, self._graph.n_splits, self.splits)), "more split"
            )
            return [f"<i>{hidden}</i>", self._share(node)], {"style": "rounded,dashed"}
        colour = self._colours[number := part.first_leaf + leaf]
        fill = tint(colour, 0.08) if self._graph.leaves.n_terms else tint(colour)
        style = {"color": colour, "fillcolor": fill, "penwidth": "1.4", "class": f"leaf-{number}"}
        return [*self._note(node), labels.leaf_label(part, leaf), self._share(node)], style

    def _note(self, node: int) -> list[str]:
        """The first lines of a node's note, unless all the nodes that lead to it have said it."""
        notes = self.part.policy.notes
        parents = (self._graph.children == node).any(axis=1).nonzero()[0].tolist()
        if not (note := notes.get(node)) or {notes.get(parent) for parent in parents} == {note}:
            return []
        lines = [part for line in note.splitlines() for part in textwrap.wrap(line, _NOTE_WIDTH)]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"{lines[_MOST_LINES - 1]} …"]
        return [small(f"<i>{text(line)}</i>") for line in lines]

    def _share(self, node: int) -> str:
        if not self.part.visits:
            return ""
        share = self._visits[node] / self._visits[0]
        percent = "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        return small(text(f"{percent} of steps" if share else "not visited"))

    def _add_edge(self, dot: graphviz.Digraph, split: int, side: int, answer: str) -> None:
        name, width, colour = f"edge-{self.name(split)}-{answer}", 1.2, LINE
        if self._lit is not None:
            width, colour = (3.0, ACCENT) if name in self._lit else (1.0, _FADED["color"])
        elif self.part.visits:
            share = self.part.visits[split][side] / self._visits[0]
            width = _THINNEST_EDGE + share * (_THICKEST_EDGE - _THINNEST_EDGE)
            colour = LINE if share else tint(LINE, 0.5)
        style = {"style": "solid" if side == YES else "dashed", "penwidth": f"{width:.2f}", **_EDGE}
        label = labels.table([cell(answer, bgcolor="white")], padding=0)  # It hides its line.
        tail, head = self.name(split), self.name(self._graph.children[split, side])
        dot.edge(tail, head, taillabel=f"<{label}>", id=name, color=colour, **style)


def _add_in_rows(dot: graphviz.Digraph, drawn: list[_DrawnGraph]) -> None:
    """Each head's graph stands in a frame, under the head's name."""
    spacer = {"style": "invis", "margin": "10", "label": ""}  # Its margin keeps the frames apart.
    with dot.subgraph(name="cluster_heads", graph_attr=spacer) as around:
        for one in drawn:
            style = _FRAME | {
                "label": f'<<font point-size="13">{bold(text(one.part.title))}</font>>'
            }
            with around.subgraph(name=f"cluster_{one.name(0)}", graph_attr=style) as frame:
                one.add_to(frame)
    for upper, lower in zip(drawn, drawn[_GRAPHS_IN_A_ROW:], strict=False):
        for end in upper.ends:
            dot.edge(upper.name(end), lower.name(0), style="invis", minlen="2")


def _caption(policy: TreePolicy, drawn: Sequence[_DrawnGraph], digits: int) -> str:
    """Comes after the nodes, which note whether they rounded a number."""
    n_shown = sum(len(one.splits) for one in drawn)
    size, env = size_phrase(policy), policy.provenance.redacted().env or ""
    env = PurePath(env).name if ".py:" in env else env  # Its folder would widen the picture.
    notes = [*conditions_of_use(policy), *_key(policy, drawn, digits)]
    return stack(
        small(" "),
        *_signals(policy.schema),
        bold(text(f"{env}: {size}" if env else size)),
        return_phrase(policy),
        f"<i>Cut to {n_shown} of {policy.n_splits:,} splits.</i>" * (n_shown < policy.n_splits),
        *(small(text(line)) for note in notes for line in textwrap.wrap(note, _CAPTION_WIDTH)),
        align="left",
    )


def _signals(schema: Schema) -> Iterator[str]:
    signals = [signal for signal in schema.signals if signal.needs_defining]
    for signal in signals[:MAX_SIGNALS]:
        name = with_unit(signal.name, signal.unit)
        width = _CAPTION_WIDTH - min(len(name), 30)
        lines = textwrap.wrap(signal.expression, width, max_lines=_MOST_LINES, placeholder=" …")
        if note := textwrap.shorten(signal.note, _CAPTION_WIDTH, placeholder=" …"):
            yield small(f"<i># {text(note)}</i>")
        yield f"{bold(text(name))} = {text(lines[0])}"
        yield from (f"    {text(line)}" for line in lines[1:])
    if signals:
        yield from (labels.more(signals, MAX_SIGNALS, "signal"), small(" "))


def _key(policy: TreePolicy, drawn: Sequence[_DrawnGraph], digits: int) -> Iterator[str]:
    """Explains what the picture uses, and no more."""
    splits = [(one.part, split) for one in drawn for split in one.splits]
    ends = ((one.part, end - one.part.graph.n_splits) for one in drawn for end in one.ends)
    leaves = [part.answers(leaf) for part, leaf in ends if leaf >= 0]
    sums = [part.graph.splits[split][0] for part, split in splits]
    sums += [answer.terms for answers in leaves for answer in answers]
    has_effects = drawn[0].part.spreads is not None
    if any(part.is_guard(split) for part, split in splits):
        yield "A box with corners is a guard: it keeps the claim that it names."
    if visits := [part.visits[split] for part, split in splits if part.visits]:
        pale = "; a pale edge was never taken" * any(0 in counts for counts in visits)
        yield f"Edge width shows the share of steps{pale}."
    if has_effects and any(len(terms) > 1 for terms in sums):
        yield "Terms are in order of effect: weight times the feature's spread there."
    if any(map(labels.is_table, leaves)):
        measure = "effect" if has_effects else "weight, since no episode is recorded"
        yield f"Each column is a sum. The darker a cell, the larger its {measure}."
    if any(one.part.has_rounded for one in drawn):
        yield f"Numbers are rounded to {counted(digits, 'significant digit')}."
    if any(feature.clamp for feature in policy.schema.features if not feature.excluded):
        yield "Features are first clamped; the rule text gives the limits."
