"""The words for one split or leaf, shared by the rule text, the picture and the explanations."""

import copy
from functools import cached_property, partial
from typing import Self

from treepolicy.errors import InputError
from treepolicy.language.conditions import scaled
from treepolicy.language.literals import (
    UNIX_TIME,
    format_bound,
    format_label,
    format_name,
    format_number,
    format_time,
    roundings,
)
from treepolicy.language.printer import with_commas, with_signs
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.heads.base import Output
from treepolicy.policy.printing.precision import Precision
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

    @cached_property
    def _literals(self) -> Floats:
        return self.policy.literal_thresholds(self.policy.graph)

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

    def as_read(self, split: int, *, is_turned: bool = False) -> tuple[Terms, float]:
        """Its terms and its threshold as they are written, or with the other sign."""
        terms, sign = self.policy.graph.splits[split][0], self.sign(split) * (-1) ** is_turned
        return scaled(terms, sign), sign * self._literals.item(split)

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
        (terms, threshold), finer = self.as_read(split), self.for_split(split)
        *pieces, last = finer.sum(terms)
        relation = (">" if holds else "<=") if self.sign(split) > 0 else ("<" if holds else ">=")
        return [*pieces, f"{last} {relation} {finer.number(threshold)}"]

    def leaf_pieces(self, leaf: int) -> list[list[str]]:
        actions, lines = self.policy.schema.actions, []
        for output, choices, terms, bias in self.policy.graph.answers(leaf, actions):
            if choices:
                pieces = with_commas([self.name(choice) for choice in choices])
            elif terms:
                pieces = self._equation(output, terms, bias)
            elif self.digits is None:
                pieces = [_exact_constant(output, bias)]
            else:
                pieces = [self.number(output.value_of(bias))]
            if actions.is_regression:
                pieces[0] = f"{self.name(output.name)} = {pieces[0]}"
            lines.append(pieces)
        return lines

    def _equation(self, output: Output, terms: Terms, bias: float) -> list[str]:
        finer = self.for_sum(terms, bias)
        pieces = finer.sum(terms, bias)
        if terms[0][1] < 0 < bias:  # As a person writes it: 300 - stock.
            pieces = [finer.number(bias), f"- {pieces[0][1:]}", *pieces[1:-1]]
        before, after = self._output_rule(output)
        pieces[0] = before + pieces[0]
        pieces[-1] += after
        return pieces

    def column(self, index: int, *, holds: bool = True) -> str:
        """`pole_angle`, `left_leg_contact` or `state is 14`; without `holds`, the opposite."""
        _, feature, _, equals = self.policy.schema.columns[index]
        name = self.name(feature.name)
        if equals is None:
            return name if holds else f"not {name}"
        label = feature.categories[equals - feature.start]
        label = format_label(label) if self.quoted else label
        return f"{name} {'is' if holds else 'is not'} {label}"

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
        return with_signs(parts)

    def _output_rule(self, output: Output) -> tuple[str, str]:
        """The text before and after an equation's sum. The bounds that count are the header's."""
        rounded = partial(format_number, digits=7)
        if output.rule == "tanh":
            middle, half = (output.high + output.low) / 2, (output.high - output.low) / 2
            shift = f"{rounded(middle)} + " if middle else ""
            return shift + ("tanh(" if half == 1 else f"{rounded(half)} * tanh("), ")"
        if output.rule == "identity":
            return "", ""
        write = format_bound if self.digits is None else rounded
        return "clip(", f", {write(output.low)}, {write(output.high)})"


def _exact_constant(output: Output, total: float) -> str:
    """Its value. A sum that cannot be told from that follows it, so that the text loses nothing."""
    value = output.value_of(total)
    if output.rule != "tanh" and output.is_same(total, value):
        return (format_bound if total in (output.low, output.high) else format_number)(total)
    for short in (*roundings(value), value):
        if output.sum_giving(short) == total:
            return format_number(short)
    return f"{format_bound(value + 0.0)} from sum {format_number(total)}"
