"""Parses a signal's text by recursive descent. Nothing is ever evaluated as Python."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from treepolicy.errors import InputError
from treepolicy.language.tokens import Source, Statement, Token, look_up
from treepolicy.policy.signals.arithmetic import ON_NUMBERS, as_function
from treepolicy.policy.signals.expression import (
    COMPARISONS,
    MEMORY_OPS,
    NAMED_OPS,
    Expression,
    Signal,
    apply,
    number,
)
from treepolicy.policy.signals.scope import Scope

MAX_SIGNALS = 200
MAX_NESTING = 16
MAX_TOKENS = 200
_TOO_LONG = f"a signal has at most {MAX_TOKENS} names, numbers and symbols. Make it several."

# The arguments of each function. Those in capitals are numbers.
FUNCTIONS = {
    "abs": ("x",),
    "min": ("a", "b"),
    "max": ("a", "b"),
    "clip": ("x", "low", "high"),
    "atan2": ("y", "x"),
    "previous": ("x",),
    "change": ("x",),
    "smooth": ("x", "STEPS"),
    "integral": ("x", "LOW", "HIGH"),
    "steps_since_change": ("x",),
}


def read_texts(signals: Sequence[Signal], scope: Scope) -> None:
    """Parse each signal's text and add it to `scope`."""
    statements = {}
    for signal in signals:
        found = Source(signal.expression, f"The signal '{signal.name}'").statements()
        if len(found) != 1:
            raise InputError(f"The signal '{signal.name}' must be one expression, such as a - b.")
        statements[signal.name] = found[0]
    read_statements(statements, scope)


def read_statements(statements: Mapping[str, Statement], scope: Scope) -> None:
    """Parse what is left of each signal's statement and add it to `scope`."""
    if len(statements) > MAX_SIGNALS:
        raise InputError(f"A policy has at most {MAX_SIGNALS} signals, not {len(statements):,}.")
    later = dict(statements)
    for name, statement in statements.items():
        scope.add_signal(name, _Parser(name, statement, scope, later).read())
        del later[name]


class _Parser:
    def __init__(
        self, name: str, statement: Statement, scope: Scope, later: Mapping[str, Statement]
    ) -> None:
        self._name, self._statement, self._scope, self._later = name, statement, scope, later
        self._nesting = self._open_memories = 0

    def read(self) -> Expression:
        statement, start = self._statement, self._statement.peek()
        if len(statement.tokens) - statement.position > MAX_TOKENS:
            raise statement.error(_TOO_LONG)
        tree = self._either()
        statement.finish()
        for node in tree.walk():
            if (value := _constant(node)) is not None and not math.isfinite(value):
                raise statement.error("the numbers here are too large.", start)
        return tree

    def _either(self) -> Expression:
        return self._chain(("or",), lambda: self._chain(("and",), self._negation))

    def _chain(self, ops: tuple[str, ...], read: Callable[[], Expression]) -> Expression:
        tree = read()
        while op := self._statement.accept(*ops):
            start, right = self._statement.peek(), read()
            tree = apply(op.value, tree, self._divisor(right, start) if op.matches("/") else right)
        return tree

    def _divisor(self, tree: Expression, start: Token) -> Expression:
        divisor = self._number(tree, "a signal divides only by a number.", start)
        if not divisor.value:
            raise self._statement.error("this divides by zero.", start)
        return divisor

    def _negation(self) -> Expression:
        if self._statement.accept("not"):
            return apply("not", self._nested(self._negation))
        start, tree = self._statement.peek(), self._comparison()
        # `in` and chained comparisons repeat an operand, so a short text can make a large tree.
        if next(itertools.islice(tree.walk(), MAX_TOKENS, None), None):
            raise self._statement.error(_TOO_LONG, start)
        return tree

    def _comparison(self) -> Expression:
        statement, left = self._statement, self._sum()
        if statement.peek().matches("in", "not"):
            is_negated = bool(statement.accept("not"))
            statement.expect("in")
            start, values = statement.peek(), statement.bracketed(lambda: self._compared_to(left))
            if not values:
                raise statement.error("list at least one value.", start)
            among = _folded("or", [apply("==", left, value) for value in values])
            return apply("not", among) if is_negated else among
        parts = []
        while relation := statement.accept("is", *COMPARISONS):
            op = relation.value
            if op == "is":
                op = "!=" if statement.accept("not") else "=="
            right = self._compared_to(left)
            parts.append(apply(op, left, right))
            left = right
        if statement.peek().matches("="):
            raise statement.error("to compare, write == instead of =.")
        return _folded("and", parts) if parts else left

    def _compared_to(self, left: Expression) -> Expression:
        """A value, which for a category or a choice may be one of its names."""
        statement, token, labels = (
            self._statement,
            self._statement.peek(),
            self._scope.labels_of(left),
        )
        if token.kind == "number" and statement.text_of(token) in labels:
            return number(labels[statement.text_of(statement.take())])
        is_name = token.kind in ("word", "quoted") and not statement.peek(1).matches("(")
        if labels and is_name and (token.value in labels or token.value not in self._scope.places):
            return number(look_up(statement.name(), labels, "value", statement, token))
        return self._sum()

    def _sum(self) -> Expression:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))

    def _signed(self) -> Expression:
        if not (sign := self._statement.accept("+", "-")):
            return self._atom()
        tree = self._nested(self._signed)
        if sign.matches("+"):
            return tree
        return number(-tree.value) if tree.op == "number" else apply("neg", tree)

    def _nested(self, read: Callable[[], Expression]) -> Expression:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._statement.error(
                f"a signal nests at most {MAX_NESTING} deep. Give a part a name of its own."
            )
        tree = read()
        self._nesting -= 1
        return tree

    def _atom(self) -> Expression:
        statement, token = self._statement, self._statement.peek()
        if token.kind == "number":
            return number(statement.take().value)
        if statement.accept("true", "false"):
            return number(token.matches("true"))
        if statement.accept("("):
            tree = self._nested(self._either)
            statement.expect(")")
            return tree
        if token.kind == "word" and statement.peek(1).matches("("):
            return self._call(statement.take())
        place = self._whole_action(token) if statement.accept("action") else self._named(token)
        if place.op == "action" and not self._open_memories:
            raise statement.error(
                "the action is not known until the rules have read this signal. "
                f"Write previous({statement.text_of(token)}) for the last one.",
                token,
            )
        return place

    def _whole_action(self, token: Token) -> Expression:
        if len(names := self._scope.actions.output_names) > 1:
            problem = f"the action has several parts. Name one: {', '.join(names)}."
            raise self._statement.error(problem, token)
        return Expression("action")

    def _named(self, token: Token) -> Expression:
        statement, places = self._statement, self._scope.places
        name = statement.name("a feature or a number")
        # A signal may read the excluded feature or the action whose name it takes.
        is_other = name in places and (name == self._name or places[name].op == "action")
        if name in self._later and not is_other:
            if cycle := _path_between(name, self._name, self._later):
                problem = f"the signals form a cycle: {' -> '.join([self._name, *cycle])}."
            else:
                problem = f"the signal '{name}' comes later. Declare it before '{self._name}'."
            raise statement.error(problem, token)
        if name in ("inf", "nan") and name not in places:
            raise statement.error("the numbers of a signal must be finite.", token)
        return look_up(name, places, "feature or signal", statement, token)

    def _call(self, function: Token) -> Expression:
        statement, op = self._statement, function.value
        wanted = look_up(op, FUNCTIONS, "function", statement, function)
        self._open_memories += op in MEMORY_OPS
        operands = statement.bracketed(lambda: self._nested(self._either))
        self._open_memories -= op in MEMORY_OPS
        if op in ("min", "max") and len(operands) > 2:
            return _folded(op, operands)
        if len(operands) != len(wanted):
            raise statement.error(f"write {op}({', '.join(wanted).lower()}).", function)
        for place, argument in enumerate(wanted):
            if argument.isupper():
                problem = f"'{argument.lower()}' of {op} must be a number."
                operands[place] = self._number(operands[place], problem, function)
        ends = [_constant(operand) for operand in operands[1:]]
        if op == "smooth" and operands[1].value < 1:
            raise statement.error("smooth needs 1 step or more.", function)
        if len(ends) == 2 and ends[0] is not None and ends[1] is not None and ends[0] > ends[1]:
            raise statement.error(f"the lower bound of {op} is above its upper bound.", function)
        return apply(op, *operands)

    def _number(self, tree: Expression, problem: str, at: Token) -> Expression:
        if (value := _constant(tree)) is None:
            raise self._statement.error(problem, at)
        return number(value)


def _folded(op: str, operands: list[Expression]) -> Expression:
    return functools.reduce(functools.partial(apply, op), operands)


def _constant(tree: Expression) -> float | None:
    """Its value, if that is the same on every step."""
    if any(node.op in NAMED_OPS or node.op in MEMORY_OPS for node in tree.walk()):
        return None
    return float(as_function(tree, ON_NUMBERS, {})(()))


def _path_between(start: str, goal: str, signals: Mapping[str, Statement]) -> list[str] | None:
    """Signals from `start` to `goal`, each of which names the next."""
    paths = [[start]]
    for path in paths:  # Grows as it goes: a breadth-first walk.
        if path[-1] == goal:
            return path
        statement, seen = signals[path[-1]], {known[-1] for known in paths}
        tokens = statement.tokens[statement.position :]
        named = dict.fromkeys(t.value for t in tokens if t.kind in ("word", "quoted"))
        paths += [[*path, name] for name in named if name in signals and name not in seen]
    return None
