"""A constant action is written as its value, whatever sum the output rule makes that of."""

import math
from collections.abc import Iterator

import numpy as np

from treepolicy.language.literals import format_bound, format_number
from treepolicy.policy.heads.base import Output

# tanh of this is 1 in float64.
_SATURATED = 20.0


def value_of(output: Output, total: float) -> float:
    """What the output rule makes of this sum."""
    return float(output.head.apply_rule(np.full(output.head.size, total))[output.place])


def sum_giving(output: Output, value: float) -> float:
    """The shortest sum that the output rule turns into `value`, or else the nearest."""
    if output.rule != "tanh":
        return value
    share = 2 * (value - output.low) / ((output.high - output.low) or 1) - 1
    total = math.atanh(share) if abs(share) < 1 else math.copysign(_SATURATED, share)
    return next((short for short in _rounded(total) if value_of(output, short) == value), total)


def format_constant(output: Output, total: float) -> str:
    """A sum that cannot be told from the value follows it, so that the text loses nothing."""
    value = value_of(output, total)
    if output.rule != "tanh" and is_same_action(output, total, value):
        is_bound = total in (output.low, output.high)
        return format_bound(total + 0.0) if is_bound else format_number(total)
    for short in (*_rounded(value), value):
        if sum_giving(output, short) == total:
            return format_number(short)
    return f"{format_bound(value + 0.0)} from sum {format_number(total)}"


def is_same_action(output: Output, first: float, second: float) -> bool:
    with np.errstate(over="ignore"):
        is_single = output.head.dtype == "float32"
        return bool(np.float32(first) == np.float32(second)) if is_single else first == second


def _rounded(value: float) -> Iterator[float]:
    return (float(f"{value:.{digits}g}") for digits in range(1, 16))
