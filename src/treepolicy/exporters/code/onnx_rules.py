"""Graphs and expressions in ONNX. Every value is (batch, 1), or a constant.

A graph is a set of tables. Every row of the batch takes one step through them for each level of
depth, and a leaf leads to itself. Sums are added in the order of `act`.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.policy import Graph
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals import Expression

Places = Mapping[str, Callable[[int], str]]

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "neg": "Neg", "abs": "Abs"}
_ARITHMETIC |= {"sqrt": "Sqrt", "tanh": "Tanh"}
_RELATIONS = {
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "<": "Less",
    "<=": "LessOrEqual",
    "==": "Equal",
}
_CONNECTIVES = {"and": "And", "or": "Or", "not": "Not"}

# After two halvings a tangent is under 0.2, and the next term of its series under 1e-18.
_HALVINGS, _SERIES_TERMS = 2, 12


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
        node = model.where(holds, *children)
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


def compute(model: ModelBuilder, tree: Expression, places: Places) -> str:
    """`places` gives each kind of place, such as an "input", by its index."""
    op = tree.op
    if op == "number":
        return model.constant(tree.value)
    if not tree.operands:
        return places[op](tree.index)
    if op in _RELATIONS or op in _CONNECTIVES or op == "!=":
        return model.cast(_holds(model, tree, places), model.real)
    if op == "select":
        a, b = (compute(model, operand, places) for operand in tree.operands[1:])
        return model.where(_holds(model, tree.operands[0], places), a, b)
    operands = [compute(model, operand, places) for operand in tree.operands]
    if op in _ARITHMETIC:
        return model.apply(_ARITHMETIC[op], *operands)
    if op == "clip":
        return model.least(model.greatest(*operands[:2]), operands[2])
    if op == "atan2":
        return _atan2(model, *operands)
    return {"min": model.least, "max": model.greatest}[op](*operands)


def _holds(model: ModelBuilder, tree: Expression, places: Places) -> str:
    if tree.op in _CONNECTIVES:
        return model.apply(
            _CONNECTIVES[tree.op], *(_holds(model, o, places) for o in tree.operands)
        )
    is_relation = tree.op in _RELATIONS or tree.op == "!="
    sides = tree.operands if is_relation else (tree, Expression("number"))
    left, right = (compute(model, side, places) for side in sides)
    if tree.op in _RELATIONS:
        return model.apply(_RELATIONS[tree.op], left, right)
    return model.negate(model.apply("Equal", left, right))


def _atan2(model: ModelBuilder, y: str, x: str) -> str:
    """ONNX has no Atan2. The angle is found in the first octant, and reflected from there."""
    zero, apply = model.constant(0), model.apply
    rise, run = apply("Abs", y), apply("Abs", x)
    is_steep = apply("Greater", rise, run)
    short, long = apply("Where", is_steep, run, rise), apply("Where", is_steep, rise, run)
    divisor = apply("Where", apply("Equal", long, zero), model.constant(1), long)
    angle = _atan(model, apply("Div", short, divisor))
    for is_reflected, mirror in [
        (is_steep, math.pi / 2),
        (apply("Less", x, zero), math.pi),
        (apply("Less", y, zero), 0),
    ]:
        angle = apply("Where", is_reflected, apply("Sub", model.constant(mirror), angle), angle)
    return angle


def _atan(model: ModelBuilder, tangent: str) -> str:
    """Of a tangent from 0 to 1. onnxruntime has no Atan for float64, so that takes a series."""
    apply, one = model.apply, model.constant(1)
    if model.real == "float32":
        return apply("Atan", tangent)
    for _ in range(_HALVINGS):
        secant = apply("Sqrt", apply("Add", one, apply("Mul", tangent, tangent)))
        tangent = apply("Div", tangent, apply("Add", one, secant))
    square, series = apply("Mul", tangent, tangent), model.constant(0)
    for term in reversed(range(_SERIES_TERMS)):
        series = apply("Sub", model.constant(1 / (2 * term + 1)), apply("Mul", square, series))
    return apply("Mul", apply("Mul", tangent, series), model.constant(2**_HALVINGS))
