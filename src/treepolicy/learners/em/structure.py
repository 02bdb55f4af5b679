"""A tree of any kind of split: how rows flow through it, and how it grows.

Arrays are (nodes, rows), and `children` is as in `Graph`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treepolicy.learners.em.leaves import Batch
from treepolicy.learners.samples import Flags
from treepolicy.policy import NO, YES, Floats, Ints

STUMP: Ints = np.array([[1, 2]])
# A stump must save this much loss for each row of the whole data; less is rounding error.
MIN_GAIN = 1e-6


def sigmoid(z: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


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


def hard_reach(children: Ints, holds: Flags) -> Flags:
    """For each node, whether a row passes through it."""
    reach = np.ones((2 * len(children) + 1, holds.shape[1]), dtype=bool)
    for split, (no, yes) in enumerate(children.tolist()):
        reach[yes], reach[no] = reach[split] & holds[split], reach[split] & ~holds[split]
    return reach


def leaves_reached(children: Ints, holds: Flags) -> Ints:
    leaves: Ints = hard_reach(children, holds)[len(children) :].argmax(axis=0)
    return leaves


def mass_under_nodes(children: Ints, leaf_mass: Floats) -> Floats:
    mass = np.empty((len(children) + len(leaf_mass), leaf_mass.shape[1]))
    mass[len(children) :] = leaf_mass
    for split, (no, yes) in reversed(list(enumerate(children.tolist()))):
        np.add(mass[no], mass[yes], out=mass[split])
    return mass


def with_steepness(children: Ints, splits: Floats, batch: Batch, steepness: float) -> Floats:
    """The same hard splits, scaled to a deviation of `steepness` among the rows that reach each."""
    z = splits @ batch.x.T
    mass = hard_reach(children, z > 0)[: len(children)] * batch.weights
    total = mass.sum(axis=1) + 1e-300
    mass *= z
    mean_square = np.einsum("sr,sr->s", mass, z) / total
    variance = mean_square - (mass.sum(axis=1) / total) ** 2
    # Where the rows do not vary, the length of the split stands in for their deviation.
    fallback = np.square(splits).sum(axis=1) + 1e-300
    variance = np.where(variance > 1e-9 * mean_square + 1e-300, variance, fallback)
    scaled: Floats = splits / np.sqrt(variance)[:, None] * steepness
    return scaled


class Stump(NamedTuple):
    """A split proposed for a leaf: where it holds among the leaf's rows, and the loss it saves."""

    split: Any
    holds: Flags
    gain: float


def grow(
    children: Ints,
    splits: Sequence[Any],
    reached: Ints,
    propose: Callable[[Ints], Stump | None],
    max_splits: int,
    max_depth: int,
) -> tuple[Ints, list[Any]]:
    """Keep replacing the leaf whose stump gains most. `reached` is each row's leaf at the start.

    Nodes are known by their paths from the root, as tuples of `NO` and `YES`.
    """
    paths: dict[int, tuple[int, ...]] = {0: ()}
    for parent, pair in enumerate(children.tolist()):
        paths |= {child: (*paths[parent], side) for side, child in enumerate(pair)}
    grown = {paths[node]: split for node, split in enumerate(splits)}
    rows = {
        paths[len(splits) + leaf]: np.flatnonzero(reached == leaf)
        for leaf in range(len(splits) + 1)
    }
    stumps: dict[tuple[int, ...], Stump | None] = {}
    while len(grown) < max_splits:
        for path in rows:
            if path not in stumps:
                stumps[path] = propose(rows[path]) if len(path) < max_depth else None
        candidates = [(path, stump) for path in rows if (stump := stumps[path])]
        if not candidates:
            break
        path, stump = max(candidates, key=lambda candidate: candidate[1].gain)
        grown[path], here = stump.split, rows.pop(path)
        rows[*path, NO], rows[*path, YES] = here[~stump.holds], here[stump.holds]

    number = {path: node for node, path in enumerate([*grown, *rows])}
    pairs = [(number[*path, NO], number[*path, YES]) for path in grown]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2), list(grown.values())
