"""The expressions of signals in ONNX. Every value is (batch, 1)."""

import math
from collections.abc import Callable, Mapping

from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.policy.signals import Expression

Places = Mapping[str, Callable[[int], str]]

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "neg": "Neg", "abs": "Abs"}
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


def compute(model: ModelBuilder, tree: Expression, places: Places) -> str:
    """`places` gives an "input", a "value", a "state" or an "action" by its index."""
    op = tree.op
    if op == "number":
        return model.constant(tree.value)
    if not tree.operands:
        return places[op](tree.index)
    if op in _RELATIONS or op in _CONNECTIVES or op == "!=":
        return model.cast(_holds(model, tree, places), model.real)
    if op == "select":
        a, b = (compute(model, operand, places) for operand in tree.operands[1:])
        return model.apply("Where", _holds(model, tree.operands[0], places), a, b)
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
    return model.apply("Not", model.apply("Equal", left, right))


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
