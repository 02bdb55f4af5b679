"""Parses conditions and sums by recursive descent. Nothing is ever evaluated as Python."""

import math
from collections.abc import Callable, Mapping
from typing import Literal

from treepolicy.language.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.language.sums import Call, Sum, compare
from treepolicy.language.tokens import Statement, Token, look_up
from treepolicy.language.variables import Variable, as_condition
from treepolicy.policy.signals.parsing import FUNCTIONS

MAX_NESTING = 40
MAX_ABS = 4

_RELATIONS = (">", "<", ">=", "<=", "==", "!=")
_N_ARGUMENTS = {"abs": 1, "tanh": 1, "clip": 3}

Value = Sum | Condition


class Expressions:
    """Reads from one statement. `action` is what the keyword stands for, where it may be used."""

    def __init__(
        self, statement: Statement, names: Mapping[str, Variable], action: Variable | None = None
    ) -> None:
        self._statement, self._names, self._action = statement, names, action
        self._nesting = 0

    def condition(self) -> Condition:
        start = self._statement.peek()
        condition = self._as_condition(self._either())
        for terms, threshold, _, _ in questions_of(condition):
            if not all(map(math.isfinite, [threshold, *(weight for _, weight in terms)])):
                raise self._statement.error("the numbers here are too large.", start)
        return condition

    def sum(self) -> Sum:
        start = self._statement.peek()
        value = self._as_sum(self._addition(), start)
        if not value.is_finite:
            raise self._statement.error("the numbers here are too large.", start)
        return value

    def _either(self) -> Value:
        return self._joined("or", lambda: self._joined("and", self._negation))

    def _joined(self, joiner: Literal["and", "or"], read: Callable[[], Value]) -> Value:
        value = read()
        if not self._statement.peek().matches(joiner):
            return value
        parts = [self._as_condition(value)]
        while self._statement.accept(joiner):
            parts.append(self._as_condition(read()))
        return Joined(joiner, tuple(parts))

    def _negation(self) -> Value:
        count = 0
        while self._statement.accept("not"):
            count += 1
        value = self._comparison()
        return self._as_condition(value).negated() if count % 2 else value

    def _comparison(self) -> Value:
        parts: list[Condition] = []
        start, left = self._statement.peek(), self._addition()
        while relation := self._statement.accept(*_RELATIONS):
            first, start = self._as_sum(left, start), self._statement.peek()
            left = second = self._as_sum(self._addition(), start)
            for count, call in enumerate(first.calls + second.calls):
                if call.function.value != "abs" or count >= MAX_ABS:
                    problem = f"a comparison holds no function but abs, {MAX_ABS} times at most."
                    raise self._statement.error(problem, call.function)
            is_truth = not second.weights and second.constant in (0, 1)
            if relation.matches("==", "!=") and is_truth and self._is_flag(first):
                parts.append(Question(first.terms, 0.5, relation.matches("==") == second.constant))
            else:
                parts.append(compare(first, relation, second))
        if self._statement.peek().matches("="):
            raise self._statement.error("to compare, write == instead of =.")
        return Joined("and", tuple(parts)) if len(parts) > 1 else parts[0] if parts else left

    def _addition(self) -> Value:
        start, value = self._statement.peek(), self._product()
        while sign := self._statement.accept("+", "-"):
            value, start = self._as_sum(value, start), self._statement.peek()
            value.add(self._as_sum(self._product(), start), 1 if sign.matches("+") else -1)
        return value

    def _product(self) -> Value:
        start, value = self._statement.peek(), self._signed()
        while operator := self._statement.accept("*", "/"):
            left, start = self._as_sum(value, start), self._statement.peek()
            right = self._as_sum(self._signed(), start)
            if right.weights and (left.weights or operator.matches("/")):
                problem = "rules are linear: multiply or divide a feature only by a number."
                raise self._statement.error(problem, operator)
            if operator.matches("*"):
                value = right.times(left.constant) if right.weights else left.times(right.constant)
            elif right.constant:
                value = left.over(right.constant)
            else:
                raise self._statement.error("this divides by zero.", operator)
        return value

    def _signed(self) -> Value:
        factor = 1
        while sign := self._statement.accept("+", "-"):
            factor *= 1 if sign.matches("+") else -1
        start = self._statement.peek()
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._statement.error(f"brackets nest at most {MAX_NESTING} deep.")
        value = self._atom()
        self._nesting -= 1
        return value if factor == 1 else self._as_sum(value, start).times(-1)

    def _atom(self) -> Value:
        statement, token = self._statement, self._statement.peek()
        if token.kind == "number":
            return Sum(constant=statement.take().value)
        if statement.accept("true", "false"):
            return ALWAYS if token.matches("true") else ALWAYS.negated()
        if statement.accept("("):
            value = self._either()
            statement.expect(")")
            return value
        if token.kind == "word" and statement.peek(1).matches("("):
            return self._call(statement.take())
        if statement.accept("action"):
            if self._action is None:
                problem = "'action' means nothing here. Name a feature or, in a claim, an output."
                raise statement.error(problem, token)
            return self._action.read_use(statement, token)
        name = statement.name("a feature or a number")
        return look_up(name, self._names, "feature", statement, token).read_use(statement, token)

    def _call(self, function: Token) -> Sum:
        if function.value in FUNCTIONS and function.value not in _N_ARGUMENTS:
            problem = f"give it a name above the rules: signal NAME = {function.value}(...)"
            raise self._statement.error(
                f"only a signal can use this function, so {problem}.", function
            )
        count = look_up(function.value, _N_ARGUMENTS, "function", self._statement, function)
        arguments = self._statement.bracketed(self._bound if count > 1 else self.sum)
        if len(arguments) != count or any(argument.calls for argument in arguments):
            needs = "a sum, a lower and an upper bound" if count > 1 else "one sum"
            raise self._statement.error(f"{function.value} takes {needs}.", function)
        return Sum({Call(function, arguments): 1.0})

    def _bound(self) -> Sum:
        """An argument of `clip`, which may be `inf` or `-inf`."""
        statement = self._statement
        ahead = int(statement.peek().matches("-"))
        if statement.peek(ahead).matches("inf") and "inf" not in self._names:
            return Sum(constant=statement.bound())
        return self.sum()

    def _is_flag(self, value: Sum) -> bool:
        flags = (
            Sum({v.column: 1.0}) for v in self._names.values() if v.is_flag and v.column is not None
        )
        return value in flags

    def _as_condition(self, value: Value) -> Condition:
        if not isinstance(value, Sum):
            return value
        return as_condition(value, self._names, self._statement)

    def _as_sum(self, value: Value, start: Token) -> Sum:
        if isinstance(value, Sum):
            return value
        if value in (ALWAYS, ALWAYS.negated()):
            return Sum(constant=float(value == ALWAYS))
        if isinstance(value, Question) and value.at is None and value.holds:
            return Sum(dict(value.terms))  # `state is 14` counts as 0 or 1.
        raise self._statement.error("this is a condition, where a number is needed.", start)
