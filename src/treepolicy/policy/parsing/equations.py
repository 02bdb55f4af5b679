"""Reads what is assigned to actions: a leaf's equations with their output rule, and a fallback."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from treepolicy.language import Scope, Statement, format_number, read_number
from treepolicy.language.linear import Sum
from treepolicy.language.literals import format_name
from treepolicy.language.tokens import Token, look_up
from treepolicy.policy.heads import Actions, Head
from treepolicy.policy.heads.base import Output


def read_choice(statement: Statement, output: Output, what: str) -> int:
    """The class that comes next, by its name or else by its value."""
    token, label = statement.peek(), statement.label()
    by_name = {name: index for index, name in enumerate(output.choices)}
    by_value = {str(value): index for index, value in enumerate(output.choices.values())}
    if label in by_value and label not in by_name:
        return by_value[label]
    return look_up(label, by_name, what, statement, token)


def fallback_of(
    lines: Sequence[Statement], actions: Actions, constants: Mapping[str, float]
) -> tuple[float, ...]:
    """The row of the environment's values that these `fallback` lines give. A later one wins."""
    given: dict[int, float] = {}
    for line in lines:
        line.read_title()
        line.take()
        while True:
            is_bare = actions.size == 1 and not line.peek(1).matches("=")
            output = actions.outputs[0] if is_bare else _read_target(line, actions, "an action")
            if values := list(output.choices.values()):
                given[output.index] = values[read_choice(line, output, "action")]
            else:
                given[output.index] = read_number(line, Scope.of_constants(constants))
            if not _goes_on(line):
                break
    if missing := [output.name for output in actions.outputs if output.index not in given]:
        raise line.error(f"the fallback also needs {', '.join(missing)}.", line.tokens[0])
    return tuple(float(given[index]) for index in range(actions.size))


def _goes_on(statement: Statement) -> bool:
    """After a comma, unless that was meant as a decimal mark. Otherwise it must end here."""
    if statement.peek(1).kind != "number" and statement.accept(","):
        return True
    statement.finish()
    return False


def _read_target(statement: Statement, actions: Actions, what: str) -> Output:
    token, output = statement.peek(), actions.outputs[0]
    if actions.size == 1 and statement.accept("return"):
        return output
    if not (actions.size == 1 and statement.accept("action")):
        name = statement.name(f"{what} such as {format_name(output.name)} = 0")
        output = look_up(name, {o.name: o for o in actions.outputs}, "action", statement, token)
    statement.expect("=")
    return output


class Equations:
    """A head has one output rule, so its first equation that is more than a number decides
    whether that is `tanh`. Among several heads, a choice is read as a sum that is just its class.
    """

    def __init__(self, actions: Actions, read_sum: Callable[[Statement], Sum]) -> None:
        self._declared, self._read_sum = actions, read_sum
        self._uses_tanh: dict[Head, bool] = {}
        # The output of each bare number, that number, and the sum said to give it.
        self._constants: list[tuple[int, Sum, float | None]] = []

    def finish(self) -> Actions:
        """With their output rules. Only now can a bare number become the sum that gives it."""
        actions = self._declared.with_heads(list(map(self._with_rule, self._declared.heads)))
        for index, value, total in self._constants:
            output = actions.outputs[index]
            # Someone who edits the value need not work out the sum.
            if total is None or not output.is_same(output.value_of(total), value.constant):
                total = output.sum_giving(value.constant)
            value.constant = total
        return actions

    def _with_rule(self, head: Head) -> Head:
        is_tanh = self._uses_tanh.get(head, was_tanh := head.rule == "tanh")
        return head if is_tanh == was_tanh else head.with_rule("tanh" if is_tanh else "clip")

    def read_leaf(self, statements: list[Statement]) -> list[Sum]:
        """Each output's sum, without its output rule."""
        sums: dict[int, Sum] = {}
        for statement in statements:
            while not statement.is_finished:
                token = statement.peek()
                output = _read_target(statement, self._declared, "'if', or an equation")
                if output.index in sums:
                    raise statement.error("this branch has already set that action.", token)
                sums[output.index] = self._read_value(statement, output)
                _goes_on(statement)
        if missing := [o.name for o in self._declared.outputs if o.index not in sums]:
            problem = f"this branch also needs an equation for {', '.join(missing)}."
            raise statements[0].error(problem, statements[0].tokens[0])
        return [sums[index] for index in range(len(sums))]

    def _read_value(self, statement: Statement, output: Output) -> Sum:
        if output.choices:
            return Sum(constant=read_choice(statement, output, f"'{output.name}' called"))
        start, value = statement.peek(), self._read_sum(statement)
        if not value.weights:
            has_sum = statement.accept("from") and statement.expect("sum")
            total = read_number(statement) if has_sum else None
            self._constants.append((output.index, value, total))
            return value
        is_tanh = any(call.function == "tanh" for call in value.calls)
        if self._uses_tanh.setdefault(output.head, is_tanh) != is_tanh:
            raise statement.error("either every equation passes through tanh, or none.", start)
        return _inside_rule(value, output, statement, start) if value.calls else value


def _inside_rule(value: Sum, output: Output, statement: Statement, start: Token) -> Sum:
    (call, *others), low, high = value.calls, output.low, output.high
    inner, *ends = call.arguments
    if call.function not in ("clip", "tanh") or others or value.terms or inner.calls:
        raise statement.error("an equation is one sum, bare or inside clip or tanh.", start)
    if output.rule == "identity":
        raise statement.error(f"{call.function} needs an action that is kept in bounds.", start)
    if call.function == "tanh" and not np.isfinite(output.head.bounds).all():
        raise statement.error("tanh needs every action to have finite bounds.", start)

    found = [value.constant, value.weights[call], *(end.constant for end in ends)]
    needed = [0, 1, low, high] if ends else [(high + low) / 2, (high - low) / 2]
    # So that 0.4 matches a float32 bound.
    slack = 1e-6 * max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)
    if any(end.weights for end in ends) or not np.allclose(found, needed, rtol=0, atol=slack):
        first, second = (format_number(number, 7) for number in needed[-2:])
        form = f"clip(..., {first}, {second})" if ends else f"{first} + {second} * tanh(...)"
        form = form.removeprefix("0 + ")
        raise statement.error(f"{call.function} must span the action's bounds: {form}.", start)
    return inner
