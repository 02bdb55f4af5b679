"""A constant action is written as its value, whatever sum the output rule makes that of."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from treepolicy.language.literals import format_bound, format_number
from treepolicy.policy.heads.base import Output

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy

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
        return (
            format_bound(total + 0.0)
            if total in (output.low, output.high)
            else format_number(total)
        )
    for short in (*_rounded(value), value):
        if sum_giving(output, short) == total:
            return format_number(short)
    return f"{format_bound(value + 0.0)} from sum {format_number(total)}"


def is_same_action(output: Output, first: float, second: float) -> bool:
    with np.errstate(over="ignore"):
        is_single = output.head.dtype == "float32"  # type: ignore[union-attr]
        return bool(np.float32(first) == np.float32(second)) if is_single else first == second


def with_plain_constants(policy: "TreePolicy") -> "TreePolicy":
    """With each constant action as the sum that its value alone stands for in rules."""
    graphs = []
    for actions, graph in policy.heads:
        biases = graph.leaf_biases.copy()
        is_constant = ~graph.leaf_weights.any(axis=2) & ~actions.is_choice
        for leaf, index in np.argwhere(is_constant):
            output = actions.outputs[index]
            biases[leaf, index] = sum_giving(output, value_of(output, biases[leaf, index]))
        graphs.append(graph.with_leaf_coefficients(graph.leaf_weights, biases))
    return dataclasses.replace(policy.with_graphs(graphs), notes=policy.notes)


def _rounded(value: float) -> Iterator[float]:
    return (float(f"{value:.{digits}g}") for digits in range(1, 16))
