"""The names that an expression may use, and the columns that they stand for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from treepolicy.language.conditions import Condition, Joined, Question
from treepolicy.language.literals import format_name
from treepolicy.language.sums import Sum
from treepolicy.language.tokens import Statement, Token, look_up, names_in
from treepolicy.policy.features import Digit
from treepolicy.policy.heads import DiscreteActions, MultiActions, default_action_name
from treepolicy.policy.schema import Schema


@dataclass(frozen=True)
class Variable:
    """One column, or from `column` onwards one for each label. An excluded feature has none.

    `may_be_flag` marks a number that is declared to lie from 0 to 1.
    """

    column: int | None
    is_flag: bool = False
    labels: Sequence[str] = ()
    values: Sequence[int] = ()
    may_be_flag: bool = False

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
            return self._read_membership(statement, name)
        if self.is_flag and statement.accept("is"):
            negated = bool(statement.accept("not"))
            is_set = statement.expect("true", "false").matches("true")
            return Question(((self.column, 1.0),), 0.5, is_set != negated)
        return self.as_sum()

    def as_sum(self) -> Sum:
        assert self.column is not None
        return Sum({self.column + i: float(v) for i, v in enumerate(self.values or (1,))})

    def equals(self, value: int) -> Condition:
        """For a whole number."""
        assert self.column is not None
        if self.labels:
            return Question(((self.column + self.values.index(value), 1.0),), 0.5)
        terms = ((self.column, 1.0),)
        return Joined("and", (Question(terms, value - 0.5), Question(terms, value + 0.5, False)))

    def _read_membership(self, statement: Statement, name: Token) -> Condition:
        def question() -> Condition:
            what = "action" if name.matches("action") else f"'{name.value}' called"
            return self.equals(self.values[self.read_label(statement, what)])

        relation = statement.take()
        if relation.matches("not"):
            statement.expect("in")
        if relation.matches("in", "not"):
            among = Joined("or", tuple(statement.bracketed(question)))
            return among.negated() if relation.matches("not") else among
        differs = relation.matches("!=") or statement.accept("not")
        return question().negated() if differs else question()


@dataclass(frozen=True)
class State(Variable):
    """A decoded state under its own name, so that `state is 14` asks about all its digits."""

    digits: Sequence[tuple[Variable, Digit]] = ()

    def as_sum(self) -> Sum:
        total = Sum()
        for variable, digit in self.digits:
            total.add(variable.as_sum().add(Sum(constant=-digit.low)), digit.place)
        return total

    def equals(self, value: int) -> Condition:
        parts = (v.equals(d.low + value // d.place % d.size) for v, d in self.digits)
        return Joined("and", tuple(parts))


def feature_variables(schema: Schema) -> dict[str, Variable]:
    first = {column.source: index for index, column in reversed(list(enumerate(schema.columns)))}
    variables = {
        f.name: Variable(
            first.get(source),
            f.kind == "flag",
            f.categories,
            range(f.start, f.start + len(f.categories)),
            f.is_numeric and f.bounds == (0, 1),
        )
        for source, f in enumerate(schema.sources)
    }
    states: dict[str, list[tuple[Variable, Digit]]] = {}
    for source, digit in schema.digits.items():
        feature = schema.features[source]
        states.setdefault(str(feature.digit_of), []).append((variables[feature.name], digit))
    for name, digits in states.items():
        columns = [variable.column for variable, _ in digits]
        values = range(math.prod(digit.size for _, digit in digits))
        column = None if None in columns else columns[0]
        variables[name] = State(
            column, labels=tuple(map(str, values)), values=values, digits=digits
        )
    return variables


def as_condition(value: Sum, names: Mapping[str, Variable], statement: Statement) -> Condition:
    """A sum that stands alone where a condition is needed, as in `if running:`."""
    for name, variable in names.items():
        if variable.column is None or variable.labels or value != variable.as_sum():
            continue
        if variable.is_flag or variable.may_be_flag:
            # As in Python, a number is true unless it is 0.
            return Question(value.terms, 0.5 if variable.is_flag else 0.0)
        raise statement.error(
            f"expected a comparison such as {format_name(name)} > 0, since '{name}' is not "
            "declared as a flag. If it is one, give it `kind: flag` in a description, or "
            "`as flag` in the header."
        )
    raise statement.expected("a comparison such as > 0")


def as_named_in(statements: Iterable[Statement], schema: Schema) -> Schema:
    """An environment's schema for rules without a header, which may ignore its description:
    they may speak of a whole state and not its digits, or of `obs_3` and `action_1`.
    """
    words = names_in(statements)
    whole, actions = schema.undecoded, schema.actions
    if words.isdisjoint(feature.name for feature in schema.sources):
        if not words.isdisjoint(feature.name for feature in whole.features):
            schema = whole
        elif not words.isdisjoint(schema.default_names):
            named = zip(whole.features, schema.default_names, strict=True)
            schema = whole.renamed(features=(replace(f, name=name) for f, name in named))
    numbered = tuple(map(default_action_name, actions.places.values()))
    is_numbered = words.isdisjoint(actions.names) and not words.isdisjoint(numbered)
    if is_numbered and not isinstance(actions, MultiActions):
        return schema.renamed(actions=replace(actions, names=numbered))
    return schema
