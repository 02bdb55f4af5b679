"""What a condition is once parsed: linear questions, joined by `and` and `or`."""

from typing import Literal, NamedTuple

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
