"""Linear expressions while they are parsed, and the conditions that comparing them gives."""

import math
from dataclasses import dataclass, field

from treepolicy.language.conditions import Condition, Joined, Question
from treepolicy.language.tokens import Token
from treepolicy.policy.arrays import Terms


@dataclass(frozen=True, eq=False)
class Call:
    """`abs`, `clip` or `tanh` of sums. It stands in a sum as a column does."""

    function: Token
    arguments: list["Sum"]


@dataclass
class Sum:
    weights: dict[int | Call, float] = field(default_factory=dict)
    constant: float = 0.0

    def add(self, other: "Sum", factor: float = 1.0) -> "Sum":
        for key, weight in other.weights.items():
            self.weights[key] = self.weights.get(key, 0.0) + factor * weight
        self.constant += factor * other.constant
        return self

    def times(self, factor: float) -> "Sum":
        return Sum().add(self, factor)

    def over(self, divisor: float) -> "Sum":
        return Sum({key: w / divisor for key, w in self.weights.items()}, self.constant / divisor)

    @property
    def calls(self) -> list[Call]:
        return [key for key in self.weights if isinstance(key, Call)]

    @property
    def terms(self) -> Terms:
        return tuple(sorted((k, w) for k, w in self.weights.items() if isinstance(k, int) and w))

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, [self.constant, *self.weights.values()]))


def compare(left: Sum, relation: Token, right: Sum) -> Condition:
    excess = Sum().add(left).add(right, -1)
    above, below = (_positive(excess.times(sign), relation.start) for sign in (1, -1))
    if relation.matches("==", "!="):
        differs = Joined("or", (above, below))
        return differs if relation.matches("!=") else differs.negated()
    return {">": above, "<": below, "<=": above.negated(), ">=": below.negated()}[relation.value]


def _positive(value: Sum, at: int) -> Condition:
    """`value > 0`. An `abs` is the greater of its argument and the negative of that."""
    if not value.calls:
        return Question(value.terms, -value.constant, at=at)
    call = value.calls[0]
    weight = value.weights.pop(call)
    cases = (value.times(1).add(call.arguments[0], sign * abs(weight)) for sign in (1, -1))
    return Joined("or" if weight > 0 else "and", tuple(_positive(case, at) for case in cases))
