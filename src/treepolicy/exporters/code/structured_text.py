"""A policy as an IEC 61131-3 function block, in the core of Structured Text."""

import math
import re
from collections.abc import Sequence
from typing import Any, Unpack

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, ProgramOptions, observed_type
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.header_comment import describe_inputs, describe_output
from treepolicy.exporters.code.structured_text_words import RESERVED
from treepolicy.exporters.code.syntax import Branch, Namespace
from treepolicy.language import GAP, wrap
from treepolicy.policy import Floats, Output, TreePolicy
from treepolicy.policy.faults import Status

# OpenPLC's compiler checks every literal as a float32, and refuses one that is outside this range.
_READABLE = 1.2e-38, 3.4e38
_SCALE = 2.0**100
_IS_FINITE = {
    # With more digits than float32 needs: some compilers take 3.4028235E+38 to be out of range.
    "REAL": "ABS({}) <= REAL#3.402823466E+38",
    "LREAL": "LREAL#0.5 * ABS({0}) < ABS({0}) + LREAL#1.0",  # The largest is no such literal.
}
_DINT_MAX = 2**31 - 1
# tanh is 1 to the last bit of an LREAL from here on, and EXP of twice this still fits a REAL.
_TANH_SATURATES = 20


def to_structured_text(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    prefix: str = "Policy",
    **options: Unpack[ProgramOptions],
) -> str:
    """The block is called `prefix`. With recorded inputs, a second one tests it."""
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,30}", prefix) or prefix.upper() in RESERVED:
        raise InputError(
            f"The prefix '{prefix}' cannot name a function block. Use a letter, then up to 30 "
            "letters or digits with single underscores between them, and no keyword."
        )
    options["numbers"] = options.get("numbers") or observed_type(policy)
    deployment = Deployment(policy, **options)
    return _StructuredTextGenerator(deployment, prefix).render(
        self_test,
        in_order=deployment.schema.has_memory,  # A block's memory is private.
        name=prefix,
        input_descriptions=describe_inputs(deployment),
        output_descriptions=map(describe_output, deployment.outputs),
    )


class _StructuredTextGenerator(CodeGenerator):
    TEMPLATE = "policy.st.jinja"
    ASSIGN = "{} := {};"
    IF, ELIF, ELSE, END = "IF {} THEN", "ELSIF {} THEN", "ELSE", ("END_IF;",)
    AND, OR, NOT = " AND ", " OR ", "NOT {}"
    RELATIONS = {"==": "=", "!=": "<>"}
    statuses = {status: f"STATUS_{status.name}" for status in Status}

    def __init__(self, deployment: Deployment, block: str) -> None:
        own = ["faulty_input", "manual", "node", "reset", "status", "STEP_SECONDS"]
        own += [block, f"{block}_SelfTest", *self.statuses.values()]
        names = Namespace([*RESERVED, *own], ignore_case=True)
        super().__init__(deployment, names)
        self.real = "REAL" if self.is_single else "LREAL"
        self.locals: dict[str, str] = {}  # The type of each.
        self.settings = [names.add(setting.name, "setting") for setting in deployment.settings]
        self.inputs = {
            names.add(feature.name, "input"): "BOOL" if feature.kind == "flag" else self.real
            for feature in deployment.observed.features
        }
        self.entries = [self.truth(n) if kind == "BOOL" else n for n, kind in self.inputs.items()]
        parts = [part for part in self.schema.actions.parts for _ in range(part.n_heads)]
        spaces = dict(zip(self.schema.actions.heads, parts, strict=True))
        self.targets = {
            names.add("chosen_action" if output.name == "action" else output.name, "output"): (
                "BOOL" if spaces[output.head].space == "multi_binary" else self.type_of(output)
            )
            for output in self.outputs
        }
        self.manual_inputs, self.manual_action = {}, []
        for output, kind in zip(self.outputs, self.targets.values(), strict=True):
            if deployment.manual:
                name = names.add(f"manual {output.name if self.outputs[1:] else 'action'}", "")
                self.manual_inputs[name] = kind
                self.manual_action.append(_converted(name, kind, self._result_type(output)))
        masked = self.outputs[0].choices if self.schema.masked else ()
        self.allowed = [names.add(f"{name} allowed", "action") for name in masked]
        self.choices = [
            [names.add(n, "ACTION") for n in self.choice_names(o)] for o in self.outputs
        ]
        self.results = [names.add(f"next {output.name}", "output") for output in self.outputs]
        self.slots = [names.add(f"{name} memory", "value") for name, _ in self.program.updates]

    def type_of(self, output: Output) -> str:
        is_whole = output.choices or output.is_whole
        return _whole_type([output.low, output.high]) if is_whole else self.real

    def _result_type(self, output: Output) -> str:
        return self.type_of(output) if output.choices else self.real

    def literal(self, value: float) -> str:
        """With its type, or OpenPLC would compute in float64 wherever a number stands."""
        if value and not _READABLE[0] < abs(value) < _READABLE[1]:
            scale = _SCALE if abs(value) > 1 else 1 / _SCALE  # A power of two changes no digit.
            rest = float(self.deployment.number(value)) / scale
            return f"({self.literal(rest)} * {self.literal(scale)})"
        digits, _, exponent = super().literal(value).partition("e")
        return f"{self.real}#{digits}" + ".0" * ("." not in digits) + (exponent and f"E{exponent}")

    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        # Some compilers nest comments, so that an opening is as harmful as an end.
        safe = [re.sub(r"(?<=\()(?=\*)|(?<=\*)(?=\))", " ", line) for line in lines]
        # And some parsers skip the rest of a line after `//`, even inside a comment.
        if len(safe) < 2 and "//" not in "".join(safe):
            return [f"(* {line} *)" for line in safe]
        return ["(*", *(f"    {line}".rstrip() for line in safe), "*)"]

    def operation(self, op: str) -> str:
        ends = [end for _, feature in self.deployment.observed.categories for end in feature.bounds]
        real, whole = self.real, _whole_type(ends)
        within = "{0} >= {1} AND {0} <= {2}"
        return {
            "abs": "ABS({})",
            "min": "MIN({}, {})",
            "max": "MAX({}, {})",
            "clip": "LIMIT({1}, {0}, {2})",
            "truth": f"BOOL_TO_{real}({{}})",
            "select": "SEL({0}, {2}, {1})",
            "finite": _IS_FINITE[real],
            "within": within,
            # Both sides of an AND are computed, and only a small number may be made a whole one.
            "whole": f"{{0}} = {whole}_TO_{real}({real}_TO_{whole}(SEL({within}, {{1}}, {{0}})))",
            "digit": f"DINT_TO_{real}({real}_TO_DINT({{}}) / {{}} MOD {{}})",
            "narrow": "REAL_TO_LREAL(LREAL_TO_REAL({}))",
        }.get(op, f"{{}} {op} {{}}")

    def call(self, op: str, operands: Sequence[str]) -> str:
        """The operations that take statements."""
        if op not in ("atan2", "divide", "sqrt", "tanh"):
            return super().call(op, operands)
        if op == "tanh":
            return self._tanh(self.define("tanh result", operands[0]))
        a, *others = (o if o.isidentifier() else self.define(f"{op} operand", o) for o in operands)
        zero, infinity = self.literal(0), f"EXP({self.literal(1000)})"
        if op == "atan2":
            arms = self._atan2(a, *others)
        elif op == "sqrt":
            arms = {f"{a} >= {zero}": f"SQRT({a})", None: infinity}
        else:  # A PLC would stop at a division by zero. Infinity is a fault like any overflow.
            arms = {f"{others[0]} <> {zero}": f"{a} / {others[0]}", None: infinity}
        self.declare(result := self.names.add(f"{op} result", ""))
        self.lines += self.choose(*(Branch(c, self.assign(result, v)) for c, v in arms.items()))
        return result

    def _atan2(self, y: str, x: str) -> dict[str | None, str]:
        """The core has only ATAN. No quotient here divides by zero or overflows."""
        zero, half_turn, quarter_turn = map(self.literal, (0, math.pi, math.pi / 2))
        return {
            f"{y} > ABS({x})": f"{quarter_turn} - ATAN({x} / {y})",
            f"{y} < -ABS({x})": f"-{quarter_turn} - ATAN({x} / {y})",
            f"{x} > {zero}": f"ATAN({y} / {x})",
            f"{x} < {zero} AND {y} < {zero}": f"ATAN({y} / {x}) - {half_turn}",
            f"{x} < {zero}": f"ATAN({y} / {x}) + {half_turn}",
            None: f"{x} + {y}",  # Both are zero, or one is NaN.
        }

    def _tanh(self, name: str) -> str:
        one, two = self.literal(1), self.literal(2)
        self.lines += self.comment("The core has no tanh, and tanh(y) = 2 / (1 + EXP(-2 y)) - 1.")
        self.lines += self.limit(name, -_TANH_SATURATES, _TANH_SATURATES)
        self.lines += self.assign(name, f"{two} / ({one} + EXP(-{two} * {name})) - {one}")
        return name

    def declare(self, name: str, choice: Output | None = None) -> None:
        self.locals[name] = self.type_of(choice) if choice else self.real

    def declared(self, name: str, is_condition: bool) -> str:
        self.locals[name] = "BOOL" if is_condition else self.real
        return name

    def as_number(self, name: str, choice: Output) -> str:
        return _converted(name, self.type_of(choice), self.real)

    def finish(self, *, acts: bool) -> list[str]:
        lines = []
        each = zip(self.targets.items(), self.outputs, self.results, strict=True)
        for (target, kind), output, result in each if acts else ():
            lines += self.assign(target, _converted(result, self._result_type(output), kind))
        return [*lines, "RETURN;"]

    def table(self, name: str, kind: str, values: Sequence[Any]) -> str:
        """The declaration of one column of the self-test's cases."""
        write = {"BOOL": lambda value: str(bool(value)).upper(), self.real: self.literal}.get(kind)
        items = f",{GAP}".join(write(value) if write else str(int(value)) for value in values)
        opening = f"{name} : ARRAY[1..{len(values)}] OF {kind} := ["
        return "\n".join(wrap(f"{items}];", 92, first=opening, later="    "))


def _whole_type(ends: Sequence[float]) -> str:
    largest = max(map(abs, ends), default=0)
    return "DINT" if largest <= _DINT_MAX else "LINT" if largest <= 2**63 else "ULINT"


def _converted(value: str, kind: str, wanted: str) -> str:
    return value if kind == wanted else f"{kind}_TO_{wanted}({value})"
