"""The fewest of the claims' own tests that tell apart pieces which must be treated differently."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from treepolicy.language.notes import notes_by_node
from treepolicy.policy import Graph, GraphBuilder
from treepolicy.verification.requirements.action_cells import mask_of, members
from treepolicy.verification.requirements.partition import Partition

# The label of a piece that never arrives, and so may go anywhere.
UNREACHED = "unreached"

# With more tests than this, they are asked in the order in which they were written.
_MOST_TESTS_TO_REORDER = 8


class Diagram(NamedTuple):
    """A graph whose leaf `l` stands for `labels[l]`. `notes` names each node's claims."""

    graph: Graph
    labels: list[Hashable]
    notes: dict[int, str]


class _Node(NamedTuple):
    """`handle` is the builder's; `splits` holds each split from here on, with its terms."""

    handle: int
    splits: frozenset[tuple[int, int]]


def separate(partition: Partition, labels: Sequence[Hashable]) -> Diagram:
    """`labels` has one for each piece. None is the label of those where no guard acts."""
    distinct = [label for label in dict.fromkeys(labels) if label != UNREACHED]
    groups = [mask_of(i for i, own in enumerate(labels) if own == label) for label in distinct]
    unguarded = groups[distinct.index(None)] if None in distinct else 0
    n_columns = len(partition.schema.columns)
    builder = GraphBuilder(n_columns)
    leaves = [_Node(builder.class_leaf(index), frozenset()) for index in range(len(groups))]
    handles: dict[tuple[int, int, int], int] = {}

    def split(test: int, no: _Node, yes: _Node) -> _Node:
        if no == yes:
            return no
        terms, threshold = partition.tests[test]
        if (key := (test, no.handle, yes.handle)) not in handles:
            row = np.zeros(n_columns)
            row[[column for column, _ in terms]] = [weight for _, weight in terms]
            handles[key] = builder.split(row, threshold, yes=yes.handle, no=no.handle)
        return _Node(handles[key], no.splits | yes.splits | {(handles[key], len(terms))})

    @cache
    def smallest(pieces: int) -> _Node:
        for group, leaf in zip(groups, leaves, strict=True):
            if not pieces & ~group:
                return leaf
        useful = [
            (test, pieces & no, pieces & yes)
            for test, (no, yes) in enumerate(partition.sides)
            if pieces & ~no and pieces & ~yes
        ]
        tried = useful if len(partition.tests) <= _MOST_TESTS_TO_REORDER else useful[:1]
        options = [split(test, smallest(no), smallest(yes)) for test, no, yes in tried]
        return min(options, key=lambda node: sum(terms for _, terms in node.splits))

    def claims_of(pieces: int) -> set[int]:
        return {c for i in members(pieces & ~unguarded) for c in partition.pieces[i].zone.claims}

    root = smallest(sum(groups))
    arriving, notes = {root.handle: sum(groups)}, {}
    for (test, *children), handle in reversed(handles.items()):  # Parents first.
        if handle in arriving:
            sides = [arriving[handle] & side for side in partition.sides[test]]
            for child, pieces in zip(children, sides, strict=True):
                arriving[child] = arriving.get(child, 0) | pieces
            # A side on which the guards always act says best what the test is for.
            acting = set().union(*(claims_of(side) for side in sides if not side & unguarded))
            asking = [
                claim
                for claim in sorted(acting or claims_of(arriving[handle]))
                if partition.tests[test] in partition.tests_of_claims[claim]
            ]
            notes[handle] = partition.names(asking or sorted(claims_of(arriving[handle])))
    for leaf in leaves:
        notes[leaf.handle] = partition.names(sorted(claims_of(arriving.get(leaf.handle, 0))))
    graph = builder.build(root.handle)
    found = [distinct[int(np.ravel(graph.leaves.output(i, ()))[0])] for i in range(graph.n_leaves)]
    return Diagram(graph, found, notes_by_node(graph, notes, n_splits=len(handles)))
