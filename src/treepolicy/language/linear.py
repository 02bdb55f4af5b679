"""What an expression means where it must be linear: a sum, a condition or a plain number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from treepolicy.errors import InputError
from treepolicy.language.arithmetic import ON_PAPER, constant_value
from treepolicy.language.conditions import (
    Condition,
    Inequality,
    Joined,
    Terms,
    compared,
    inequalities_of,
    truth,
)
from treepolicy.language.expression import (
    COMPARISONS,
    NAMED_OPS,
    TRUTH_OPS,
    Expression,
    unchained,
)
from treepolicy.language.literals import format_name
from treepolicy.language.parser import check_size, read_arithmetic
from treepolicy.language.scope import Scope, Variable
from treepolicy.language.tokens import Source, Statement, choose_from

# Of the linear comparisons that one with abs, min, max or clip stands for.
MAX_CASES = 256

_PIECEWISE = ("abs", "min", "max", "clip")
_OUTPUT_RULES = ("clip", "tanh")


@dataclass(frozen=True, eq=False)
class Call:
    """`abs`, `min`, `max`, `clip` or `tanh` of sums. It stands in a sum as a column does."""

    function: str
    arguments: list["Sum"]
    at: int


@dataclass
class Sum:
    weights: dict[int | Call, float] = field(default_factory=dict)
    constant: float = 0.0

    def add(self, other: "Sum", factor: float = 1.0) -> "Sum":
        def total(own: float, added: float) -> float:
            is_exact = abs(factor) == 1 or added in (0, 1)
            added = factor * added if is_exact else ON_PAPER["*"](factor, added)
            return ON_PAPER["+"](own, added) if own and added else own + added

        for key, weight in other.weights.items():
            self.weights[key] = total(self.weights.get(key, 0.0), weight)
        self.constant = total(self.constant, other.constant)
        return self

    def times(self, factor: float) -> "Sum":
        return Sum().add(self, factor)

    def over(self, divisor: float) -> "Sum":
        weights = {key: ON_PAPER["/"](w, divisor) for key, w in self.weights.items()}
        return Sum(weights, ON_PAPER["/"](self.constant, divisor))

    @property
    def calls(self) -> list[Call]:
        return [key for key in self.weights if isinstance(key, Call)]

    @property
    def terms(self) -> Terms:
        return tuple(sorted((k, w) for k, w in self.weights.items() if isinstance(k, int) and w))

    @property
    def is_finite(self) -> bool:
        """The ends of a `clip` need not be."""
        is_finite = all(map(math.isfinite, [self.constant, *self.weights.values()]))
        return is_finite and all(call.arguments[0].is_finite for call in self.calls)


def to_condition(tree: Expression, scope: Scope, statement: Statement) -> Condition:
    """A part that is not linear must be the expression of one of the scope's signals."""
    linear = _Linear(scope, statement)
    condition = linear.condition(tree)
    for terms, threshold, _, _ in inequalities_of(condition):
        if not all(map(math.isfinite, [threshold, *(weight for _, weight in terms)])):
            raise linear.too_large(tree)
    return condition


def to_sum(tree: Expression, scope: Scope, statement: Statement) -> Sum:
    """A `clip` or a `tanh` stays a call, even of a number."""
    linear = _Linear(scope, statement, is_equation=True, keeps_calls=True)
    if not (value := linear.sum(tree)).is_finite:
        raise linear.too_large(tree)
    return value


def read_number(statement: Statement, scope: Scope | None = None, *, finite: bool = True) -> float:
    """A number, which may be worked out from others, as in `2 * limit`."""
    start, scope = statement.peek(), scope or Scope()
    if not (tree := read_arithmetic(statement, scope)).is_constant:
        raise statement.error("expected a number, which reads no feature or action.", start)
    value = _Linear(scope, statement).value(tree)
    if math.isnan(value) or (finite and math.isinf(value)):
        raise statement.error("the numbers here must be finite.", start)
    return value


def read_range(statement: Statement, scope: Scope) -> tuple[float, float] | None:
    """The values of a `vary` line, if they are `LOW to HIGH`. Otherwise nothing is taken."""
    token = statement.peek()
    try:
        (words,) = Source(token.value, "The range").statements()
    except ValueError:  # No range, but perhaps YAML.
        return None
    if not any(word.matches("to") for word in words.tokens[1:]) or words.tokens[0].kind == "json":
        return None
    statement.take()
    words.source = statement.source
    words.tokens = [
        t._replace(start=t.start + token.start, end=t.end + token.start) for t in words.tokens
    ]
    ends = words.between(lambda: read_number(words, scope))
    words.finish()
    return ends


def nonlinear_parts(tree: Expression, *, is_equation: bool = False) -> Iterator[Expression]:
    """The largest parts that need a signal, since a condition or an equation cannot hold them."""
    waiting: list[tuple[Expression, tuple[str, ...]]]
    waiting = [(tree, _OUTPUT_RULES if is_equation else _PIECEWISE)]
    while waiting:
        node, calls = waiting.pop()
        fixed = [operand.is_constant for operand in node.operands]
        is_scaled = (node.op == "*" and any(fixed)) or (node.op == "/" and fixed[1])
        if is_scaled or node.op in ("+", "-", "neg", *calls, *TRUTH_OPS):
            calls = () if is_equation and node.op in calls else calls  # It has one output rule.
            waiting += ((operand, calls) for operand in reversed(node.operands))
        elif node.operands and not node.is_constant:
            yield node


@dataclass
class _Linear:
    scope: Scope
    statement: Statement
    is_equation: bool = False
    keeps_calls: bool = False

    def too_large(self, tree: Expression) -> InputError:
        start = min(node.at for node in tree.walk() if node.at) if tree.at else 0
        return self._error("the numbers here are too large.", start)

    def condition(self, tree: Expression) -> Condition:
        if tree.op in ("and", "or"):
            joiner: Literal["and", "or"] = "and" if tree.op == "and" else "or"
            return Joined(joiner, tuple(self.condition(p) for _, p in unchained(tree, joiner)))
        if tree.op == "not":
            return self.condition(tree.operands[0]).negated()
        if tree.op in ("==", "!=") and (equal := self._has_value(*tree.operands)):
            return equal if tree.op == "==" else equal.negated()
        if tree.op in COMPARISONS:
            return self._comparison(tree)
        return self._truth(tree)

    def _has_value(self, left: Expression, right: Expression) -> Inequality | None:
        """That a category or a flag has this value, if that is what is asked."""
        if left.op == "number":
            left, right = right, left
        if right.op != "number" or not (variable := self._variable(left)):
            return None
        column, values = variable.column, list(variable.labels.values())
        if variable.is_flag and not variable.may_be_flag and right.value in (0, 1):
            return Inequality(((column, 1.0),), 0.5, right.value == 1)
        if not values:
            return None
        if right.value not in values:
            problem = f"there is no '{variable.name}' called '{right.value:g}'."
            raise self._error(problem + choose_from(variable.labels), right.at)
        return Inequality(((column + values.index(int(right.value)), 1.0),), 0.5)

    def _comparison(self, tree: Expression) -> Condition:
        excess = self.sum(tree.operands[0]).add(self.sum(tree.operands[1]), -1)
        if _n_cases(excess) > MAX_CASES:
            problem = "this has too many of abs, min, max and clip. Make a part of it a signal."
            raise self._error(problem, tree.at)
        above, below = (self._positive(excess.times(sign), tree.at) for sign in (1, -1))
        return compared(tree.op, above, below)

    def _positive(self, value: Sum, at: int) -> Condition:
        """`value > 0`. The greatest of several exceeds a number if any of them does."""
        if not value.calls:
            return Inequality(value.terms, self._threshold(value), at=at)
        call = value.calls[0]
        weight, (first, *others) = value.weights.pop(call), call.arguments
        options = call.arguments
        if call.function == "abs":
            options = [first.times(sign * math.copysign(1, weight)) for sign in (1, -1)]
        elif call.function == "clip":
            options = [Sum({Call("max", [first, others[0]], at): 1.0}), others[1]]
        is_any = (call.function in ("abs", "max")) == (weight > 0)
        cases = (self._positive(value.times(1).add(option, weight), at) for option in options)
        return Joined("or" if is_any else "and", tuple(cases))

    def _threshold(self, value: Sum) -> float:
        """A literal that is compared with one float32 feature means that float32."""
        if len(terms := value.terms) == 1 and abs(terms[0][1]) == 1:
            for variable in self.scope.variables.values():
                if variable.column == terms[0][0]:
                    return variable.threshold(-value.constant)
        return -value.constant

    def _truth(self, tree: Expression) -> Condition:
        """What stands alone where a condition is needed, as in `if running:`."""
        value, variable = self.sum(tree), self._variable(tree)
        if tree.is_constant:
            return truth(value.constant)
        if variable and (variable.is_flag or variable.may_be_flag):
            # As in Python, a number is true unless it is 0.
            return Inequality(value.terms, 0.5 if variable.is_flag else 0.0)
        statement, last = self.statement, max(node.at for node in tree.walk())
        statement.position = sum(token.start <= last for token in statement.tokens)
        while statement.accept(")"):
            pass
        if not variable or variable.labels or tree.operands:
            raise statement.expected("a comparison such as > 0")
        raise statement.error(
            f"expected a comparison such as {format_name(variable.name)} > 0, since "
            f"'{variable.name}' is not declared as a flag. If it is one, give it `kind: flag` in a "
            "description, or `as flag` in the header."
        )

    def sum(self, tree: Expression) -> Sum:
        if tree.op == "number":
            return Sum(constant=tree.value)
        if tree.op in ("+", "-"):
            total = Sum()
            for op, part in unchained(tree, "+", "-"):
                total.add(self.sum(part), 1 if op == "+" else -1)
            return total
        if tree.op == "neg":
            return self.sum(tree.operands[0]).times(-1)
        if tree.op in TRUTH_OPS:
            return self._indicator(tree)
        if tree.op in ("*", "/") and (product := self._scaled(tree)):
            return product
        is_kept = self.keeps_calls and tree.op in _OUTPUT_RULES
        if tree.is_constant and not is_kept:
            return Sum(constant=self.value(tree))
        if is_kept or (tree.op in _PIECEWISE and not self.is_equation):
            is_chain = tree.op in ("min", "max")
            parts = [part for _, part in unchained(tree, tree.op)] if is_chain else tree.operands
            inner = replace(self, keeps_calls=False)
            return Sum({Call(tree.op, list(map(inner.sum, parts)), tree.at): 1.0})
        if variable := self._variable(tree):
            column, values = variable.column, variable.labels.values() or [1]
            return Sum({column + place: float(value) for place, value in enumerate(values)})
        if tree.reads_action:
            problem = "a claim is linear in the action, apart from abs, min, max and clip."
            raise self._error(problem, tree.at)
        problem = "only a signal can compute this, so give it a name above the rules"
        raise self._error(f"{problem}: signal NAME = ...", tree.at)

    def _scaled(self, tree: Expression) -> Sum | None:
        """A product or a quotient, if it is linear."""
        check_size(len(unchained(tree, "*", "/")), self.statement, self.scope, tree.at)
        left, right = tree.operands
        # In `100 * tanh(0.5)` the left is the factor, so that the call is kept.
        if tree.op == "*" and left.is_constant and (right.op == "tanh" or not right.is_constant):
            return self.sum(right).times(self.value(left))
        if not right.is_constant:
            return None
        value, factor = self.sum(left), self.value(right)
        return value.times(factor) if tree.op == "*" else value.over(factor)

    def _indicator(self, tree: Expression) -> Sum:
        """In a sum, `state is 14` counts as 0 or 1."""
        if tree.is_constant:
            return Sum(constant=self.value(tree))
        if variable := self._variable(tree):
            return Sum({variable.column: 1.0})
        asked = self.condition(tree)
        if not (isinstance(asked, Inequality) and asked.at is None and asked.threshold):
            raise self._error("this is a condition, where a number is needed.", tree.at)
        value = Sum(dict(asked.terms))
        return value if asked.holds else Sum(constant=1.0).add(value, -1)

    def value(self, constant: Expression) -> float:
        check_size(constant.size, self.statement, self.scope, constant.at)
        return constant_value(constant) + 0.0

    def _variable(self, tree: Expression) -> Variable | None:
        """The one that it names, or the signal whose expression it is."""
        scope = self.scope
        if tree.op not in NAMED_OPS and tree in scope.signals:
            tree = Expression("signal", index=scope.signals.index(tree))
        return scope.variables[tree] if tree.op in NAMED_OPS else None

    def _error(self, problem: str, at: int) -> InputError:
        return self.statement.source.error(at, problem)


def _n_cases(value: Sum) -> int:
    return math.prod(
        (1 + (call.function == "abs")) * sum(map(_n_cases, call.arguments)) for call in value.calls
    )
