"""Small tasks whose true rules are known, in awkward units."""

import numpy as np

from treepolicy.learners.samples import Samples

SCALE, OFFSET = np.array([1.0, 1e3, 1e-3]), np.array([0.0, 5e3, -1.0])


def _points(seed, n_rows):
    unit = np.random.default_rng(seed).uniform(-1, 1, size=(n_rows, 3))
    return unit.T, unit * SCALE + OFFSET


def wedges(seed, n_rows=600):
    """Three classes, which two oblique splits tell apart."""
    (a, b, c), x = _points(seed, n_rows)
    return Samples.of_labels(x, np.where(a + b > 0.4, 0, np.where(a - c > 0, 1, 2)), 3)


def two_planes(seed, n_rows=600):
    """Two outputs, each one affine map on either side of an oblique split."""
    (a, b, c), x = _points(seed, n_rows)
    first = np.where(a + b > 0, 3 * c + 2, -c - 1)
    second = 100 * np.where(a + b > 0, a, 1 - 2 * b)
    return Samples.of_values(x, np.column_stack([first, second]))


def error(graph, samples):
    """The share of wrong classes, or the median error in deviations of the target."""
    outputs = graph.outputs(samples.x)
    if samples.is_regression:
        return np.median(np.abs(outputs - samples.targets) / samples.targets.std(axis=0))
    return np.mean(outputs != samples.targets.argmax(axis=1))
