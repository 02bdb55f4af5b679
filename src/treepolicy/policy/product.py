"""A graph for each head, or one that they share, and the ways from one form to the other."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from treepolicy.errors import PolicyError, UnsupportedError
from treepolicy.language.linear import Sum
from treepolicy.policy.arrays import Floats, terms_of
from treepolicy.policy.editing import merge_duplicates, skip_repeated_questions
from treepolicy.policy.graph import (
    MAX_SPLITS,
    MAX_WEIGHTS,
    Graph,
    Node,
    graph_of,
    splits_leading_to,
)
from treepolicy.policy.heads import Actions
from treepolicy.policy.leaves import leaves_for
from treepolicy.policy.notes import by_node
from treepolicy.policy.schema import Schema

# A product with more leaves than this is not worth building to see whether it is the smaller form.
_MAX_LEAVES_TO_TRY = 4_096


class ProductGraph(Graph):
    """The one graph that decides as these `graphs` do, one for each head.

    Its nodes are built when they are first asked for, since there may be far more of them.
    """

    def __init__(self, graphs: Iterable[Graph], actions: Actions) -> None:
        self.graphs = tuple(graphs)
        if not self.fits(actions) or len({graph.n_columns for graph in self.graphs}) > 1:
            raise PolicyError("Every head needs one graph that fits it, all on the same columns.")

    def fits(self, actions: Actions) -> bool:
        return (
            actions.is_composite
            and len(self.graphs) == len(actions.heads)
            and all(g.fits(head) for g, head in zip(self.graphs, actions.heads, strict=True))
        )

    def __getattr__(self, name: str) -> Any:
        if name not in ("weights", "thresholds", "children", "leaves", "origins"):
            raise AttributeError(name)
        setattr(self, name, array := getattr(self._built, name))
        return array

    @cached_property
    def _built(self) -> Graph:
        return _product([merge_duplicates(graph) for graph in self.graphs])

    @property
    def n_columns(self) -> int:
        return self.graphs[0].n_columns

    def output(self, x: Sequence[float]) -> list[float]:
        row: list[float] = []
        for graph in self.graphs:
            own = graph.output(x)
            row += own if isinstance(own, list) else [own]
        return row

    def outputs(self, x: Floats) -> Floats:
        return np.hstack([graph.rows(x) for graph in self.graphs])


def assembled(
    tables: Sequence[Mapping[Any, Node]], schema: Schema, *, is_separate: bool
) -> tuple[Graph, dict[int, str]]:
    """A policy's graph and notes, from the nodes of one graph or of each head's.

    A table starts with its root, and may hold a node under several keys.
    """
    nodes, n_columns = {node for table in tables for node in table.values()}, len(schema.columns)
    if sum(bool(node.children) + len(node.sums) for node in nodes) * n_columns > MAX_WEIGHTS:
        raise PolicyError(f"Its rules times its features exceed the limit of {MAX_WEIGHTS:,}.")
    built = (graph_of(next(iter(table.values())), n_columns, table) for table in tables)
    graphs, in_order = zip(*built, strict=True)
    graph = ProductGraph(graphs, schema.actions) if is_separate else graphs[0]
    return graph, by_node(node.note for node in itertools.chain(*in_order))


def separated(graph: Graph, actions: Actions) -> ProductGraph:
    """A graph for each head, without the splits that make no difference to it. Exact."""
    if isinstance(graph, ProductGraph):
        return graph
    own = [
        leaves_for(head, graph.leaf_weights[:, at], graph.leaf_biases[:, at])
        for head, at in zip(actions.heads, actions.slices, strict=True)
    ]
    return ProductGraph((merge_duplicates(graph.replace(leaves=each)) for each in own), actions)


def shared(graph: Graph) -> Graph:
    """One graph for all heads, which asks once what several of theirs ask. Exact."""
    return merge_duplicates(_product(graph.graphs)) if isinstance(graph, ProductGraph) else graph


def smaller_form(graph: Graph, actions: Actions) -> Graph:
    """Whichever of shared and separate has fewer terms, and then fewer splits."""

    def size(form: Graph) -> tuple[int, int]:
        graphs = graphs_of(form)
        return sum(one.n_terms for one in graphs), sum(one.n_splits for one in graphs)

    if not actions.is_composite:
        return graph
    if math.prod(one.n_leaves for one in graphs_of(graph)) > _MAX_LEAVES_TO_TRY:
        return min(graph, separated(graph, actions), key=size)
    return min(shared(graph), separated(graph, actions), key=size)


def graphs_of(graph: Graph) -> tuple[Graph, ...]:
    return graph.graphs if isinstance(graph, ProductGraph) else (graph,)


def _product(graphs: Sequence[Graph]) -> Graph:
    """Each leaf of a graph leads to a copy of the next graph."""
    n_columns, n_leaves, n_splits = graphs[0].n_columns, 1, 0
    for graph in graphs:
        n_splits, n_leaves = n_splits + n_leaves * graph.n_splits, n_leaves * graph.n_leaves
    n_rows = n_splits + n_leaves * sum(own.leaf_biases.shape[1] for own in graphs)
    if n_splits > MAX_SPLITS or n_rows * n_columns > MAX_WEIGHTS:
        raise UnsupportedError(
            f"This needs the heads' rules as one graph, which would have {n_splits:,} splits and "
            f"{n_leaves:,} leaves. That is too many; simplify the policy first."
        )

    def onward(depth: int, chosen: list[Sum]) -> Node:
        if depth == len(graphs):
            return Node(sums=chosen)
        return splits_leading_to(
            graphs[depth], (onward(depth + 1, chosen + own) for own in sums[depth])
        )

    sums = [list(map(_sums_of, graph.leaf_weights, graph.leaf_biases)) for graph in graphs]
    return skip_repeated_questions(graph_of(onward(0, []), n_columns)[0])


def _sums_of(weights: Floats, biases: Floats) -> list[Sum]:
    return [Sum(dict(terms_of(row)), bias) for row, bias in zip(weights, biases, strict=True)]
