"""Claims about a policy, in the syntax of its rules: `when CONDITION then CONDITION`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.language.expressions import Expressions
from treepolicy.language.tokens import Source, Statement
from treepolicy.language.variables import Variable, feature_variables
from treepolicy.policy import DiscreteActions, Output, Schema, Signal
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals.expression import Expression, apply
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
        old, new = Vocabulary(self.schema), Vocabulary(schema)
        places = {key: column for column, key in enumerate(new.keys)}
        return replace(self.with_columns(lambda column: places[old.keys[column]]), schema=schema)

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

    @cached_property
    def keys(self) -> list[object]:
        """What each column is, whichever other columns there are."""
        features = ((c.source, c.equals) for c in self.raw.columns[: self.first_signal])
        signals = (signal.name for signal in self.schema.signals)
        return [*features, *signals, *(("action", *own) for own in self.action_columns.values())]

    def output_at(self, column: int) -> Output:
        actions, (head, place) = self.schema.actions, self.action_columns[column]
        return actions.outputs[
            actions.slices[head].start + (0 if actions.heads[head].choices else place)
        ]

    def is_previous(self, column: int, output: Output) -> bool:
        """Whether the column is the action of the step before."""
        before = apply("previous", Expression("action", index=output.index))
        signal = column - self.first_signal
        return signal >= 0 and self.schema.expressions[signal] == before

    def rule_column(self, column: int, claim: Claim) -> int:
        """Where a guard reads one of the claim's columns."""
        own = self.raw.columns[column]
        if (own.source, own.equals) not in self._rule_columns:
            raise UnsupportedError(
                f"The claim '{claim.name}' reads '{own.feature.name}', which is excluded, "
                "so no guard can read it. Include the feature, or change the claim."
            )
        return self._rule_columns[own.source, own.equals]

    def as_split(self, question: Question, claim: Claim) -> tuple[Terms, float]:
        terms = tuple((self.rule_column(column, claim), w) for column, w in question.terms)
        return terms, question.threshold

    @cached_property
    def _rule_columns(self) -> dict[tuple[int, int | None], int]:
        return {(c.source, c.equals): index for index, c in enumerate(self.schema.columns)}

    def is_moving_bound(self, question: Question) -> bool:
        """Whether it compares a continuous action with something that the policy sees."""
        is_sum = len(question.terms) > 1 and not self.is_about_choices(question)
        return is_sum and self.mentions_action(question)

    def mentions_action(self, condition: Condition) -> bool:
        return bool(self.heads_in(condition))

    def heads_in(self, condition: Condition) -> set[int]:
        columns = (column for question in questions_of(condition) for column, _ in question.terms)
        return {self.action_columns[c].head for c in columns if c >= self.first_action}

    def is_about_choices(self, question: Question) -> bool:
        return all(c >= self.first_action and self.output_at(c).choices for c, _ in question.terms)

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
        return mapped(condition, lambda question: self._by_cases(question, statement))

    def _by_cases(self, question: Question, statement: Statement) -> Condition:
        """A sum that holds a choice and more becomes one sum for each of its values."""
        if not self.is_moving_bound(question):
            return question
        observed = tuple(term for term in question.terms if term[0] < self.first_action)
        weights = dict(question.terms[len(observed) :])
        if len({self.output_at(column).index for column in weights}) > 1:
            problem = "a sum holds one action, unless it holds nothing but choices."
            raise statement.source.error(question.at or 0, problem)
        if not (output := self.output_at(min(weights))).choices:
            return question
        cases = (
            (
                Question(((column, 1.0),), 0.5, holds=False),
                question._replace(
                    terms=observed, threshold=question.threshold - weights.get(column, 0)
                ),
            )
            for column in self.action_columns
            if self.output_at(column) == output
        )
        return Joined("and", tuple(Joined("or", case) for case in cases))


def with_claimed_signals(schema: Schema, claims: Iterable[Claim]) -> Schema:
    """With any signal that it lacks, and that the claims need, after its own."""
    signals = {signal.name: signal for signal in schema.signals}
    for claim in claims:
        if claim.schema.signals != schema.signals:
            signals |= {s.name: s for s in claim.signals if s.name not in signals}
    is_complete = len(signals) == len(schema.signals)
    return schema if is_complete else replace(schema, signals=tuple(signals.values()))


def mapped(condition: Condition, change: Callable[[Question], Condition]) -> Condition:
    """With each question replaced. What is then always true or false is folded away."""
    if isinstance(condition, Question):
        return change(condition)
    parts = tuple(mapped(part, change) for part in condition.parts)
    neutral = Joined(condition.joiner, ())
    if neutral.negated() in parts:
        return neutral.negated()
    return Joined(condition.joiner, tuple(part for part in parts if part != neutral))


def holds(condition: Condition, values: Sequence[float], arithmetic: Arithmetic) -> bool:
    """Its truth where each column has this value."""
    if isinstance(condition, Question):
        return (arithmetic.total(condition.terms, values) > condition.threshold) == condition.holds
    join = all if condition.joiner == "and" else any
    return join(holds(part, values, arithmetic) for part in condition.parts)
