"""Reads a leaf's equations, and works out the output rule from how they are written."""

import math

from treepolicy.language.expressions import Expressions
from treepolicy.language.literals import format_name, format_number
from treepolicy.language.sums import Sum
from treepolicy.language.tokens import Statement, look_up
from treepolicy.language.variables import Variable
from treepolicy.policy.heads import Actions, DiscreteActions, Head


class Equations:
    """A head has one output rule, so its first equation decides whether that is `tanh`.

    Among several heads, a choice is read as a sum that is just its class.
    """

    def __init__(self, actions: Actions, names: dict[str, Variable]) -> None:
        self._declared, self._names = actions, names
        self._outputs = actions.places
        self._heads = [(head, own) for head in actions.heads for own in range(head.size)]
        self._uses_tanh: dict[Head, bool] = {}

    @property
    def actions(self) -> Actions:
        heads = self._declared.heads
        return self._declared.with_heads(
            [head.with_rule("tanh") if self._uses_tanh.get(head) else head for head in heads]
        )

    def read_leaf(self, statements: list[Statement]) -> list[Sum]:
        """Each output's sum, without its output rule."""
        sums: dict[int, Sum] = {}
        for statement in statements:
            while not statement.is_finished:
                token, output = statement.peek(), self._read_target(statement)
                if output in sums:
                    raise statement.error("this branch has already set that action.", token)
                sums[output] = self._read_value(statement, *self._heads[output])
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

    def _read_value(self, statement: Statement, head: Head, output: int) -> Sum:
        if isinstance(head, DiscreteActions):
            label = Variable.of_actions(head).read_label(statement, f"'{head.name}' called")
            return Sum(constant=label)
        start, value = statement.peek(), Expressions(statement, self._names).sum()
        calls = value.calls
        function = calls[0].function.value if calls else None
        if self._uses_tanh.setdefault(head, function == "tanh") != (function == "tanh"):
            raise statement.error("either every equation passes through tanh, or none.", start)
        if not calls:
            return value
        if function == "abs" or len(calls) > 1 or value.terms:
            raise statement.error("an equation is one sum, bare or inside clip or tanh.", start)
        if head.rule == "identity":
            raise statement.error(f"{function} needs an action that is kept in bounds.", start)

        inner, *ends = calls[0].arguments
        low, high = (float(bound[output]) for bound in head.bounds)
        found = [value.constant, value.weights[calls[0]], *(end.constant for end in ends)]
        needed = [0, 1, low, high] if ends else [(high + low) / 2, (high - low) / 2]
        # So that 0.4 matches a float32 bound.
        slack = 1e-6 * max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)
        if function == "tanh" and not head.is_bounded:
            raise statement.error("tanh needs every action to have finite bounds.", start)
        if any(end.terms for end in ends) or any(
            abs(first - second) > slack for first, second in zip(found, needed, strict=True)
        ):
            first, second = (format_number(number, 7) for number in needed[-2:])
            form = f"clip(..., {first}, {second})" if ends else f"{first} + {second} * tanh(...)"
            form = form.removeprefix("0 + ")
            raise statement.error(f"{function} must span the action's bounds: {form}.", start)
        return inner
