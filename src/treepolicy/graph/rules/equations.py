"""Reads a leaf's equations, and works out the output rule from how they are written."""

import dataclasses
import math

from treepolicy.graph.heads import ContinuousActions
from treepolicy.graph.rules.expressions import Expressions
from treepolicy.graph.rules.literals import format_name, format_number
from treepolicy.graph.rules.sums import Sum
from treepolicy.graph.rules.tokens import Statement, Token, look_up
from treepolicy.graph.rules.variables import Variable


class Equations:
    """A policy has one output rule, so the first equation decides whether it is `tanh`."""

    def __init__(self, actions: ContinuousActions, names: dict[str, Variable]) -> None:
        self._declared, self._names = actions, names
        self._outputs = actions.places
        self._uses_tanh: bool | None = None

    @property
    def actions(self) -> ContinuousActions:
        if self._uses_tanh:
            return dataclasses.replace(self._declared, rule="tanh")
        return self._declared

    def read_leaf(self, statements: list[Statement]) -> list[Sum]:
        """Each output's sum, without its output rule."""
        sums: dict[int, Sum] = {}
        for statement in statements:
            while not statement.is_finished:
                token, output = statement.peek(), self._read_target(statement)
                if output in sums:
                    raise statement.error("this branch has already set that action.", token)
                token, value = statement.peek(), Expressions(statement, self._names).sum()
                sums[output] = self._unwrap(value, output, statement, token)
                if not (statement.peek(1).kind != "number" and statement.accept(",")):
                    statement.finish()
        if missing := [name for name, index in self._outputs.items() if index not in sums]:
            problem = f"this branch also needs an equation for {', '.join(missing)}."
            raise statements[0].error(problem, statements[0].tokens[0])
        return [sums[index] for index in range(len(sums))]

    def _read_target(self, statement: Statement) -> int:
        token, example = statement.peek(), f"{format_name(self._declared.names[0])} = 0"
        if len(self._outputs) == 1 and statement.accept("return"):
            return 0
        if len(self._outputs) == 1 and statement.accept("action"):
            output = 0
        else:
            name = statement.name(f"'if', or an equation such as {example}")
            output = look_up(name, self._outputs, "action", statement, token)
        statement.expect("=")
        return output

    def _unwrap(self, value: Sum, output: int, statement: Statement, start: Token) -> Sum:
        calls = value.calls
        function = calls[0].function.value if calls else None
        if self._uses_tanh is None:
            self._uses_tanh = function == "tanh"
        if self._uses_tanh != (function == "tanh"):
            raise statement.error("either every equation passes through tanh, or none.", start)
        if not calls:
            return value
        if function == "abs" or len(calls) > 1 or value.terms:
            raise statement.error("an equation is one sum, bare or inside clip or tanh.", start)
        if self._declared.rule == "identity":
            raise statement.error(f"{function} needs an action that is kept in bounds.", start)

        inner, *ends = calls[0].arguments
        low, high = (float(bound[output]) for bound in self._declared.bounds)
        found = [value.constant, value.weights[calls[0]], *(end.constant for end in ends)]
        needed = [0, 1, low, high] if ends else [(high + low) / 2, (high - low) / 2]
        # So that 0.4 matches a float32 bound.
        slack = 1e-6 * max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)
        if function == "tanh" and not self._declared.is_bounded:
            raise statement.error("tanh needs every action to have finite bounds.", start)
        if any(end.terms for end in ends) or any(
            abs(first - second) > slack for first, second in zip(found, needed, strict=True)
        ):
            first, second = (format_number(number, 7) for number in needed[-2:])
            form = f"clip(..., {first}, {second})" if ends else f"{first} + {second} * tanh(...)"
            form = form.removeprefix("0 + ")
            raise statement.error(f"{function} must span the action's bounds: {form}.", start)
        return inner
