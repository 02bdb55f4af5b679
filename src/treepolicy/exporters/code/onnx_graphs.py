"""A graph in ONNX, as a set of tables.

Every row of the batch takes one step through them for each level of depth, and a leaf leads to
itself. Sums are added in the order of `act`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.policy import Graph
from treepolicy.policy.arrays import Terms


def route(model: ModelBuilder, graph: Graph, x: str, any_integers: str) -> str:
    """The leaf of each row, as (batch, 1), which is also the shape of `any_integers`."""
    node = model.apply("Mul", any_integers, model.integers(0))
    if not graph.n_splits:
        return node
    ends = np.arange(graph.n_splits, graph.n_nodes)
    sums = _sums(model, [terms for terms, *_ in graph.splits] + [()] * len(ends), x)
    thresholds = model.constant(np.pad(graph.thresholds, (0, len(ends))))
    no, yes = (model.integers(np.append(side, ends)) for side in graph.children.T)
    for _ in range(graph.depth):
        holds = model.apply("Greater", sums(node), model.apply("Gather", thresholds, node))
        children = (model.apply("Gather", side, node) for side in (yes, no))
        node = model.apply("Where", holds, *children)
    return model.apply("Sub", node, model.integers(graph.n_splits))


def evaluate(
    model: ModelBuilder, equations: Sequence[tuple[Terms, float]], x: str, leaf: str
) -> str:
    """One output of each row's leaf, from that output's equation in every leaf."""
    terms, biases = zip(*equations, strict=True)
    bias = model.apply("Gather", model.constant(biases), leaf)
    return model.apply("Add", _sums(model, terms, x)(leaf), bias)


def _sums(model: ModelBuilder, table: Sequence[Terms], x: str) -> Callable[[str], str]:
    """A function from each row's place in `table` to its sum of those terms, both (batch, 1)."""
    width = max(1, *map(len, table))
    padded = np.array([[*terms, *[(0, 0.0)] * (width - len(terms))] for terms in table])
    columns, weights = model.integers(padded[..., 0]), model.constant(padded[..., 1])
    along_terms, last = model.integers(1), model.integers([width - 1])

    def add_up(places: str) -> str:
        places = model.reshape(places, ())
        values = model.apply("GatherElements", x, model.apply("Gather", columns, places), axis=1)
        products = model.apply("Mul", model.apply("Gather", weights, places), values)
        # A running sum goes from left to right, which MatMul and ReduceSum do not promise.
        return model.apply("Gather", model.apply("CumSum", products, along_terms), last, axis=1)

    return add_up
