"""What each operation computes, on numbers and on arrays, with the same result to the bit."""

import decimal
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from treepolicy.language.expression import COMPARISONS, Expression

Operations = Mapping[str, Callable[..., Any]]
Function = Callable[[list[Any]], list[Any]]

_SHARED: Operations = {
    "number": float,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    ">": lambda a, b: 1.0 * (a > b),
    ">=": lambda a, b: 1.0 * (a >= b),
    "<": lambda a, b: 1.0 * (a < b),
    "<=": lambda a, b: 1.0 * (a <= b),
    "==": lambda a, b: 1.0 * (a == b),
    "!=": lambda a, b: 1.0 * (a != b),
    "and": lambda a, b: 1.0 * ((a != 0) & (b != 0)),
    "or": lambda a, b: 1.0 * ((a != 0) | (b != 0)),
    "not": lambda a: 1.0 * (a == 0),
}


def _angle(y: float, x: float) -> float:
    """Zero has no sign here: some targets cannot see one, and it would turn the angle by 2 pi."""
    return math.atan2(y + 0.0, x + 0.0)


def _quotient(a: float, b: float) -> float:
    """As IEEE has it, where Python would raise."""
    return a / b if b else a * math.copysign(math.inf, b)


ON_NUMBERS: Operations = {
    **_SHARED,
    "/": _quotient,
    "sqrt": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "tanh": math.tanh,
    "min": min,
    "max": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "atan2": _angle,
    "select": lambda condition, a, b: a if condition else b,
}


# The same as source, where a call would take longer than the operation.
_INLINE = {
    **{op: f"{{0}} {op} {{1}}" for op in "+-*"},
    **{op: f"1.0 if {{0}} {op} {{1}} else 0.0" for op in COMPARISONS},
    "/": "{0} / {1} if {1} else {0} * copysign(inf, {1})",
    "min": "{1} if {1} < {0} else {0}",
    "max": "{1} if {1} > {0} else {0}",
    "clip": "{2} if {2} < (x := {1} if {1} > {0} else {0}) else x",
    "select": "{1} if {0} else {2}",
}


# NumPy's own minimum and maximum treat -0.0 differently, and its arctan2 and tanh the last bit.
def _least(a: Any, b: Any) -> Any:
    return np.where(b < a, b, a)


def _greatest(a: Any, b: Any) -> Any:
    return np.where(b > a, b, a)


_angles = np.frompyfunc(_angle, 2, 1)
_tanh = np.frompyfunc(math.tanh, 1, 1)

ON_ARRAYS: Operations = {
    **_SHARED,
    "/": np.divide,
    "sqrt": np.sqrt,
    "tanh": lambda x: np.asarray(_tanh(x), dtype=np.float64),
    "min": _least,
    "max": _greatest,
    "clip": lambda x, low, high: _least(_greatest(x, low), high),
    "atan2": lambda y, x: np.asarray(_angles(y, x), dtype=np.float64),
    "select": np.where,
}


def _in_decimal(operation: Callable[..., decimal.Decimal]) -> Callable[[float, float], float]:
    return lambda a, b: float(operation(decimal.Decimal(repr(a)), decimal.Decimal(repr(b))))


# For the numbers that a person writes, so that 0.2 * 68 is 13.6 and not 13.600000000000001.
_DECIMAL = decimal.Context(prec=40, traps=[])
ON_PAPER: Operations = {
    **ON_NUMBERS,
    "+": _in_decimal(_DECIMAL.add),
    "-": _in_decimal(_DECIMAL.subtract),
    "*": _in_decimal(_DECIMAL.multiply),
    "/": _in_decimal(_DECIMAL.divide),
}


def constant_value(tree: Expression) -> float:
    """Of a tree that `is_constant`."""
    if not tree.operands:
        return tree.value
    return float(ON_PAPER[tree.op](*map(constant_value, tree.operands)))


def straight_line(
    trees: Iterable[Expression], operations: Operations, starts: Mapping[str, int], into: str
) -> Function:
    """One Python function of a flat list, in which each kind of place begins at `starts[op]`.

    It appends each result to `into`, which is "places" or "results", and returns that list. Its
    source holds only these templates and whole numbers, and never a word from a file.
    """
    lines: list[str] = []
    names: dict[str, Any] = {"copysign": math.copysign, "inf": math.inf}

    def bound(value: Any) -> str:
        names[name := f"k{len(names)}"] = value
        return name

    def emit(tree: Expression) -> str:
        if tree.op == "number":
            return bound(operations["number"](tree.value))
        if not tree.operands:
            return f"places[{starts[tree.op] + tree.index:d}]"
        operands = list(map(emit, tree.operands))
        if operations is ON_NUMBERS and tree.op in _INLINE:
            lines.append(f"t{len(lines)} = {_INLINE[tree.op].format(*operands)}")
        else:
            lines.append(f"t{len(lines)} = {bound(operations[tree.op])}({', '.join(operands)})")
        return f"t{len(lines) - 1}"

    for tree in trees:
        lines.append(f"{into}.append({emit(tree)})")
    exec("\n    ".join(["def run(places):", "results = []", *lines, f"return {into}"]), names)
    run: Function = names["run"]
    return run
