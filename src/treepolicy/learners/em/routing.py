"""Flows through a tree. Arrays are (nodes, rows), and `children` is as in `Graph`."""

import numpy as np

from treepolicy.graph import Floats, Graph, Ints


def splits_of(graph: Graph) -> Floats:
    """The splits as rows `[w, -t]`, for an `x` that ends in a one."""
    return np.column_stack([graph.weights, -graph.thresholds])


def log_sigmoid(z: Floats) -> Floats:
    result: Floats = np.minimum(z, 0.0) - np.log1p(np.exp(-np.abs(z)))
    return result


def log_reach(children: Ints, log_odds: Floats) -> Floats:
    """`log μ`: for each leaf, the log probability that a row arrives there."""
    reach = np.zeros((2 * len(children) + 1, log_odds.shape[1]))
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes] = reach[split] + log_sigmoid(log_odds[split])
        reach[no] = reach[yes] - log_odds[split]
    return reach[len(children) :]


def hard_reach(children: Ints, holds: np.typing.NDArray[np.bool_]) -> np.typing.NDArray[np.bool_]:
    """For each node, whether a row passes through it."""
    reach = np.ones((2 * len(children) + 1, holds.shape[1]), dtype=bool)
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes], reach[no] = reach[split] & holds[split], reach[split] & ~holds[split]
    return reach


def mass_under_nodes(children: Ints, leaf_mass: Floats) -> Floats:
    mass = np.empty((len(children) + len(leaf_mass), leaf_mass.shape[1]))
    mass[len(children) :] = leaf_mass
    for split, (no, yes) in reversed(list(enumerate(children.tolist()))):
        np.add(mass[no], mass[yes], out=mass[split])
    return mass


def spreads(children: Ints, z: Floats, weights: Floats) -> Floats:
    """The deviation of each split's value among the rows that reach it; 1 if they have none."""
    mass = hard_reach(children, z > 0)[: len(children)] * weights
    total = mass.sum(axis=1) + 1e-300
    mass *= z
    mean_square = np.einsum("sr,sr->s", mass, z) / total
    variance = mean_square - (mass.sum(axis=1) / total) ** 2
    return np.sqrt(np.where(variance > 1e-9 * mean_square, variance, 1.0))
