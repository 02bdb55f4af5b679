"""Reads the header's lines about the action: `actions`, `output` and `outputs`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, read_number
from treepolicy.policy.heads import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
)
from treepolicy.policy.heads.base import Space
from treepolicy.policy.heads.continuous import DType

# A choice, or the words of a number's `output` line, each with what follows it.
Declared = DiscreteActions | dict[str, Any]


class Layout(NamedTuple):
    """An `outputs` line: one head's `shape`, or else a container and its parts with theirs."""

    shape: tuple[int, ...] | None = None
    container: Any = None
    parts: Sequence[tuple[ActionPart, tuple[int, ...]]] = ()


def read_choices(statement: Statement, name: str | None = None) -> DiscreteActions:
    """Those of an `actions` line, or in brackets those of the output of this `name`."""
    values: list[int] = []

    def label() -> str:
        text = statement.name("the name of an action")
        following = values[-1] + 1 if values else 0
        values.append(statement.integer() if statement.accept("=") else following)
        return text

    names = tuple(statement.listed(label) if name is None else statement.bracketed(label))
    with statement.locating_errors():
        return DiscreteActions(names, tuple(values), name="action" if name is None else name)


def read_output(statement: Statement, constants: Scope) -> Declared:
    name = statement.name()
    if statement.peek().matches("as") and statement.peek(1).matches("choice"):
        statement.position += 2
        return read_choices(statement, name)

    def dtype() -> str:
        return str(statement.expect("integer", *get_args(DType)).value).replace("integer", "int64")

    return {"name": name} | statement.phrases(
        {
            "in": lambda: {"in": statement.name("a unit in quotes")},
            "from": lambda: {"from": read_number(statement, constants, finite=False)},
            "to": lambda: {"to": read_number(statement, constants, finite=False)},
            "as": lambda: {"as": dtype()},
            "unclipped": lambda: {"unclipped": True},
            "squashed": lambda: {"squashed": True},
        }
    )


def read_layout(statement: Statement) -> Layout:
    container = statement.expect("shaped", "array", "tuple", "dict").value
    if container == "shaped":
        return Layout(read_shape(statement))

    def part() -> tuple[ActionPart, tuple[int, ...]]:
        key, space = read_key(statement, container), statement.expect(*get_args(Space)).value
        shape = () if space == "discrete" else read_shape(statement)
        return ActionPart(space, shape, key), shape

    return Layout(None, container, statement.listed(part))


def read_shape(statement: Statement) -> tuple[int, ...]:
    return tuple(statement.bracketed(statement.integer))


def read_key(statement: Statement, container: str) -> str | int | None:
    if container != "dict":
        return None
    return statement.name() if statement.peek().is_name else statement.integer()


def declared_actions(outputs: list[Declared], layout: Layout) -> Actions:
    if layout.container:
        return _several_heads(outputs, layout)
    choices = tuple(output for output in outputs if isinstance(output, DiscreteActions))
    if not choices:
        return _continuous(outputs, layout.shape)
    if len(choices) < len(outputs):
        raise InputError(
            "Choices and numbers together need a line that says how they make the action, "
            """such as: outputs dict "enable" discrete, "speed" box (1)"""
        )
    part = ActionPart("multi_discrete", layout.shape or (len(choices),))
    return MultiActions(choices, "array", (part,)) if len(choices) > 1 else choices[0]


def _several_heads(left: list[Declared], layout: Layout) -> MultiActions:
    heads: list[Head] = []
    for part, shape in layout.parts:
        size = math.prod(shape)
        own, left = left[:size], left[size:]
        choices = [output for output in own if isinstance(output, DiscreteActions)]
        if not 0 < len(own) == size or len(choices) != (0 if part.space == "box" else size):
            wanted = "number" if part.space == "box" else "choice"
            raise InputError(
                f"The {part.space} part needs the next {size} of the 'output' lines, "
                f"each a {wanted}."
            )
        heads += choices or [_continuous(own, shape)]
    if left:
        raise InputError("There are more 'output' lines than the 'outputs' line has room for.")
    return MultiActions(tuple(heads), layout.container, tuple(part for part, _ in layout.parts))


def _continuous(outputs: list[Any], shape: tuple[int, ...] | None) -> ContinuousActions:
    def each(word: str, default: Any = None) -> Any:
        is_given = any(word in output for output in outputs)
        return tuple(output.get(word, default) for output in outputs) if is_given else None

    for word in ("as", "unclipped", "squashed"):
        if len(set(each(word) or ())) > 1:
            raise InputError(f"'{word}' must be the same on every 'output' line.")
    low, high = each("from", -math.inf), each("to", math.inf)
    is_clipped = (low or high) and not each("unclipped")
    return ContinuousActions(
        names=each("name"),
        rule="tanh" if each("squashed") else "clip" if is_clipped else "identity",
        low=low,
        high=high,
        units=each("in", ""),
        shape=shape,
        dtype=outputs[0].get("as", "float64"),
    )
