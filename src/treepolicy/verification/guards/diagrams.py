"""The fewest of the claims' own tests that tell apart pieces which must be treated differently."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.policy import Graph, GraphBuilder
from treepolicy.policy.arrays import Terms
from treepolicy.policy.notes import notes_by_node
from treepolicy.verification.guards.action_cells import mask_of, members

# The label of a piece that never arrives, and so may go anywhere.
UNREACHED = "unreached"
# With more tests than this, they are asked in the order in which they were written.
MOST_TESTS_TO_REORDER = 8

Test = tuple[Terms, float]


class Diagram(NamedTuple):
    """A graph whose leaf `l` stands for `labels[l]`. `notes` names each node's claims."""

    graph: Graph
    labels: list[Hashable]
    notes: dict[int, str]


class NotedBuilder(GraphBuilder):
    """It leaves out a split whose sides are the same. `notes` go by handle."""

    def __init__(self, n_columns: int) -> None:
        super().__init__(n_columns)
        self.n_columns, self._n_splits = n_columns, 0
        self.notes: dict[int, str] = {}

    def noted_split(
        self, weights: ArrayLike, threshold: float, no: int, yes: int, note: str
    ) -> int:
        if no == yes:
            return no
        self._n_splits += 1
        handle = self.split(weights, threshold, yes=yes, no=no)
        self.notes[handle] = note
        return handle

    def test(self, test: Test, no: int, yes: int, note: str = "") -> int:
        terms, threshold = test
        if not terms:
            return yes if threshold < 0 else no
        return self.noted_split(self.row(terms), threshold, no, yes, note)

    def row(self, terms: Terms) -> list[float]:
        weights = dict(terms)
        return [weights.get(column, 0.0) for column in range(self.n_columns)]

    def copy(self, graph: Graph, notes: Mapping[int, str], ends: Sequence[int]) -> int:
        """The graph's splits, which lead to these handles in place of its leaves."""
        handles = [0] * graph.n_splits + list(ends)
        pairs, thresholds = graph.children.tolist(), graph.thresholds.tolist()
        for split in reversed(range(graph.n_splits)):
            no, yes = (handles[child] for child in pairs[split])
            note = notes.get(split, "")
            handles[split] = self.noted_split(
                graph.weights[split], thresholds[split], no, yes, note
            )
        return handles[0]

    def noted_graph(self, root: int) -> tuple[Graph, dict[int, str]]:
        graph = self.build(root)
        return graph, notes_by_node(graph, self.notes, n_splits=self._n_splits)

    def diagram(self, root: int, labels: Sequence[Hashable]) -> Diagram:
        """Each leaf's class is its place among `labels`."""
        graph, notes = self.noted_graph(root)
        return Diagram(graph, [labels[int(k)] for k in np.ravel(graph.leaf_biases)], notes)


class Pieces(NamedTuple):
    """Parts of the observations. A set of them is a bit mask.

    `sides[test]` has those in which it may fail, and those in which it may hold. `askers[test]`
    names the claims that have it, and `limiters[piece]` those that rule out an action there.
    """

    n_columns: int
    sides: dict[Test, tuple[int, int]]
    askers: dict[Test, set[str]]
    limiters: list[list[str]]


class _Node(NamedTuple):
    """`handle` is the builder's; `splits` holds each split from here on, with its terms."""

    handle: int
    splits: frozenset[tuple[int, int]]


def separate(pieces: Pieces, labels: Sequence[Hashable]) -> Diagram:
    """`labels` has one for each piece. None is the label of those where no guard acts."""
    distinct = [label for label in dict.fromkeys(labels) if label != UNREACHED]
    groups = [mask_of(i for i, own in enumerate(labels) if own == label) for label in distinct]
    unguarded = groups[distinct.index(None)] if None in distinct else 0
    builder = NotedBuilder(pieces.n_columns)
    leaves = [_Node(builder.class_leaf(index), frozenset()) for index in range(len(groups))]
    handles: dict[tuple[Test, int, int], int] = {}

    def split(test: Test, no: _Node, yes: _Node) -> _Node:
        if no == yes:
            return no
        if (key := (test, no.handle, yes.handle)) not in handles:
            handles[key] = builder.test(*key)
        return _Node(handles[key], no.splits | yes.splits | {(handles[key], len(test[0]))})

    @cache
    def smallest(left: int) -> _Node:
        for group, leaf in zip(groups, leaves, strict=True):
            if not left & ~group:
                return leaf
        useful = [
            (test, left & no, left & yes)
            for test, (no, yes) in pieces.sides.items()
            if left & ~no and left & ~yes
        ]
        tried = useful if len(pieces.sides) <= MOST_TESTS_TO_REORDER else useful[:1]
        options = [split(test, smallest(no), smallest(yes)) for test, no, yes in tried]
        return min(options, key=lambda node: sum(terms for _, terms in node.splits))

    def limiters(among: int) -> list[str]:
        return [name for piece in members(among & ~unguarded) for name in pieces.limiters[piece]]

    root = smallest(sum(groups))
    arriving = {root.handle: sum(groups)}
    for (test, *children), handle in reversed(handles.items()):  # Parents first.
        if handle in arriving:
            sides = [arriving[handle] & side for side in pieces.sides[test]]
            for child, side in zip(children, sides, strict=True):
                arriving[child] = arriving.get(child, 0) | side
            # A side on which the guards always act says best what the test is for.
            acting = [name for side in sides if not side & unguarded for name in limiters(side)]
            here = limiters(arriving[handle])
            asking = [name for name in acting or here if name in pieces.askers[test]]
            builder.notes[handle] = "\n".join(sorted(set(asking or here)))
    return builder.diagram(root.handle, distinct)
