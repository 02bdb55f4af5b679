"""New leaves for the splits that a learner has found."""

import numpy as np

from treepolicy.learners.samples import Samples
from treepolicy.policy import ClassLeaves, Floats, Graph
from treepolicy.policy.editing import drop_unvisited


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
