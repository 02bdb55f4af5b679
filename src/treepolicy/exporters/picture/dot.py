"""The picture in Graphviz's DOT language: nodes, edges and the caption."""

import textwrap

import graphviz

from treepolicy.errors import InputError
from treepolicy.exporters.captions import return_phrase, size_phrase
from treepolicy.exporters.palette import INK, LINE, MUTED, PAPER, leaf_colours, tint
from treepolicy.exporters.picture.fonts import FONT_FAMILY
from treepolicy.exporters.picture.labels import Labels
from treepolicy.exporters.picture.markup import SMALL_SIZE, bold, small, stack, text
from treepolicy.exporters.picture.truncation import count_hidden, readable_splits, splits_to_show
from treepolicy.graph import NO, YES, TreePolicy
from treepolicy.phrasing import counted

DEFAULT_DIGITS = 4
# Graphviz takes minutes to lay out many more.
MOST_SPLITS = 1_000

_FONT = {"fontname": FONT_FAMILY, "fontsize": "11", "fontcolor": INK}
_PAGE = {"nodesep": "0.22", "ranksep": "0.26", "pad": "0.15", "margin": "0", "labeljust": "l"}
_NODE = {"shape": "box", "style": "rounded,filled", "margin": "0.09,0.05", "height": "0.3"}
_NOTE_WIDTH, _NOTE_LINES = 36, 4
_THINNEST_EDGE, _THICKEST_EDGE = 0.7, 5.0


def to_dot(
    policy: TreePolicy, *, digits: int = DEFAULT_DIGITS, max_splits: int | None = None
) -> str:
    """Numbers have `digits` significant digits, and the picture is cut to `max_splits`."""
    if max_splits is None:
        max_splits = readable_splits(policy.graph)
    if not 1 <= max_splits <= MOST_SPLITS:
        raise InputError(f"A picture shows 1 to {MOST_SPLITS:,} splits, not {max_splits:,}.")
    return _Picture(policy, digits, max_splits).source()


class _Picture:
    def __init__(self, policy: TreePolicy, digits: int, max_splits: int) -> None:
        self._policy, self._graph, self._digits = policy, policy.graph, digits
        self._labels = Labels(policy, digits)
        self._colours = leaf_colours(policy)
        result = policy.provenance.result
        self._edge_visits = result.visits if result and result.visits else None
        self._visits = self._node_visits()
        self._shown = splits_to_show(self._graph, self._visits, max_splits)
        is_tree = self._graph.n_parents.max() <= 1
        self._dot = graphviz.Digraph(
            "policy",
            # `yes` goes to the left, unless that would tangle the edges into shared nodes.
            graph_attr=_FONT | _PAGE | ({"ordering": "out"} if is_tree else {}),
            node_attr=_FONT | _NODE | {"color": MUTED, "fillcolor": PAPER, "penwidth": "0.8"},
            edge_attr=_FONT | {"color": LINE, "fontcolor": MUTED, "fontsize": str(SMALL_SIZE)},
        )

    def source(self) -> str:
        for node in sorted({0, *self._graph.children[self._shown].ravel().tolist()}):
            self._add_node(node)
        for split in self._shown:
            self._add_edge(split, YES, "yes")
            self._add_edge(split, NO, "no")
        self._dot.attr(label=f"<{self._caption()}>")
        return str(self._dot.source)

    def _node_visits(self) -> list[int] | None:
        if self._edge_visits is None or not any(self._edge_visits[0]):
            return None
        visits = [sum(self._edge_visits[0])] + [0] * (self._graph.n_nodes - 1)
        for children, counts in zip(self._graph.children.tolist(), self._edge_visits, strict=True):
            for child, count in zip(children, counts, strict=True):
                visits[child] += count
        return visits

    def _add_node(self, node: int) -> None:
        leaf = node - self._graph.n_splits
        if leaf >= 0:
            label = stack(*self._note(node), self._labels.leaf(leaf), self._share(node))
            colour = self._colours[leaf]
            is_table = self._graph.leaves.n_terms > 0
            fill = tint(colour, 0.1) if is_table else tint(colour)
            style = {"color": colour, "fillcolor": fill, "penwidth": "1.4"}
        elif node in self._shown:
            label, style = self._labels.question(node), {}
            if note := self._note(node):
                label = stack(*note, label)
        else:
            hidden = counted(count_hidden(self._graph, node, self._shown), "more split")
            label, style = stack(f"<i>{hidden}</i>", self._share(node)), {"style": "rounded,dashed"}
        self._dot.node(str(node), f"<{label}>", id=f"node-{node}", **style)

    def _note(self, node: int) -> list[str]:
        """The first lines of a node's note, unless all the nodes that lead to it have said it."""
        notes = self._policy.notes
        if not (note := notes.get(node)):
            return []
        parents = (self._graph.children == node).any(axis=1).nonzero()[0].tolist()
        if parents and all(notes.get(parent) == note for parent in parents):
            return []
        lines = [part for line in note.splitlines() for part in textwrap.wrap(line, _NOTE_WIDTH)]
        if len(lines) > _NOTE_LINES:
            lines[_NOTE_LINES - 1 :] = [f"{lines[_NOTE_LINES - 1]} …"]
        return [small(f"<i>{text(line)}</i>") for line in lines]

    def _add_edge(self, split: int, side: int, answer: str) -> None:
        width, style = 1.2, "solid"
        if self._visits and self._edge_visits:
            share = self._edge_visits[split][side] / self._visits[0]
            width = _THINNEST_EDGE + share * (_THICKEST_EDGE - _THINNEST_EDGE)
            style = "solid" if share else "dashed"
        self._dot.edge(
            str(split),
            str(self._graph.children[split, side]),
            label=f"{' ' * (2 + int(width / 2))}{answer} ",
            id=f"edge-{split}-{answer}",
            penwidth=f"{width:.2f}",
            style=style,
            arrowsize="0.55",
        )

    def _share(self, node: int) -> str:
        if self._visits is None:
            return ""
        share = self._visits[node] / self._visits[0]
        if not share:
            return small("not visited")
        percent = "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        return small(text(f"{percent} of steps"))

    def _caption(self) -> str:
        policy, n_shown = self._policy, len(self._shown)
        size, env = size_phrase(policy), policy.provenance.env
        is_cut = n_shown < policy.n_splits
        return stack(
            small(" "),
            bold(text(f"{env}: {size}" if env else size)),
            return_phrase(policy),
            f"<i>Cut to {n_shown} of {policy.n_splits:,} splits.</i>" if is_cut else "",
            *(small(text(line)) for line in self._notes()),
            align="left",
        )

    def _notes(self) -> list[str]:
        notes = []
        if self._visits and self._edge_visits:
            has_dashes = any(0 in self._edge_visits[split] for split in self._shown)
            dashes = "; a dashed edge was never taken" if has_dashes else ""
            notes.append(f"Edge width shows the share of steps{dashes}.")
        if self._labels.has_rounded:
            notes.append(f"Numbers are rounded to {counted(self._digits, 'significant digit')}.")
        if any(column.feature.clamp for column in self._policy.schema.columns):
            notes.append("Features are first clamped; the rule text gives the limits.")
        return notes
