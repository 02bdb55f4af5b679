"""The nodes and edges of one graph in the picture, as far as it has room for them."""

import heapq
import textwrap
from collections.abc import Container, Sequence

import graphviz

from treepolicy.exporters.palette import ACCENT, GUARD, INK, LINE, tint
from treepolicy.exporters.picture.labels import Labels
from treepolicy.exporters.picture.markup import badge, small, stack, text
from treepolicy.exporters.subgraphs import Subgraph
from treepolicy.phrasing import counted
from treepolicy.policy import NO, YES, Graph

_NOTE_WIDTH, _NOTE_LINES = 36, 4
_THINNEST_EDGE, _THICKEST_EDGE = 0.7, 5.0
_FADED = {"color": tint(LINE, 0.6), "fillcolor": "white", "fontcolor": LINE}
_FEWEST_SPLITS, _MOST_SPLITS = 7, 31
_MOST_SPLITS_IF_CUT = 15  # Cut branches all end side by side, so the picture is wide.
_TERMS_ON_A_PAGE = 700


class Nodes:
    """`colours` and `visits` are those of all the policy's leaves and splits."""

    def __init__(
        self,
        part: Subgraph,
        colours: Sequence[str],
        visits: Sequence[Sequence[int]] | None,
        digits: int,
        max_splits: int,
        lit: Container[str] | None,
    ) -> None:
        self._part, self._graph, self._colours = part, part.graph, colours
        self._lit = lit
        self.labels = Labels(part, digits)
        own = (visits or ())[part.first_split :][: self._graph.n_splits]
        self._edge_visits = own if own and any(own[0]) else None
        self._visits = self._node_visits()
        self.shown = _splits_to_show(self._graph, self._visits, max_splits)
        self._drawn = sorted({0, *self._graph.children[self.shown].ravel().tolist()})
        self.title, self.root = part.title, self._name(0)
        self.ends = [self._name(node) for node in self._drawn if node not in self.shown]

    @property
    def has_visits(self) -> bool:
        return self._edge_visits is not None

    @property
    def has_unused_edges(self) -> bool:
        visits = self._edge_visits
        return visits is not None and any(0 in visits[split] for split in self.shown)

    def add_to(self, dot: graphviz.Digraph) -> None:
        for node in self._drawn:
            label, style = self._node(node)
            name = self._name(node)
            if self._lit is not None:
                style |= {"color": INK} if f"node-{name}" in self._lit else _FADED
            dot.node(name, f"<{label}>", id=f"node-{name}", **style)
        for split in self.shown:
            self._add_edge(dot, split, YES, "yes")
            self._add_edge(dot, split, NO, "no")

    def _name(self, node: int) -> str:
        return str(self._part.first_node + node)

    def _node_visits(self) -> list[int] | None:
        if self._edge_visits is None:
            return None
        visits = [sum(self._edge_visits[0])] + [0] * (self._graph.n_nodes - 1)
        for children, counts in zip(self._graph.children.tolist(), self._edge_visits, strict=True):
            for child, count in zip(children, counts, strict=True):
                visits[child] += count
        return visits

    def _node(self, node: int) -> tuple[str, dict[str, str]]:
        """Its label and its style."""
        leaf = node - self._graph.n_splits
        if leaf >= 0:
            number = self._part.first_leaf + leaf
            colour, is_table = self._colours[number], self._graph.leaves.n_terms > 0
            fill = tint(colour, 0.08) if is_table else tint(colour)
            style = {
                "color": colour,
                "fillcolor": fill,
                "penwidth": "1.4",
                "class": f"leaf-{number}",
            }
            return stack(*self._note(node), self.labels.leaf(leaf), self._share(node)), style
        if node not in self.shown:
            hidden = counted(_count_hidden(self._graph, node, self.shown), "more split")
            return stack(f"<i>{hidden}</i>", self._share(node)), {"style": "rounded,dashed"}
        label, note = self.labels.question(node), self._note(node)
        guard = {"color": GUARD, "penwidth": "1.4", "style": "filled"}
        return stack(*note, label) if note else label, guard if self._part.is_guard(node) else {}

    def _note(self, node: int) -> list[str]:
        """The first lines of a node's note, unless all the nodes that lead to it have said it."""
        notes = self._part.policy.notes
        if not (note := notes.get(node)):
            return []
        parents = (self._graph.children == node).any(axis=1).nonzero()[0].tolist()
        if parents and all(notes.get(parent) == note for parent in parents):
            return []
        lines = [part for line in note.splitlines() for part in textwrap.wrap(line, _NOTE_WIDTH)]
        if len(lines) > _NOTE_LINES:
            lines[_NOTE_LINES - 1 :] = [f"{lines[_NOTE_LINES - 1]} …"]
        return [small(f"<i>{text(line)}</i>") for line in lines]

    def _add_edge(self, dot: graphviz.Digraph, split: int, side: int, answer: str) -> None:
        width, colour = 1.2, LINE
        if self._visits and self._edge_visits:
            share = self._edge_visits[split][side] / self._visits[0]
            width = _THINNEST_EDGE + share * (_THICKEST_EDGE - _THINNEST_EDGE)
            colour = LINE if share else tint(LINE, 0.5)
        name = f"edge-{self._name(split)}-{answer}"
        if self._lit is not None:
            width, colour = (3.0, ACCENT) if name in self._lit else (1.0, _FADED["color"])
        dot.edge(
            self._name(split),
            self._name(self._graph.children[split, side]),
            taillabel=f"<{badge(answer)}>",
            labelangle="0",  # On its own edge, so that it cannot be taken for another's.
            labeldistance="1.3",
            id=name,
            penwidth=f"{width:.2f}",
            color=colour,
            style="solid" if side == YES else "dashed",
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


def split_limits(graphs: Sequence[Graph], max_splits: int | None) -> list[int]:
    """How many splits of each graph to show. The largest are cut first, and none to nothing."""
    if max_splits is None:
        wanted, max_splits = (
            [min(g.n_splits, _readable_splits(g)) for g in graphs],
            2 * _MOST_SPLITS,
        )
    else:
        wanted = [graph.n_splits for graph in graphs]
    fitting = (
        most for most in range(max_splits, 0, -1) if sum(min(n, most) for n in wanted) <= max_splits
    )
    most = next(fitting, 1)
    return [min(n, most) for n in wanted]


def _readable_splits(graph: Graph) -> int:
    """How many splits fit on a page: fewer, the more terms they and their leaves hold."""
    fitting = _TERMS_ON_A_PAGE * graph.n_splits // max(graph.n_terms, 1)
    room = min(max(fitting, _FEWEST_SPLITS), _MOST_SPLITS)
    return room if graph.n_splits <= room else min(room, _MOST_SPLITS_IF_CUT)


def _splits_to_show(graph: Graph, visits: Sequence[int] | None, limit: int) -> list[int]:
    """Up to `limit` splits joined to the root: the most visited, or else the nearest to it."""
    shown: set[int] = set()
    frontier = [(0, 0, 0)] if graph.n_splits else []
    while frontier and len(shown) < limit:
        _, depth, split = heapq.heappop(frontier)
        if split not in shown:
            shown.add(split)
            for child in graph.children[split].tolist():
                if child < graph.n_splits:
                    heapq.heappush(frontier, (-visits[child] if visits else 0, depth + 1, child))
    return sorted(shown)


def _count_hidden(graph: Graph, start: int, shown: Sequence[int]) -> int:
    """The splits that a box drawn in place of `start` stands for."""
    seen, waiting = set(shown), [start]
    while waiting:
        node = waiting.pop()
        if node < graph.n_splits and node not in seen:
            seen.add(node)
            waiting += graph.children[node].tolist()
    return len(seen) - len(shown)
