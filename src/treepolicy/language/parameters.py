"""Named numbers in rule text: `param NAME = VALUE from LOW to HIGH`."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from treepolicy.errors import InputError
from treepolicy.language.literals import format_number
from treepolicy.language.sums import Sum
from treepolicy.language.tokens import Source, Statement, Token, names_in
from treepolicy.language.variables import Variable
from treepolicy.phrasing import did_you_mean

_FORM = "param NAME = VALUE from LOW to HIGH"


class Parameter(NamedTuple):
    name: str
    value: float
    low: float
    high: float


class Declaration(NamedTuple):
    """`start` and `end` are the offsets of its value, sign included."""

    parameter: Parameter
    statement: Statement
    start: int
    end: int


@dataclass(frozen=True)
class _Constant(Variable):
    number: float = 0.0

    def read_use(self, statement: Statement, name: Token) -> Sum:
        return Sum(constant=self.number)


def parameters_of(text: str, *, source: str = "The rules") -> list[Parameter]:
    declarations, _ = take_declarations(Source(text, source).statements())
    return [declaration.parameter for declaration in declarations]


def with_values(text: str, values: Mapping[str, float]) -> str:
    """The same text, character for character, but for the values of these parameters."""
    declarations, _ = take_declarations(Source(text, "The rules").statements())
    names = [declaration.parameter.name for declaration in declarations]
    if unknown := [name for name in values if name not in names]:
        raise InputError(f"There is no param '{unknown[0]}'.{did_you_mean(unknown[0], names)}")
    # The source's offsets count a CRLF as one character, and a byte order mark as none.
    characters = re.compile(r"\r\n|.", re.DOTALL).finditer(text, text.startswith("\ufeff"))
    offsets = [character.start() for character in characters]
    for (name, old, low, high), _, start, end in reversed(declarations):
        new = float(values.get(name, old))
        if not low <= new <= high:
            raise InputError(_outside(Parameter(name, new, low, high)))
        if new != old:
            text = text[: offsets[start]] + format_number(new) + text[offsets[end] :]
    return text


def take_declarations(statements: Iterable[Statement]) -> tuple[list[Declaration], list[Statement]]:
    """The `param` lines, wherever they stand, and the other statements."""
    declarations: dict[str, Declaration] = {}
    others = []
    for statement in statements:
        after = statement.peek(1)
        if statement.starts_with("param"):
            declaration = _declaration(statement)
            if declarations.setdefault(declaration.parameter.name, declaration) is not declaration:
                raise statement.error(f"there is already a param '{after.value}'.", after)
        else:
            others.append(statement)
    return list(declarations.values()), others


def with_parameters(
    features: Mapping[str, Variable], declarations: list[Declaration], rules: Iterable[Statement]
) -> dict[str, Variable]:
    """The names that these rules may use."""
    used = names_in(rules)
    names = dict(features)
    for parameter, statement, _, _ in declarations:
        if parameter.name in features:
            raise statement.error("a feature has this name. Choose another.", statement.tokens[1])
        if parameter.name not in used:
            hint = did_you_mean(parameter.name, used - features.keys())
            problem = f"no rule uses this param. Use it, or delete it.{hint}"
            raise statement.error(problem, statement.tokens[1])
        names[parameter.name] = _Constant(None, number=parameter.value)
    return names


def _declaration(statement: Statement) -> Declaration:
    def number(word: str) -> tuple[float, int, int]:
        if not statement.accept(word):
            raise statement.expected(f"'{word}', as in '{_FORM}'")
        first = statement.peek()
        statement.accept("+")
        if not math.isfinite(value := statement.bound()):
            raise statement.error("a param's numbers must be finite.", first)
        return value, first.start, statement.peek(-1).end

    statement.take()
    name = statement.name("the param's name")
    (value, start, end), (low, _, _), (high, _, _) = map(number, ("=", "from", "to"))
    statement.finish()
    parameter = Parameter(name, value, low, high)
    if not low <= value <= high:
        raise statement.source.error(start, _outside(parameter))
    return Declaration(parameter, statement, start, end)


def _outside(parameter: Parameter) -> str:
    value, low, high = map(format_number, parameter[1:])
    return f"'{parameter.name}' is {value}, which is outside its range from {low} to {high}."
