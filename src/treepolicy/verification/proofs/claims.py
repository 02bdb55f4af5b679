"""Claims about a policy, in the syntax of its rules: `when CONDITION then CONDITION`."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.language import Source, Statement, read_expression, to_condition
from treepolicy.language.conditions import (
    ALWAYS,
    Condition,
    Inequality,
    Joined,
    columns_in,
    mapped,
)
from treepolicy.language.expression import Expression, apply
from treepolicy.policy import Output, Schema, Signal
from treepolicy.policy.arithmetic import Arithmetic
from treepolicy.policy.arrays import Terms
from treepolicy.policy.scopes import claim_scope, read_parts, with_signals_for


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
        schema, columns = self.schema, columns_in(self.rule)
        if not schema.signals:
            return []
        first = Vocabulary(schema).first_signal
        is_named = [first + k in columns for k in range(len(schema.signals))]
        read = schema.signals_read([False] * schema.n_feature_columns + is_named)
        return [schema.signals[k] for k in read]

    def on(self, schema: Schema) -> "Claim":
        """For a schema of the same task that has, by name, the signals which it names."""
        if schema is self.schema:
            return self
        old, new = Vocabulary(self.schema).keys, Vocabulary(schema).keys
        places = {key: column for column, key in enumerate(new)}
        if any(old[column] not in places for column in columns_in(self.rule)):
            raise PolicyError(f"The policy lacks a value that this claim reads: {self.text}")

        def moved(asked: Inequality) -> Inequality:
            return asked._replace(terms=tuple(sorted((places[old[c]], w) for c, w in asked.terms)))

        return replace(self._with_questions(moved), schema=schema)

    def rounded(self, arithmetic: Arithmetic) -> "Claim":
        """With its numbers rounded as a rule's are, so that a guard says what its claim says."""

        def question(asked: Inequality) -> Inequality:
            terms = tuple((column, arithmetic.nearest(weight)) for column, weight in asked.terms)
            threshold = arithmetic.nearest(asked.threshold)
            if math.isinf(threshold) or not all(0 < abs(w) < math.inf for _, w in terms):
                raise InputError(f"A number does not fit {arithmetic.name} in: {self.text}")
            return asked._replace(terms=terms, threshold=threshold)

        return self._with_questions(question)

    def _with_questions(self, change: Callable[[Inequality], Inequality]) -> "Claim":
        return replace(self, when=mapped(self.when, change), then=mapped(self.then, change))


class ActionColumn(NamedTuple):
    """It is the output's number, or for a choice, 1 if its class is `place` and else 0."""

    head: int
    output: Output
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
        places = (
            ActionColumn(head, output, place)
            for head, at in enumerate(schema.actions.slices)
            for output in schema.actions.outputs[at]
            for place in range(len(output.choices) or 1)
        )
        self.action_columns = dict(enumerate(places, first))

    @cached_property
    def keys(self) -> list[object]:
        """What each column is, whichever other columns there are."""
        features = (
            # For a proof, each value of a guessed category becomes a signal of the column's name.
            c.name if c.feature.inferred and c.feature.categories else (c.source, c.equals)
            for c in self.raw.columns[: self.first_signal]
        )
        signals = (signal.name for signal in self.schema.signals)
        actions = (("action", own.output.index, own.place) for own in self.action_columns.values())
        return [*features, *signals, *actions]

    def output_at(self, column: int) -> Output:
        return self.action_columns[column].output

    def is_previous(self, column: int, output: Output) -> bool:
        """Whether the column is the action of the step before."""
        before = apply("previous", Expression("action", index=output.index))
        signal = column - self.first_signal
        return signal >= 0 and self.schema.expressions[signal] == before

    @cached_property
    def raw_columns(self) -> list[int]:
        """For each column of the rules, the one of `raw` that has its value before any clamp."""
        sources = self.schema.sources
        return [i for i, own in enumerate(self.raw.columns) if not sources[own.source].excluded]

    def rule_column(self, column: int, claim: Claim) -> int:
        """Where a guard reads one of the claim's columns."""
        if column not in self.raw_columns:
            raise UnsupportedError(
                f"The claim '{claim.name}' reads '{self.raw.columns[column].feature.name}', which "
                "is excluded, so no guard can read it. Include the feature, or change the claim."
            )
        return self.raw_columns.index(column)

    def as_split(self, question: Inequality, claim: Claim) -> tuple[Terms, float]:
        terms = tuple((self.rule_column(column, claim), w) for column, w in question.terms)
        return terms, question.threshold

    def is_moving_bound(self, question: Inequality) -> bool:
        """Whether it compares a continuous action with something that the policy sees."""
        is_sum = len(question.terms) > 1 and not self.is_about_choices(question)
        return is_sum and self.mentions_action(question)

    def mentions_action(self, condition: Condition) -> bool:
        return bool(self.heads_in(condition))

    def heads_in(self, condition: Condition) -> set[int]:
        actions = self.action_columns
        return {actions[column].head for column in columns_in(condition) if column in actions}

    def is_about_choices(self, question: Inequality) -> bool:
        return all(c >= self.first_action and self.output_at(c).choices for c, _ in question.terms)

    def by_cases(self, question: Inequality, statement: Statement) -> Condition:
        """A sum that holds a choice and more becomes one sum for each of its values."""
        observed = tuple(term for term in question.terms if term[0] < self.first_action)
        for feature in (self.raw.columns[column].feature for column, _ in observed):
            if feature.inferred and feature.categories and question.at is not None:
                problem = f"the policy only guessed the values of '{feature.name}', so a claim"
                raise statement.source.error(question.at, f"{problem} can only name one of them.")
        if not self.is_moving_bound(question):
            return question
        weights = dict(question.terms[len(observed) :])
        if len({self.output_at(column).index for column in weights}) > 1:
            problem = "a sum holds one action, unless it holds nothing but choices."
            raise statement.source.error(question.at or 0, problem)
        if not (output := self.output_at(min(weights))).choices:
            return question

        def case(column: int) -> Condition:
            threshold = question.threshold - weights.get(column, 0)
            is_other = Inequality(((column, 1.0),), 0.5, holds=False)
            return Joined("or", (is_other, question._replace(terms=observed, threshold=threshold)))

        columns = (column for column in self.action_columns if self.output_at(column) is output)
        return Joined("and", tuple(map(case, columns)))


def read_claim(statement: Statement, schema: Schema, constants: Mapping[str, float]) -> Claim:
    """What is not linear, such as `previous(valve)`, becomes a signal of the claim's schema."""

    title, trees = statement.read_title(), read_parts(statement, schema, constants)
    statement.finish()
    parts = {part: (tree, statement) for part, tree in trees.items()}
    return _claim_of(statement.as_one_line(), title, parts, schema)


def claim_of(schema: Schema, when: str | None, then: str) -> Claim:
    """From `--when` and `--then`."""
    when, then, parts = (when or "").strip(), then.strip(), {}
    for part, text in [("when", when)] * bool(when) + [("then", then)]:
        source = Source(text, f"--{part}")
        if not (tokens := [token for line in source.statements() for token in line.tokens]):
            raise source.error(0, "expected a condition, but there is none.")
        statement = Statement(source, 0, tokens)
        parts[part] = read_expression(statement, claim_scope(schema, part)), statement
        statement.finish()
    return _claim_of(f"when {when} then {then}" if when else f"always {then}", "", parts, schema)


def _claim_of(
    text: str, title: str, parts: dict[str, tuple[Expression, Statement]], schema: Schema
) -> Claim:
    with parts["then"][1].locating_errors():
        schema = with_signals_for(schema, [tree for tree, _ in parts.values()])
    vocabulary, conditions = Vocabulary(schema), {}
    for part, (tree, statement) in parts.items():
        linear = to_condition(tree, claim_scope(schema, part), statement)
        conditions[part] = mapped(linear, partial(vocabulary.by_cases, statement=statement))
    return Claim(text, conditions.get("when", ALWAYS), conditions["then"], schema, title)


def listed(claims: Iterable[Claim]) -> str:
    return "".join(f"\n    {text}" for text in dict.fromkeys(claim.text for claim in claims))


def with_claimed_signals(schema: Schema, claims: Iterable[Claim]) -> Schema:
    """With any signal that it lacks, and that the claims need, after its own."""
    signals = {signal.name: signal for signal in schema.signals}
    for claim in claims:
        if claim.schema.signals != schema.signals:
            signals |= {s.name: s for s in claim.signals if s.name not in signals}
    is_complete = len(signals) == len(schema.signals)
    return schema if is_complete else replace(schema, signals=tuple(signals.values()))
