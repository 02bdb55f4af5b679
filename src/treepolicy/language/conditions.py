"""What a condition is once parsed: linear questions, joined by `and` and `or`."""

from typing import Literal, NamedTuple

# Each column with its weight.
Terms = tuple[tuple[int, float], ...]


class Question(NamedTuple):
    """True when `terms > threshold` is `holds`.

    `at` is where its comparison stands in the text; a plain flag or category has none.
    """

    terms: Terms
    threshold: float
    holds: bool = True
    at: int | None = None

    def negated(self) -> "Question":
        return self._replace(holds=not self.holds)


class Joined(NamedTuple):
    joiner: Literal["and", "or"]
    parts: tuple["Question | Joined", ...]

    def negated(self) -> "Joined":
        parts = tuple(part.negated() for part in self.parts)
        return Joined("or" if self.joiner == "and" else "and", parts)


Condition = Question | Joined

ALWAYS = Joined("and", ())


def questions_of(condition: Condition) -> list[Question]:
    if isinstance(condition, Question):
        return [condition]
    return [question for part in condition.parts for question in questions_of(part)]
