"""A policy as a Python module that needs only the standard library."""

import keyword
import math
from typing import Any

import numpy as np

from treepolicy.exporters.code.generator import LINE_WIDTH, CodeGenerator, indented, render
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.self_test import TOLERANCE, expected_actions
from treepolicy.graph import ContinuousActions, Floats, Schema, TreePolicy
from treepolicy.graph.arrays import Terms
from treepolicy.graph.rules import with_commas, wrap

# What the body of `act` refers to, and the module's own constants.
_RESERVED = (
    *keyword.kwlist, "float", "inf", "max", "min", "node", "observation",
    "ACTIONS", "BOUNDS", "CASES", "CATEGORIES", "INPUTS", "PARTS",
)  # fmt: skip

# The compiler recurses once for each `+` of an expression, and gives up at about a thousand.
_MAX_ADDENDS = 200


def to_python(policy: TreePolicy, *, self_test: Floats | None = None) -> str:
    """The module offers `act(observation)`, and `self_test()` if rows of inputs are given."""
    generator, schema = _PythonGenerator(policy), policy.schema.undecoded
    return render(
        "policy.py.jinja",
        header_comment=header_comment(policy),
        schema=schema,
        generator=generator,
        parts=[
            (index if part.key is None else part.key, math.prod(part.shape))
            for index, part in enumerate(schema.parts)
        ],
        cases=[] if self_test is None else _cases(policy, self_test),
        tolerance=TOLERANCE,
    )


def _cases(policy: TreePolicy, rows: Floats) -> list[tuple[Any, Any]]:
    observations = [_plain_observation(policy.schema, row) for row in rows]
    return list(zip(observations, expected_actions(policy, rows).tolist(), strict=True))


def _plain_observation(schema: Schema, inputs: Floats) -> Any:
    observation = schema.unflatten(inputs)
    if schema.container == "dict":
        return {key: value.tolist() for key, value in observation.items()}
    if schema.container == "tuple":
        return [part.tolist() for part in observation]
    return schema.to_entries(inputs[None])[0].tolist()


class _PythonGenerator(CodeGenerator):
    PRODUCT = "{weight!r} * {variable}"
    RETURN = "return {action}"
    JUMP = "node = {node}"
    QUOTIENT = "{} // {}"

    def __init__(self, policy: TreePolicy) -> None:
        super().__init__(policy)
        names, columns = Namespace(_RESERVED), self.schema.columns
        self.entries = [names.add(f.name.lower(), "input") for f in self.schema.undecoded.features]
        self.inputs = [
            self.entries[entry] if f.digit_of is None else names.add(f.name.lower(), "input")
            for f, entry in zip(self.schema.features, self.schema.entry_of, strict=True)
        ]
        for index in self.used_columns:
            name, _, source, equals = columns[index]
            is_input = equals is None
            self.variables[index] = (
                self.inputs[source] if is_input else names.add(name.lower(), "input")
            )
        case = str.upper if self.is_discrete else str.lower
        self.actions = [names.add(case(name), case("action")) for name in self.schema.actions.names]
        self.has_long_sums = False

    def preamble(self) -> str:
        """The statements that turn an observation into the variables of the rules."""
        lines = _enclosed("[", with_commas(self.entries), "] = _read(observation)")
        for source, digit in self.schema.digits.items():
            lines.append(f"{self.inputs[source]} = {self.digit(self.entries[digit.entry], source)}")
        for index, name in self.variables.items():
            column = self.schema.columns[index]
            if column.equals is not None:
                lines.append(f"{name} = float({self.inputs[column.source]} == {column.equals})")
            elif column.feature.clamp:
                low, high = map(float, column.feature.clamp)
                lines.append(f"{name} = min(max({name}, {low!r}), {high!r})")
        return "\n".join(lines)

    @staticmethod
    def shaped_action(actions: ContinuousActions) -> str:
        """An expression that lays the list `action` out as the environment takes it."""
        if actions.shape is None:
            return "action"
        items = np.array([f"action[{index}]" for index in range(actions.size)])
        return str(items.reshape(actions.shape).tolist()).replace("'", "")

    def sum(self, terms: Terms, bias: float = 0.0) -> list[str]:
        addends = super().sum(terms, bias)
        if len(addends) <= _MAX_ADDENDS:
            return addends
        self.has_long_sums = True
        return ["_add(", *with_commas([addend.removeprefix("+ ") for addend in addends]), ")"]

    def branch(self, condition: list[str], yes: list[str], no: list[str]) -> list[str]:
        opening = [*_statement("if ", condition, ":"), *indented(yes)]
        if no[0].startswith("if "):
            return [*opening, f"el{no[0]}", *no[1:]]
        return [*opening, "else:", *indented(no)]

    def equations(self, sums: list[list[str]]) -> list[str]:
        pairs = zip(self.actions, sums, strict=True)
        lines = [line for name, addends in pairs for line in _statement(f"{name} = ", addends)]
        return lines + _enclosed("return _to_action(", with_commas(self.actions), ")")

    def block(self, node: int, lines: list[str]) -> list[str]:
        return [f"if node == {node}:", *indented(lines)]


def _enclosed(opening: str, pieces: list[str], closing: str) -> list[str]:
    lines = wrap(pieces, LINE_WIDTH)
    return (
        [opening + lines[0] + closing] if len(lines) == 1 else [opening, *indented(lines), closing]
    )


def _statement(opening: str, pieces: list[str], closing: str = "") -> list[str]:
    """Parentheses are added only if the expression takes several lines."""
    if len(wrap(pieces, LINE_WIDTH)) > 1:
        opening, closing = f"{opening}(", f"){closing}"
    return _enclosed(opening, pieces, closing)
