"""What a condition is once parsed: linear questions, joined by `and` and `or`."""

from collections.abc import Callable
from functools import reduce
from operator import add, and_, or_
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

Node = TypeVar("Node")
# Each column with its weight.
Terms = tuple[tuple[int, float], ...]


class Inequality(NamedTuple):
    """True when `terms > threshold` is `holds`.

    `at` is where its comparison stands in the text; a plain flag or category has none.
    """

    terms: Terms
    threshold: float
    holds: bool = True
    at: int | None = None

    def negated(self) -> "Inequality":
        return self._replace(holds=not self.holds)


class Joined(NamedTuple):
    joiner: Literal["and", "or"]
    parts: tuple["Inequality | Joined", ...]

    def negated(self) -> "Joined":
        parts = tuple(part.negated() for part in self.parts)
        return Joined("or" if self.joiner == "and" else "and", parts)


Condition = Inequality | Joined

ALWAYS = Joined("and", ())


def inequalities_of(condition: Condition) -> list[Inequality]:
    if isinstance(condition, Inequality):
        return [condition]
    return [question for part in condition.parts for question in inequalities_of(part)]


def scaled(terms: Terms, factor: float) -> Terms:
    return tuple((column, factor * weight) for column, weight in terms)


def compared(relation: str, above: Condition, below: Condition) -> Condition:
    """`a RELATION b`, from `a > b` and `a < b`."""
    differs = Joined("or", (above, below))
    cases: dict[str, Condition] = {">": above, "<": below, "!=": differs}
    cases |= {"<=": above.negated(), ">=": below.negated(), "==": differs.negated()}
    return cases[relation]


def branched(
    condition: Condition, no: Node, yes: Node, split: Callable[[Terms, float, Node, Node], Node]
) -> Node:
    """The first of the splits that ask it. `split` makes each, with its `no` and its `yes`."""
    if isinstance(condition, Inequality):
        return split(*condition[:2], *((no, yes) if condition.holds else (yes, no)))
    for part in reversed(condition.parts):
        node = branched(part, no, yes, split)
        no, yes = (no, node) if condition.joiner == "and" else (node, yes)
    return yes if condition.joiner == "and" else no


def mapped(condition: Condition, change: Callable[[Inequality], Condition]) -> Condition:
    """With each question replaced. What is then always true or false is folded away."""
    if isinstance(condition, Inequality):
        return change(condition)
    parts = tuple(mapped(part, change) for part in condition.parts)
    neutral = Joined(condition.joiner, ())
    if neutral.negated() in parts:
        return neutral.negated()
    return Joined(condition.joiner, tuple(part for part in parts if part != neutral))


def truth(value: object) -> Condition:
    return ALWAYS if value else ALWAYS.negated()


def columns_in(condition: Condition) -> set[int]:
    return {column for question in inequalities_of(condition) for column, _ in question.terms}


def holds(condition: Condition, columns: Any) -> Any:
    """Its truth for a number or an array in each column, added from the left in their own type."""
    if isinstance(condition, Joined):
        parts = (holds(part, columns) for part in condition.parts)
        return reduce(and_ if condition.joiner == "and" else or_, parts, condition.joiner == "and")
    with np.errstate(all="ignore"):
        total = reduce(add, (weight * columns[column] for column, weight in condition.terms), 0.0)
        return (total > condition.threshold) == condition.holds
