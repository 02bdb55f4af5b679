"""A policy as a Python module that needs only the standard library."""

import keyword
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.exporters.code.deployment import MEANINGS, Deployment, Output, Status
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.self_test import Case, SelfTest
from treepolicy.exporters.code.syntax import LINE_WIDTH, indented
from treepolicy.language import with_commas, wrap
from treepolicy.policy import ContinuousActions, Floats, MultiActions, TreePolicy
from treepolicy.policy.heads import Head

# What a step refers to, and the module's own constants.
_OWN_NAMES = """
    abs allowed atan2 float isfinite mask max min node observation self tanh
    ACTIONS BOUNDS CASES CATEGORIES INPUTS PARTS
"""

# The compiler recurses once for each `+` of an expression, and gives up at about a thousand.
_MAX_ADDENDS = 200


def to_python(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    numbers: str = "float64",
    fallback: Any = None,
) -> str:
    """The module offers `act` and `Controller`, and `self_test()` if recorded inputs are given."""
    deployment = Deployment(policy, numbers, fallback)
    return _PythonGenerator(deployment).render(
        parts=[
            (index if part.key is None else part.key, math.prod(part.shape))
            for index, part in enumerate(policy.schema.parts)
        ],
        test=None if self_test is None else SelfTest(deployment, self_test),
    )


class _PythonGenerator(CodeGenerator):
    TEMPLATE = "policy.py.jinja"
    ASSIGN = "{} = {}"
    IF, ELIF, ELSE, END = "if {}:", "elif {}:", "else:", ()
    AND, OR, NOT = " and ", " or ", "not {}"

    def __init__(self, deployment: Deployment) -> None:
        names = Namespace([*keyword.kwlist, *_OWN_NAMES.split()])
        super().__init__(deployment, names)
        self.is_in_controller = self.schema.has_memory or deployment.fallback is not None
        self.entries = [names.add(f.name.lower(), "input") for f in self.schema.undecoded.features]
        self.results = [names.add(output.name.lower(), "action") for output in self.outputs]
        self.choices = [
            [names.add(name.upper(), "ACTION") for name in self.named_choices(output)]
            for output in self.outputs
        ]
        self.allowed = [f"allowed[{place}]" for place in deployment.mask_places]
        keys = Namespace(())
        self.state_keys = [keys.add(name, "value") for name, _ in self.program.updates]
        self.slots = [f'self.state["{key}"]' for key in self.state_keys]

        self.lines += _enclosed("[", with_commas(self.entries), "] = _read(observation)")
        self.lines += ["allowed = _read_mask(mask)"] * self.schema.masked

    def literal(self, value: float) -> str:
        return repr(float(self.deployment.number(value)) + 0)  # All digits: Python reads float64.

    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        return [f"# {line}".rstrip() for line in lines]

    def operation(self, op: str) -> str:
        pattern = {
            "abs": "abs({})",
            "min": "min({}, {})",
            "max": "max({}, {})",
            "clip": "min(max({}, {}), {})",
            "atan2": "atan2({} + 0.0, {} + 0.0)",  # So that a zero has no sign.
            "tanh": "tanh({})",
            "truth": "float({})",
            "select": "({1} if {0} else {2})",
            "finite": "isfinite({})",
            "within": "{1} <= {0} <= {2}",
            "whole": "{}.is_integer()",
            "digit": "{} // {} % {}",
            "narrow": "_float32({})",
        }.get(op, f"{{}} {op} {{}}")
        is_rounded = self.is_single and op in ("+", "-", "*", "/", "atan2", "tanh")
        return f"_float32({pattern})" if is_rounded else pattern

    def statement(self, pattern: str, *parts: str) -> list[str]:
        """Parentheses are added only if the expression takes several lines."""
        *others, expression = parts
        lines = super().statement(pattern, *parts)
        return lines if len(lines) == 1 else super().statement(pattern, *others, f"({expression})")

    def add_up(self, addends: list[str]) -> str:
        if len(addends) == 1 or (len(addends) <= _MAX_ADDENDS and not self.is_single):
            return super().add_up(addends)
        self.used.add("add")
        return f"_add({', '.join(addends)})"

    def declare(self, name: str, choice: Output | None = None) -> None:
        pass

    def as_number(self, name: str, choice: Output) -> str:
        return f"_float32({name})" if self.is_single else f"float({name})"

    def check_inputs(self) -> None:
        if self.deployment.fallback is not None:  # Else `_read` does, and names the input.
            super().check_inputs()

    def finish(self, status: Status, action: Sequence[str] | None) -> list[str]:
        if action is None:
            meaning = "An action or a signal overflows." if status == Status.OVERFLOW else None
            return [f'raise ValueError("{meaning or MEANINGS[status]}")']
        lines = [f'self.status = "{status.name.lower()}"'] * self.is_in_controller
        return [*lines, f"return {self._as_action(action)}"]

    def _as_action(self, values: Sequence[str]) -> str:
        """An expression that lays the outputs out as the environment takes them."""
        actions, remaining = self.schema.actions, iter(values)

        def laid_out(shape: tuple[int, ...]) -> str:
            if not shape:
                return next(remaining)
            return f"[{', '.join(laid_out(shape[1:]) for _ in range(shape[0]))}]"

        if not isinstance(actions, MultiActions):
            return laid_out(_shape(actions))
        items, first_head = [], 0
        for part in actions.parts:
            value = laid_out(part.shape or _shape(actions.heads[first_head]))
            items.append(f"{part.key!r}: {value}" if actions.container == "dict" else value)
            first_head += part.n_heads
        alone = "," if len(items) == 1 else ""
        pattern = {"array": "{}", "tuple": f"({{}}{alone})", "dict": "{{{}}}"}[actions.container]
        return pattern.format(", ".join(items))

    def row(self, case: Case) -> tuple[Any, ...]:
        """A case of the self-test, with only what this policy needs."""
        schema, (_, action, state) = self.schema, case.expected
        observation = schema.unflatten(case.inputs)
        if schema.container == "dict":
            observation = {key: value.tolist() for key, value in observation.items()}
        elif schema.container == "tuple":
            observation = [part.tolist() for part in observation]
        else:
            observation = np.ravel(observation).tolist()
        expected = action + state if state or schema.actions.is_regression else action[0]
        return observation, *filter(None, [case.mask, case.state]), expected


def _shape(head: Head) -> tuple[int, ...]:
    if not isinstance(head, ContinuousActions):
        return ()
    return (head.size,) if head.shape is None else head.shape


def _enclosed(opening: str, pieces: list[str], closing: str) -> list[str]:
    lines = wrap(pieces, LINE_WIDTH)
    return (
        [opening + lines[0] + closing] if len(lines) == 1 else [opening, *indented(lines), closing]
    )
