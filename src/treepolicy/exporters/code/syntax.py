"""How a language spells names, statements, sums, and the expressions of signals."""

import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from treepolicy.exporters.captions import printable
from treepolicy.language import GAP, wrap
from treepolicy.language.conditions import Terms, scaled
from treepolicy.language.expression import COMPARISONS, TRUTH_OPS, Expression
from treepolicy.language.printer import with_signs

# The variable that holds each column of `x` that is read.
Columns = Mapping[int, str]

LINE_WIDTH = 80
INDENT = "    "

_BREAKS = re.compile(r"[()]|(?<=,) | (?=(?:&&|\|\||and|or|AND|OR|if|else|[?:]|([-+])) )")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}
_CONDITIONS = (*TRUTH_OPS, "healthy", "manual")
# C99 tells identifiers apart by 63 characters, and a prefix and a suffix must fit too.
_MAX_LENGTH = 40


class Namespace:
    """Hands out ASCII identifiers that differ from each other and from the reserved words."""

    def __init__(self, reserved: Iterable[str], *, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.upper if ignore_case else str
        self._taken = set(map(self._key, reserved))
        self._clashes: Counter[str] = Counter()

    def add(self, name: str, fallback: str) -> str:
        """`fallback` stands in for a name without a letter, and leads one that begins with none."""
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        words = re.findall(r"[A-Za-z0-9]+", plain)
        if not words or words[0][0].isdigit():
            words.insert(0, fallback)
        identifier = stem = "_".join(words)[:_MAX_LENGTH].rstrip("_")
        while self._key(identifier) in self._taken:
            self._clashes[stem] += 1
            identifier = f"{stem}_{self._clashes[stem] + 1}"
        self._taken.add(self._key(identifier))
        return identifier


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

    def __init__(self) -> None:
        self.used: set[str] = set()  # Operations, so that only the helpers needed are written.
        self.flags: dict[str, str] = {}  # For a number that is 0 or 1, the condition that it is 1.

    @abstractmethod
    def literal(self, value: float) -> str: ...

    @abstractmethod
    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        """Whatever these printable lines hold, it stays inside the comment."""

    @abstractmethod
    def variable(self, kind: str, index: int) -> str:
        """An "input", "value", "state" or "action", or the condition "healthy" or "manual"."""

    @abstractmethod
    def operation(self, op: str) -> str:
        """The pattern of an operation on numbers, or of "truth", which turns a condition into 0
        or 1. The first operand of "select" is a condition, and the divisor of "divide" may be 0.
        """

    def comment(self, text: str) -> list[str]:
        return self.comment_lines([printable(line) for line in text.splitlines()])

    def statement(self, pattern: str, *parts: str) -> list[str]:
        return wrap(_with_gaps(pattern.format(*parts)), LINE_WIDTH, later=2 * INDENT)

    def assign(self, name: str, value: str) -> list[str]:
        return self.statement(self.ASSIGN, name, value)

    def choose(self, *branches: Branch) -> list[str]:
        lines = []
        for index, (condition, body, note) in enumerate(branches):
            pattern = self.ELIF if index else self.IF
            opening = [self.ELSE] if condition is None else self.statement(pattern, condition)
            lines += [*self.comment(note), *opening]
            lines += [INDENT + line if line else line for line in body]
        return [*lines, *self.END]

    def jump(self, node: int) -> list[str]:
        return self.assign("node", str(node))

    def with_blocks(self, opening: list[str], blocks: dict[int, list[str]]) -> list[str]:
        """Without `goto`, a block runs if `node` holds its number."""
        self.used.add("jump")
        lines = [*self.jump(0), *opening]
        for node, body in blocks.items():
            lines += self.choose(Branch(self.compare("node", "==", str(node)), body))
        return lines

    def question(self, terms: Terms, threshold: float, holds: bool, columns: Columns) -> str:
        """The condition that a split's answer is `holds`."""
        flag = self.flags.get(columns[terms[0][0]])
        if flag and len(terms) == 1 and 0 <= threshold < terms[0][1]:
            return self.grouped(flag) if holds else self.negate(flag)
        sign = 1 if terms[0][1] > 0 else -1  # `-x > -3` reads `x < 3`, which changes no rounding.
        total, limit = self.sum(scaled(terms, sign), None, columns), self.literal(sign * threshold)
        relation, opposite = (">", "<=") if sign > 0 else ("<", ">=")
        if holds or len(terms) == 1:
            return self.compare(total, relation if holds else opposite, limit)
        return self.negate(self.compare(total, relation, limit))  # A sum can overflow to NaN.

    def sum(self, terms: Terms, bias: float | None, columns: Columns) -> str:
        """In the order in which `act` adds."""
        parts = [(weight, self._term(abs(weight), columns[column])) for column, weight in terms]
        if bias is not None:
            parts.append((bias, self.literal(abs(bias))))
        return self.add_up(with_signs(parts))

    def _term(self, weight: float, variable: str) -> str:
        return variable if weight == 1 else self.call("*", [self.literal(weight), variable])

    def add_up(self, addends: list[str]) -> str:
        return " ".join(addends)

    def compare(self, left: str, relation: str, right: str) -> str:
        return f"{left} {self.RELATIONS.get(relation, relation)} {right}"

    def join(self, connective: str, conditions: Iterable[str]) -> str:
        return (self.AND if connective == "and" else self.OR).join(conditions)

    def grouped(self, condition: str) -> str:
        is_atom = " " not in re.sub(r"^\w+\([^()]*\)", "", condition)
        return condition if is_atom else f"({condition})"

    def negate(self, condition: str) -> str:
        return self.NOT.format(self.grouped(condition))

    def call(self, op: str, operands: Sequence[str]) -> str:
        self.used.add(op)
        return self.operation(op).format(*operands)

    def truth(self, condition: str) -> str:
        self.flags[number := self.call("truth", [condition])] = condition
        return number

    def number(self, expression: Expression) -> str:
        op, operands = _op_of(expression), expression.operands
        if op == "number":
            return self.literal(expression.value)
        if op in _CONDITIONS:
            return self.truth(self.condition(expression))
        if not operands:
            return self.variable(op, expression.index)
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
        if op in COMPARISONS:
            return self.compare(self.number(operands[0]), op, self.number(operands[1]))
        if op == "not":
            return self.negate(self.condition(operands[0]))
        if op in ("and", "or"):
            texts = zip(operands, map(self.condition, operands), strict=True)
            return self.join(op, [text if o.op == op else self.grouped(text) for o, text in texts])
        if op in _CONDITIONS:
            return self.variable(op, expression.index)
        return self.compare(self.number(expression), "!=", self.literal(0))

    def is_infix(self, op: str) -> bool:
        return op in _PRECEDENCE and self.operation(op).startswith("{")

    def _operand(self, expression: Expression, *, above: int) -> str:
        text, op = self.number(expression), _op_of(expression)
        binds_loosely = self.is_infix(op) and _PRECEDENCE[op] <= above
        return f"({text})" if binds_loosely or text.startswith("-") else text


def _op_of(expression: Expression) -> str:
    is_risky = expression.op == "/" and expression.operands[1].op != "number"
    return "divide" if is_risky else expression.op


def _with_gaps(text: str) -> str:
    """Cut before the operators that bind most loosely, until each piece fits a line."""
    depth, ranks = 0, {}
    for found in _BREAKS.finditer(text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if found[0] == " ":
            ranks[found.start()] = (depth, bool(found[1]))
    if len(text) <= LINE_WIDTH - 2 * len(INDENT) or not ranks:
        return text
    loosest = min(ranks.values())
    cuts = [-1, *(place for place, rank in ranks.items() if rank == loosest), len(text)]
    return GAP.join(_with_gaps(text[a + 1 : b]) for a, b in itertools.pairwise(cuts))
