"""New leaves for the splits that a learner has found."""

import numpy as np

from treepolicy.learners.samples import Samples, spread
from treepolicy.policy import ClassLeaves, ContinuousActions, Floats, Graph, Head
from treepolicy.policy.editing import drop_unvisited

_NEWTON_STEPS = 6
# Saturated rows have no curvature, and without some a Newton step could be of any length.
_LEAST_SLOPE = 0.15
# In rows: pulls a leaf that few rows reach towards what the learner gave it.
_RIDGE = 1.0


def with_class_frequencies(graph: Graph, samples: Samples) -> Graph:
    """Each class leaf gets the mean target of its rows, and the likeliest class. None is empty."""
    if samples.is_regression:
        return graph
    reached = graph.route(samples.x)
    mass = np.column_stack(
        [np.bincount(reached, samples.weights * shares) for shares in samples.targets.T]
    )
    # Rounded, so that classes which tie do so whatever the order of the rows.
    distributions = (mass / mass.sum(axis=1, keepdims=True)).round(12)
    return graph.replace(leaves=ClassLeaves(distributions.argmax(axis=1), distributions))


def with_blank_leaves(graph: Graph, x: Floats) -> Graph:
    """Every edge into a leaf gets a leaf of its own, and some row of `x` reaches each."""
    children, ends = np.array(graph.children), graph.children >= graph.n_splits
    children[ends] = graph.n_splits + np.arange(ends.sum())
    leaves = ClassLeaves(np.zeros(max(ends.sum(), 1)))
    return drop_unvisited(graph.replace(children=children, leaves=leaves), x)


def refit_leaves(graph: Graph, x: Floats, wanted: Floats, head: Head) -> Graph:
    """For an output rule, which saturates: beyond a bound, more is the same.

    A learner fits plain numbers, so the targets at a bound flatten its slopes. Newton steps on the
    convex loss whose gradient is the error of the action itself bring them back.
    """
    if head.rule is None or head.rule not in ("clip", "tanh"):
        return graph
    mean, scale = spread(x)
    design = np.column_stack([(x - mean) / scale, np.ones(len(x))])
    reached, outputs = graph.route(x), graph.rows(x)
    weights, biases = graph.leaf_weights.copy(), graph.leaf_biases.copy()
    for leaf in np.unique(reached):
        rows = reached == leaf
        # Terms that the learner left out stay out: a constant leaf stays constant.
        used = np.append(weights[leaf].any(axis=0), True)
        change = np.zeros((wanted.shape[1], design.shape[1]))
        change[:, used] = _correction(design[rows][:, used], outputs[rows], wanted[rows], head)
        weights[leaf] += change[:, :-1] / scale
        biases[leaf] += change[:, -1] - change[:, :-1] @ (mean / scale)
    return graph.with_leaf_coefficients(weights, biases)


def _correction(design: Floats, outputs: Floats, wanted: Floats, head: ContinuousActions) -> Floats:
    """What to add to one leaf's map, as (outputs, columns of `design`)."""
    change = np.zeros((outputs.shape[1], design.shape[1]))
    ridge = _RIDGE * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        current = outputs + design @ change.T
        if head.rule == "tanh":
            given = np.tanh(current)
            errors, slopes = head.in_unit_range(wanted) - given, 1 - given**2
        else:
            given = current.clip(*head.bounds)  # Rounding to whole numbers has no slope.
            errors, slopes = wanted - given, given == current
        gradients = errors.T @ design - _RIDGE * change
        for output, slope in enumerate(np.maximum(slopes, _LEAST_SLOPE).T):
            curvature = (design.T * slope) @ design + ridge
            change[output] += np.linalg.solve(curvature, gradients[output])
    return change
