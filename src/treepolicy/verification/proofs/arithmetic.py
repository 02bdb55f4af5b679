"""The two arithmetics that a proof can be about. A value of either is held as a Python float."""

import ctypes
import math
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.language.conditions import Inequality
from treepolicy.policy import EpisodeEncoder, Floats, Output, TreePolicy, single_precision
from treepolicy.policy.arrays import Terms
from treepolicy.policy.reference import Reference

Interval = tuple[float, float]
EVERYTHING: Interval = (-math.inf, math.inf)
# A claim counts as proved only if it is so for values up to this size.
MIN_PROOF_RANGE = 1e9


class Arithmetic:
    """float64, as `TreePolicy.act` computes. The methods are described here, for both.

    Rounding moves a result by less than `epsilon` of its size, plus `underflow`. Those errors grow
    with the values, and a proof that does not outlast them up to `reach` is not worth telling.
    """

    name = "float64"
    epsilon = sys.float_info.epsilon
    underflow = math.ulp(0.0)
    greatest = sys.float_info.max
    reach = MIN_PROOF_RANGE
    # A policy with the numbers that this arithmetic gives it, and what plays such a policy.
    rounded: Callable[[TreePolicy], TreePolicy] = staticmethod(lambda policy: policy)
    decide: Callable[..., Any] = staticmethod(TreePolicy.decide)
    encoder, reference = EpisodeEncoder, Reference

    def nearest(self, value: float) -> float:
        return value

    def at_most(self, value: float) -> float:
        """The greatest number that is not above `value`."""
        return value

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
        result = 0.0
        for column, weight in terms:
            result += weight * x[column]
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
        head: Any = output.head
        with np.errstate(all="ignore"):
            action = self._ruled(head, np.full(head.size, value))[output.place]
            return float(action if output.is_whole else action.astype(head.dtype))

    def last_sum_before(self, question: Inequality, output: Output, bias: float = 0.0) -> float:
        """The greatest sum of a leaf's terms whose action is on the lower side of the question.

        The output rule and the cast are monotonic, so a bound on the action bounds the sum.
        """
        near, ((_, weight),) = self.nearest, question.terms

        def is_past(total: float) -> bool:
            action = self.action(output, near(near(total) + bias))
            return (near(near(weight) * action) > near(question.threshold)) == (weight > 0)

        return last_failing(is_past)

    def _ruled(self, head: Any, outputs: Floats) -> Any:
        return head.apply_rule(outputs)

    def __reduce__(self) -> str:
        return self.name.upper()


class _SinglePrecision(Arithmetic):
    """float32, as `policy.single_precision` defines it.

    A sum, product or quotient of two float32 that is rounded by way of float64 is rounded right.
    """

    name = "float32"
    epsilon = float(np.finfo(np.float32).eps)
    underflow = float(np.finfo(np.float32).smallest_subnormal)
    greatest = float(np.finfo(np.float32).max)
    reach = 1e3
    rounded = staticmethod(single_precision.rounded)
    decide = staticmethod(single_precision.action_at)
    encoder = single_precision.SinglePrecisionEncoder
    reference = single_precision.SinglePrecisionReference

    def nearest(self, value: float) -> float:
        return ctypes.c_float(value).value

    def at_most(self, value: float) -> float:
        near = self.nearest(value)
        return near if near <= value else self.below(near)

    def above(self, value: float) -> float:
        if (near := self.nearest(value)) > value:
            return near
        with np.errstate(all="ignore"):
            return float(np.nextafter(np.float32(near), np.float32(np.inf)))

    def total(self, terms: Terms, x: Sequence[float] | dict[int, float]) -> float:
        result = 0.0
        for column, weight in terms:
            result = self.nearest(result + self.nearest(weight * x[column]))
        return result

    def extent(self, terms: Terms, box: Sequence[Interval]) -> Interval:
        least = self.total(terms, {column: box[column][weight < 0] for column, weight in terms})
        greatest = self.total(terms, {column: box[column][weight > 0] for column, weight in terms})
        return EVERYTHING if math.isnan(least) or math.isnan(greatest) else (least, greatest)

    def _ruled(self, head: Any, outputs: Floats) -> Any:
        return single_precision.apply_rule(head, outputs.astype(np.float32))


FLOAT64, FLOAT32 = Arithmetic(), _SinglePrecision()


def type_of(output: Output) -> str:
    """The type that the environment gets it in. A choice counts as its class."""
    return getattr(output.head, "dtype", "int64")


def arithmetic_of(numbers: str) -> Arithmetic:
    return FLOAT32 if single_precision.is_single(numbers) else FLOAT64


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
