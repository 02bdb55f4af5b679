"""The reference for `--numbers float32`: what exports compute, `evaluate` plays and `check` proves.

Every input, and every number of the policy, is first rounded to the nearest float32. The steps are
then those of `TreePolicy.act`, in its order, and each result is rounded to float32, never fused:

    split   ((w0 * x0) + (w1 * x1)) + ... > threshold      non-zero weights only, by column
    leaf    (((w0 * x0) + (w1 * x1)) + ...) + bias
    tanh    low + (tanh(y) + 1) * ((high - low) / 2), then clipped
    whole   rounded with halves to even, then clipped
    signal  each operation of `schema.program`

tanh and atan2 are the float64 functions, rounded. A sum may overflow. NaN is above no threshold,
and a signal or an action that is not finite is a fault.
"""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError, PolicyError
from treepolicy.language.arithmetic import ON_NUMBERS, Function
from treepolicy.policy.arithmetic import EVERYTHING, FLOAT64, Arithmetic, Interval
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.controller import ReferenceController
from treepolicy.policy.features import Feature
from treepolicy.policy.graph import Graph
from treepolicy.policy.heads import Head
from treepolicy.policy.heads.output_rules import Curve
from treepolicy.policy.reference import Reference
from treepolicy.policy.signals import Program
from treepolicy.policy.tree_policy import TreePolicy

Numbers = Literal["float64", "float32"]

# Beyond this, float32 skips whole numbers.
MAX_WHOLE = 2**24


def nearest(values: ArrayLike) -> Floats:
    """The nearest float32 of each value, held as float64. One that is too large is infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float64).astype(np.float32).astype(np.float64)


class _SinglePrecision(Arithmetic):
    def rounded(self, policy: TreePolicy) -> TreePolicy:
        """Refuses a number that does not fit, in a signal too. Nodes keep their places."""
        _factors([node.value for tree in policy.schema.expressions for node in tree.walk()])
        features = tuple(map(_rounded_feature, policy.schema.features))
        actions = policy.schema.actions
        actions = actions.with_heads([_rounded_head(head) for head in actions.heads])
        schema = dataclasses.replace(policy.schema, features=features, actions=actions)
        graph = policy.with_graphs(map(_rounded_graph, policy.graphs)).graph
        fallback = policy.fallback and tuple(
            value if output.choices else float(_constants(value))
            for output, value in zip(schema.actions.outputs, policy.fallback, strict=True)
        )
        return dataclasses.replace(policy, graph=graph, schema=schema, fallback=fallback)

    def program(self, program: Program) -> Program:
        return _SinglePrecisionProgram(
            program.n_inputs, program.values, program.signals, program.updates
        )

    def decide(self, policy: TreePolicy, x: Sequence[float], mask: Any = None) -> Any:
        if (row := self.row_at(policy, x, mask)) is None:
            raise InputError("The observation is so large that the action overflows in float32.")
        return policy.schema.actions.from_row(row)

    @np.errstate(all="ignore")
    def row_at(self, policy: TreePolicy, x: Sequence[float], mask: Any) -> list[float] | None:
        actions, row, x = policy.schema.actions, [], list(np.array(x, np.float32))
        if mask is not None or policy.schema.masked:
            return [policy.decide(x, mask)]
        outputs = np.array(policy.graph.output(x), np.float32, ndmin=1)
        for head, at in zip(actions.heads, actions.slices, strict=True):
            own = head.decode(outputs[at]) if head.choices else self._ruled(head, outputs[at])
            row += own.tolist()
        return row if all(map(math.isfinite, row)) else None

    def above(self, value: float) -> float:
        if (near := self.nearest(value)) > value:
            return near
        with np.errstate(all="ignore"):
            return float(np.nextafter(np.float32(near), np.float32(np.inf)))

    def extent(self, terms: Terms, box: Sequence[Interval]) -> Interval:
        least = self.total(terms, {column: box[column][weight < 0] for column, weight in terms})
        greatest = self.total(terms, {column: box[column][weight > 0] for column, weight in terms})
        return EVERYTHING if math.isnan(least) or math.isnan(greatest) else (least, greatest)

    def _ruled(self, head: Head, outputs: Any) -> Any:
        outputs, low, high = (np.asarray(each, np.float32) for each in (outputs, *head.bounds))
        if head.curve:
            operands = np.column_stack([outputs, low, high, (high - low) / 2]).tolist()
            outputs = np.ravel(list(map(_in_float32(head.curve), operands)))
        outputs = np.rint(outputs) if head.is_whole else outputs
        return outputs if head.rule == "identity" else np.minimum(np.maximum(outputs, low), high)


FLOAT32 = _SinglePrecision("float32", lambda value: ctypes.c_float(value).value, reach=1e3)


def arithmetic_of(numbers: str) -> Arithmetic:
    if numbers not in get_args(Numbers):
        raise InputError(f"The numbers are float64 or float32, not '{numbers}'.")
    return FLOAT32 if numbers == "float32" else FLOAT64


class SinglePrecisionController(ReferenceController):
    """Plays a policy as its float32 exports do. `policy` is the policy as it was given."""

    def __init__(self, policy: TreePolicy) -> None:
        super().__init__(policy)
        self._reference = Reference(policy.played, FLOAT32)
        self.name += ", in float32"


def _then_round(operation: Callable[..., float]) -> Callable[..., float]:
    # float64 has over twice the digits, so its + - * / and sqrt, rounded again, are float32's.
    return lambda *operands: FLOAT32.nearest(operation(*operands))


class _SinglePrecisionProgram(Program):
    number_operations = {op: _then_round(operation) for op, operation in ON_NUMBERS.items()}
    number_operations["number"] = lambda value: _factors([value]).item()


@functools.cache
def _in_float32(curve: Curve) -> Function:
    return curve.function(_SinglePrecisionProgram.number_operations)


def _rounded_graph(graph: Graph) -> Graph:
    graph = graph.with_leaf_coefficients(
        _factors(graph.leaf_weights), _constants(graph.leaf_biases)
    )
    return graph.replace(weights=_factors(graph.weights), thresholds=_constants(graph.thresholds))


def _rounded_feature(feature: Feature) -> Feature:
    if feature.categories and max(map(abs, feature.bounds)) > MAX_WHOLE:
        raise PolicyError(f"float32 cannot tell the categories of '{feature.name}' apart.")
    clamp: Any = feature.clamp and tuple(_constants(feature.clamp).tolist())
    return dataclasses.replace(
        feature, low=_bound(feature.low), high=_bound(feature.high), clamp=clamp
    )


def _rounded_head(actions: Any) -> Any:
    if actions.choices:
        return actions
    if actions.is_whole:
        return FLOAT32.with_type_limits(actions)
    if actions.curve:
        _constants([*actions.bounds, actions.bounds[1] - actions.bounds[0]])
    low, high = (ends and tuple(map(_bound, ends)) for ends in (actions.low, actions.high))
    return dataclasses.replace(actions, low=low, high=high)


def _bound(value: float | None) -> float | None:
    """A bound beyond every float32 bounds nothing."""
    return None if value is None or math.isinf(near := float(nearest(value))) else near


def _constants(values: ArrayLike) -> Floats:
    near = nearest(values)
    if (lost := np.asarray(values)[np.isinf(near)]).size:
        raise PolicyError(f"The number {lost[0]:g} of this policy is too large for float32.")
    return near


def _factors(values: ArrayLike) -> Floats:
    """These must not vanish either."""
    near, given = _constants(values), np.asarray(values)
    if (lost := given[(near == 0) & (given != 0)]).size:
        raise PolicyError(f"The number {lost[0]:g} of this policy is too small for float32.")
    return near
