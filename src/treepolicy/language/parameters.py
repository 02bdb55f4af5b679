"""Named numbers: `const NAME = VALUE`, and `param NAME = VALUE from LOW to HIGH` for tuning."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from treepolicy.errors import InputError
from treepolicy.language.linear import read_number
from treepolicy.language.literals import format_number
from treepolicy.language.scope import Scope
from treepolicy.language.tokens import Source, Statement
from treepolicy.phrasing import did_you_mean

_FORMS = "'param NAME = VALUE from LOW to HIGH' or, for a fixed number, 'const NAME = VALUE'"


class Parameter(NamedTuple):
    name: str
    value: float
    low: float
    high: float


# Each with the offsets of its value in the text, sign included.
Declarations = dict[Parameter, tuple[int, int]]


def parameters_of(text: str, *, source: str = "The rules") -> list[Parameter]:
    return list(_declarations_in(text, source))


def with_values(text: str, values: Mapping[str, float]) -> str:
    """The same text, character for character, but for the values of these parameters."""
    declarations = _declarations_in(text, "The rules")
    names = [parameter.name for parameter in declarations]
    if unknown := [name for name in values if name not in names]:
        raise InputError(f"There is no param '{unknown[0]}'.{did_you_mean(unknown[0], names)}")
    # The source's offsets count a CRLF as one character, and a byte order mark as none.
    characters = re.compile(r"\r\n|.", re.DOTALL).finditer(text, text.startswith("\ufeff"))
    offsets = [character.start() for character in characters]
    for (name, old, low, high), (start, end) in reversed(declarations.items()):
        new = float(values.get(name, old))
        if not low <= new <= high:
            raise InputError(_outside(Parameter(name, new, low, high)))
        if new != old:
            text = text[: offsets[start]] + format_number(new) + text[offsets[end] :]
    return text


def take_constants(statements: Iterable[Statement]) -> tuple[dict[str, float], list[Statement]]:
    """The values of the `const` lines, wherever they stand, and the other statements."""
    constants: dict[str, float] = {}
    others = []
    for statement in statements:
        if statement.keyword != "const" or not statement.peek(1).is_name:
            others.append(statement)
            continue
        statement.take()
        token, name = statement.peek(), statement.name()
        value = _number_after("=", statement, constants)
        statement.finish()
        if constants.setdefault(name, value) != value:
            raise statement.error(f"there is already a const '{name}'.", token)
    return constants, others


def take_parameters(
    statements: Iterable[Statement], constants: Mapping[str, float]
) -> tuple[Declarations, list[Statement]]:
    """The `param` lines, wherever they stand, and the other statements."""
    declarations: Declarations = {}
    taken, others = set(constants), []
    for statement in statements:
        if not statement.starts_with("param"):
            others.append(statement)
            continue
        statement.take()
        token, name, start = statement.peek(), statement.name("the param's name"), statement.peek(1)
        if name in taken:
            raise statement.error(f"there is already a param or const '{name}'.", token)
        value, last = _number_after("=", statement, constants), statement.peek(-1)
        low, high = (_number_after(word, statement, constants) for word in ("from", "to"))
        statement.finish()
        parameter = Parameter(name, value, low, high)
        if not low <= value <= high:
            raise statement.error(_outside(parameter), start)
        declarations[parameter] = start.start, last.end
        taken.add(name)
    return declarations, others


def _declarations_in(text: str, source: str) -> Declarations:
    constants, statements = take_constants(Source(text, source).statements())
    return take_parameters(statements, constants)[0]


def _number_after(word: str, statement: Statement, constants: Mapping[str, float]) -> float:
    if not statement.accept(word):
        raise statement.expected(f"'{word}', as in {_FORMS}")
    return read_number(statement, Scope.of_constants(constants))


def _outside(parameter: Parameter) -> str:
    value, low, high = map(format_number, parameter[1:])
    return f"'{parameter.name}' is {value}, which is outside its range from {low} to {high}."
