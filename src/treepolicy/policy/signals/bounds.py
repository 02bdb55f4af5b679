"""The range of each signal, by interval arithmetic.

Rounding is monotonic, so the ends that float64 gives also hold for what float64 computes.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from treepolicy.language.expression import TRUTH_OPS, Expression
from treepolicy.policy.features import Feature, Kind
from treepolicy.policy.heads import Actions, Output
from treepolicy.policy.signals.scope import Signal


class Interval(NamedTuple):
    low: float
    high: float
    is_whole: bool = False


def signal_features(
    signals: Sequence[Signal],
    expressions: Sequence[Expression],
    features: Sequence[Feature],
    actions: Actions,
) -> tuple[Feature, ...]:
    """Each signal as a feature, with the bounds that hold while the inputs keep to theirs."""
    places = places_of(features, actions)
    sources = list(features)
    for signal, tree in zip(signals, expressions, strict=True):
        places["signal"].append(interval := interval_of(tree, places))
        # What only passes a float32 on is one too.
        while tree.op in ("previous", "delay", "abs"):
            tree = tree.operands[0]
        first = {"input": 0, "signal": len(features)}.get(tree.op)
        dtype = None if first is None else sources[first + tree.index].dtype
        sources.append(replace(_as_feature(signal, interval), dtype=dtype))
    return tuple(sources[len(features) :])


def places_of(features: Sequence[Feature], actions: Actions) -> dict[str, list[Interval]]:
    """The range of what signals read, before any signal is added."""
    inputs, outputs = map(_of_input, features), map(_of_output, actions.outputs)
    return {"input": list(inputs), "action": list(outputs), "signal": []}


def _as_feature(signal: Signal, interval: Interval) -> Feature:
    if interval == (0, 1, True):
        return Feature(signal.name, signal.unit, "flag")
    kind: Kind = "integer" if interval.is_whole else "number"
    low, high = (float(end) + 0.0 if math.isfinite(end) else None for end in interval[:2])
    return Feature(signal.name, signal.unit, kind, low, high)


def _of_input(feature: Feature) -> Interval:
    if feature.inferred:  # A guess narrows nothing.
        feature = replace(feature, kind="number", categories=(), inferred=False)
    interval = Interval(*feature.tested_bounds, feature.kind != "number")
    return _clip(interval, *map(_of_number, feature.clamp)) if feature.clamp else interval


def _of_number(value: float) -> Interval:
    return Interval(value, value, value % 1 == 0)


def _of_output(output: Output) -> Interval:
    ends = [-math.inf, math.inf] if output.rule == "identity" else [output.low, output.high]
    if not output.is_whole:
        with np.errstate(over="ignore"):  # The cast may round a bound outwards.
            ends += np.array(ends, output.head.dtype).tolist()
    return Interval(min(ends), max(ends), output.is_whole)


def interval_of(
    tree: Expression, places: dict[str, list[Interval]], nearest: Callable[[float], float] = float
) -> Interval:
    """`nearest` rounds each number and each result, for a narrower type than float64."""
    if tree.op == "number":
        return _of_number(nearest(tree.value))
    if not tree.operands:
        return places[tree.op][tree.index]
    if tree.op in TRUTH_OPS:
        return Interval(0, 1, True)
    operands = [interval_of(operand, places, nearest) for operand in tree.operands]
    if tree.op in ("previous", "delay", "change", "smooth") and tree.operands[0].reads_action:
        low, high, is_whole = operands[0]  # A memory of the action starts from 0.
        operands[0] = Interval(min(low, 0.0), max(high, 0.0), is_whole)
    low, high, is_whole = RULES[tree.op](*operands)
    low, high, sign = nearest(low), nearest(high), _sign_of_squares(tree)
    low, high = (max(low, 0.0) if sign > 0 else low), (min(high, 0.0) if sign < 0 else high)
    # An end that overflowed, or is infinity minus infinity, bounds nothing.
    return Interval(
        low if low < math.inf else -math.inf, high if high > -math.inf else math.inf, is_whole
    )


def _sign_of_squares(tree: Expression) -> int:
    """The sign of a product such as `0.5 * v * v`, which intervals alone would miss; else 0."""

    def factors(node: Expression) -> list[Expression]:
        return [f for o in node.operands for f in factors(o)] if node.op == "*" else [node]

    unpaired = [factor for factor, count in Counter(factors(tree)).items() if count % 2]
    if any(factor.op != "number" for factor in unpaired):
        return 0
    return math.prod(-1 if factor.value < 0 else 1 for factor in unpaired)


def _end_by_end(operation: Callable[[float, float], float]) -> Callable[..., Interval]:
    """For an operation that rises with both its operands."""
    return lambda a, b: Interval(
        operation(a.low, b.low), operation(a.high, b.high), a.is_whole and b.is_whole
    )


_add, _least, _greatest = _end_by_end(operator.add), _end_by_end(min), _end_by_end(max)


def _negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.is_whole)


def _multiply(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0.0 for x in a[:2] for y in b[:2]]
    return Interval(min(ends), max(ends), a.is_whole and b.is_whole)


def _divide(a: Interval, by: Interval) -> Interval:
    """A divisor of 0 is a fault, so only those beside it count."""
    if by.low < 0 < by.high or by.low == by.high == 0:
        return Interval(-math.inf, math.inf)
    sign = 1.0 if by.high > 0 else -1.0
    ends = [
        0.0 if not x or math.isinf(y) else x / y if y else math.copysign(math.inf, sign * x)
        for x in a[:2]
        for y in by[:2]
    ]
    return Interval(min(ends), max(ends))


def _clip(x: Interval, low: Interval, high: Interval) -> Interval:
    return _least(_greatest(x, low), high)


RULES: dict[str, Callable[..., Interval]] = {
    "+": _add,
    "-": lambda a, b: _add(a, _negate(b)),
    "*": _multiply,
    "/": _divide,
    "neg": _negate,
    "abs": lambda a: Interval(max(a.low, -a.high, 0.0), max(a.high, -a.low), a.is_whole),
    "min": _least,
    "max": _greatest,
    "clip": _clip,
    "atan2": lambda y, x: Interval(-math.pi, math.pi),
    "sqrt": lambda x: Interval(math.sqrt(max(x.low, 0.0)), math.sqrt(max(x.high, 0.0))),
    # A library's tanh need not be monotonic to the last bit, so only its sign is relied on.
    "tanh": lambda x: Interval(-1.0 if x.low < 0 else 0.0, 1.0 if x.high > 0 else 0.0),
    "previous": lambda x: x,
    "delay": lambda x, steps: x,
    "change": lambda x: _add(x, _negate(x)),
    "smooth": lambda x, steps: Interval(x.low, x.high),
    "integral": lambda x, low, high: Interval(
        min(low.low, high.low), high.high, x.is_whole and low.is_whole and high.is_whole
    ),
    "steps_since_change": lambda x: Interval(0, math.inf, True),
}
