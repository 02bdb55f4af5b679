"""Brings a graph down to a number of splits, weakest links first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.graph import Graph
from treepolicy.learners.tnt.draft import Draft
from treepolicy.learners.tnt.sweeps import Workshop


class _Shortcut(NamedTuple):
    """Sending the rows of `site` straight to `node` frees `freed` splits, and adds to the loss."""

    site: int
    node: int
    freed: int
    added_loss: float


def trim(graph: Graph, workshop: Workshop, max_splits: int) -> Graph:
    while (excess := graph.n_splits - max_splits) > 0:
        draft = workshop.draft(graph)
        # Splits freed beyond the excess are worth nothing.
        shortcuts = sorted(
            _shortcuts(draft, workshop), key=lambda s: s.added_loss / min(s.freed, excess)
        )
        # Each shortcut changes what the others cost, so go half the way and measure again.
        wanted = min(excess, max(excess // 2, max_splits // 25, 1))
        touched: set[int] = set()
        for site, node, freed, _ in shortcuts:
            if touched.isdisjoint(neighbours := {site, *draft.exits[site]}):
                touched |= neighbours
                draft.replace(site, node)
                wanted -= freed
                if wanted <= 0:
                    break
        graph = draft.to_graph()
    return graph


def _shortcuts(draft: Draft, workshop: Workshop) -> Iterator[_Shortcut]:
    """For each split: going to one child always, to the other, or to a new leaf."""
    owned = _owned_splits(draft)
    n_parents = np.bincount(np.ravel(draft.exits))
    for site, rows in draft.flow():
        if draft.is_leaf(site):
            return
        no, yes = exits = draft.exits[site]
        on_no, on_yes = draft.losses(no, rows), draft.losses(yes, rows)
        loss = np.where(draft.takes_yes(site, rows, exits), on_yes, on_no).sum()
        for kept, dropped, losses in ((no, yes, on_no), (yes, no, on_yes)):
            freed = 1 + (owned[dropped] if n_parents[dropped] == 1 else 0)
            yield _Shortcut(site, kept, freed, float(losses.sum() - loss))
        if owned[site] <= 7:
            leaf = draft.add(workshop.grower.grow(workshop.problem, rows, price=0.0, depth=0))
            yield _Shortcut(site, leaf, owned[site], float(draft.losses(leaf, rows).sum() - loss))


def _owned_splits(draft: Draft) -> list[int]:
    """For each site, the splits that can be reached through it alone, itself included."""
    owners: dict[int, int] = {}
    for site, exits in enumerate(draft.exits):
        for child in exits:
            ours, theirs = site, owners.get(child, site)
            while ours != theirs:  # Up to the nearest common owner; owners have lower numbers.
                ours, theirs = min(ours, theirs), owners[max(ours, theirs)]
            owners[child] = ours
    owned = [int(not draft.is_leaf(site)) for site in range(draft.n_sites)]
    for site in reversed(range(1, len(draft.exits))):
        owned[owners[site]] += owned[site]
    return owned
