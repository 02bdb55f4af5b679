"""The names that an expression may use, and the columns that they stand for."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from treepolicy.graph.heads import DiscreteActions
from treepolicy.graph.rules.conditions import Condition, Joined, Question
from treepolicy.graph.rules.sums import Sum
from treepolicy.graph.rules.tokens import Statement, Token
from treepolicy.graph.schema import Schema
from treepolicy.phrasing import did_you_mean

Meaning = TypeVar("Meaning")


@dataclass(frozen=True)
class Variable:
    """One column, or from `column` onwards one for each label. An excluded feature has none."""

    column: int | None
    is_flag: bool = False
    labels: Sequence[str] = ()
    values: Sequence[int] = ()

    @classmethod
    def of_actions(cls, actions: DiscreteActions, column: int = 0) -> "Variable":
        return cls(column, labels=actions.names, values=actions.values)

    def read_label(self, statement: Statement, what: str) -> int:
        """The index of the label that comes next, by its name or else by its value."""
        token = statement.peek()
        by_value = {str(value): index for index, value in enumerate(self.values)}
        by_name = {label: index for index, label in enumerate(self.labels)}
        label = statement.label()
        if label in by_value and label not in by_name:
            return by_value[label]
        return look_up(label, by_name, what, statement, token)

    def read_use(self, statement: Statement, name: Token) -> Sum | Condition:
        """Its value, or the question that follows its name, such as `is 14` or `in (a, b)`."""
        if self.column is None:
            raise statement.error(f"'{name.value}' is excluded, so no rule may read it.", name)
        if self.labels and statement.peek().matches("is", "==", "!=", "in", "not"):
            return self._read_membership(statement, self.column, name)
        if self.labels:
            return Sum({self.column + index: float(v) for index, v in enumerate(self.values)})
        if self.is_flag and statement.accept("is"):
            negated = bool(statement.accept("not"))
            is_set = statement.expect("true", "false").matches("true")
            return Question(((self.column, 1.0),), 0.5, is_set != negated)
        return Sum({self.column: 1.0})

    def _read_membership(self, statement: Statement, first: int, name: Token) -> Condition:
        def question() -> Question:
            what = "action" if name.matches("action") else f"'{name.value}' called"
            return Question(((first + self.read_label(statement, what), 1.0),), 0.5)

        relation = statement.take()
        if relation.matches("not"):
            statement.expect("in")
        if relation.matches("in", "not"):
            among = Joined("or", tuple(statement.bracketed(question)))
            return among.negated() if relation.matches("not") else among
        differs = relation.matches("!=") or statement.accept("not")
        return question().negated() if differs else question()


def feature_variables(schema: Schema) -> dict[str, Variable]:
    first = {column.source: index for index, column in reversed(list(enumerate(schema.columns)))}
    return {
        f.name: Variable(
            first.get(source),
            f.kind == "flag",
            f.categories,
            range(f.start, f.start + len(f.categories)),
        )
        for source, f in enumerate(schema.features)
    }


def look_up(
    name: str, known: Mapping[str, Meaning], what: str, statement: Statement, at: Token
) -> Meaning:
    if name in known:
        return known[name]
    alike = [other for other in known if _normalised(other) == _normalised(name)]
    if len(alike) == 1:
        return known[alike[0]]
    hint = did_you_mean(name, known) or _choices(known)
    raise statement.error(f"there is no {what} '{name:.80}'.{hint}", at)


def _normalised(name: str) -> str:
    """Systems differ in how they store an accent, and copied text has no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def _choices(known: Iterable[str]) -> str:
    names = list(known)
    more = ", ..." if len(names) > 12 else "."
    return f" Choose from {', '.join(names[:12])}{more}" if names else ""
