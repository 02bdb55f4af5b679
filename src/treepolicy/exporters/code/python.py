"""A policy as a Python module that needs only the standard library."""

import keyword
import math
import textwrap
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from treepolicy.exporters.code.deployment import Deployment, ProgramOptions
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.self_test import SelfTestCase
from treepolicy.exporters.code.syntax import INDENT, Namespace
from treepolicy.policy import MASK_KEY, Floats, Output, TreePolicy
from treepolicy.policy.faults import Status

# What a step refers to, and the module's own constants.
_OWN_NAMES = """
    abs allowed atan2 faulty_input float int isfinite manual manual_action mask max min node
    observation self state status tanh ACTIONS CASES CATEGORIES INPUTS PARTS STEP_SECONDS
"""

# The compiler recurses once for each `+` of an expression, and gives up at about a thousand.
_MAX_ADDENDS = 200
_INEXACT = ("+", "-", "*", "/", "divide", "sqrt", "atan2", "tanh")


def to_python(
    policy: TreePolicy, *, self_test: Floats | None = None, **options: Unpack[ProgramOptions]
) -> str:
    """The module offers `act` and `Controller`, and `self_test()` if recorded inputs are given."""
    return _PythonGenerator(Deployment(policy, **options)).render(
        self_test, mask_key=MASK_KEY, prod=math.prod
    )


class _PythonGenerator(CodeGenerator):
    TEMPLATE = "policy.py.jinja"
    ASSIGN = "{} = {}"
    IF, ELIF, ELSE, END = "if {}:", "elif {}:", "else:", ()
    AND, OR, NOT = " and ", " or ", "not {}"
    statuses = {status: f'"{status.name.lower()}"' for status in Status}

    def __init__(self, deployment: Deployment) -> None:
        names = Namespace([*keyword.kwlist, *_OWN_NAMES.split()])
        super().__init__(deployment, names)
        self.settings = [names.add(setting.name, "setting") for setting in deployment.settings]
        self.entries = [names.add(f.name.lower(), "input") for f in deployment.observed.features]
        self.manual_action = [f"manual_action[{output.index}]" for output in self.outputs]
        self.results = [names.add(output.name.lower(), "action") for output in self.outputs]
        self.choices = [
            [names.add(n, "ACTION") for n in self.choice_names(o)] for o in self.outputs
        ]
        self.allowed = [f"allowed[{place}]" for place in deployment.mask_places]
        keys = Namespace(())
        self.state_keys = [keys.add(name, "value") for name, _ in self.program.updates]
        self.slots = [f'state["{key}"]' for key in self.state_keys]

        self.lines += textwrap.wrap(f"[{', '.join(self.entries)}]", subsequent_indent=INDENT)
        self.lines[-1] += " = _read(observation)"
        self.lines += ["allowed = _read_mask(observation, mask)"] * self.schema.masked
        self.lines += ["manual_action = manual and _read_action(manual_action)"] * deployment.manual
        self.lines += [f"{name} = _float32({name})" for name in self.settings if self.is_single]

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
            "divide": "_divide({}, {})",
            "sqrt": "_sqrt({})",
            "tanh": "tanh({})",
            "truth": "float({})",
            "select": "({1} if {0} else {2})",
            "finite": "isfinite({})",
            "within": "{1} <= {0} <= {2}",
            "whole": "{1} <= {0} <= {2} and {0}.is_integer()",
            "digit": "{} // {} % {}",
            "narrow": "_float32({})",
        }.get(op, f"{{}} {op} {{}}")
        return f"_float32({pattern})" if self.is_single and op in _INEXACT else pattern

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

    def as_number(self, name: str, choice: Output) -> str:
        return f"_float32({name})" if self.is_single else f"float({name})"

    def finish(self, *, acts: bool) -> list[str]:
        if not acts:
            return ["raise _refusal(status, faulty_input, observation)"]
        return [f"return {self._action()}, status, faulty_input"]

    def _action(self) -> str:
        """An expression that lays the results out as the environment takes them."""
        actions, pairs = self.schema.actions, zip(self.results, self.outputs, strict=True)
        values = (f"int({name})" if o.is_whole and not o.choices else name for name, o in pairs)

        def laid_out(shape: Sequence[int]) -> str:
            if not shape:
                return next(values)
            return f"[{', '.join(laid_out(shape[1:]) for _ in range(shape[0]))}]"

        items, first_head = [], 0
        for part in actions.parts:
            head = actions.heads[first_head]
            value = laid_out(part.shape or np.shape(head.from_row(np.zeros(head.size))))
            items.append(f"{part.key!r}: {value}" if actions.container == "dict" else value)
            first_head += part.n_heads
        alone = "," if len(items) == 1 else ""
        pattern = {"array": "{}", "tuple": f"({{}}{alone})", "dict": "{{{}}}"}[actions.container]
        return pattern.format(", ".join(items))

    def row(self, case: SelfTestCase) -> tuple[Any, ...]:
        """A case of the self-test, with only what this policy needs."""
        schema, expected = self.deployment.observed, case.expected.action + case.expected.state
        observation = schema.unflatten(case.entries)
        if schema.container == "dict":
            observation = {key: value.tolist() for key, value in observation.items()}
        elif schema.container == "tuple":
            observation = [part.tolist() for part in observation]
        else:
            observation = np.ravel(observation).tolist()
        given = filter(None, [case.mask, case.state])
        return observation, *given, expected if len(expected) > 1 else expected[0]
