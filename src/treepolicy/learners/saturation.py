"""Linear leaves behind an output rule, which saturates: beyond a bound, more is the same.

A learner fits plain numbers, so it would spend a leaf's slope on how far beyond the bound a target
lies. Here the targets are held near the bounds, and the leaves then refitted on the actions.
"""

import numpy as np

from treepolicy.learners.samples import spread
from treepolicy.policy import ContinuousActions, Floats, Graph, Head

_NEWTON_STEPS = 6
# Saturated rows have no curvature, and without some a Newton step could be of any length.
_LEAST_SLOPE = 0.15
# In rows: pulls a leaf that few rows reach towards what the learner gave it.
_RIDGE = 1.0


def refit_leaves(graph: Graph, x: Floats, wanted: Floats, actions: Head) -> Graph:
    """Newton steps on the convex loss whose gradient is the error of the action itself."""
    if actions.rule is None or actions.rule == "identity":
        return graph
    if actions.rule == "tanh":
        wanted = actions.in_unit_range(wanted)
    mean, scale = spread(x)
    design = np.column_stack([(x - mean) / scale, np.ones(len(x))])
    reached, outputs = graph.route(x), graph.rows(x)
    weights, biases = graph.leaf_weights.copy(), graph.leaf_biases.copy()
    for leaf in np.unique(reached):
        rows = reached == leaf
        # Terms that the learner left out stay out: a constant leaf stays constant.
        used = np.append(weights[leaf].any(axis=0), True)
        change = np.zeros((wanted.shape[1], design.shape[1]))
        change[:, used] = _correction(design[rows][:, used], outputs[rows], wanted[rows], actions)
        weights[leaf] += change[:, :-1] / scale
        biases[leaf] += change[:, -1] - change[:, :-1] @ (mean / scale)
    return graph.with_leaf_coefficients(weights, biases)


def _correction(
    design: Floats, outputs: Floats, wanted: Floats, actions: ContinuousActions
) -> Floats:
    """What to add to one leaf's map, as (outputs, columns of `design`)."""
    change = np.zeros((outputs.shape[1], design.shape[1]))
    ridge = _RIDGE * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        current = outputs + design @ change.T
        if actions.rule == "tanh":
            given = np.tanh(current)
            slopes = 1 - given**2
        else:
            given = current.clip(*actions.bounds)  # Rounding to whole numbers has no slope.
            slopes = (given == current).astype(np.float64)
        gradients = (wanted - given).T @ design - _RIDGE * change
        for output, slope in enumerate(np.maximum(slopes, _LEAST_SLOPE).T):
            curvature = (design.T * slope) @ design + ridge
            change[output] += np.linalg.solve(curvature, gradients[output])
    return change
