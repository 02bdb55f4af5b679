"""The one parser of expressions, by recursive descent. Nothing is ever evaluated as Python."""

import math
from collections.abc import Callable
from dataclasses import replace

from treepolicy.language.arithmetic import constant_value
from treepolicy.language.expression import (
    COMPARISONS,
    TRUTH_OPS,
    Expression,
    apply,
    chained,
    number,
)
from treepolicy.language.scope import Digit, Scope
from treepolicy.language.tokens import Statement, Token, look_up

MAX_NESTING = 40
MAX_DELAY = 1000
# Every export writes a signal out as one expression, so its limits are tighter.
MAX_SIGNAL_NESTING = 16
MAX_SIGNAL_SIZE = 200
_MAX_SIZE = 1_000_000

# The arguments of each function. Those in capitals are numbers.
FUNCTIONS = {
    "abs": ("x",),
    "min": ("a", "b"),
    "max": ("a", "b"),
    "clip": ("x", "low", "high"),
    "sqrt": ("x",),
    "tanh": ("x",),
    "atan2": ("y", "x"),
    "previous": ("x",),
    "delay": ("x", "STEPS"),
    "change": ("x",),
    "smooth": ("x", "STEPS"),
    "integral": ("x", "LOW", "HIGH"),
    "steps_since_change": ("x",),
}
MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "==": "==", "!=": "!="}
_BUILT_IN = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
# By whether it is in a signal.
_TOO_LONG = {
    True: f"a signal has at most {MAX_SIGNAL_SIZE} names, numbers and symbols. Make it several.",
    False: "this is too long. Make it several.",
}


def read_expression(statement: Statement, scope: Scope) -> Expression:
    """The longest expression that comes next."""
    if scope.in_signal and len(statement.tokens) - statement.position > MAX_SIGNAL_SIZE:
        raise statement.error(_TOO_LONG[True])
    return _Parser(statement, scope).either()


def read_arithmetic(statement: Statement, scope: Scope) -> Expression:
    """The same, up to the first comparison."""
    return _Parser(statement, scope).sum()


def check_size(size: int, statement: Statement, scope: Scope, at: int) -> None:
    """For what is about to be walked by recursion."""
    if size > MAX_SIGNAL_SIZE:
        raise statement.source.error(at, _TOO_LONG[scope.in_signal])


class _Parser:
    def __init__(self, statement: Statement, scope: Scope) -> None:
        self._statement, self._scope, self._nesting = statement, scope, 0
        self._as_in_signal = scope.in_signal

    def either(self) -> Expression:
        return self._chain(("or",), lambda: self._chain(("and",), self._negation))

    def sum(self) -> Expression:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))

    def _chain(self, ops: tuple[str, ...], read: Callable[[], Expression]) -> Expression:
        tree = read()
        while op := self._statement.accept(*ops):
            right = read()
            if op.matches("/") and right.is_constant:
                right = number(self._value(right, op))
                if not right.value:
                    raise self._statement.error("this divides by zero.", op)
            tree = apply(op.value, tree, right, at=op.start)
        return tree

    def _negation(self) -> Expression:
        start = self._statement.peek()
        if start.matches("not"):
            return apply("not", self._nested(self._negation), at=start.start)
        tree = self._comparison()
        # `in` and chained comparisons repeat an operand, so a short text can make a large tree.
        if tree.size > (MAX_SIGNAL_SIZE if self._scope.in_signal else _MAX_SIZE):
            raise self._statement.error(_TOO_LONG[self._scope.in_signal], start)
        return tree

    def _comparison(self) -> Expression:
        statement, first = self._statement, self._statement.peek()
        left = self.sum()
        is_state = statement.peek(-1) is first and first.value in self._scope.digits
        digits = self._scope.digits[first.value] if is_state else {}
        if statement.peek().matches("in", "not"):
            is_negated, word = bool(statement.accept("not")), statement.expect("in")
            cases = statement.bracketed(lambda: self._compared(left, "==", word, digits)[0])
            if not cases:
                raise statement.error("list at least one value.", word)
            among = chained("or", cases, word.start)
            return apply("not", among, at=word.start) if is_negated else among
        parts: list[Expression] = []
        while relation := statement.accept("is", *COMPARISONS):
            op = relation.value
            if relation.matches("is"):
                op = "!=" if statement.accept("not") else "=="
                if left.op in ("+", "-", "*", "/") and not (digits or self._scope.in_signal):
                    problem = "in a sum, put brackets round this, as in 0.3 * (state is 14)."
                    raise statement.error(problem, relation)
            part, left = self._compared(left, op, relation, {} if parts else digits)
            parts.append(part)
        if statement.peek().matches("="):
            raise statement.error("to compare, write == instead of =.")
        return chained("and", parts, first.start) if parts else left

    def _compared(
        self, left: Expression, op: str, relation: Token, digits: dict[Expression, Digit]
    ) -> tuple[Expression, Expression]:
        """The comparison of `left` with what comes next, and that right side."""
        start = self._statement.peek()
        right = written = self._label(left, op) or self.sum()
        if digits and op in ("==", "!=") and right.is_constant:
            equal = self._state_is(digits, self._value(right, start), start)
            return (equal if op == "==" else apply("not", equal, at=start.start)), right
        # A rule's `==` is two comparisons, and so can tie with both a literal and its float32.
        is_single = self._as_in_signal or op not in ("==", "!=")
        if is_single and right.is_constant:
            right = self._literal(right, left, op, start)
        elif is_single and left.is_constant:
            left = self._literal(left, right, MIRRORED[op], start)
        return apply(op, left, right, at=relation.start), written

    def _literal(self, constant: Expression, other: Expression, op: str, at: Token) -> Expression:
        meant = self._scope.literal(other, op, value := self._value(constant, at))
        return constant if meant == value else number(meant, constant.at)

    def _label(self, left: Expression, op: str) -> Expression | None:
        """The value of a category or a choice, if one of its names comes next."""
        statement, token, scope = self._statement, self._statement.peek(), self._scope
        variable = scope.origin(left)
        labels, is_signed = variable.labels, token.matches("-")
        if statement.peek(is_signed).kind == "number":
            text = "-" * is_signed + statement.text_of(statement.peek(is_signed))
            if text not in labels or not (op in ("==", "!=") or self._as_in_signal):
                return None
            statement.position += 1 + is_signed
            return number(labels[text], token.start)
        is_name = token.is_name and not statement.peek(1).matches("(")
        if not (labels and is_name and (token.value in labels or token.value not in scope.names)):
            return None
        what = "action" if variable.name == "action" else f"'{variable.name}' called"
        what = "value" if scope.in_signal else what
        return number(look_up(statement.name(), labels, what, statement, token), token.start)

    def _state_is(self, digits: dict[Expression, Digit], state: float, at: Token) -> Expression:
        """Digit by digit, so that the rules that it makes are as small as can be."""
        if state % 1 or not 0 <= state < math.prod(digit.size for digit in digits.values()):
            raise self._statement.error(f"there is no state {state:g}.", at)
        parts = []
        for place, (_, weight, size, low) in digits.items():
            value, place = low + state // weight % size, replace(place, at=at.start)
            if self._scope.variables[place].labels:
                parts.append(apply("==", place, number(value)))
            else:
                parts.append(apply(">", place, number(value - 0.5)))
                parts.append(apply("<=", place, number(value + 0.5)))
        return chained("and", parts, at.start)

    def _signed(self) -> Expression:
        if not (sign := self._statement.peek()).matches("+", "-"):
            return self._atom()
        tree = self._nested(self._signed)
        if sign.matches("+"):
            return tree
        if tree.op == "number":
            return number(-tree.value, sign.start)
        return apply("neg", tree, at=sign.start)

    def _nested(self, read: Callable[[], Expression]) -> Expression:
        """Takes the bracket, sign or name that comes next, and reads what it holds."""
        self._nesting += 1
        if self._scope.in_signal and self._nesting > MAX_SIGNAL_NESTING:
            raise self._statement.error(
                f"a signal nests at most {MAX_SIGNAL_NESTING} deep. Give a part a name of its own."
            )
        if self._nesting > MAX_NESTING:
            raise self._statement.error(f"brackets nest at most {MAX_NESTING} deep.")
        self._statement.take()
        tree = read()
        self._nesting -= 1
        return tree

    def _atom(self) -> Expression:
        statement, token = self._statement, self._statement.peek()
        if token.kind == "number":
            return number(statement.take().value, token.start)
        if statement.accept("true", "false"):
            return number(token.matches("true"), token.start)
        if token.matches("("):
            position, before = statement.position, statement.peek(-1)
            tree = self._nested(self.either)
            statement.expect(")")
            is_operand = any(one.matches("+", "-", "*", "/") for one in (before, statement.peek()))
            if tree.op in TRUTH_OPS and is_operand and not self._as_in_signal:
                statement.position = position
                return self._as_number(self._atom)
            return replace(tree, at=token.start) if tree.op in TRUTH_OPS else tree
        if token.kind == "word" and statement.peek(1).matches("("):
            return self._nested(lambda: self._call(token))
        place = self._whole_action(token) if statement.accept("action") else self._named(token)
        return replace(place, at=token.start)

    def _as_number(self, read: Callable[[], Expression]) -> Expression:
        """A comparison that counts as 0 or 1 means what it does in the signal it may become."""
        outside, self._as_in_signal = self._as_in_signal, True
        tree, self._as_in_signal = read(), outside
        return tree

    def _whole_action(self, token: Token) -> Expression:
        if len(names := self._scope.action_names) == 1:
            return Expression("action")
        several = f"the action has several parts. Name one: {', '.join(names)}."
        none = "'action' means nothing here. Name a feature or, in a claim, an output."
        raise self._statement.error(several if names else none, token)

    def _named(self, token: Token) -> Expression:
        statement, scope = self._statement, self._scope
        name = statement.name("a feature or a number" if scope.variables else "a number")
        if name in _BUILT_IN and name not in scope.names:
            if scope.in_signal and name != "pi":
                raise statement.error("the numbers of a signal must be finite.", token)
            return number(_BUILT_IN[name])
        what = "feature or signal" if scope.in_signal else "feature"
        return look_up(name, scope.names, what if scope.variables else "constant", statement, token)

    def _call(self, function: Token) -> Expression:
        statement, op = self._statement, function.value
        wanted = look_up(op, FUNCTIONS, "function", statement, function)
        operands = statement.bracketed(lambda: self._as_number(self.either))
        if op in ("min", "max") and len(operands) > 2:
            return chained(op, operands, function.start)
        if len(operands) != len(wanted):
            raise statement.error(f"write {op}({', '.join(wanted).lower()}).", function)
        for place, argument in enumerate(wanted):
            if argument.isupper() and operands[place].is_constant:
                operands[place] = number(self._value(operands[place], function))
            elif argument.isupper() and not self._is_setting(operands[place], op):
                raise statement.error(f"'{argument.lower()}' of {op} must be a number.", function)
        ends = [self._value(end, function) for end in operands[1:] if end.is_constant]
        if op == "smooth" and ends and ends[0] < 1:
            raise statement.error("smooth needs 1 step or more.", function)
        if op == "delay" and not (1 <= ends[0] <= MAX_DELAY and ends[0] % 1 == 0):
            raise statement.error(f"delay takes 1 to {MAX_DELAY:,} whole steps.", function)
        if len(ends) == 2 and ends[0] > ends[1]:
            raise statement.error(f"the lower bound of {op} is above its upper bound.", function)
        return apply(op, *operands, at=function.start)

    def _is_setting(self, tree: Expression, op: str) -> bool:
        """Whether it reads only inputs that are held to a range, as a `param` is in an export
        with settings. The length of a delay is that of the memory, and so can never be one.
        """
        settings = [place for place, one in self._scope.variables.items() if one.is_setting]
        places = (node for node in tree.walk() if not node.operands and not node.is_constant)
        return op != "delay" and all(node in settings for node in places)

    def _value(self, constant: Expression, at: Token) -> float:
        check_size(constant.size, self._statement, self._scope, at.start)
        return constant_value(constant)
