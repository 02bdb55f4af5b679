"""The words for one split or leaf, shared by the rule text, the picture and the explanations."""

import copy
import math
from collections import defaultdict
from functools import cached_property, partial
from typing import Self

import numpy as np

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
from treepolicy.language.printer import with_signs
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.heads.base import Output
from treepolicy.policy.leaves import Answer
from treepolicy.policy.schema import Schema
from treepolicy.policy.tree_policy import TreePolicy

# Where nothing shows a feature's spread, it is taken to be this, so that no whole digit is lost.
_ASSUMED_SPREAD = 1.0


def narrow_ranges(schema: Schema, x: Floats) -> dict[str, tuple[float, float]]:
    """For a policy's provenance: the range of each column that starts far from zero."""
    low, high = x.min(axis=0), x.max(axis=0)
    is_narrow = (low < high) & (np.maximum(high, -low) >= 10 * (high - low))
    return {
        schema.columns[column].name: (float(low[column]), float(high[column]))
        for column in np.flatnonzero(is_narrow)
    }


class NodeFormatter:
    """Numbers are exact, or have `digits` significant digits beyond those that a narrow spread
    leaves constant. `quoted` quotes awkward names, and `gap` stands where a line may break.
    """

    def __init__(
        self, policy: TreePolicy, digits: int | None = None, quoted: bool = False, gap: str = " "
    ) -> None:
        if digits is not None and digits < 1:
            raise InputError(f"digits must be at least 1, not {digits}.")
        self.policy, self.digits, self.quoted, self._gap = policy, digits, quoted, gap

    def for_sum(self, terms: Terms, constant: float) -> Self:
        """A formatter with more digits, by those of this sum that no observation changes."""
        if self.digits is None or not terms:
            return self
        weights = np.abs([weight for _, weight in terms])
        sizes, spreads = np.transpose([self._scale(column) for column, _ in terms])
        with np.errstate(all="ignore"):
            ratio = max(abs(constant), (weights * sizes).max()) / (weights * spreads).max()
        finer = copy.copy(self)
        finer.digits = self.digits + (int(math.log10(ratio)) if 1 < ratio < math.inf else 0)
        return finer

    def _scale(self, index: int) -> tuple[float, float]:
        """How far from zero a column is known to lie, and its spread."""
        column = self.policy.schema.columns[index]
        if column.is_binary:
            return 1.0, 1.0
        seen = self.policy.provenance.narrow_ranges.get(column.name)
        if seen and seen[0] < seen[1]:
            return min(map(abs, seen)), seen[1] - seen[0]
        low, high = column.feature.clamp or column.feature.bounds
        cuts = self._cuts[index]
        # Bounds may be loose, so they only ever narrow it.
        spreads = (_ASSUMED_SPREAD, high - low, max(cuts, default=0) - min(cuts, default=0))
        return max(low, -high, 0), min(spread for spread in spreads if spread > 0)

    @cached_property
    def _cuts(self) -> dict[int, set[float]]:
        """Where the splits that read only one column cut it."""
        cuts = defaultdict(set)
        for ((column, weight), *others), threshold, _, _ in self.policy.graph.splits:
            if not others:
                cuts[column].add(threshold / weight)
        return cuts

    def moment(self, split: int) -> str | None:
        """The threshold as a date, if the split asks only about a timestamp."""
        ((column, weight), *others), threshold, _, _ = self.policy.graph.splits[split]
        is_time = self.policy.schema.columns[column].feature.unit == UNIX_TIME
        return format_time(threshold / weight) if is_time and not others else None

    def sign(self, split: int) -> int:
        """-1 if `-x > -3` is turned round to read `x < 3`, which changes no rounding; else 1."""
        (_, lead), *_ = self.policy.graph.splits[split][0]
        return 1 if lead > 0 else -1

    def as_read(self, split: int, *, is_turned: bool = False) -> tuple[Terms, float]:
        """Its terms and its threshold as they are written, or with the other sign."""
        terms, threshold, _, _ = self.policy.graph.splits[split]
        if len(terms) == 1 and abs(terms[0][1]) == 1:
            threshold = self.policy.schema.columns[terms[0][0]].feature.literal(threshold)
        sign = self.sign(split) * (-1) ** is_turned
        return scaled(terms, sign), sign * threshold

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

    def question(self, split: int, *, holds: bool = True) -> str:
        """What is true on the split's `yes` side, or without `holds` on its `no` side."""
        terms, threshold = self.as_read(split)
        if self.is_yes_or_no(split):
            return self.column(terms[0][0], holds=holds)
        finer = self.for_sum(terms, threshold)
        relation = (">" if holds else "<=") if self.sign(split) > 0 else ("<" if holds else ">=")
        return f"{finer._sum(terms)} {relation} {finer.number(threshold)}"

    def leaf(self, leaf: int) -> list[str]:
        """The names of the actions that it lists, or an equation for each output."""
        actions = self.policy.schema.actions
        return [
            f"{self.name(answer.output.name)} = " * actions.is_regression + self._value(answer)
            for answer in self.policy.graph.answers(leaf, actions)
        ]

    def _value(self, answer: Answer) -> str:
        output, choices, terms, bias = answer
        if choices:
            return f",{self._gap}".join(map(self.name, choices))
        if terms:
            return self._inside_rule(output, self.for_sum(terms, bias)._sum(terms, bias))
        if self.digits is None:
            return _exact_constant(output, bias)
        return self.number(output.value_of(bias))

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

    def _sum(self, terms: Terms, bias: float = 0.0) -> str:
        """The terms are in the order in which `act` adds them."""
        parts = [(weight, self.term(column, abs(weight))) for column, weight in terms]
        if bias:
            place = 0 if terms[0][1] < 0 < bias else len(parts)  # A person writes 300 - stock.
            parts.insert(place, (bias, self.number(abs(bias))))
        return self._gap.join(with_signs(parts))

    def _inside_rule(self, output: Output, total: str) -> str:
        """An equation's sum with its output rule. The bounds that count are the header's."""
        rounded = partial(format_number, digits=7)
        if output.rule == "tanh":
            middle, half = (output.high + output.low) / 2, (output.high - output.low) / 2
            shift = f"{rounded(middle)} + " if middle else ""
            return shift + f"{rounded(half)} * " * (half != 1) + f"tanh({total})"
        if output.rule == "identity" or (output.curve and self.quoted):  # Its header names it.
            return total
        write = format_bound if self.digits is None else rounded
        return f"{output.rule}({total}, {write(output.low)}, {write(output.high)})"


def _exact_constant(output: Output, total: float) -> str:
    """Its value. A sum that cannot be told from that follows it, so that the text loses nothing."""
    value = output.value_of(total)
    if not output.curve and output.is_same(total, value):
        return (format_bound if total in (output.low, output.high) else format_number)(total)
    for short in (*roundings(value), value):
        if output.sum_giving(short) == total:
            return format_number(short)
    return f"{format_bound(value + 0.0)} from sum {format_number(total)}"
