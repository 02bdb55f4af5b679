"""`Population`: many graphs in one set of arrays, so that one call acts for all their copies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.graph import ClassLeaves, Floats, Ints, TreePolicy
from treepolicy.graph.jit import jit


class Population:
    """Its policies share a schema. Each sum is added in the order of `TreePolicy.act`."""

    def __init__(self, policies: Sequence[TreePolicy]) -> None:
        self._schema = schema = policies[0].schema
        self._width = len(schema.actions.names) if schema.actions.is_regression else 1
        rows, constants, children, roots = [], [], [], [0]
        biases: Any
        for graph in (policy.graph for policy in policies):
            leaves = graph.leaves
            if isinstance(leaves, ClassLeaves):  # A class is an equation without terms.
                weights, biases = np.zeros((len(leaves), graph.n_columns)), leaves.classes
            else:
                weights, biases = leaves.weights.reshape(-1, graph.n_columns), leaves.biases.ravel()
            rows += [graph.weights, weights]
            constants += [graph.thresholds, biases]
            # A node is known by its first row. A leaf's row leads nowhere.
            extra = np.maximum(graph.children - graph.n_splits, 0) * (self._width - 1)
            children += [roots[-1] + graph.children + extra, np.full((len(biases), 2), -1)]
            roots.append(roots[-1] + graph.n_splits + len(biases))
        dense = np.concatenate(rows)
        at, columns = np.nonzero(dense)
        self._arrays: tuple[Any, Any, Any, Any, Any, Any] = (
            np.array(roots),
            np.searchsorted(at, np.arange(len(dense) + 1)).astype(np.uint32),
            columns.astype(np.uint32),  # Unsigned, to spare numba its check for negative indices.
            dense[at, columns],
            np.concatenate(constants),
            np.concatenate(children),
        )
        self._plain_shape = (len(schema.columns),) if schema.is_plain else None

    def act(self, observations: Any, policy_of_copy: Ints) -> Any:
        """An action for each copy. One whose policy is -1 gets any valid action."""
        x, schema = observations, self._schema
        if not (type(x) is np.ndarray and x.shape[1:] == self._plain_shape and x.dtype.kind == "f"):
            x = schema.encode_batch(observations)
        outputs = np.zeros((len(x), self._width))
        if not _evaluate(*self._arrays, policy_of_copy, x, outputs):
            schema.encode_batch(observations)  # Names the feature that is not finite.
        return schema.actions.decode(outputs if schema.actions.is_regression else outputs[:, 0])


@jit()
def _evaluate(
    roots: Ints,
    starts: Ints,
    columns: Ints,
    weights: Floats,
    constants: Floats,
    children: Ints,
    policy_of_copy: Ints,
    x: Floats,
    outputs: Floats,
) -> bool:
    """Whether every sum was finite."""
    every_sum = 0.0
    for copy in range(len(x)):
        if policy_of_copy[copy] < 0:
            continue
        row, output = roots[policy_of_copy[copy]], 0
        while output < outputs.shape[1]:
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
