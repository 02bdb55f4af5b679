"""Claims about a policy, in the syntax of its rules: `when CONDITION then CONDITION`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language import Source, Statement, read_expression, to_condition
from treepolicy.language.conditions import ALWAYS, Condition, Inequality, Joined, inequalities_of
from treepolicy.language.expression import Expression, apply
from treepolicy.policy import Output, Schema, Signal
from treepolicy.policy.arrays import Terms
from treepolicy.policy.parsing import claim_scope, with_signals_for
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
        schema, columns = self.schema, {c for q in inequalities_of(self.rule) for c, _ in q.terms}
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
        heads = enumerate(schema.actions.heads)
        places = (ActionColumn(i, place) for i, head in heads for place in range(len(head.names)))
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
        return [*features, *signals, *(("action", *own) for own in self.action_columns.values())]

    def output_at(self, column: int) -> Output:
        actions, (head, place) = self.schema.actions, self.action_columns[column]
        first: int = actions.slices[head].start
        return actions.outputs[first if actions.heads[head].choices else first + place]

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

    def as_split(self, question: Inequality, claim: Claim) -> tuple[Terms, float]:
        terms = tuple((self.rule_column(column, claim), w) for column, w in question.terms)
        return terms, question.threshold

    @cached_property
    def _rule_columns(self) -> dict[tuple[int, int | None], int]:
        return {(c.source, c.equals): index for index, c in enumerate(self.schema.columns)}

    def is_moving_bound(self, question: Inequality) -> bool:
        """Whether it compares a continuous action with something that the policy sees."""
        is_sum = len(question.terms) > 1 and not self.is_about_choices(question)
        return is_sum and self.mentions_action(question)

    def mentions_action(self, condition: Condition) -> bool:
        return bool(self.heads_in(condition))

    def heads_in(self, condition: Condition) -> set[int]:
        columns = (
            column for question in inequalities_of(condition) for column, _ in question.terms
        )
        return {self.action_columns[c].head for c in columns if c >= self.first_action}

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
        cases = (
            (
                Inequality(((column, 1.0),), 0.5, holds=False),
                question._replace(
                    terms=observed, threshold=question.threshold - weights.get(column, 0)
                ),
            )
            for column in self.action_columns
            if self.output_at(column) == output
        )
        return Joined("and", tuple(Joined("or", case) for case in cases))


def read_claim(statement: Statement, schema: Schema, constants: Mapping[str, float]) -> Claim:
    """What is not linear, such as `previous(valve)`, becomes a signal of the claim's schema."""

    def read(part: str) -> Expression:
        scope = claim_scope(schema, part)
        scope.add_constants(constants)
        return read_expression(statement, scope)

    title, trees = statement.read_title(), {}
    if statement.keyword not in ("when", "always"):
        raise statement.expected("'when', 'always', 'require', 'vary' or 'fallback'")
    statement.take()
    if statement.keyword == "when":
        trees["when"] = read("when")
        statement.accept(",")
        statement.expect("then")
    trees["then"] = read("then")
    statement.finish()
    return _claim_of(
        statement.as_one_line(), title, {p: (t, statement) for p, t in trees.items()}, schema
    )


def claim_of(schema: Schema, when: str | None, then: str) -> Claim:
    """From `--when` and `--then`."""
    texts = (
        {"when": when.strip(), "then": then.strip()}
        if when and when.strip()
        else {"then": then.strip()}
    )
    parts = {}
    for part, text in texts.items():
        source = Source(text, f"--{part}")
        if not (tokens := [token for line in source.statements() for token in line.tokens]):
            raise source.error(0, "expected a condition, but there is none.")
        statement = Statement(source, 0, tokens)
        parts[part] = read_expression(statement, claim_scope(schema, part)), statement
        statement.finish()
    start = f"when {texts['when']} then" if "when" in texts else "always"
    return _claim_of(f"{start} {texts['then']}", "", parts, schema)


def _claim_of(
    text: str, title: str, parts: dict[str, tuple[Expression, Statement]], schema: Schema
) -> Claim:
    with parts["then"][1].locating_errors():
        schema = with_signals_for(schema, [tree for tree, _ in parts.values()])
    vocabulary = Vocabulary(schema)

    def condition(part: str) -> Condition:
        tree, statement = parts[part]
        linear = to_condition(tree, claim_scope(schema, part), statement)
        return mapped(linear, lambda question: vocabulary.by_cases(question, statement))

    return Claim(
        text, condition("when") if "when" in parts else ALWAYS, condition("then"), schema, title
    )


def with_claimed_signals(schema: Schema, claims: Iterable[Claim]) -> Schema:
    """With any signal that it lacks, and that the claims need, after its own."""
    signals = {signal.name: signal for signal in schema.signals}
    for claim in claims:
        if claim.schema.signals != schema.signals:
            signals |= {s.name: s for s in claim.signals if s.name not in signals}
    is_complete = len(signals) == len(schema.signals)
    return schema if is_complete else replace(schema, signals=tuple(signals.values()))


def mapped(condition: Condition, change: Callable[[Inequality], Condition]) -> Condition:
    """With each question replaced. What is then always true or false is folded away."""
    if isinstance(condition, Inequality):
        return change(condition)
    parts = tuple(mapped(part, change) for part in condition.parts)
    neutral = Joined(condition.joiner, ())
    if neutral.negated() in parts:
        return neutral.negated()
    return Joined(condition.joiner, tuple(part for part in parts if part != neutral))


def holds(condition: Condition, values: Sequence[float], arithmetic: Arithmetic) -> bool:
    """Its truth where each column has this value."""
    if isinstance(condition, Inequality):
        return (arithmetic.total(condition.terms, values) > condition.threshold) == condition.holds
    join = all if condition.joiner == "and" else any
    return join(holds(part, values, arithmetic) for part in condition.parts)
