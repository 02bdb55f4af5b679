"""Signals as straight-line arithmetic on a vector of state: the one definition of their memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import Scope, Variable
from treepolicy.language.arithmetic import (
    ON_ARRAYS,
    ON_NUMBERS,
    Function,
    Operations,
    straight_line,
)
from treepolicy.language.expression import MEMORY_OPS, TRUTH_OPS, Expression, apply, number
from treepolicy.policy.arrays import Floats
from treepolicy.policy.features import Feature
from treepolicy.policy.signals.scope import Signal, parse_signals

Assignment = tuple[str, Expression]

_ZERO, _ONE = number(0), number(1)


@dataclass(frozen=True)
class Program:
    """One step computes `values` in order, decides, and then computes `updates`.

    Signal `k` is `values[signals[k]]`. Update `k` is the next content of the state's slot `k`; all
    are 0 at a reset. No update reads an earlier slot, so they may be made in order and in place.
    Names say which signal something serves, and may repeat.
    """

    n_inputs: int
    values: tuple[Assignment, ...]
    signals: tuple[int, ...]
    updates: tuple[Assignment, ...]

    number_operations: ClassVar[Operations] = ON_NUMBERS

    @property
    def n_state(self) -> int:
        return len(self.updates)

    @cached_property
    def reads_action(self) -> bool:
        return any(update.reads_action for _, update in self.updates)

    @cached_property
    def on_numbers(self) -> "Interpreter":
        return Interpreter(self, self.number_operations)

    @cached_property
    def on_arrays(self) -> "Interpreter":
        return Interpreter(self, ON_ARRAYS)

    def compute_signals(self, places: list[float]) -> list[float]:
        """The signals for the inputs and the state in `places`, to which it adds the values."""
        run = self.on_numbers
        run.add_values(places)
        if not math.isfinite(sum(places)):
            refuse_non_finite(self.values, places[run.first_value :])
        return [places[place] for place in run.signal_places]

    def next_state(self, places: list[float]) -> list[float]:
        """From those places and then, if a signal reads it, the action's row."""
        state = self.on_numbers.next_state(places)
        if not math.isfinite(sum(state)):
            refuse_non_finite(self.updates, state)
        return state

    def compute_rows(self, inputs: Floats, state: Floats) -> Floats:
        """The places up to the values, each as a row with an entry for each row of `inputs`."""
        places = [*np.asarray(inputs, np.float64).T, *state.T]
        with np.errstate(all="ignore"):
            self.on_arrays.add_values(places)
        rows = _stacked(places, len(inputs))
        refuse_non_finite(self.values, rows[self.on_arrays.first_value :])
        return rows

    def next_rows(self, places: Floats) -> Floats:
        """The next state, from those places and the action's."""
        with np.errstate(all="ignore"):
            state = _stacked(self.on_arrays.next_state(list(places)), places.shape[1])
        refuse_non_finite(self.updates, state)
        return state.T

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the interpreters, whose functions cannot be pickled."""
        return type(self), (self.n_inputs, self.values, self.signals, self.updates)


class Interpreter:
    """Runs a program on *places*: one list of the inputs, the state, the values, and last either
    the action or whether each check of `faults` is healthy.
    """

    def __init__(self, program: Program, operations: Operations) -> None:
        self._operations, self.first_value = operations, program.n_inputs + program.n_state
        self._starts = {"input": 0, "state": program.n_inputs, "value": self.first_value}
        self._starts |= dict.fromkeys(("action", "healthy"), self.first_value + len(program.values))
        self.signal_places = [self.first_value + value for value in program.signals]
        self.add_values = self.function((tree for _, tree in program.values), into="places")
        self.next_state = self.function(tree for _, tree in program.updates)

    def function(self, trees: Iterable[Expression], into: str = "results") -> Function:
        return straight_line(trees, self._operations, self._starts, into)


def refuse_non_finite(assignments: Sequence[Assignment], results: Floats | list[float]) -> None:
    if not np.isfinite(results).all():
        where = tuple(np.argwhere(~np.isfinite(results))[0])
        raise InputError(
            f"The signal '{assignments[where[0]][0]}' comes to {np.asarray(results)[where]}; "
            "it must be finite. Scale down what it reads, and keep any divisor from 0 and any "
            "root's argument from below it, as in a / max(b, 0.001) and sqrt(max(x, 0))."
        )


def _stacked(rows: list[Any], length: int) -> Floats:
    """Some rows may be one number."""
    array = np.empty((len(rows), length))
    for index, row in enumerate(rows):
        array[index] = row
    return array


def lower(
    names: Sequence[str], expressions: Sequence[Expression], features: Sequence[Feature]
) -> Program:
    """The program that computes these signals."""
    made = _Lowering(features)
    for name, expression in zip(names, expressions, strict=True):
        made.add_signal(name, expression)
    return Program(len(features), tuple(made.values), tuple(made.signals), tuple(made.updates))


def program_of(
    texts: Mapping[str, str], inputs: Sequence[str], constants: Mapping[str, float] | None = None
) -> Program:
    """The program for named expressions over plain numbers, outside any policy."""
    scope = Scope(in_signal=True)
    for index, name in enumerate(inputs):
        scope.add(Expression("input", index=index), Variable(name))
    scope.add_constants(constants or {})
    trees = parse_signals([Signal(*pair) for pair in texts.items()], scope)
    return lower(list(texts), trees, list(map(Feature, inputs)))


class _Lowering:
    def __init__(self, features: Sequence[Feature]) -> None:
        self.values: list[Assignment] = []
        self.updates: list[Assignment] = []
        self.signals: list[int] = []
        self._features, self._name = features, ""
        self._started: dict[frozenset[int], Expression] = {}
        self._inputs_of_values: list[frozenset[int]] = []
        self._remembered: dict[Expression, Expression] = {}

    def add_signal(self, name: str, expression: Expression) -> None:
        self._name = name
        lowered = self._lower(expression)
        is_its_own = lowered.op == "value" and lowered.index == len(self.values) - 1
        if not is_its_own or lowered.index in self.signals:
            self._value(lowered)
        self.values[-1] = (name, self.values[-1][1])
        self.signals.append(len(self.values) - 1)

    def _lower(self, tree: Expression) -> Expression:
        if tree.op == "signal":
            return Expression("value", index=self.signals[tree.index])
        if tree.op == "input" and (clamp := self._features[tree.index].clamp):
            return apply("clip", tree, *map(number, clamp))
        if not tree.operands:
            return tree
        if tree.op in MEMORY_OPS:
            if tree not in self._remembered:
                x, *numbers = map(self._lower, tree.operands)
                remember = self._after_decision if x.reads_action else self._before_decision
                self._remembered[tree] = remember(tree.op, x, numbers)
            return self._remembered[tree]
        operands = [self._lower(operand) for operand in tree.operands]
        if tree.op in ("and", "or", "not"):
            operands = [o if o.op in TRUTH_OPS else apply("!=", o, _ZERO) for o in operands]
        result = apply(tree.op, *operands)
        # Alone it is seen not to be finite, where a `min` or a comparison would hide that.
        return self._value(result) if _is_partial(result) and not result.reads_action else result

    def _before_decision(self, op: str, x: Expression, numbers: list[Expression]) -> Expression:
        """A function of the observation, which takes in this step's `x` at once."""
        if op == "integral":
            total = self._value(apply("clip", apply("+", self._next_slot(), x), *numbers))
            self._add_slot(total)
            return total
        x = self._value(x) if x.operands else x
        if op == "steps_since_change":
            # The second slot holds the next step's count if nothing changes, and so 0 at first.
            last, unchanged = self._next_slot(), self._next_slot(1)
            count = self._value(apply("select", apply("==", x, last), unchanged, _ZERO))
            self._add_slot(x)
            self._add_slot(apply("+", count, _ONE))
            return count
        started = self._has_started(x)
        if op == "smooth":
            moved = _smoothed(self._next_slot(), x, numbers[0])
            self._add_slot(average := self._value(apply("select", started, moved, x)))
            return average
        # A queue of slots, which the first step fills. Its updates need a copy of `started`.
        steps, oldest = int(numbers[0].value) if numbers else 1, self._next_slot()
        started = self._value(started) if steps > 1 else started
        for _ in range(steps - 1):
            self._add_slot(apply("select", started, self._next_slot(1), x))
        self._add_slot(x)
        cases = (apply("-", x, oldest), _ZERO) if op == "change" else (oldest, x)
        return self._value(apply("select", started, *cases))

    def _after_decision(self, op: str, x: Expression, numbers: list[Expression]) -> Expression:
        """A function of the action, which takes in `x` once the action is known."""
        slot, last = self._next_slot(), self._next_slot(1)
        for part in filter(_is_partial, x.walk()):  # Makes `x` NaN if that part is not finite.
            x = apply("+", x, apply("*", _ZERO, part))
        is_fixed = all(end.op == "number" for end in numbers)
        needs_clip = op == "integral" and not (
            is_fixed and numbers[0].value <= 0 <= numbers[1].value
        )
        now = self._value(apply("clip", slot, *numbers) if needs_clip else slot)
        if op in ("previous", "delay"):
            for _ in range(int(numbers[0].value) - 1 if numbers else 0):
                self._add_slot(self._next_slot(1))
            self._add_slot(x)
        elif op == "smooth":
            self._add_slot(_smoothed(now, x, numbers[0]))
        elif op == "integral":
            total = apply("clip", apply("+", now, x), *numbers)
            is_partial = any(map(_is_partial, x.walk()))
            self._add_slot(apply("+", total, apply("*", _ZERO, x)) if is_partial else total)
        else:
            count = apply("select", apply("==", x, last), apply("+", now, _ONE), _ONE)
            self._add_slot(apply("-", x, last) if op == "change" else count)
            self._add_slot(x)
        return now

    def _has_started(self, x: Expression) -> Expression:
        """One slot for each set of inputs, since a sensor may be lost from the first step on."""
        if (inputs := self._inputs_of(x)) not in self._started:
            self._started[inputs] = self._next_slot()
            self.updates.append(("started", _ONE))
        return self._started[inputs]

    def _inputs_of(self, tree: Expression) -> frozenset[int]:
        through = (self._inputs_of_values[n.index] for n in tree.walk() if n.op == "value")
        return frozenset(node.index for node in tree.walk() if node.op == "input").union(*through)

    def _next_slot(self, ahead: int = 0) -> Expression:
        return Expression("state", index=len(self.updates) + ahead)

    def _add_slot(self, update: Expression) -> None:
        self.updates.append((self._name, update))

    def _value(self, tree: Expression) -> Expression:
        self.values.append((self._name, tree))
        self._inputs_of_values.append(self._inputs_of(tree))
        return Expression("value", index=len(self.values) - 1)


def _is_partial(tree: Expression) -> bool:
    """Whether ordinary operands can leave it without a value."""
    return tree.op == "sqrt" or (tree.op == "/" and tree.operands[1].op != "number")


def _smoothed(average: Expression, x: Expression, steps: Expression) -> Expression:
    steps = steps if steps.op == "number" else apply("max", steps, _ONE)
    moved = apply("+", average, apply("/", apply("-", x, average), steps))
    if steps.value >= 2:
        return moved
    # So long a stride could round to just beyond `x`, and out of the signal's bounds.
    return apply("clip", moved, apply("min", average, x), apply("max", average, x))
