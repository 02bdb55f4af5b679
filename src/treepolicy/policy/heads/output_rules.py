"""How a leaf's sum becomes a number of the action. A new output rule needs only this module."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from treepolicy.language.arithmetic import ON_ARRAYS, Function, Operations, straight_line
from treepolicy.language.expression import Expression, apply, number

# "identity" leaves the sum as it is. Every other rule ends by clipping, after its curve if any.
OutputRule = Literal["identity", "clip", "tanh"]

# tanh of this is 1 in float64.
_SATURATED = 20.0


@dataclass(frozen=True)
class Curve:
    """`expression` takes the sum, the two bounds and half the range, and is all that playing,
    float32, proofs and the exported programs know of the rule. `inverse` gives a sum for a value
    and the bounds. `word` names the rule on an `output` line, and `caption` in a picture.

    A sum is in the action's units, except under tanh. Proofs need a curve that `is_increasing`.
    """

    expression: Callable[[Expression, Expression, Expression, Expression], Expression]
    inverse: Callable[[float, float, float], float]
    word: str
    caption: str
    is_increasing: bool

    @cached_property
    def tree(self) -> Expression:
        return self.expression(*(Expression("input", index=place) for place in range(4)))

    @cached_property
    def on_arrays(self) -> Function:
        return self.function({**ON_ARRAYS, "tanh": np.tanh})

    def function(self, operations: Operations) -> Function:
        """From a list of the expression's four operands, to a list of its value."""
        return straight_line([self.tree], operations, {"input": 0}, "results")

    def between(self, total: Expression, low: Any, high: Any) -> Expression:
        """With the bounds written in. Their type decides how half the range is rounded."""
        return self.expression(total, *map(number, (low, high, (high - low) / 2)))


def _tanh(total: Expression, low: Expression, _: Expression, half: Expression) -> Expression:
    return apply("+", low, apply("*", apply("+", apply("tanh", total), number(1)), half))


def _inverse_tanh(value: float, low: float, high: float) -> float:
    share = 2 * (value - low) / ((high - low) or 1) - 1
    return math.atanh(share) if abs(share) < 1 else math.copysign(_SATURATED, share)


CURVES: dict[str | None, Curve] = {
    "tanh": Curve(_tanh, _inverse_tanh, "squashed", "tanh, scaled", is_increasing=True),
}
