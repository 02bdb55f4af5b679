"""What each operation computes, on numbers and on arrays, with the same result to the bit."""

import decimal
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from treepolicy.language.expression import COMPARISONS, Expression

Operations = Mapping[str, Callable[..., Any]]
Function = Callable[[list[Any]], list[Any]]

# Each operation is Python source, since a call would take longer than most of them do.
_ON_EITHER = {
    **{op: f"{{a}} {op} {{b}}" for op in "+-*"},
    **{op: f"1.0 * ({{a}} {op} {{b}})" for op in COMPARISONS},
    "neg": "-{a}",
    "abs": "abs({a})",
    "and": "1.0 * (({a} != 0) & ({b} != 0))",
    "or": "1.0 * (({a} != 0) | ({b} != 0))",
    "not": "1.0 * ({a} == 0)",
}
NUMBER_SOURCES = _ON_EITHER | {
    **{op: f"1.0 if {{a}} {op} {{b}} else 0.0" for op in COMPARISONS},
    # As IEEE has it, where Python would raise.
    "/": "{a} / {b} if {b} else {a} * math.copysign(math.inf, {b})",
    "sqrt": "math.sqrt({a}) if {a} >= 0 else math.nan",
    "tanh": "math.tanh({a})",
    "min": "{b} if {b} < {a} else {a}",
    "max": "{b} if {b} > {a} else {a}",
    "clip": "{c} if {c} < (x := {b} if {b} > {a} else {a}) else x",
    # Zero has no sign here: some targets cannot see one, and it would turn the angle by 2 pi.
    "atan2": "math.atan2({a} + 0.0, {b} + 0.0)",
    "select": "{b} if {a} else {c}",
}


def _as_functions(sources: Mapping[str, str]) -> Operations:
    """Of the tables above. No word from a file is ever evaluated."""
    bodies = {op: source.format(a="a", b="b", c="c") for op, source in sources.items()}
    functions = {op: eval(f"lambda a, b=0, c=0: {body}") for op, body in bodies.items()}
    return {"number": float, **functions}


ON_NUMBERS = _as_functions(NUMBER_SOURCES)


# NumPy's own minimum and maximum treat -0.0 differently, and its arctan2 and tanh the last bit.
def _least(a: Any, b: Any) -> Any:
    return np.where(b < a, b, a)


def _greatest(a: Any, b: Any) -> Any:
    return np.where(b > a, b, a)


_angles = np.frompyfunc(ON_NUMBERS["atan2"], 2, 1)
_tanh = np.frompyfunc(math.tanh, 1, 1)

ON_ARRAYS: Operations = {
    **_as_functions(_ON_EITHER),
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
    names: dict[str, Any] = {"math": math}

    def bound(value: Any) -> str:
        names[name := f"k{len(names)}"] = value
        return name

    def emit(tree: Expression) -> str:
        if tree.op == "number":
            return bound(operations["number"](tree.value))
        if not tree.operands:
            return f"places[{starts[tree.op] + tree.index:d}]"
        operands = list(map(emit, tree.operands))
        if operations is ON_NUMBERS:
            source = NUMBER_SOURCES[tree.op].format_map(dict(zip("abc", operands, strict=False)))
        else:
            source = f"{bound(operations[tree.op])}({', '.join(operands)})"
        lines.append(f"t{len(lines)} = {source}")
        return f"t{len(lines) - 1}"

    for tree in trees:
        lines.append(f"{into}.append({emit(tree)})")
    exec("\n    ".join(["def run(places):", "results = []", *lines, f"return {into}"]), names)
    run: Function = names["run"]
    return run
