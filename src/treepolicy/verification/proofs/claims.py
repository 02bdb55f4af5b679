"""Claims about a policy, in the syntax of its rules: `when CONDITION then CONDITION`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from treepolicy.errors import InputError
from treepolicy.language.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.language.expressions import Expressions
from treepolicy.language.tokens import Source, Statement
from treepolicy.language.variables import Variable, feature_variables
from treepolicy.policy import DiscreteActions, Schema, Signal
from treepolicy.verification.proofs.arithmetic import Arithmetic


@dataclass(frozen=True)
class Claim:
    """Two claims are equal when their texts are, wherever they were written.

    `schema` is the one that it was read with, and says what its columns are.
    """

    text: str
    when: Condition = field(compare=False)
    then: Condition = field(compare=False)
    schema: Schema = field(compare=False, repr=False)
    title: str = ""

    @property
    def name(self) -> str:
        return self.title or self.text

    @property
    def rule(self) -> Condition:
        """What must always hold."""
        return Joined("or", (self.when.negated(), self.then))

    @property
    def signals(self) -> list[Signal]:
        """Those that it names, and those that they read."""
        schema, columns = self.schema, {c for q in questions_of(self.rule) for c, _ in q.terms}
        if not schema.signals:
            return []
        first = Vocabulary(schema).first_signal
        is_named = [first + k in columns for k in range(len(schema.signals))]
        read = schema.signals_read([False] * schema.n_feature_columns + is_named)
        return [schema.signals[k] for k in read]

    def on(self, schema: Schema) -> "Claim":
        """For a schema of the same task that has, by name, the signals which it names."""
        if schema.signals == self.schema.signals:
            return self
        old = Vocabulary(self.schema)
        names = [signal.name for signal in schema.signals]

        def moved(column: int) -> int:
            if column < old.first_signal:
                return column
            if column >= old.first_action:
                return column + len(names) - len(self.schema.signals)
            return old.first_signal + names.index(old.raw.columns[column].name)

        return replace(self.with_columns(moved), schema=schema)

    def with_columns(self, moved: Callable[[int], int]) -> "Claim":
        return self._with_questions(
            lambda q: q._replace(terms=tuple(sorted((moved(c), weight) for c, weight in q.terms)))
        )

    def rounded(self, arithmetic: Arithmetic) -> "Claim":
        """With its numbers rounded as a rule's are, so that a guard says what its claim says."""

        def question(asked: Question) -> Question:
            terms = tuple((column, arithmetic.nearest(weight)) for column, weight in asked.terms)
            threshold = arithmetic.nearest(asked.threshold)
            if math.isinf(threshold) or not all(0 < abs(w) < math.inf for _, w in terms):
                raise InputError(f"A number does not fit {arithmetic.name} in: {self.text}")
            return asked._replace(terms=terms, threshold=threshold)

        return self._with_questions(question)

    def _with_questions(self, change: Callable[[Question], Question]) -> "Claim":
        return replace(self, when=mapped(self.when, change), then=mapped(self.then, change))


class ActionColumn(NamedTuple):
    """It is a head's number `place`, or for a choice, 1 if its class is `place` and else 0."""

    head: int
    place: int


class Vocabulary:
    """What claims speak of: the observation before any clamp or exclusion, signals and the action.

    `raw` has the first two as its inputs. The action's columns start at `first_action`.
    """

    def __init__(self, schema: Schema) -> None:
        flat = schema.signals_as_inputs
        features = tuple(replace(f, clamp=None, excluded=False) for f in flat.features)
        self.schema, self.raw = schema, replace(flat, features=features)
        self.first_action = first = len(self.raw.columns)
        self.first_signal = first - len(schema.signals)
        self.action_columns: dict[int, ActionColumn] = {}
        self._features = feature_variables(self.raw)
        self._outputs: dict[str, Variable] = {}
        for index, head in enumerate(schema.actions.heads):
            if isinstance(head, DiscreteActions):
                self._outputs[head.name] = Variable.of_actions(head, first)
            else:
                self._outputs |= {n: Variable(first + i) for i, n in enumerate(head.names)}
            places = range(len(head.names))
            self.action_columns |= {first + place: ActionColumn(index, place) for place in places}
            first += len(places)
        self._action = next(iter(self._outputs.values())) if len(self._outputs) == 1 else None

    def claim(self, when: str | None, then: str) -> Claim:
        if when is None or not when.strip():
            return Claim(f"always {then.strip()}", ALWAYS, self._alone(then, "then"), self.schema)
        text = f"when {when.strip()} then {then.strip()}"
        return Claim(text, self._alone(when, "when"), self._alone(then, "then"), self.schema)

    def claims(self, text: str, *, source: str) -> list[Claim]:
        """One claim a line. Its `then` may start a line of its own."""
        whole = Source(text, source)
        statements: list[Statement] = []
        for statement in whole.statements():
            if statements and statement.peek().matches("then"):
                statements[-1].tokens += statement.tokens
            else:
                statements.append(statement)
        return [self._claim(statement) for statement in statements]

    def mentions_action(self, condition: Condition) -> bool:
        return bool(self.heads_in(condition))

    def heads_in(self, condition: Condition) -> set[int]:
        columns = (column for question in questions_of(condition) for column, _ in question.terms)
        return {self.action_columns[c].head for c in columns if c >= self.first_action}

    def is_about_choices(self, question: Question) -> bool:
        heads = self.schema.actions.heads
        return all(
            column >= self.first_action
            and not heads[self.action_columns[column].head].is_regression
            for column, _ in question.terms
        )

    def _claim(self, statement: Statement) -> Claim:
        title = ""
        if statement.peek(1).matches(":"):
            title = statement.name("a title")
            statement.take()
        when: Condition = ALWAYS
        if not statement.peek().matches("when", "always"):
            raise statement.expected("'when', 'always', 'require' or 'vary'")
        if statement.take().matches("when"):
            when = self._condition(statement, "when")
            statement.accept(",")
            statement.expect("then")
        then = self._condition(statement, "then")
        statement.finish()
        return Claim(statement.as_one_line(), when, then, self.schema, title)

    def _alone(self, text: str, part: str) -> Condition:
        source = Source(text, f"--{part}")
        tokens = [token for statement in source.statements() for token in statement.tokens]
        if not tokens:
            raise source.error(0, "expected a condition, but there is none.")
        statement = Statement(source, 0, tokens)
        condition = self._condition(statement, part)
        statement.finish()
        return condition

    def _condition(self, statement: Statement, part: str) -> Condition:
        # A feature and an action may have the same name.
        names = self._outputs | self._features if part == "when" else self._features | self._outputs
        condition = Expressions(statement, names, self._action).condition()
        for question in questions_of(condition):
            is_mixed = len(question.terms) > 1 and not self.is_about_choices(question)
            if is_mixed and self.mentions_action(question):
                problem = "an action is compared with a number, not with features or other actions."
                raise statement.source.error(question.at or 0, problem)
        return condition


def with_claimed_signals(schema: Schema, claims: Iterable[Claim]) -> Schema:
    """With any signal that it lacks, and that the claims need, after its own."""
    signals = {signal.name: signal for signal in schema.signals}
    for claim in claims:
        if claim.schema.signals != schema.signals:
            signals |= {s.name: s for s in claim.signals if s.name not in signals}
    is_complete = len(signals) == len(schema.signals)
    return schema if is_complete else replace(schema, signals=tuple(signals.values()))


def mapped(condition: Condition, change: Callable[[Question], Condition]) -> Condition:
    if isinstance(condition, Question):
        return change(condition)
    return Joined(condition.joiner, tuple(mapped(part, change) for part in condition.parts))


def holds(condition: Condition, values: Sequence[float], arithmetic: Arithmetic) -> bool:
    """Its truth where each column has this value."""
    if isinstance(condition, Question):
        return (arithmetic.total(condition.terms, values) > condition.threshold) == condition.holds
    join = all if condition.joiner == "and" else any
    return join(holds(part, values, arithmetic) for part in condition.parts)
