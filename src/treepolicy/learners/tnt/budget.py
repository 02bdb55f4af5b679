"""Spends a budget of splits: grow somewhat past it, trim the weakest links, and repeat."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.graph import Graph
from treepolicy.graph.editing import drop_unvisited
from treepolicy.learners.tnt.draft import Draft
from treepolicy.learners.tnt.kernels import TOLERANCE
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.learners.tnt.sweeps import Round
from treepolicy.learners.tnt.workshop import MAX_DEPTH, Workshop

ROUNDS, SWEEPS = 3, 2
LOW_FIRST_PRICE = 0.05
# The price is steered towards graphs this much larger than the budget.
OVERSHOOT = 1.1
MAX_PRICE_RISE = 2.0
# Below this share of the loss for each split of the budget, nothing is left worth buying.
LOWEST_PRICE = 1e-3

# One leaf seldom stands in well for more splits than this, and fitting it takes time.
MAX_COLLAPSED = 7


class _Shortcut(NamedTuple):
    """Sending the rows of `site` straight to `node` frees `freed` splits, and adds to the loss."""

    site: int
    node: int
    freed: int
    added_loss: float


def grow_to_budget(
    graph: Graph, workshop: Workshop, max_splits: int, settings: TnTSettings
) -> Graph:
    """The best graph within the budget. Only the rounds that reach the budget count."""
    best = trim(graph, workshop, max_splits)
    if max_splits == 0:
        return best
    best_loss = workshop.loss(best)
    rounds, sweeps = settings.rounds or ROUNDS, settings.sweeps or SWEEPS
    price = settings.first_price * workshop.problem.fit(workshop.rows)[1] / max_splits
    # A high price would tear down a good start, or use up a limited depth on a few splits.
    if graph.n_splits or workshop.max_depth < min(max_splits, MAX_DEPTH):
        price = min(price, LOW_FIRST_PRICE * best_loss / max_splits)
    while rounds and best_loss > TOLERANCE:
        graph = workshop.tidy(Round(graph, workshop, price, grows=True).run(sweeps))
        fullness = graph.n_splits / (OVERSHOOT * max_splits)
        price *= min(max(fullness, settings.price_step), MAX_PRICE_RISE)
        if graph.n_splits >= max_splits:
            graph = trim(graph, workshop, max_splits)
            graph = workshop.tidy(Round(graph, workshop, 0.0, grows=False).run(1))
            rounds -= 1
        if (loss := workshop.loss(graph)) < best_loss - TOLERANCE:
            best, best_loss = graph, loss
        if price < LOWEST_PRICE * best_loss / max_splits:
            break
    return best


def trim(graph: Graph, workshop: Workshop, max_splits: int) -> Graph:
    """Remove the splits that cost the least loss, until `max_splits` are left."""
    while (excess := graph.n_splits - max_splits) > 0:
        draft = workshop.draft(graph)
        # Splits freed beyond the excess are worth nothing.
        shortcuts = sorted(
            _shortcuts(draft, workshop), key=lambda s: s.added_loss / min(s.freed, excess)
        )
        # Each shortcut changes what the others cost, so go half the way and measure again.
        wanted = min(excess, max(excess // 2, max_splits // 16, 1))
        touched: set[int] = set()
        for site, node, freed, _ in shortcuts:
            if touched.isdisjoint(neighbours := {site, *draft.exits[site]}):
                touched |= neighbours
                draft.replace(site, node)
                wanted -= freed
                if wanted <= 0:
                    break
        graph = draft.to_graph()
    return drop_unvisited(graph, workshop.x)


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
        if owned[site] <= MAX_COLLAPSED:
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
