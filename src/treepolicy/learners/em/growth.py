"""Best-first growth, for any kind of split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from treepolicy.graph import Ints

Split = TypeVar("Split")


@dataclass(frozen=True)
class Stump(Generic[Split]):
    """A split proposed for a leaf: where it holds among the leaf's rows, and the loss it saves."""

    split: Split
    holds: NDArray[np.bool_]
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
        offers = [(path, stump) for path in rows if (stump := stumps[path])]
        if not offers:
            break
        path, stump = max(offers, key=lambda offer: offer[1].gain)
        grown[path], here = stump.split, rows.pop(path)
        rows[*path, 0], rows[*path, 1] = here[~stump.holds], here[stump.holds]

    number = {path: node for node, path in enumerate([*grown, *rows])}
    pairs = [(number[*path, 0], number[*path, 1]) for path in grown]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2), list(grown.values())
