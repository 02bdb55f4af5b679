"""The arithmetic in which a policy is played, proved and exported. A value is a Python float.

This is float64. `single_precision` has the only other.
"""

import dataclasses
import math
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.language.conditions import Inequality
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.graph import Graph
from treepolicy.policy.heads import Head, Output
from treepolicy.policy.signals import Program

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy

Interval = tuple[float, float]
EVERYTHING: Interval = (-math.inf, math.inf)
# A claim counts as proved only if it is so for values up to this size.
MIN_PROOF_RANGE = 1e9


class Arithmetic:
    """float64, as `TreePolicy.act` computes. The methods are described here, for both.

    `name` is the type of its numbers, to which `nearest` rounds. That moves a result by less than
    `epsilon` of its size, plus `underflow`. Those errors grow with the values, and a proof that
    does not outlast them up to `reach` is not worth telling.
    """

    def __init__(self, name: str, nearest: Callable[[float], float], reach: float) -> None:
        self.name, self.nearest, self.reach, limits = name, nearest, reach, np.finfo(name)
        self.epsilon, self.underflow = float(limits.eps), float(limits.smallest_subnormal)
        self.real, self.greatest = np.dtype(name).type, float(limits.max)

    def rounded(self, policy: "TreePolicy") -> "TreePolicy":
        """With the numbers that it has here. The other methods take such a policy."""
        return policy

    def program(self, program: Program) -> Program:
        return program

    def numbers(self, values: Sequence[float] | Floats) -> list[float]:
        return list(map(self.nearest, values))

    @np.errstate(all="ignore")
    def leaf_of(self, graph: Graph, x: Sequence[float]) -> int:
        # A Python float times a NumPy float32 is a float32, so such a row's sums are too.
        return graph.leaf_of(list(np.array(x, self.real)))

    def decide(self, policy: "TreePolicy", x: Sequence[float], mask: Any = None) -> Any:
        """The environment's action for the columns `x`."""
        return policy.decide(x, mask)

    def row_at(self, policy: "TreePolicy", x: Sequence[float], mask: Any) -> list[float] | None:
        """The same as a row, or None if it is not finite."""
        if np.isnan(policy.graph.output(x)).any():  # It would not survive a cast to integers.
            return None
        with np.errstate(over="ignore"):
            row = np.ravel(policy.schema.actions.as_rows(policy.decide(x, mask)))
        return list(row.tolist()) if np.isfinite(row).all() else None

    def at_most(self, value: float) -> float:
        """The greatest number that is not above `value`."""
        near = self.nearest(value)
        return near if near <= value else self.below(near)

    def above(self, value: float) -> float:
        """The least number that is above `value`."""
        return math.nextafter(value, math.inf)

    def below(self, value: float) -> float:
        return -self.above(-value)

    def size_of(self, interval: Interval) -> float:
        """Of its greatest value, or `reach` if it is as good as unbounded."""
        size = max(map(abs, interval))
        return size if size <= MIN_PROOF_RANGE else self.reach

    def total(self, terms: Terms, x: Sequence[float] | dict[int, float]) -> float:
        """Added as the router adds: `sum` would compensate for rounding."""
        near, result = self.nearest, 0.0
        for column, weight in terms:
            result = near(result + near(weight * x[column]))
        return result

    def extent(self, terms: Terms, box: Sequence[Interval]) -> Interval:
        """The least and the greatest total. Rounding is monotonic, so they are at corners."""
        least = greatest = 0.0
        for column, weight in terms:
            least += weight * box[column][weight < 0]
            greatest += weight * box[column][weight > 0]
        return EVERYTHING if math.isnan(least) or math.isnan(greatest) else (least, greatest)

    def action(self, output: Output, value: float) -> float:
        """What one of a leaf's outputs becomes, by the output rule and the cast."""
        head = output.head
        with np.errstate(all="ignore"):
            action = self._ruled(head, np.full(head.size, value))[output.place]
            return float(action if output.is_whole else action.astype(head.dtype))

    def last_sum_before(self, question: Inequality, output: Output, bias: float = 0.0) -> float:
        """The greatest sum of a leaf's terms whose action is on the lower side of the question.

        The output rule and the cast are monotonic, so a bound on the action bounds the sum.
        """
        ends = (self.action(output, end) for end in EVERYTHING)
        if output.curve and (not output.curve.is_increasing or any(map(math.isnan, ends))):
            raise UnsupportedError(
                f"No claim on '{output.name}' can be proved: its output rule '{output.rule}' does "
                "not rise with the sum from minus to plus infinity."
            )
        near, ((_, weight),) = self.nearest, question.terms

        def is_past(total: float) -> bool:
            action = self.action(output, near(near(total) + bias))
            return (near(near(weight) * action) > near(question.threshold)) == (weight > 0)

        return last_failing(is_past)

    def with_type_limits(self, head: Any) -> Any:
        """A head of whole numbers, with bounds that its type and this arithmetic both hold."""
        whole = np.iinfo("uint8" if head.dtype == "bool" else head.dtype)
        low = tuple(-self.at_most(-max(end, whole.min)) + 0.0 for end in head.bounds[0].tolist())
        high = tuple(self.at_most(min(end, whole.max)) for end in head.bounds[1].tolist())
        return dataclasses.replace(head, low=low, high=high)

    def _ruled(self, head: Head, outputs: Floats) -> Any:
        return head.apply_rule(outputs)

    def __reduce__(self) -> str:
        return self.name.upper()


FLOAT64 = Arithmetic("float64", float, reach=MIN_PROOF_RANGE)


def last_failing(test: Callable[[float], bool]) -> float:
    """The greatest float that fails a test which all greater ones pass; -inf if none fails."""

    def as_float(rank: int) -> float:
        return math.copysign(struct.unpack("d", struct.pack("q", abs(rank)))[0], rank)

    passing = struct.unpack("q", struct.pack("d", math.inf))[0]
    failing = -passing
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if test(as_float(middle)) else (middle, passing)
    return as_float(failing)
