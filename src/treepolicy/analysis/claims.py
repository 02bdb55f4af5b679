"""Claims about a policy, in the syntax of its rules: `when CONDITION then CONDITION`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from treepolicy.analysis.arithmetic import Arithmetic
from treepolicy.errors import InputError
from treepolicy.graph import DiscreteActions, Schema
from treepolicy.graph.rules.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.graph.rules.expressions import Expressions
from treepolicy.graph.rules.tokens import Source, Statement
from treepolicy.graph.rules.variables import Variable, feature_variables


@dataclass(frozen=True)
class Claim:
    """Two claims are equal when their texts are, wherever they were written."""

    text: str
    when: Condition = field(compare=False)
    then: Condition = field(compare=False)
    title: str = ""

    @property
    def name(self) -> str:
        return self.title or self.text

    def rounded(self, arithmetic: Arithmetic) -> "Claim":
        """With its numbers rounded as a rule's are, so that a guard says what its claim says."""

        def question(asked: Question) -> Question:
            terms = tuple((column, arithmetic.nearest(weight)) for column, weight in asked.terms)
            threshold = arithmetic.nearest(asked.threshold)
            if math.isinf(threshold) or not all(0 < abs(w) < math.inf for _, w in terms):
                raise InputError(f"A number does not fit {arithmetic.name} in: {self.text}")
            return asked._replace(terms=terms, threshold=threshold)

        return replace(self, when=mapped(self.when, question), then=mapped(self.then, question))


class Vocabulary:
    """What claims speak of: the observation before any clamp or exclusion, and then the action.

    The action's columns start at `first_action`: one for each choice, or for each number.
    """

    def __init__(self, schema: Schema) -> None:
        features = tuple(replace(f, clamp=None, excluded=False) for f in schema.features)
        self.raw = replace(schema, features=features)
        self.first_action = first = len(self.raw.columns)
        self._features = feature_variables(self.raw)
        self._outputs: dict[str, Variable] = {}
        self._action: Variable | None = None
        if isinstance(schema.actions, DiscreteActions):
            self._action = Variable.of_actions(schema.actions, first)
        else:
            self._outputs = {n: Variable(first + i) for i, n in enumerate(schema.actions.names)}
            self._action = Variable(first) if len(self._outputs) == 1 else None

    def claim(self, when: str | None, then: str) -> Claim:
        if when is None or not when.strip():
            return Claim(f"always {then.strip()}", ALWAYS, self._alone(then, "then"))
        text = f"when {when.strip()} then {then.strip()}"
        return Claim(text, self._alone(when, "when"), self._alone(then, "then"))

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
        return any(c >= self.first_action for q in questions_of(condition) for c, _ in q.terms)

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
        return Claim(statement.as_one_line(), when, then, title)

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
            columns = [column for column, _ in question.terms]
            is_mixed = len(columns) > 1 and (bool(self._outputs) or columns[0] < self.first_action)
            if is_mixed and self.mentions_action(question):
                problem = "an action is compared with a number, not with features or other actions."
                raise statement.source.error(question.at or 0, problem)
        return condition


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
