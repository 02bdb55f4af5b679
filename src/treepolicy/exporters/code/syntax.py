"""How a language spells statements, and the expressions of signals."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

from treepolicy.exporters.captions import printable
from treepolicy.language import wrap
from treepolicy.policy.signals import Expression

LINE_WIDTH = 80
INDENT = "    "

_BREAKS = re.compile(r"[()]|(?<=,) | (?=(?:&&|\|\||and|or|AND|OR|if|else|[?:]|([-+])) )")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}
_RELATIONS = (">", ">=", "<", "<=", "==", "!=")
_CONNECTIVES = ("and", "or", "not")


class Branch(NamedTuple):
    """One arm of an `if`. The last may have no condition."""

    condition: str | None
    body: list[str]
    note: str = ""


class Syntax(ABC):
    """Statements are lists of lines. The class variables are patterns for `str.format`."""

    ASSIGN: ClassVar[str]
    IF: ClassVar[str]
    ELIF: ClassVar[str]
    ELSE: ClassVar[str]
    END: ClassVar[tuple[str, ...]]

    AND: ClassVar[str]
    OR: ClassVar[str]
    NOT: ClassVar[str]
    RELATIONS: ClassVar[dict[str, str]] = {}  # Those that differ from Python's.

    @abstractmethod
    def literal(self, value: float) -> str: ...

    @abstractmethod
    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        """Whatever these printable lines hold, it stays inside the comment."""

    @abstractmethod
    def variable(self, kind: str, index: int) -> str:
        """An expression's "input", "value", "state" or "action"."""

    @abstractmethod
    def operation(self, op: str) -> str:
        """The pattern of an operation on numbers, or of "truth", which turns a condition into 0
        or 1. The first operand of "select" is a condition.
        """

    def comment(self, text: str) -> list[str]:
        return self.comment_lines([printable(line) for line in text.splitlines()])

    def statement(self, pattern: str, *parts: str) -> list[str]:
        return wrap(_pieces(pattern.format(*parts)), LINE_WIDTH, later=2 * INDENT)

    def assign(self, name: str, value: str) -> list[str]:
        return self.statement(self.ASSIGN, name, value)

    def choose(self, *branches: Branch) -> list[str]:
        lines = []
        for index, (condition, body, note) in enumerate(branches):
            pattern = self.ELIF if index else self.IF
            opening = [self.ELSE] if condition is None else self.statement(pattern, condition)
            lines += [*self.comment(note), *opening, *indented(body)]
        return [*lines, *self.END]

    def compare(self, left: str, relation: str, right: str) -> str:
        return f"{left} {self.RELATIONS.get(relation, relation)} {right}"

    def join(self, connective: str, conditions: Iterable[str]) -> str:
        return (self.AND if connective == "and" else self.OR).join(conditions)

    def negate(self, condition: str) -> str:
        is_atom = " " not in re.sub(r"^\w+\([^()]*\)", "", condition)
        return self.NOT.format(condition if is_atom else f"({condition})")

    def call(self, op: str, operands: Sequence[str]) -> str:
        return self.operation(op).format(*operands)

    def number(self, expression: Expression) -> str:
        op, operands = expression.op, expression.operands
        if op == "number":
            return self.literal(expression.value)
        if not operands:
            return self.variable(op, expression.index)
        if op in _RELATIONS or op in _CONNECTIVES:
            return self.call("truth", [self.condition(expression)])
        if op == "select":
            return self.call(op, [self.condition(operands[0]), *map(self.number, operands[1:])])
        if op == "neg":
            return f"-{self._operand(operands[0], above=2)}"
        if self.is_infix(op):
            # Parentheses keep the order of every operation, on which its rounding depends.
            left = self._operand(operands[0], above=_PRECEDENCE[op] - 1)
            return self.call(op, [left, self._operand(operands[1], above=_PRECEDENCE[op])])
        return self.call(op, [self.number(operand) for operand in operands])

    def condition(self, expression: Expression) -> str:
        op, operands = expression.op, expression.operands
        if op in _RELATIONS:
            return self.compare(self.number(operands[0]), op, self.number(operands[1]))
        if op == "not":
            return self.negate(self.condition(operands[0]))
        if op in _CONNECTIVES:
            return self.join(op, [f"({self.condition(operand)})" for operand in operands])
        return self.compare(self.number(expression), "!=", self.literal(0))

    def is_infix(self, op: str) -> bool:
        return op in _PRECEDENCE and self.operation(op).startswith("{")

    def _operand(self, expression: Expression, *, above: int) -> str:
        text = self.number(expression)
        binds_loosely = self.is_infix(expression.op) and _PRECEDENCE[expression.op] <= above
        return f"({text})" if binds_loosely or text.startswith("-") else text


def _pieces(text: str) -> list[str]:
    """Cut before the operators that bind most loosely, until each piece fits a line."""
    depth, ranks = 0, {}
    for found in _BREAKS.finditer(text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if found[0] == " ":
            ranks[found.start()] = (depth, bool(found[1]))
    if len(text) <= LINE_WIDTH - 2 * len(INDENT) or not ranks:
        return [text]
    loosest = min(ranks.values())
    cuts = [-1, *(place for place, rank in ranks.items() if rank == loosest), len(text)]
    return [piece for a, b in itertools.pairwise(cuts) for piece in _pieces(text[a + 1 : b])]


def indented(lines: Sequence[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]
