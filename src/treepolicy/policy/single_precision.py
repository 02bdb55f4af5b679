"""The reference for `--numbers float32`: what exports compute, `evaluate` plays and `check` proves.

Every input, and every number of the policy, is first rounded to the nearest float32. The steps are
then those of `TreePolicy.act`, in its order, and each result is rounded to float32, never fused:

    split   ((w0 * x0) + (w1 * x1)) + ... > threshold      non-zero weights only, by column
    leaf    (((w0 * x0) + (w1 * x1)) + ...) + bias
    tanh    low + (tanh(y) + 1) * ((high - low) / 2), then clipped
    signal  each operation of `schema.program`

tanh and atan2 are the float64 functions, rounded. A sum may overflow. NaN is above no threshold,
and a signal or an action that is not finite is an error.
"""

import dataclasses
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError, PolicyError
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.controller import Controller
from treepolicy.policy.encoders import EpisodeEncoder
from treepolicy.policy.features import Feature
from treepolicy.policy.graph import Graph
from treepolicy.policy.heads import Actions, ContinuousActions, Head
from treepolicy.policy.leaves import ClassLeaves, LinearLeaves
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals import Expression, Program
from treepolicy.policy.signals.arithmetic import ON_NUMBERS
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
    return dataclasses.replace(policy, graph=graph, schema=schema)


class SinglePrecisionController(Controller):
    """Plays a policy as its float32 exports do. `policy` is the policy as it was given."""

    policy: TreePolicy

    def __init__(self, policy: TreePolicy) -> None:
        self.policy, self._rounded = policy, rounded(policy)
        self.name = f"a tree with {policy.n_splits} splits, in float32"
        self.actions, self.n_parameters = policy.schema.actions, policy.n_terms
        self._encoder = SinglePrecisionEncoder(self._rounded.schema)

    def reset(self, seed: int = 0) -> None:
        self._encoder.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        memory = self._encoder.state
        try:
            action = action_at(self._rounded, self._encoder.encode(observation), mask)
            self._encoder.record(action)
        except InputError:
            self._encoder.state = memory  # A step that is refused must leave no trace.
            raise
        return action

    def record(self, action: Any) -> None:
        self._encoder.record(action)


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
        # float64 has over twice the digits, so its + - * /, rounded again, are those of float32.
        def then_round(operation: Callable[..., float]) -> Callable[..., float]:
            return lambda *operands: array("f", [operation(*operands)])[0]

        return Interpreter(self, {op: then_round(each) for op, each in ON_NUMBERS.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), super().__reduce__()[1]


def action_at(policy: TreePolicy, x: Sequence[float], mask: Any = None) -> Any:
    """The environment's action for the columns `x`, under a `rounded` policy."""
    actions = policy.schema.actions
    if mask is not None or policy.schema.masked:
        leaves, allowed = policy.under_masks(mask, ())
        return actions.decode_one(leaves.choose(leaf_of(policy.graph, x), allowed.tolist()))
    if not actions.is_regression:
        return actions.decode_one(policy.graph.leaves.output(leaf_of(policy.graph, x), x))
    with np.errstate(all="ignore"):
        outputs = np.hstack([_leaf_outputs(graph, x) for graph in policy.graphs])
        for head, at in zip(actions.heads, actions.slices, strict=True):
            if isinstance(head, ContinuousActions):
                outputs[at] = apply_rule(head, outputs[at].astype(np.float32))
    if not np.isfinite(outputs).all():
        raise InputError("The observation is so large that the action overflows in float32.")
    return _without_rules(actions).decode_one(outputs)


def _leaf_outputs(graph: Graph, x: Sequence[float]) -> list[float]:
    leaf = leaf_of(graph, x)
    if isinstance(graph.leaves, ClassLeaves):
        return [float(graph.leaves.output(leaf, x))]
    return [float(_sum(terms, x) + bias) for terms, bias in graph.leaves.equations[leaf]]


@lru_cache(maxsize=16)
def _without_rules(actions: Actions) -> Actions:
    return actions.with_rule("identity")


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


def apply_rule(actions: ContinuousActions, outputs: Any) -> Any:
    low, high = (bound.astype(np.float32) for bound in actions.bounds)
    if actions.rule == "tanh":
        # By way of float64, so that it does not depend on this machine's tanhf.
        squashed = np.tanh(outputs, dtype=np.float64).astype(np.float32)
        outputs = low + (squashed + 1) * ((high - low) / 2)
    return outputs if actions.rule == "identity" else np.minimum(np.maximum(outputs, low), high)


def _rounded_graph(graph: Graph) -> Graph:
    leaves = graph.leaves
    if isinstance(leaves, LinearLeaves):
        leaves = LinearLeaves(_factors(leaves.weights), _constants(leaves.biases))
    return graph.replace(
        weights=_factors(graph.weights), thresholds=_constants(graph.thresholds), leaves=leaves
    )


def _rounded_feature(feature: Feature) -> Feature:
    if feature.categories and max(map(abs, feature.bounds)) > MAX_WHOLE:
        raise PolicyError(f"float32 cannot tell the categories of '{feature.name}' apart.")
    clamp: Any = feature.clamp and tuple(_constants(feature.clamp).tolist())
    return dataclasses.replace(
        feature, low=_bound(feature.low), high=_bound(feature.high), clamp=clamp
    )


def _rounded_head(actions: Head) -> Head:
    if not isinstance(actions, ContinuousActions):
        return actions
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
