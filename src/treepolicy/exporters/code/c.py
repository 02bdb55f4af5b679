"""A policy as one C99 file, with no heap. Its memory, if it has any, belongs to the caller."""

import re
from collections.abc import Iterable, Sequence
from typing import Unpack

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, ProgramOptions
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.self_test import SelfTest, SelfTestCase
from treepolicy.exporters.code.syntax import Namespace
from treepolicy.policy import Floats, Output, TreePolicy
from treepolicy.policy.faults import Status

_KEYWORDS = """
    alignas alignof asm auto bool break case char complex const constexpr continue default do double
    else enum extern false float for goto if imaginary inline int long noreturn nullptr register
    restrict return short signed sizeof static static_assert struct switch thread_local true typedef
    typeof typeof_unqual union unsigned void volatile while
"""
# Firmware is often compiled as C++.
_CPP_KEYWORDS = """
    and and_eq bitand bitor catch char8_t char16_t char32_t class co_await co_return co_yield compl
    concept const_cast consteval constinit decltype delete dynamic_cast explicit export friend
    mutable namespace new noexcept not not_eq operator or or_eq private protected public
    reinterpret_cast requires static_cast template this throw try typeid typename using virtual
    wchar_t xor xor_eq
"""
_LOWER_CASE_MACROS = "errno i386 linux math_errhandling mips stderr stdin stdout sun unix"
_RESERVED = f"{_KEYWORDS} {_CPP_KEYWORDS} {_LOWER_CASE_MACROS}".split()

_OWN_NAMES = """
    action angle_of check clamp faulty_input greater inputs is_finite is_whole is_within lesser
    magnitude manual manual_action mask over settings sqrt sqrtf state status tanh tanhf times
"""
_OWN_MACROS = """
    CHECK_RESULT DECLARATIONS_ONLY DECLARED DEFAULT_SETTINGS INEXACT_DOUBLES INEXACT_FLOATS MAIN
    N_ACTIONS N_INPUTS STEP_SECONDS
"""
# All that C promises.
_INT_MAX, _LONG_MAX = 2**15 - 1, 2**31 - 1


def to_c(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    prefix: str = "policy",
    **options: Unpack[ProgramOptions],
) -> str:
    """The file offers `PREFIX_act`, and `PREFIX_self_test` if recorded inputs are given."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,15}", prefix):
        raise InputError(
            f"The prefix '{prefix}' cannot begin a C name. Use a letter, "
            "then up to 15 letters, digits or underscores."
        )
    code = _CGenerator(Deployment(policy, **options), prefix)
    return code.render(self_test, name=prefix, NAME=prefix.upper())


class _CGenerator(CodeGenerator):
    TEMPLATE = "policy.c.jinja"
    ASSIGN = "{} = {};"
    IF, ELIF, ELSE, END = "if ({}) {{", "}} else if ({}) {{", "} else {", ("}",)
    AND, OR, NOT = " && ", " || ", "!{}"

    def __init__(self, deployment: Deployment, prefix: str) -> None:
        super().__init__(deployment, Namespace([*_RESERVED, *_OWN_NAMES.split()]))
        self._name, self._prefix = prefix, prefix.upper()
        self.statuses = {status: f"{self._prefix}_{status.name}" for status in Status}
        self.real = "float" if self.is_single else "double"
        actions = self.schema.actions
        self.is_struct = actions.is_composite
        self.is_array = not (actions.is_composite or actions.can_be_masked)
        self.entries = [f"inputs[{entry}]" for entry in range(len(deployment.observed.features))]
        self.allowed = [f"mask[{place}]" for place in deployment.mask_places]
        self.results = [
            self.names.add("choice" if actions.can_be_masked else output.name.lower(), "output")
            for output in self.outputs
        ]
        self.setting_members = _members(setting.name for setting in deployment.settings)
        self.settings = [f"settings->{member}" for member in self.setting_members]
        self.state_members = _members(name for name, _ in self.program.updates)
        self.slots = [f"state->{member}" for member in self.state_members]
        self.action_members = _members(output.name for output in self.outputs)

        self._macro_names = Namespace(_OWN_MACROS.split() + [s.name for s in deployment.statuses])
        self.macros: dict[str, int] = {}
        self.choices = [
            list(map(self._macro, self.choice_names(o), o.choices.values())) for o in self.outputs
        ]
        self._targets = [
            f"action->{member}"
            if self.is_struct
            else f"action[{self._macro(output.name, output.place) if self.is_array else 0}]"
            for output, member in zip(self.outputs, self.action_members, strict=True)
        ]
        self.manual_action = [
            f"{'' if output.choices else f'({self.real})'}manual_{target}"
            for output, target in zip(self.outputs, self._targets, strict=True)
        ]

    def _macro(self, name: str, value: int) -> str:
        macro = f"{self._prefix}_{self._macro_names.add(name.upper(), 'ACTION')}"
        self.macros[macro] = value
        return macro

    def type_of(self, output: Output) -> str:
        if not (output.choices or output.is_whole):
            return "float" if self.deployment.dtype_of(output.index) == "float32" else "double"
        if (largest := np.abs(output.head.bounds).max()) <= _INT_MAX:
            return "int"
        return "unsigned long long" if largest > 2**63 else "long long"

    @property
    def whole_type(self) -> str:
        """Holds every category. The shorter one is much cheaper on a small processor."""
        ends = (end for _, f in self.deployment.observed.categories for end in f.bounds)
        return "long" if max(map(abs, ends)) <= _LONG_MAX else "long long"

    def literal(self, value: float) -> str:
        return super().literal(value) + "f" * self.is_single

    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        # A backslash, or its trigraph, would pull the next line into the comment.
        comments = (f"// {line}".rstrip() for line in lines)
        return [f"{line} //" if line.endswith(("\\", "??/")) else line for line in comments]

    def operation(self, op: str) -> str:
        zero, one = self.literal(0), self.literal(1)
        # avr-libc's float functions are macros for its 32-bit double ones, whose type is not float.
        library = f"(float){op}f({{}})" if self.is_single else f"{op}({{}})"
        return {
            "*": "times({}, {})",
            "/": "over({}, {})",
            "divide": "over({}, {})",
            "abs": "magnitude({})",
            "min": "lesser({}, {})",
            "max": "greater({}, {})",
            "clip": "clamp({}, {}, {})",
            "atan2": "angle_of({}, {})",
            "sqrt": library,
            "tanh": library,
            "truth": f"({{}} ? {one} : {zero})",
            "select": "({} ? {} : {})",
            "finite": "is_finite({})",
            "within": "is_within({}, {}, {})",
            "whole": "is_whole({}, {}, {})",
            "digit": f"({self.real})((long){{}} / {{}} % {{}})",
            "narrow": "(float){}",
        }.get(op, f"{{}} {op} {{}}")

    def declare(self, name: str, choice: Output | None = None) -> None:
        self.lines.append(f"{self.type_of(choice) if choice else self.real} {name};")

    def declared(self, name: str, is_condition: bool) -> str:
        return f"const {'int' if is_condition else self.real} {name}"

    def read_entry(self, entry: int) -> str:
        return self.define(self.schema.entries[entry][0].name, self.entries[entry])

    def check_inputs(self) -> None:
        """In a function of its own, so that a caller can ask which input is faulty."""
        super().check_inputs()
        self.checking = "\n".join(self.lines).strip()
        self.lines = [
            "int faulty_input;",
            f"{self._name}_status status = check(inputs, &faulty_input);",
        ]

    def as_number(self, name: str, choice: Output) -> str:
        return f"({self.real}){name}"

    def jump(self, node: int) -> list[str]:
        return [f"goto node_{node};"]

    def with_blocks(self, opening: list[str], blocks: dict[int, list[str]]) -> list[str]:
        lines, end = opening, f"after_node_{max(blocks)}"
        for node, body in blocks.items():
            lines += [f"goto {end};", "", f"node_{node}:", *body]
        return [*lines, f"{end}:;"]

    def finish(self, *, acts: bool) -> list[str]:
        lines = []
        for target, output, value in zip(self._targets, self.outputs, self.results, strict=True):
            is_cast = not output.choices and self.type_of(output) != self.real
            lines += self.assign(target, f"({self.type_of(output)})" * is_cast + value) * acts
        return [*lines, "return status;"]

    # The self-test

    def row(self, case: SelfTestCase) -> str:
        """The initialiser of a case."""
        expected = list(map(self._as_literal, self.outputs, case.expected.action))
        groups = [
            map(self.literal, case.entries),
            map(str, map(int, case.mask or ())),
            [_braced(expected)] if self.is_struct else expected,
            map(self.literal, case.state),
            map(self.literal, case.expected.state),
        ]
        members = [text for text in map(_braced, groups) if text != "{}"]
        return _braced([*members, self.statuses[case.expected.status]])

    def _as_literal(self, output: Output, value: float) -> str:
        if output.choices or output.is_whole:
            return str(int(value))
        return self.literal(value) + "f" * (self.type_of(output) != self.real)

    def comparisons(self, test: SelfTest) -> list[str]:
        """The conditions under which the action and the memory are as expected."""
        pairs = [(target, f"test.{target}") for target in self._targets]
        pairs += [(f"state.{member}", f"test.after.{member}") for member in self.state_members]
        return [
            f"is_near({got}, {wanted}, {self.literal(margin)})" if margin else f"{got} == {wanted}"
            for (got, wanted), margin in zip(pairs, test.margins, strict=True)
        ]


def _members(names: Iterable[str]) -> list[str]:
    members = Namespace(_RESERVED)
    return [members.add(name.lower(), "value") for name in names]


def _braced(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"
