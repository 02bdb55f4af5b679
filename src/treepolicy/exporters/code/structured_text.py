"""A policy as an IEC 61131-3 function block, in the core of Structured Text."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, Output, Status
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.header_comment import describe_inputs, describe_output
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.self_test import SelfTest
from treepolicy.exporters.code.structured_text_words import RESERVED
from treepolicy.exporters.code.syntax import Branch
from treepolicy.language import with_commas, wrap
from treepolicy.policy import Floats, TreePolicy

# With more digits than float32 needs: some compilers take 3.4028235E+38 to be out of range.
_LARGEST = {"REAL": "3.402823466E+38", "LREAL": "1.7976931348623157E+308"}
_DINT_MAX = 2**31 - 1
# tanh is 1 to the last bit of an LREAL from here on, and EXP of twice this still fits a REAL.
_TANH_SATURATES = 20


def to_structured_text(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    prefix: str = "Policy",
    numbers: str = "float32",
    fallback: Any = None,
) -> str:
    """The block is called `prefix`. With recorded inputs, a second one tests it."""
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,30}", prefix) or prefix.upper() in RESERVED:
        raise InputError(
            f"The prefix '{prefix}' cannot name a function block. Use a letter, then up to 30 "
            "letters or digits with single underscores between them, and no keyword."
        )
    deployment = Deployment(policy, numbers, fallback)
    in_order = deployment.schema.has_memory  # A block's memory is private.
    return _StructuredTextGenerator(deployment, prefix).render(
        name=prefix,
        input_descriptions=describe_inputs(deployment),
        output_descriptions=list(map(describe_output, deployment.outputs)),
        test=None if self_test is None else SelfTest(deployment, self_test, in_order=in_order),
    )


class _StructuredTextGenerator(CodeGenerator):
    TEMPLATE = "policy.st.jinja"
    ASSIGN = "{} := {};"
    IF, ELIF, ELSE, END = "IF {} THEN", "ELSIF {} THEN", "ELSE", ("END_IF;",)
    AND, OR, NOT = " AND ", " OR ", "NOT {}"
    RELATIONS = {"==": "=", "!=": "<>"}

    def __init__(self, deployment: Deployment, block: str) -> None:
        own = ["node", "reset", "status", block, f"{block}_SelfTest"]
        statuses = [f"STATUS_{status.name}" for status in Status]
        names = Namespace([*RESERVED, *own, *statuses], ignore_case=True)
        super().__init__(deployment, names)
        self.real = "REAL" if self.is_single else "LREAL"
        self.locals: dict[str, str] = {}  # The type of each.
        self.entries = [names.add(f.name, "input") for f in self.schema.undecoded.features]
        self.targets = [
            names.add("chosen_action" if output.name == "action" else output.name, "output")
            for output in self.outputs
        ]
        masked = self.outputs[0].choices if self.schema.masked else ()
        self.allowed = [names.add(f"{name} allowed", "action") for name in masked]
        self.choices = [
            [names.add(name.upper(), "ACTION") for name in self.named_choices(output)]
            for output in self.outputs
        ]
        self.results = [names.add(f"next {output.name}", "output") for output in self.outputs]
        self.slots = [names.add(f"{name} memory", "value") for name, _ in self.program.updates]

    def type_of(self, output: Output) -> str:
        return _whole_type(list(output.choices.values())) if output.choices else self.real

    def literal(self, value: float) -> str:
        if abs(value) == np.finfo(self.deployment.numbers).max:
            return "-" * (value < 0) + _LARGEST[self.real]
        digits, _, exponent = super().literal(value).partition("e")
        return digits + ".0" * ("." not in digits) + (exponent and f"E{exponent}")

    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        # Some compilers nest comments, so that an opening is as harmful as an end.
        safe = [re.sub(r"(?<=\()(?=\*)|(?<=\*)(?=\))", " ", line) for line in lines]
        # And some parsers skip the rest of a line after `//`, even inside a comment.
        if len(safe) < 2 and "//" not in "".join(safe):
            return [f"(* {line} *)" for line in safe]
        return ["(*", *(f"    {line}".rstrip() for line in safe), "*)"]

    def operation(self, op: str) -> str:
        real = self.real
        ends = [end for _, feature in self.schema.undecoded.categories for end in feature.bounds]
        whole = _whole_type(ends) if op == "whole" else "DINT"
        return {
            "abs": "ABS({})",
            "min": "MIN({}, {})",
            "max": "MAX({}, {})",
            "clip": "LIMIT({1}, {0}, {2})",
            "truth": f"BOOL_TO_{real}({{}})",
            "select": "SEL({0}, {2}, {1})",
            "finite": f"ABS({{}}) <= {_LARGEST[real]}",
            "within": "{0} >= {1} AND {0} <= {2}",
            "whole": f"{{0}} = {whole}_TO_{real}({real}_TO_{whole}({{0}}))",
            "digit": f"DINT_TO_{real}({real}_TO_DINT({{}}) / {{}} MOD {{}})",
            "narrow": "REAL_TO_LREAL(LREAL_TO_REAL({}))",
        }.get(op, f"{{}} {op} {{}}")

    def call(self, op: str, operands: Sequence[str]) -> str:
        return self._atan2(*operands) if op == "atan2" else super().call(op, operands)

    def _atan2(self, y: str, x: str) -> str:
        """The core has only ATAN. No quotient here divides by zero or overflows."""
        y, x = self.define("atan2 y", y), self.define("atan2 x", x)
        self.declare(angle := self.names.add("atan2_result", ""))
        half_turn, quarter_turn = self.literal(math.pi), self.literal(math.pi / 2)
        arms = {
            f"{y} > ABS({x})": f"{quarter_turn} - ATAN({x} / {y})",
            f"{y} < -ABS({x})": f"-{quarter_turn} - ATAN({x} / {y})",
            f"{x} > 0.0": f"ATAN({y} / {x})",
            f"{x} < 0.0 AND {y} < 0.0": f"ATAN({y} / {x}) - {half_turn}",
            f"{x} < 0.0": f"ATAN({y} / {x}) + {half_turn}",
            None: f"{x} + {y}",  # Both are zero, or one is NaN.
        }
        self.lines += self.choose(*(Branch(c, self.assign(angle, v)) for c, v in arms.items()))
        return angle

    def tanh_plus_one(self, name: str) -> str:
        self.lines += self.comment("The core has no tanh, and tanh(y) + 1 = 2 / (1 + EXP(-2 y)).")
        self.limit(name, -_TANH_SATURATES, _TANH_SATURATES)
        return f"2.0 / (1.0 + EXP(-2.0 * {name}))"

    def declare(self, name: str, choice: Output | None = None) -> None:
        self.locals[name] = self.type_of(choice) if choice else self.real

    def as_number(self, name: str, choice: Output) -> str:
        return f"{self.type_of(choice)}_TO_{self.real}({name})"

    def finish(self, status: Status, action: Sequence[str] | None) -> list[str]:
        writes = itertools.starmap(self.assign, zip(self.targets, action or (), strict=False))
        ending = [] if status == Status.OK else ["RETURN;"]
        return [*itertools.chain(*writes), f"status := STATUS_{status.name};", *ending]

    def table(self, name: str, kind: str, values: Sequence[Any]) -> str:
        """The declaration of one column of the self-test's cases."""
        write = {"BOOL": lambda value: str(value).upper(), self.real: self.literal}
        items = with_commas(
            [write.get(kind, lambda whole: str(int(whole)))(value) for value in values]
        )
        opening = f"{name} : ARRAY[1..{len(values)}] OF {kind} := ["
        return "\n".join(wrap([*items[:-1], items[-1] + "];"], 92, first=opening, later="    "))


def _whole_type(values: Sequence[float]) -> str:
    return "DINT" if max(map(abs, values)) <= _DINT_MAX else "LINT"
