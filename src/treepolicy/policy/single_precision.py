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

import dataclasses
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError, PolicyError
from treepolicy.language.arithmetic import ON_NUMBERS, as_function
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.controller import Controller
from treepolicy.policy.encoders import EpisodeEncoder
from treepolicy.policy.features import Feature
from treepolicy.policy.graph import Graph
from treepolicy.policy.heads import Head
from treepolicy.policy.reference import Function, Reference
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals import Expression, Program
from treepolicy.policy.signals.program import Interpreter
from treepolicy.policy.tree_policy import TreePolicy

Numbers = Literal["float64", "float32"]

# Beyond this, float32 skips whole numbers.
MAX_WHOLE = 2**24


def is_single(numbers: str) -> bool:
    if numbers not in get_args(Numbers):
        raise InputError(f"The numbers are float64 or float32, not '{numbers}'.")
    return numbers == "float32"


def nearest(values: ArrayLike) -> Floats:
    """The nearest float32 of each value, held as float64. One that is too large is infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float64).astype(np.float32).astype(np.float64)


def rounded(policy: TreePolicy) -> TreePolicy:
    """The policy with each number rounded to float32. Nodes keep their numbers and notes."""
    heads = policy.schema.actions.heads
    schema = dataclasses.replace(
        policy.schema,
        features=tuple(map(_rounded_feature, policy.schema.features)),
        actions=policy.schema.actions.with_heads(list(map(_rounded_head, heads))),
    )
    graph = policy.with_graphs(map(_rounded_graph, policy.graphs)).graph
    fallback = policy.fallback and tuple(
        value if output.choices else float(_constants(value))
        for output, value in zip(schema.actions.outputs, policy.fallback, strict=True)
    )
    return dataclasses.replace(policy, graph=graph, schema=schema, fallback=fallback)


class SinglePrecisionController(Controller):
    """Plays a policy as its float32 exports do. `policy` is the policy as it was given."""

    policy: TreePolicy

    def __init__(self, policy: TreePolicy) -> None:
        self.policy, self._reference = policy, SinglePrecisionReference(policy.played)
        self.name = f"a tree with {policy.n_splits} splits, in float32"
        self.actions, self.n_parameters = policy.schema.actions, policy.n_terms
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self.status, self.faulty_input = "ok", cast(str | None, None)
        self._state = [0.0] * self._reference.policy.schema.program.n_state
        self._last_step: tuple[Any, ...] = ()

    def act(self, observation: Any, mask: Any = None) -> Any:
        schema = self.policy.schema
        if mask is None and schema.masked:
            mask = schema.mask_in(observation)
        step = schema.undecoded.flatten(observation), self._state, mask
        status, action, self._state, faulty, _ = self._reference.step(*step)
        self.status, self._last_step = status.name.lower(), step
        self.faulty_input = None if faulty is None else schema.undecoded.features[faulty].name
        return self.actions.from_row(action)

    def record(self, action: Any) -> None:
        if self._last_step and self.policy.schema.program.reads_action:
            taken = np.ravel(self.actions.as_rows(action)).tolist()
            self._state = self._reference.step(*self._last_step, taken=taken).state


class SinglePrecisionReference(Reference):
    def _as_run(self, policy: TreePolicy) -> TreePolicy:
        return rounded(policy)

    def _numbers(self, values: Sequence[float] | Floats) -> list[float]:
        return array("f", values).tolist()

    def _function(self, tree: Expression) -> Function:
        return as_function(_rounded_expression(tree), _OPERATIONS, self._starts)

    def _decide(self, policy: TreePolicy, x: list[float], mask: Any) -> list[float] | None:
        row = _row_at(policy, x, mask)
        return row if all(map(math.isfinite, row)) else None


class SinglePrecisionEncoder(EpisodeEncoder):
    """For the schema of a `rounded` policy. Every number of `x` and of the memory is a float32."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        program = schema.program
        values, updates = (
            tuple((name, _rounded_expression(tree)) for name, tree in assignments)
            for assignments in (program.values, program.updates)
        )
        self._program = _SinglePrecisionProgram(program.n_inputs, values, program.signals, updates)

    def encode(self, observation: Any) -> list[float]:
        inputs = nearest(self._schema.flatten(observation))
        x: list[float] = self._schema.feature_columns(inputs[None])[0].tolist()
        return x + self.signals(inputs.tolist())

    def record(self, action: Any) -> None:
        if self._program.reads_action:
            super().record(nearest(self._schema.actions.as_rows(action)))


class _SinglePrecisionProgram(Program):
    @cached_property
    def on_numbers(self) -> Interpreter:
        return Interpreter(self, _OPERATIONS)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), super().__reduce__()[1]


def _then_round(operation: Callable[..., float]) -> Callable[..., float]:
    # float64 has over twice the digits, so its + - * / and sqrt, rounded again, are float32's.
    return lambda *operands: array("f", [operation(*operands)])[0]


_OPERATIONS = {op: _then_round(operation) for op, operation in ON_NUMBERS.items()}


def action_at(policy: TreePolicy, x: Sequence[float], mask: Any = None) -> Any:
    """The environment's action for the columns `x`, under a `rounded` policy."""
    if not all(map(math.isfinite, row := _row_at(policy, x, mask))):
        raise InputError("The observation is so large that the action overflows in float32.")
    return policy.schema.actions.from_row(row)


def _row_at(policy: TreePolicy, x: Sequence[float], mask: Any) -> list[float]:
    actions, row = policy.schema.actions, list[Any]()
    if mask is not None or policy.schema.masked:
        leaves, allowed = policy.under_masks(mask, ())
        row.append(actions.decode_one(leaves.choose(leaf_of(policy.graph, x), allowed.tolist())))
        return row
    with np.errstate(all="ignore"):
        for decided, graph in policy.heads:
            for output, choices, terms, bias in graph.answers(leaf_of(graph, x), decided):
                row.append(output.choices[choices[0]] if choices else _sum(terms, x) + bias)
        for head, at in zip(actions.heads, actions.slices, strict=True):
            if not head.choices:
                row[at] = apply_rule(head, np.array(row[at], np.float32)).tolist()
    return row


def leaf_of(graph: Graph, x: Sequence[float]) -> int:
    """The leaf that `x` reaches in the graph of a `rounded` policy."""
    node = 0
    with np.errstate(all="ignore"):
        while node < graph.n_splits:
            terms, threshold, no, yes = graph.splits[node]
            node = yes if _sum(terms, x) > threshold else no
    return node - graph.n_splits


def _sum(terms: Terms, x: Sequence[float]) -> np.float32:
    total = np.float32(0)
    for column, weight in terms:
        total += np.float32(weight) * x[column]  # With a Python float, NumPy stays in float32.
    return total


def apply_rule(head: Head, outputs: Any) -> Any:
    """For a head of numbers."""
    low, high = (bound.astype(np.float32) for bound in head.bounds)
    if head.rule == "tanh":
        # By way of float64, so that it does not depend on this machine's tanhf.
        squashed = np.tanh(outputs, dtype=np.float64).astype(np.float32)
        outputs = low + (squashed + 1) * ((high - low) / 2)
    outputs = np.rint(outputs) if head.is_whole else outputs
    return outputs if head.rule == "identity" else np.minimum(np.maximum(outputs, low), high)


def with_type_limits(head: Any, numbers: str) -> Head:
    """A head of whole numbers, with bounds that its type and this arithmetic both hold."""
    real, whole = np.dtype(numbers).type, np.iinfo("uint8" if head.dtype == "bool" else head.dtype)

    def at_most(limit: float) -> float:
        near = real(limit)
        return float(near if float(near) <= limit else np.nextafter(near, real(-np.inf)))

    low = tuple(-at_most(-max(end, whole.min)) + 0.0 for end in head.bounds[0].tolist())
    high = tuple(at_most(min(end, whole.max)) for end in head.bounds[1].tolist())
    limited: Head = dataclasses.replace(head, low=low, high=high)
    return limited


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
        return with_type_limits(actions, "float32")
    if actions.rule == "tanh":
        _constants([*actions.bounds, actions.bounds[1] - actions.bounds[0]])
    low, high = (ends and tuple(map(_bound, ends)) for ends in (actions.low, actions.high))
    return dataclasses.replace(actions, low=low, high=high)


def _rounded_expression(tree: Expression) -> Expression:
    operands = tuple(map(_rounded_expression, tree.operands))
    return dataclasses.replace(tree, operands=operands, value=_factors([tree.value]).item())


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
