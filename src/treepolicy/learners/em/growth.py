"""Best-first growth, for any kind of split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from treepolicy.learners.standardising import Flags
from treepolicy.policy import NO, YES, Ints

Split = TypeVar("Split")

LONE_LEAF: Ints = np.zeros((0, 2), dtype=np.int64)
STUMP: Ints = np.array([[1, 2]])
# A stump must save this much loss for each row of the whole data; less is rounding error.
MIN_GAIN = 1e-6


@dataclass(frozen=True)
class Stump(Generic[Split]):
    """A split proposed for a leaf: where it holds among the leaf's rows, and the loss it saves."""

    split: Split
    holds: Flags
    gain: float


def grow(
    children: Ints,
    splits: Sequence[Split],
    reached: Ints,
    propose: Callable[[Ints], Stump[Split] | None],
    *,
    max_splits: int,
    max_depth: int,
) -> tuple[Ints, list[Split]]:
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
    stumps: dict[tuple[int, ...], Stump[Split] | None] = {}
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
