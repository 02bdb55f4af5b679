"""The reference for `--numbers float32`: what exports compute, `evaluate` plays and `check` proves.

Every input, and every number of the policy, is first rounded to the nearest float32. The steps are
then those of `TreePolicy.act`, in its order, and each result is rounded to float32, never fused:

    split   ((w0 * x0) + (w1 * x1)) + ... > threshold      non-zero weights only, by column
    leaf    (((w0 * x0) + (w1 * x1)) + ...) + bias
    tanh    low + (tanh(y) + 1) * ((high - low) / 2), then clipped

A sum may overflow. NaN is above no threshold, and an action that is not finite is an error.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError, PolicyError
from treepolicy.graph.arrays import Floats, Terms
from treepolicy.graph.controller import Controller
from treepolicy.graph.features import Feature
from treepolicy.graph.heads import Actions, ContinuousActions
from treepolicy.graph.leaves import LinearLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.structure import Graph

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
    schema = dataclasses.replace(
        policy.schema,
        features=tuple(map(_rounded_feature, policy.schema.features)),
        actions=_rounded_actions(policy.schema.actions),
    )
    return dataclasses.replace(policy, graph=_rounded_graph(policy.graph), schema=schema)


class SinglePrecisionController(Controller):
    """Plays a policy as its float32 exports do. `policy` is the policy as it was given."""

    policy: TreePolicy

    def __init__(self, policy: TreePolicy) -> None:
        self.policy, self._rounded = policy, rounded(policy)
        self.name = f"a tree with {policy.n_splits} splits, in float32"
        self.actions, self.n_parameters = policy.schema.actions, policy.n_terms

    def act(self, observation: Any) -> Any:
        return action_at(self._rounded, self.x(observation))

    def x(self, observation: Any) -> list[float]:
        """The columns that the rules read, each of them a float32."""
        schema = self._rounded.schema
        x: list[float] = schema.encode_inputs(nearest(schema.flatten(observation))[None])[
            0
        ].tolist()
        return x


def action_at(policy: TreePolicy, x: Sequence[float], mask: Any = None) -> Any:
    """The environment's action for the columns `x`, under a `rounded` policy."""
    graph, actions = policy.graph, policy.schema.actions
    leaf = leaf_of(graph, x)
    if not isinstance(actions, ContinuousActions):
        return actions.decode_one(graph.leaves.output(leaf, x))
    with np.errstate(all="ignore"):
        outputs = [_sum(terms, x) + bias for terms, bias in graph.leaves.equations[leaf]]
        action = apply_rule(actions, np.array(outputs, np.float32))
    if not np.isfinite(action).all():
        raise InputError("The observation is so large that the action overflows in float32.")
    return action.astype(actions.dtype).reshape(-1 if actions.shape is None else actions.shape)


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
        leaves = LinearLeaves(_weights(leaves.weights), _constants(leaves.biases))
    return graph.replace(
        weights=_weights(graph.weights), thresholds=_constants(graph.thresholds), leaves=leaves
    )


def _rounded_feature(feature: Feature) -> Feature:
    if feature.categories and max(map(abs, feature.bounds)) > MAX_WHOLE:
        raise PolicyError(f"float32 cannot tell the categories of '{feature.name}' apart.")
    clamp: Any = feature.clamp and tuple(_constants(feature.clamp).tolist())
    return dataclasses.replace(
        feature, low=_bound(feature.low), high=_bound(feature.high), clamp=clamp
    )


def _rounded_actions(actions: Actions) -> Actions:
    if not isinstance(actions, ContinuousActions):
        return actions
    if actions.rule == "tanh":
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


def _weights(values: Floats) -> Floats:
    near = _constants(values)
    if (lost := values[(near == 0) & (values != 0)]).size:
        raise PolicyError(f"The weight {lost[0]:g} of this policy is too small for float32.")
    return near
