"""A policy as one C99 file, with no heap and no state."""

import re

from treepolicy.errors import InputError
from treepolicy.exporters.code.generator import LINE_WIDTH, CodeGenerator, indented, render
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.self_test import TOLERANCE
from treepolicy.graph import DiscreteActions, Floats, TreePolicy
from treepolicy.graph.rules import wrap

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
_OWN_NAMES = "clamp inputs outputs times"

_RESERVED = f"{_KEYWORDS} {_CPP_KEYWORDS} {_LOWER_CASE_MACROS} {_OWN_NAMES}".split()
_OWN_MACROS = (
    "BAD_CATEGORY", "CHECK_RESULT", "DECLARATIONS_ONLY", "DECLARED", "INEXACT_DOUBLES", "MAIN",
    "NOT_FINITE", "N_ACTIONS", "N_INPUTS", "OK", "OVERFLOW",
)  # fmt: skip
_INT_MAX = 32_767  # All that C promises.


def to_c(policy: TreePolicy, *, self_test: Floats | None = None, prefix: str = "policy") -> str:
    """The file offers `PREFIX_act`, and `PREFIX_self_test` if rows of inputs are given."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,15}", prefix):
        raise InputError(
            f"The prefix '{prefix}' cannot begin a C name. Use a letter, "
            "then up to 15 letters, digits or underscores."
        )
    generator = _CGenerator(policy, prefix.upper())
    cases = []
    if self_test is not None:
        expected = policy.act_batch(self_test).reshape(len(self_test), -1)
        entries = policy.schema.to_entries(self_test)
        cases = list(zip(entries.tolist(), expected.tolist(), strict=True))
    return render(
        "policy.c.jinja",
        header_comment=[_comment(line) for line in header_comment(policy)],
        schema=policy.schema.undecoded,
        generator=generator,
        name=prefix,
        NAME=prefix.upper(),
        cases=cases,
        tolerance=TOLERANCE,
    )


def _comment(line: str) -> str:
    # A backslash, or its trigraph, would pull the next line into the comment.
    line = f"// {line}".rstrip()
    return f"{line} //" if line.endswith(("\\", "??/")) else line


class _CGenerator(CodeGenerator):
    PRODUCT = "times({weight!r}, {variable})"
    RETURN = "return {action};"
    JUMP = "goto node_{node};"
    QUOTIENT = "{} / {}"

    def __init__(self, policy: TreePolicy, macro_prefix: str) -> None:
        super().__init__(policy)
        names, macros = Namespace(_RESERVED), Namespace(_OWN_MACROS)
        for index in self.used_columns:
            self.variables[index] = names.add(self.schema.columns[index].name.lower(), "input")
        self.actions = [
            f"{macro_prefix}_{macros.add(name.upper(), 'ACTION')}"
            for name in self.schema.actions.names
        ]

    @property
    def action_type(self) -> str:
        actions = self.schema.actions
        if isinstance(actions, DiscreteActions):
            return "int" if max(map(abs, actions.values)) <= _INT_MAX else "long long"
        return "float" if actions.dtype == "float32" else "double"

    @property
    def has_clamps(self) -> bool:
        return any(self.schema.columns[index].feature.clamp for index in self.used_columns)

    def preamble(self) -> str:
        """The declarations that turn the inputs into the variables of the rules."""
        lines = []
        for index, name in self.variables.items():
            _, feature, source, equals = self.schema.columns[index]
            value = f"inputs[{self.schema.entry_of[source]}]"
            if source in self.schema.digits:
                value = f"(double)({self.digit(f'(long){value}', source)})"
            if equals is not None:
                value = f"{value} == {float(equals)!r} ? 1.0 : 0.0"
            elif feature.clamp:
                value = "clamp({}, {!r}, {!r})".format(value, *map(float, feature.clamp))
            lines.append(f"const double {name} = {value};")
        return "\n".join(lines or ["(void)inputs;"])

    def branch(self, condition: list[str], yes: list[str], no: list[str]) -> list[str]:
        opening = [*_statement("if (", condition, ") {"), *indented(yes)]
        if no[0].startswith("if ("):
            return [*opening, f"}} else {no[0]}", *no[1:]]
        return [*opening, "} else {", *indented(no), "}"]

    def equations(self, sums: list[list[str]]) -> list[str]:
        lines = []
        for name, addends in zip(self.actions, sums, strict=True):
            lines += _statement(f"outputs[{name}] = ", addends, ";")
        return [*lines, "return;"]

    def block(self, node: int, lines: list[str]) -> list[str]:
        return [f"node_{node}:", *lines]


def _statement(opening: str, pieces: list[str], closing: str) -> list[str]:
    return wrap([*pieces[:-1], pieces[-1] + closing], LINE_WIDTH, first=opening, later=" " * 8)
