"""Gives class leaves the distributions that `predict_proba` reports."""

import numpy as np

from treepolicy.learners.samples import Samples
from treepolicy.policy import ClassLeaves, Graph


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
