"""Signals as a proof sees them: functions of the inputs and of unknowns.

A memory is an unknown within its range. Only `change(x)` is tied to it, as `x - previous(x)`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from treepolicy.language.arithmetic import ON_NUMBERS
from treepolicy.language.expression import MEMORY_OPS, NAMED_OPS, apply
from treepolicy.policy import Schema
from treepolicy.policy.signals import Expression, bounds
from treepolicy.verification.proofs.arithmetic import Arithmetic


class SignalValues:
    """`trees[k]` is signal `k`, without `change` and `clip`. `schema` has the arithmetic's numbers.

    `flat` is that schema with the signals as more inputs, each within its range.
    """

    def __init__(self, schema: Schema, arithmetic: Arithmetic) -> None:
        self.schema, self.arithmetic = schema, arithmetic
        arithmetic.encoder(schema)  # Refuses a number that does not fit.
        self.trees = [_in_fewer_operations(tree) for tree in schema.expressions]
        self._places = bounds.places_of(schema.features, schema.actions)
        for tree in self.trees:
            self._places["signal"].append(self.range_of(tree))
        ranged = zip(schema.signal_features, self._places["signal"], strict=True)
        features = [replace(feature, low=ends.low, high=ends.high) for feature, ends in ranged]
        self.flat = schema
        if features:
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
        if any(node.op in NAMED_OPS + MEMORY_OPS for node in tree.walk()):
            return None
        return self._value(tree, (), (), {})

    def at(self, inputs: Sequence[float], assumed: Mapping[Expression, float]) -> list[float]:
        """The signals, where `assumed` has each memory's value and perhaps some other part's."""
        signals: list[float] = []
        for tree in self.trees:
            signals.append(self._value(tree, inputs, signals, assumed))
        return signals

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
        self,
        tree: Expression,
        inputs: Sequence[float],
        signals: Sequence[float],
        assumed: Mapping[Expression, float],
    ) -> float:
        if tree.op == "signal":
            return signals[tree.index]
        if tree.op == "input":
            low, high = self.schema.features[tree.index].clamp or (-math.inf, math.inf)
            return min(max(inputs[tree.index], low), high)
        if tree.op == "number" or tree in assumed:
            return self.arithmetic.nearest(assumed.get(tree, tree.value))
        operands = (self._value(operand, inputs, signals, assumed) for operand in tree.operands)
        return self.arithmetic.nearest(ON_NUMBERS[tree.op](*operands))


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
