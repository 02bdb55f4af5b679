"""`Population`: many graphs in one set of arrays, so that one call acts for all their copies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.copies import Flags
from treepolicy.environments.masks import Masks
from treepolicy.policy import (
    BatchEncoder,
    ClassLeaves,
    DiscreteActions,
    Floats,
    Graph,
    Ints,
    TreePolicy,
)
from treepolicy.policy.jit import jit
from treepolicy.policy.leaves import first_allowed

_Arrays = tuple[Ints, Ints, Ints, Any, Any, Floats, Floats, Ints]


class Population:
    """Its policies share a schema. Each sum is added in the order of `TreePolicy.act`."""

    def __init__(self, policies: Sequence[TreePolicy], *, is_masked: bool = False) -> None:
        self._schema = schema = policies[0].schema
        self._encoder: BatchEncoder | None = None
        self._arrays = _packed(policies, numbers_leaves=is_masked)
        self._plain_shape = (len(schema.columns),) if schema.is_plain else None
        if is_masked:
            leaves: list[Any] = [policy.graph.leaves for policy in policies]
            self._orders = np.vstack([own.orders(len(schema.actions.names)) for own in leaves])

    def reset(self, copies: Flags) -> None:
        """These copies forget their past. With memory, this comes before the first `act`."""
        self._encoder = self._encoder or BatchEncoder(self._schema, len(copies))
        self._encoder.reset(copies)

    def act(self, observations: Any, policy_of_copy: Ints, masks: Masks | None = None) -> Any:
        """An action for each copy. One whose policy is -1 gets any valid action."""
        x, schema = observations, self._schema
        if not (type(x) is np.ndarray and x.shape[1:] == self._plain_shape and x.dtype.kind == "f"):
            x = schema.encode_batch(x) if self._encoder is None else self._encoder.encode(x)
        outputs = np.zeros((len(x), schema.actions.size))
        if not _evaluate(*self._arrays, policy_of_copy, x, outputs) and x is observations:
            schema.encode_batch(observations)  # Names the feature that is not finite.
        if masks is not None:
            assert isinstance(schema.actions, DiscreteActions)
            orders = self._orders[outputs[:, 0].astype(np.int64)]
            outputs[:, 0] = first_allowed(orders, schema.actions.allowed(masks))
        actions = schema.actions.decode(outputs if schema.actions.is_regression else outputs[:, 0])
        if self._encoder is not None:
            self._encoder.record(actions)
        return actions


def _packed(policies: Sequence[TreePolicy], *, numbers_leaves: bool) -> _Arrays:
    """The arrays that `_evaluate` takes: a row for each split, and for each output of each leaf.

    With `numbers_leaves`, a class leaf gives its number among all the leaves, and not its class.
    """
    rows, constants, children, roots, widths, n_leaves = [], [], [], [0], [], 0
    for graph in (graph for policy in policies for graph in policy.graphs):
        weights, biases = _equations(graph)
        if numbers_leaves:
            biases = np.arange(n_leaves, n_leaves := n_leaves + len(biases))
        rows += [graph.weights, weights]
        constants += [graph.thresholds, biases]
        widths.append(len(biases) // len(graph.leaves))
        # A node is known by its first row. A leaf's row leads nowhere.
        extra = np.maximum(graph.children - graph.n_splits, 0) * (widths[-1] - 1)
        children += [roots[-1] + graph.children + extra, np.full((len(biases), 2), -1)]
        roots.append(roots[-1] + graph.n_splits + len(biases))
    dense = np.concatenate(rows)
    at, columns = np.nonzero(dense)
    return (
        np.cumsum([0, *(len(policy.graphs) for policy in policies)]),
        np.array(roots),
        np.array(widths),
        np.searchsorted(at, np.arange(len(dense) + 1)).astype(np.uint32),
        columns.astype(np.uint32),  # Unsigned, to spare numba its check for negative indices.
        dense[at, columns],
        np.concatenate(constants),
        np.concatenate(children),
    )


def _equations(graph: Graph) -> tuple[Floats, Any]:
    leaves = graph.leaves
    if isinstance(leaves, ClassLeaves):  # A class is an equation without terms.
        return np.zeros((len(leaves), graph.n_columns)), leaves.classes
    return leaves.weights.reshape(-1, graph.n_columns), leaves.biases.ravel()


@jit()
def _evaluate(
    first_graphs: Ints,
    roots: Ints,
    widths: Ints,
    starts: Ints,
    columns: Ints,
    weights: Floats,
    constants: Floats,
    children: Ints,
    policy_of_copy: Ints,
    x: Floats,
    outputs: Floats,
) -> bool:
    """Whether every sum was finite. A policy's graphs fill its outputs one after another."""
    every_sum = 0.0
    for copy in range(len(x)):
        policy, output = policy_of_copy[copy], 0
        if policy < 0:
            continue
        for graph in range(first_graphs[policy], first_graphs[policy + 1]):
            row, end = roots[graph], output + widths[graph]
            while output < end:
                total = 0.0
                for term in range(starts[row], starts[row + 1]):
                    total += weights[term] * x[copy, columns[term]]
                every_sum += total
                if children[row, 0] >= 0:
                    row = children[row, np.uint32(total > constants[row])]
                else:
                    outputs[copy, output] = total + constants[row]
                    row, output = row + 1, output + 1
    return math.isfinite(every_sum)
