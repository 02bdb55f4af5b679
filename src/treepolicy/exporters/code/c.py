"""A policy as one C99 file, with no heap. Its memory, if it has any, belongs to the caller."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, Output, Status
from treepolicy.exporters.code.generator import CodeGenerator
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.self_test import Case, SelfTest
from treepolicy.policy import ContinuousActions, Floats, TreePolicy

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
    action all_finite angle_of clamp greater inputs is_finite is_whole is_within lesser magnitude
    mask state tanh tanhf times
"""
_OWN_MACROS = """
    BAD_CATEGORY CHECK_RESULT DECLARATIONS_ONLY DECLARED INEXACT_DOUBLES MAIN NOT_FINITE N_ACTIONS
    N_INPUTS OK OVERFLOW
"""
# All that C promises.
_INT_MAX, _LONG_MAX = 2**15 - 1, 2**31 - 1


def to_c(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    prefix: str = "policy",
    numbers: str = "float64",
    fallback: Any = None,
) -> str:
    """The file offers `PREFIX_act`, and `PREFIX_self_test` if recorded inputs are given."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,15}", prefix):
        raise InputError(
            f"The prefix '{prefix}' cannot begin a C name. Use a letter, "
            "then up to 15 letters, digits or underscores."
        )
    deployment = Deployment(policy, numbers, fallback)
    test = None if self_test is None else SelfTest(deployment, self_test)
    return _CGenerator(deployment, prefix).render(name=prefix, NAME=prefix.upper(), test=test)


class _CGenerator(CodeGenerator):
    TEMPLATE = "policy.c.jinja"
    ASSIGN = "{} = {};"
    IF, ELIF, ELSE, END = "if ({}) {{", "}} else if ({}) {{", "} else {", ("}",)
    AND, OR, NOT = " && ", " || ", "!{}"

    def __init__(self, deployment: Deployment, prefix: str) -> None:
        super().__init__(deployment, Namespace([*_RESERVED, *_OWN_NAMES.split()]))
        self._prefix = prefix.upper()
        self.real = "float" if self.is_single else "double"
        self.kind = self.schema.actions.kind
        self.entries = [f"inputs[{entry}]" for entry in range(len(self.schema.entries))]
        self.allowed = [f"mask[{place}]" for place in deployment.mask_places]
        self.results = [
            self.names.add("choice" if self.kind == "discrete" else output.name.lower(), "output")
            for output in self.outputs
        ]
        self.state_members = _members(name for name, _ in self.program.updates)
        self.slots = [f"state->{member}" for member in self.state_members]
        self.action_members = _members(output.name for output in self.outputs)

        own = [*_OWN_MACROS.split(), *(status.name for status in deployment.statuses)]
        self._macro_names = Namespace(own + ["INEXACT_FLOATS"] * self.is_single)
        self.macros: dict[str, int] = {}
        self.choices = [
            [self._macro(name, value) for name, value in self.named_choices(output).items()]
            for output in self.outputs
        ]
        self._targets = {
            "discrete": lambda: ["action[0]"],
            "continuous": lambda: [f"action[{self._macro(o.name, o.place)}]" for o in self.outputs],
            "multi": lambda: [f"action->{member}" for member in self.action_members],
        }[self.kind]()

    def _macro(self, name: str, value: int) -> str:
        macro = f"{self._prefix}_{self._macro_names.add(name.upper(), 'ACTION')}"
        self.macros[macro] = value
        return macro

    def type_of(self, output: Output) -> str:
        if isinstance(output.head, ContinuousActions):
            return "float" if output.head.dtype == "float32" else self.real
        return "int" if max(map(abs, output.choices.values())) <= _INT_MAX else "long long"

    @property
    def whole_type(self) -> str:
        """Holds every category. The shorter one is much cheaper on a small processor."""
        ends = (end for _, f in self.schema.undecoded.categories for end in f.bounds)
        return "long" if max(map(abs, ends)) <= _LONG_MAX else "long long"

    def literal(self, value: float) -> str:
        return super().literal(value) + "f" * self.is_single

    def comment_lines(self, lines: Sequence[str]) -> list[str]:
        # A backslash, or its trigraph, would pull the next line into the comment.
        comments = (f"// {line}".rstrip() for line in lines)
        return [f"{line} //" if line.endswith(("\\", "??/")) else line for line in comments]

    def operation(self, op: str) -> str:
        zero, one = self.literal(0), self.literal(1)
        return {
            "*": "times({}, {})",
            "abs": "magnitude({})",
            "min": "lesser({}, {})",
            "max": "greater({}, {})",
            "clip": "clamp({}, {}, {})",
            "atan2": "angle_of({}, {})",
            # avr-libc's tanhf is a macro for its 32-bit tanh, whose type is not float.
            "tanh": "(float)tanhf({})" if self.is_single else "tanh({})",
            "truth": f"({{}} ? {one} : {zero})",
            "select": "({} ? {} : {})",
            "finite": "is_finite({})",
            "all finite": "all_finite({})",
            "within": "is_within({}, {}, {})",
            "whole": "is_whole({})",
            "digit": f"({self.real})((long){{}} / {{}} % {{}})",
            "narrow": "(float){}",
        }.get(op, f"{{}} {op} {{}}")

    def declare(self, name: str, choice: Output | None = None) -> None:
        self.lines.append(f"{self.type_of(choice) if choice else self.real} {name};")

    def define(self, hint: str, value: str) -> str:
        name = self.names.add(hint.lower(), "value")
        self.lines += self.assign(f"const {self.real} {name}", value)
        return name

    def read_entry(self, entry: int) -> str:
        return self.define(self.schema.entries[entry][0].name, self.entries[entry])

    def inputs_are_finite(self) -> list[str]:
        return [self.call("all finite", ["inputs"])]

    def as_number(self, name: str, choice: Output) -> str:
        return f"({self.real}){name}"

    def jump(self, node: int) -> list[str]:
        return [f"goto node_{node};"]

    def with_blocks(self, opening: list[str], blocks: dict[int, list[str]]) -> list[str]:
        lines, end = opening, f"after_node_{max(blocks)}"
        for node, body in blocks.items():
            lines += [f"goto {end};", "", f"node_{node}:", *body]
        return [*lines, f"{end}:;"]

    def finish(self, status: Status, action: Sequence[str] | None) -> list[str]:
        lines = []
        for target, output, value in zip(self._targets, self.outputs, action or (), strict=False):
            is_narrower = self.type_of(output) == "float" and not self.is_single
            lines += self.assign(target, f"(float){value}" if is_narrower else value)
        return [*lines, f"return {self._prefix}_{status.name};"]

    # The self-test

    def row(self, entries: list[float], case: Case) -> str:
        """The initialiser of a case."""
        status, action, state = case.expected
        expected = [
            str(int(value)) if output.choices else self._as_literal(output, value)
            for output, value in zip(self.outputs, action, strict=True)
        ]
        groups = [
            map(self.literal, entries),
            map(str, map(int, case.mask or ())),
            [_braced(expected)] if self.kind == "multi" else expected,
            map(self.literal, case.state),
            map(self.literal, state),
        ]
        members = [text for text in map(_braced, groups) if text != "{}"]
        return _braced([*members, f"{self._prefix}_{status.name}"])

    def _as_literal(self, output: Output, value: float) -> str:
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
