"""The words for one split or leaf, shared by the rule text, the picture and the explanations."""

import copy
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Self

from treepolicy.errors import InputError
from treepolicy.language.literals import (
    UNIX_TIME,
    format_bound,
    format_label,
    format_name,
    format_number,
    format_time,
)
from treepolicy.language.precision import Precision
from treepolicy.policy.arrays import Terms
from treepolicy.policy.heads import ContinuousActions, Head
from treepolicy.policy.leaves import ClassLeaves
from treepolicy.policy.tree_policy import TreePolicy


class NodeFormatter:
    """Numbers are exact, or have `digits` significant digits beyond those that a narrow spread
    leaves constant. `quoted` quotes awkward names.

    The `_pieces` methods give the same text as the others, cut where a line may break.
    """

    def __init__(self, policy: TreePolicy, digits: int | None = None, quoted: bool = False) -> None:
        if digits is not None and digits < 1:
            raise InputError(f"digits must be at least 1, not {digits}.")
        self.policy, self.digits, self.quoted = policy, digits, quoted

    def for_sum(self, terms: Terms, constant: float) -> Self:
        """A formatter whose `number` has the digits that this sum needs."""
        if self.digits is None or not (extra := self._precision.extra_digits(terms, constant)):
            return self
        finer = copy.copy(self)
        finer.digits = self.digits + extra
        return finer

    def for_split(self, split: int) -> Self:
        return self.for_sum(*self.policy.graph.splits[split][:2])

    @cached_property
    def _precision(self) -> Precision:
        return Precision(self.policy)

    def moment(self, split: int) -> str | None:
        """The threshold as a date, if the split asks only about a timestamp."""
        ((column, weight), *others), threshold, _, _ = self.policy.graph.splits[split]
        is_time = self.policy.schema.columns[column].feature.unit == UNIX_TIME
        return format_time(threshold / weight) if is_time and not others else None

    def question(self, split: int, *, holds: bool = True) -> str:
        """What is true on the split's `yes` side, or without `holds` on its `no` side."""
        return " ".join(self.question_pieces(split, holds=holds))

    def leaf(self, leaf: int) -> list[str]:
        """The names of the actions that it lists, or an equation for each output."""
        return [" ".join(pieces) for pieces in self.leaf_pieces(leaf)]

    def sign(self, split: int) -> int:
        """-1 if `-x > -3` is turned round to read `x < 3`, which changes no rounding; else 1."""
        (_, lead), *_ = self.policy.graph.splits[split][0]
        return 1 if lead > 0 else -1

    def is_yes_or_no(self, split: int) -> bool:
        """Whether the split simply asks about a flag or a category."""
        ((column, weight), *others), threshold, _, _ = self.policy.graph.splits[split]
        is_binary = self.policy.schema.columns[column].is_binary
        return is_binary and not others and (weight, threshold) == (1, 0.5)

    def is_below_an_integer(self, split: int) -> bool:
        """Whether it is as `total < 17`, whose other side reads better: `total >= 17`."""
        ((column, weight), *others), threshold, _, _ = self.policy.graph.splits[split]
        is_integer = self.policy.schema.columns[column].feature.kind == "integer"
        return is_integer and not others and weight == -1 and threshold % 1 == 0

    def question_pieces(self, split: int, *, holds: bool = True) -> list[str]:
        if self.is_yes_or_no(split):
            ((column, _),) = self.policy.graph.splits[split][0]
            return [self.column(column, holds=holds)]
        return self.comparison(split, holds=holds)

    def comparison(self, split: int, *, holds: bool = True) -> list[str]:
        terms, threshold, _, _ = self.policy.graph.splits[split]
        sign, finer = self.sign(split), self.for_split(split)
        *pieces, last = finer.sum(tuple((column, sign * weight) for column, weight in terms))
        relation = (">" if holds else "<=") if sign > 0 else ("<" if holds else ">=")
        return [*pieces, f"{last} {relation} {finer.number(sign * threshold)}"]

    def leaf_pieces(self, leaf: int) -> list[list[str]]:
        leaves, actions = self.policy.graph.leaves, self.policy.schema.actions
        if isinstance(leaves, ClassLeaves):
            return [with_commas([self.name(actions.names[k]) for k in leaves.preferences[leaf]])]
        return [
            self._equation(head, output, terms, bias)
            for head, at in zip(actions.heads, actions.slices, strict=True)
            for output, (terms, bias) in enumerate(leaves.equations[leaf][at])
        ]

    def _equation(self, head: Head, output: int, terms: Terms, bias: float) -> list[str]:
        name = self.name(head.output_names[output])
        if not isinstance(head, ContinuousActions):
            return [f"{name} = {self.name(head.names[int(bias)])}"]
        pieces = self.for_sum(terms, bias).sum(terms, bias)
        if not terms and self.digits is None and bias in (end[output] for end in head.bounds):
            pieces = [format_bound(bias + 0.0)]
        before, after = self._output_rule(head, output, None if terms else bias)
        pieces[0] = f"{name} = {before}{pieces[0]}"
        pieces[-1] += after
        return pieces

    def column(self, index: int, *, holds: bool = True) -> str:
        """`pole_angle`, `left_leg_contact` or `state is 14`; without `holds`, the opposite."""
        _, feature, _, equals = self.policy.schema.columns[index]
        name = self.name(feature.name)
        if equals is None:
            return name if holds else f"not {name}"
        label = feature.categories[equals - feature.start]
        return (
            f"{name} {'is' if holds else 'is not'} {format_label(label) if self.quoted else label}"
        )

    def term(self, column: int, weight: float) -> str:
        text, factor = self.column(column), self.number(weight)
        if self.policy.schema.columns[column].equals is not None:
            text = f"({text})"
        return {"1": text, "-1": f"-{text}"}.get(factor, f"{factor} * {text}")

    def name(self, name: str) -> str:
        return format_name(name) if self.quoted else name

    def number(self, value: float) -> str:
        return format_number(value, self.digits)

    def sum(self, terms: Terms, bias: float = 0.0) -> list[str]:
        """The addends with their signs, in the order in which `act` adds them."""
        parts = [(weight, self.term(column, abs(weight))) for column, weight in terms]
        if bias or not terms:
            parts.append((bias, self.number(abs(bias))))
        (lead, first), *rest = parts
        signed = [f"{'-' if value < 0 else '+'} {text}" for value, text in rest]
        return [f"-{first}" if lead < 0 else first, *signed]

    def _output_rule(
        self, actions: ContinuousActions, output: int, constant: float | None
    ) -> tuple[str, str]:
        """The text before and after an equation's sum."""
        low, high = (float(bound[output]) for bound in actions.bounds)
        # Bounds are the environment's, so a rounded view keeps all that a float32 holds of them.
        write = format_bound if self.digits is None else partial(format_number, digits=7)
        if actions.rule == "tanh":
            middle, half = (high + low) / 2, (high - low) / 2
            shift = f"{write(middle)} + " if middle else ""
            return shift + ("tanh(" if half == 1 else f"{write(half)} * tanh("), ")"
        if actions.rule == "identity" or (constant is not None and low <= constant <= high):
            return "", ""
        return "clip(", f", {write(low)}, {write(high)})"


def with_commas(items: list[str]) -> list[str]:
    return [f"{item}," for item in items[:-1]] + items[-1:]


def wrap(pieces: Iterable[str], width: int, *, first: str = "", later: str = "") -> list[str]:
    """Fill lines with whole pieces. The first line starts with `first`, the others with `later`."""
    lines: list[str] = []
    for piece in pieces:
        if lines and len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append((later if lines else first) + piece)
    return lines
