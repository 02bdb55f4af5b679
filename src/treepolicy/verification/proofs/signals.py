"""Signals as a proof sees them: functions of the inputs and of unknowns.

A memory is an unknown within its range. Only `change(x)` is tied to it, as `x - previous(x)`.
Each other operation gets a column of the region, and a definition that ties it to its operands.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from treepolicy.language.arithmetic import ON_NUMBERS
from treepolicy.language.conditions import Condition, Inequality, Joined, compared, scaled
from treepolicy.language.expression import MEMORY_OPS, TRUTH_OPS, apply, number
from treepolicy.policy import Column, Feature, Schema
from treepolicy.policy.arithmetic import EVERYTHING, Arithmetic
from treepolicy.policy.arrays import Terms
from treepolicy.policy.features import Kind
from treepolicy.policy.signals import Expression, bounds
from treepolicy.verification.proofs.definitions import Definition, Linear, Nonlinear, Piecewise


class Signals:
    """`trees[k]` is signal `k`, without `change` and `clip`. `schema` has the arithmetic's numbers.

    `columns` are those of the features, excluded or not, of the signals, and of the operations.
    `unknowns` has the column of each part that remembers or is not linear.
    """

    def __init__(self, schema: Schema, arithmetic: Arithmetic) -> None:
        self.schema, self.arithmetic = schema, arithmetic
        self.trees = [_in_fewer_operations(tree) for tree in schema.expressions]
        self._places = bounds.places_of(schema.features, schema.actions)
        flat = schema.signals_as_inputs
        features = [replace(one, excluded=False) for one in flat.features[: len(schema.features)]]
        for feature, tree in zip(schema.signal_features, self.trees, strict=True):
            self._places["signal"].append(ends := self.range_of(tree))
            features.append(replace(feature, low=ends.low, high=ends.high))
        self.columns = list(replace(flat, features=tuple(features)).columns)
        self.definitions: dict[int, Definition] = {}
        self.unknowns: dict[Expression, int] = {}
        self._column_of = {
            Expression("input", index=own.source): column
            for column, own in enumerate(self.columns)
            if own.equals is None
        }
        first_signal = len(self.columns) - len(self.trees)
        for signal, tree in enumerate(self.trees):
            self._column_of[Expression("signal", index=signal)] = first_signal + signal
            self.definitions[first_signal + signal] = Piecewise(self._linear(tree))

    def range_of(self, tree: Expression) -> bounds.Interval:
        """While every input, now and in the past, keeps to its bounds."""
        return bounds.interval_of(tree, self._places, self.arithmetic.nearest)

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

    def _constant(self, tree: Expression) -> float | None:
        """Its value, if it is made of numbers alone."""
        return self._value(tree, {}, {}) if tree.is_constant else None

    def _value(
        self, tree: Expression, places: dict[str, list[float]], assumed: Mapping[Expression, float]
    ) -> float:
        if tree.op in places:
            return places[tree.op][tree.index]
        if tree.op == "number" or tree in assumed:
            return self.arithmetic.nearest(assumed.get(tree, tree.value))
        operands = (self._value(operand, places, assumed) for operand in tree.operands)
        return self.arithmetic.nearest(ON_NUMBERS[tree.op](*operands))

    def _column(self, tree: Expression) -> int:
        if tree not in self._column_of:
            self._column_of[tree] = self._add_column(tree, self._definition(tree))
        return self._column_of[tree]

    def _add_column(self, tree: Expression, definition: Definition | None) -> int:
        column, (low, high, is_whole) = len(self.columns), self.range_of(tree)
        if definition is not None:
            self.definitions[column] = definition
        is_unknown = not isinstance(definition, Piecewise)
        if is_unknown:
            self.unknowns[tree] = column
        kind: Kind = "integer" if is_unknown and is_whole else "number"
        self.columns.append(Column(tree.op, Feature(tree.op, "", kind, low, high), source=-1))
        return column

    def _definition(self, tree: Expression) -> Definition | None:
        if tree.op in MEMORY_OPS:
            return None
        if tree.op == "input":  # The number of a category.
            own = {c: one.equals for c, one in enumerate(self.columns) if one.source == tree.index}
            return Piecewise(Linear(tuple((c, float(v)) for c, v in own.items() if v)))
        if tree.is_constant or self._is_linear(tree):
            return Piecewise(self._linear(tree))
        if tree.op in TRUTH_OPS:
            return Piecewise(Linear((), 1.0), Linear(()), self._condition(tree))
        if tree.op in ("abs", "min", "max"):
            b = tree.operands[-1]
            a = apply("neg", b) if tree.op == "abs" else tree.operands[0]
            is_b = self._above(a, b) if tree.op == "min" else self._above(b, a)
            return Piecewise(self._linear(b), self._linear(a), is_b, -1 if tree.op == "min" else 1)
        return Nonlinear(tree.op, tuple(map(self._column, tree.operands)))

    def _is_linear(self, tree: Expression) -> bool:
        if tree.op == "/":
            return bool(self._constant(tree.operands[1]))
        return tree.op in ("+", "-", "neg") or (tree.op == "*" and bool(self._factor(tree)))

    def _linear(self, tree: Expression) -> Linear:
        if (value := self._constant(tree)) is not None:
            return Linear((), value)
        if tree.op == "/" and (divisor := self._constant(tree.operands[1])):
            terms = scaled(self._terms(tree.operands[0]), math.copysign(1.0, divisor))
            return Linear(terms, 0.0, abs(divisor))
        if tree.op in ("+", "-"):
            (left, right), sign = tree.operands, 1.0 if tree.op == "+" else -1.0
            if (value := self._constant(right)) is not None:
                return Linear(self._terms(left), sign * value)
            if (value := self._constant(left)) is not None:
                return Linear(scaled(self._terms(right), sign), value)
        return Linear(self._terms(tree))

    def _terms(self, tree: Expression) -> Terms:
        """As many terms as the router would round alike, so that a rule's sum is recognised."""
        is_sum = tree.op in ("+", "-")
        if not is_sum or any(part.is_constant for part in tree.operands):
            return self._term(tree)
        left, right = self._terms(tree.operands[0]), self._term(tree.operands[1])
        if len(left) > 1 and right[0][0] <= left[-1][0]:
            left = ((self._column(tree.operands[0]), 1.0),)
        if left[0][0] == right[0][0]:
            right = ((self._add_column(tree.operands[1], Piecewise(Linear(right))), 1.0),)
        return tuple(sorted(left + scaled(right, 1.0 if tree.op == "+" else -1.0)))

    def _term(self, tree: Expression) -> Terms:
        if tree.op == "neg":
            return scaled(self._term(tree.operands[0]), -1.0)
        weight, operand = (tree.op == "*" and self._factor(tree)) or (1.0, tree)
        return ((self._column(operand), weight),)

    def _factor(self, product: Expression) -> tuple[float, Expression] | None:
        """The number, other than 0, and what it multiplies."""
        for one, other in (product.operands, product.operands[::-1]):
            if weight := self._constant(one):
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
        if (value := self._constant(b)) is not None:
            return Inequality(self._terms(a), value)
        if (value := self._constant(a)) is not None:
            return Inequality(scaled(self._terms(b), -1.0), -value)
        if a == apply("neg", b) or b == apply("neg", a):
            return Inequality(self._terms(a), 0.0)
        return Inequality(self._terms(apply("-", a, b)), 0.0)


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
