"""Signals as a proof sees them: functions of the inputs and of unknowns.

A memory is an unknown within its range. Only `change(x)` is tied to it, as `x - previous(x)`.
Each other operation gets a column of the region, and a definition that ties it to its operands.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from treepolicy.language.arithmetic import ON_NUMBERS
from treepolicy.language.conditions import ALWAYS, Condition, Inequality, Joined, compared, scaled
from treepolicy.language.expression import MEMORY_OPS, TRUTH_OPS, apply, number
from treepolicy.policy import Floats, Schema
from treepolicy.policy.arithmetic import EVERYTHING, Arithmetic
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals import Expression, bounds
from treepolicy.verification.proofs.cases import Case
from treepolicy.verification.proofs.definitions import Definition, Linear, Nonlinear, Piecewise
from treepolicy.verification.proofs.regions import Region


class Candidate(NamedTuple):
    """Inputs, and a value for each part of the signals that remembers or is not linear."""

    inputs: Floats
    assumed: dict[Expression, float]


class SignalValues:
    """`trees[k]` is signal `k`, without `change` and `clip`. `schema` has the arithmetic's numbers.

    `flat` is that schema with the signals as more inputs, each within its range.
    """

    def __init__(self, schema: Schema, arithmetic: Arithmetic) -> None:
        self.schema, self.arithmetic = schema, arithmetic
        self.trees = [_in_fewer_operations(tree) for tree in schema.expressions]
        self._places = bounds.places_of(schema.features, schema.actions)
        for tree in self.trees:
            self._places["signal"].append(self.range_of(tree))
        ranged = zip(schema.signal_features, self._places["signal"], strict=True)
        features = [replace(feature, low=ends.low, high=ends.high) for feature, ends in ranged]
        inputs = schema.signals_as_inputs.features[: len(schema.features)]
        self.flat = replace(schema.signals_as_inputs, features=(*inputs, *features))

    @property
    def columns_read(self) -> set[int]:
        """Those of the features that signals read."""
        read = {node.index for tree in self.trees for node in tree.walk() if node.op == "input"}
        return {index for index, column in enumerate(self.schema.columns) if column.source in read}

    def range_of(self, tree: Expression) -> bounds.Interval:
        """While every input, now and in the past, keeps to its bounds."""
        return bounds.interval_of(tree, self._places, self.arithmetic.nearest)

    def constant(self, tree: Expression) -> float | None:
        """Its value, if it is made of numbers alone."""
        return self._value(tree, {}, {}) if tree.is_constant else None

    def at(self, inputs: Sequence[float], assumed: Mapping[Expression, float]) -> list[float]:
        """The signals, where `assumed` has each memory's value and perhaps some other part's."""
        clamps = [feature.clamp or EVERYTHING for feature in self.schema.features]
        seen = [min(max(x, low), high) for x, (low, high) in zip(inputs, clamps, strict=True)]
        places = {"input": seen, "signal": []}
        for tree in self.trees:
            places["signal"].append(self._value(tree, places, assumed))
        return places["signal"]

    def overflow_reach(self) -> float:
        """A size of the inputs and the memories up to which every operation stays finite."""
        for reach in (math.inf, *(10.0**power for power in range(38, 0, -1))):
            if all(math.isfinite(end) for ends in self._ranges_within(reach) for end in ends[:2]):
                return reach
        return 1.0

    def _ranges_within(self, reach: float) -> list[bounds.Interval]:
        """Of the operations, where no input or memory is beyond ±`reach`."""
        signals: list[bounds.Interval] = []
        found: list[bounds.Interval] = []
        near = self.arithmetic.nearest

        def within(tree: Expression) -> bounds.Interval:
            if tree.op == "signal":
                return signals[tree.index]
            # A quotient or a root that is not finite is a fault, and then the rules do not act.
            is_checked = tree.op == "sqrt" or (tree.op == "/" and not tree.operands[1].is_constant)
            if tree.op in bounds.RULES and tree.op not in MEMORY_OPS and not is_checked:
                low, high, _ = bounds.RULES[tree.op](*map(within, tree.operands))
                found.append(bounds.Interval(near(low), near(high)))
                return found[-1]
            if tree.op not in MEMORY_OPS:
                for operand in tree.operands:
                    within(operand)
            low, high, _ = self.range_of(tree)
            if tree.op == "steps_since_change":
                high = 2 / self.arithmetic.epsilon  # There, adding 1 changes nothing.
            return bounds.Interval(min(max(low, -reach), high), max(min(high, reach), low))

        for tree in self.trees:
            signals.append(within(tree))
        return found

    def _value(
        self, tree: Expression, places: dict[str, list[float]], assumed: Mapping[Expression, float]
    ) -> float:
        if tree.op in places:
            return places[tree.op][tree.index]
        if tree.op == "number" or tree in assumed:
            return self.arithmetic.nearest(assumed.get(tree, tree.value))
        operands = (self._value(operand, places, assumed) for operand in tree.operands)
        return self.arithmetic.nearest(ON_NUMBERS[tree.op](*operands))


class SignalRelations:
    """`region` is the case's, with the operations' columns after its own."""

    def __init__(self, signals: SignalValues, case: Case) -> None:
        self._signals, self._case = signals, case
        self._definitions: list[Definition] = []
        self._columns: dict[Expression, int] = {}
        self._ranges: list[bounds.Interval] = []
        self._unknowns: dict[Expression, int] = {}
        self._first_signal = signals.schema.n_feature_columns
        for column, tree in enumerate(signals.trees, self._first_signal):
            self._definitions.append(Piecewise(column, self._linear(tree)))
        counts = (c for tree, c in self._unknowns.items() if signals.range_of(tree).is_whole)
        self.region = case.region.with_columns((ends[:2] for ends in self._ranges), whole=counts)

    def candidate(self, region: Region) -> Candidate:
        """What the point of a part of the region stands for."""
        inputs = self._case.inputs(region)[: len(self._signals.schema.features)]
        return Candidate(inputs, {tree: region.point[c] for tree, c in self._unknowns.items()})

    def needed_in(self, region: Region) -> list[Definition]:
        """The definitions behind the signals that something was asked of, operands first."""
        needed = {column for terms in region.sums for column, _ in terms}
        needed |= {c for c, ends in enumerate(region.box) if ends != self.region.box[c]}
        found = []
        for definition in reversed(self._definitions):
            if definition.column in needed:
                needed.update(definition.operands)
                found.append(definition)
        return found[::-1]

    def _column(self, tree: Expression) -> int:
        if tree.op == "signal":
            return self._first_signal + tree.index
        if tree not in self._columns:
            is_input = tree.op == "input"
            self._columns[tree] = self._input(tree) if is_input else self._operation(tree)
        return self._columns[tree]

    def _input(self, tree: Expression) -> int:
        """The rules' column has the clamp. An excluded feature has only the claim's."""
        feature = self._signals.schema.features[tree.index]
        columns = (self._case.raw if feature.excluded else self._signals.schema).columns
        own = [
            (self._case.places[index] if feature.excluded else index, column.equals)
            for index, column in enumerate(columns)
            if column.source == tree.index
        ]
        if feature.categories:
            return self._define(tree, Linear(tuple((c, float(v)) for c, v in own if v)))
        column = own[0][0]
        if feature.excluded and feature.clamp:
            for sign, end in zip((-1.0, 1.0), feature.clamp, strict=True):
                beyond, inside = Inequality(((column, sign),), sign * end), Linear(((column, 1.0),))
                column = self._define(None, Linear((), end), inside, beyond)
        return column

    def _operation(self, tree: Expression) -> int:
        if self._signals.constant(tree) is not None:
            return self._define(tree, self._linear(tree))
        if tree.op in MEMORY_OPS:
            self._unknowns[tree] = self._add_column(tree)
            return self._unknowns[tree]
        if tree.op in TRUTH_OPS:
            return self._define(tree, Linear((), 1.0), Linear(()), self._condition(tree))
        if tree.op in ("abs", "min", "max"):
            b = tree.operands[-1]
            a = apply("neg", b) if tree.op == "abs" else tree.operands[0]
            is_b = self._above(a, b) if tree.op == "min" else self._above(b, a)
            extreme = -1 if tree.op == "min" else 1
            return self._define(tree, self._linear(b), self._linear(a), is_b, extreme)
        if not self._is_linear(tree):
            operands = tuple(map(self._column, tree.operands))
            column = self._unknowns[tree] = self._add_column(tree)
            self._definitions.append(Nonlinear(column, tree.op, operands))
            return column
        return self._define(tree, self._linear(tree))

    def _is_linear(self, tree: Expression) -> bool:
        if tree.op == "/":
            return bool(self._signals.constant(tree.operands[1]))
        return tree.op in ("+", "-", "neg") or (tree.op == "*" and bool(self._factor(tree)))

    def _linear(self, tree: Expression) -> Linear:
        constant = self._signals.constant
        if (value := constant(tree)) is not None:
            return Linear((), value)
        if tree.op == "/" and (divisor := constant(tree.operands[1])):
            terms = scaled(self._terms(tree.operands[0]), math.copysign(1.0, divisor))
            return Linear(terms, 0.0, abs(divisor))
        if tree.op in ("+", "-"):
            (left, right), sign = tree.operands, 1.0 if tree.op == "+" else -1.0
            if (value := constant(right)) is not None:
                return Linear(self._terms(left), sign * value)
            if (value := constant(left)) is not None:
                return Linear(scaled(self._terms(right), sign), value)
        return Linear(self._terms(tree))

    def _terms(self, tree: Expression) -> Terms:
        """As many terms as the router would round alike, so that a rule's sum is recognised."""
        is_sum = tree.op in ("+", "-")
        if not is_sum or any(self._signals.constant(part) is not None for part in tree.operands):
            return self._term(tree)
        left, right = self._terms(tree.operands[0]), self._term(tree.operands[1])
        if len(left) > 1 and right[0][0] <= left[-1][0]:
            left = ((self._column(tree.operands[0]), 1.0),)
        if left[0][0] == right[0][0]:
            right = ((self._define(tree.operands[1], Linear(right)), 1.0),)
        return tuple(sorted(left + scaled(right, 1.0 if tree.op == "+" else -1.0)))

    def _term(self, tree: Expression) -> Terms:
        if tree.op == "neg":
            return scaled(self._term(tree.operands[0]), -1.0)
        weight, operand = (tree.op == "*" and self._factor(tree)) or (1.0, tree)
        return ((self._column(operand), weight),)

    def _factor(self, product: Expression) -> tuple[float, Expression] | None:
        """The number, other than 0, and what it multiplies."""
        for one, other in (product.operands, product.operands[::-1]):
            if weight := self._signals.constant(one):
                return weight, other
        return None

    def _condition(self, tree: Expression) -> Condition:
        if tree.op not in TRUTH_OPS:
            return self._condition(apply("!=", tree, number(0)))
        if tree.op == "not":
            return self._condition(tree.operands[0]).negated()
        if tree.op in ("and", "or"):
            parts = tuple(map(self._condition, tree.operands))
            return Joined("and" if tree.op == "and" else "or", parts)
        return compared(tree.op, self._above(*tree.operands), self._above(*tree.operands[::-1]))

    def _above(self, a: Expression, b: Expression) -> Inequality:
        """Two numbers differ just if their rounded difference is not 0."""
        if (value := self._signals.constant(b)) is not None:
            return Inequality(self._terms(a), value)
        if (value := self._signals.constant(a)) is not None:
            return Inequality(scaled(self._terms(b), -1.0), -value)
        if a == apply("neg", b) or b == apply("neg", a):
            return Inequality(self._terms(a), 0.0)
        return Inequality(self._terms(apply("-", a, b)), 0.0)

    def _define(
        self,
        tree: Expression | None,
        yes: Linear,
        no: Linear | None = None,
        condition: Condition = ALWAYS,
        extreme: int = 0,
    ) -> int:
        column = self._add_column(tree)
        self._definitions.append(Piecewise(column, yes, no or yes, condition, extreme))
        return column

    def _add_column(self, tree: Expression | None) -> int:
        unbounded = bounds.Interval(-math.inf, math.inf)
        self._ranges.append(unbounded if tree is None else self._signals.range_of(tree))
        return len(self._case.region.box) + len(self._ranges) - 1


def _in_fewer_operations(tree: Expression) -> Expression:
    if tree.op == "change" and not tree.operands[0].reads_action:
        (x,) = tree.operands
        return apply("-", _in_fewer_operations(x), apply("previous", x))
    if tree.op in MEMORY_OPS:
        return tree
    operands = tuple(map(_in_fewer_operations, tree.operands))
    if tree.op == "clip":
        return apply("min", apply("max", *operands[:2]), operands[2])
    return replace(tree, operands=operands)
