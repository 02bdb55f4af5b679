"""Reads the header's lines about the action: `actions`, `output` and `outputs`."""

import math
from typing import Any, get_args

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

# The words of one `output` line, each with what follows it.
Numbers = dict[str, Any]


class ActionLines:
    def __init__(self, constants: Scope) -> None:
        self._constants = constants
        self._whole: DiscreteActions | None = None
        self._outputs: list[DiscreteActions | Numbers] = []
        self._shape: tuple[int, ...] | None = None
        self._container: Any = None
        self._parts: list[tuple[ActionPart, tuple[int, ...]]] = []

    def read_actions(self, statement: Statement) -> None:
        self._whole = _choice(statement, "action", bracketed=False)

    def read_output(self, statement: Statement) -> None:
        fields: Numbers = {"name": statement.name()}
        if statement.peek().matches("as") and statement.peek(1).matches("choice"):
            statement.position += 2
            self._outputs.append(_choice(statement, fields["name"], bracketed=True))
            return
        while not statement.is_finished:
            word = statement.expect("in", "from", "to", "as", "unclipped", "squashed").value
            if word == "in":
                fields[word] = statement.name("a unit in quotes")
            elif word == "as":
                dtype = statement.expect("integer", *get_args(DType)).value
                fields[word] = "int64" if dtype == "integer" else dtype
            elif word in ("from", "to"):
                fields[word] = read_number(statement, self._constants, finite=False)
            else:
                fields[word] = True
        self._outputs.append(fields)

    def read_layout(self, statement: Statement) -> None:
        word = statement.expect("shaped", "array", "tuple", "dict").value
        if word == "shaped":
            self._shape = statement.shape()
            return

        def part() -> tuple[ActionPart, tuple[int, ...]]:
            key = statement.key() if word == "dict" else None
            space = statement.expect(*get_args(Space)).value
            shape = () if space == "discrete" else statement.shape()
            return ActionPart(space, shape, key), shape

        self._container, self._parts = word, statement.listed(part)

    def actions(self) -> Actions | None:
        """None if the lines do not declare one action."""
        outputs = self._outputs
        if bool(self._whole) == bool(outputs):
            return None
        if self._whole or self._container:
            return self._whole or self._several_heads()
        choices = tuple(output for output in outputs if isinstance(output, DiscreteActions))
        if not choices:
            return _continuous(outputs, self._shape)
        if len(choices) < len(outputs):
            raise InputError(
                "Choices and numbers together need a line that says how they make the action, "
                """such as: outputs dict "enable" discrete, "speed" box (1)"""
            )
        part = ActionPart("multi_discrete", self._shape or (len(choices),))
        return MultiActions(choices, "array", (part,)) if len(choices) > 1 else choices[0]

    def _several_heads(self) -> MultiActions:
        heads: list[Head] = []
        left = self._outputs
        for part, shape in self._parts:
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
        return MultiActions(tuple(heads), self._container, tuple(part for part, _ in self._parts))


def _choice(statement: Statement, name: str, *, bracketed: bool) -> DiscreteActions:
    values: list[int] = []

    def label() -> str:
        text = statement.name("the name of an action")
        following = values[-1] + 1 if values else 0
        values.append(statement.integer() if statement.accept("=") else following)
        return text

    names = tuple(statement.bracketed(label) if bracketed else statement.listed(label))
    with statement.locating_errors():
        return DiscreteActions(names, tuple(values), name=name)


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
