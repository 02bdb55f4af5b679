"""Flows through a tree. Arrays are (nodes, rows), and `children` is as in `Graph`."""

import numpy as np

from treepolicy.learners.standardising import Flags
from treepolicy.policy import Floats, Ints


def sigmoid(z: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def log_sigmoid(z: Floats) -> Floats:
    result: Floats = np.minimum(z, 0.0) - np.log1p(np.exp(-np.abs(z)))
    return result


def log_reach(children: Ints, log_odds: Floats) -> Floats:
    """`log μ`: for each node, the log probability that a row arrives there."""
    reach = np.zeros((2 * len(children) + 1, log_odds.shape[1]))
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes] = reach[split] + log_sigmoid(log_odds[split])
        reach[no] = reach[yes] - log_odds[split]
    return reach


def hard_reach(children: Ints, holds: Flags) -> Flags:
    """For each node, whether a row passes through it."""
    reach = np.ones((2 * len(children) + 1, holds.shape[1]), dtype=bool)
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes], reach[no] = reach[split] & holds[split], reach[split] & ~holds[split]
    return reach


def hard_leaves(children: Ints, holds: Flags) -> Ints:
    leaves: Ints = hard_reach(children, holds)[len(children) :].argmax(axis=0)
    return leaves


def mass_under_nodes(children: Ints, leaf_mass: Floats) -> Floats:
    mass = np.empty((len(children) + len(leaf_mass), leaf_mass.shape[1]))
    mass[len(children) :] = leaf_mass
    for split, (no, yes) in reversed(list(enumerate(children.tolist()))):
        np.add(mass[no], mass[yes], out=mass[split])
    return mass


def with_steepness(
    children: Ints, splits: Floats, x: Floats, weights: Floats, steepness: float
) -> Floats:
    """The same hard splits, scaled to a deviation of `steepness` among the rows that reach each."""
    z = splits @ x.T
    mass = hard_reach(children, z > 0)[: len(children)] * weights
    total = mass.sum(axis=1) + 1e-300
    mass *= z
    mean_square = np.einsum("sr,sr->s", mass, z) / total
    variance = mean_square - (mass.sum(axis=1) / total) ** 2
    # Where the rows do not vary, the length of the split stands in for their deviation.
    fallback = np.square(splits).sum(axis=1) + 1e-300
    variance = np.where(variance > 1e-9 * mean_square + 1e-300, variance, fallback)
    scaled: Floats = splits / np.sqrt(variance)[:, None] * steepness
    return scaled
