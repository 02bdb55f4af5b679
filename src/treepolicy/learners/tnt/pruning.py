"""A graph of a given size: grow somewhat past it, prune the weakest links, and repeat."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.learners.tnt.kernels import TOLERANCE
from treepolicy.learners.tnt.rounds import MAX_DEPTH, Round, TrainingSet
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.learners.tnt.tree_in_tree import TreeInTree
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited

ROUNDS, SWEEPS = 3, 2
LOW_FIRST_PRICE = 0.05
# The price is steered towards graphs this much larger than `max_splits`.
OVERSHOOT = 1.1
MAX_PRICE_RISE = 2.0
# Below this share of the loss over `max_splits`, no split is left that is worth adding.
LOWEST_PRICE = 1e-3

# One leaf seldom stands in well for more splits than this, and fitting it takes time.
MAX_COLLAPSED = 7


class _Bypass(NamedTuple):
    """Sending the rows of `site` straight to `node` frees `freed` splits, and adds to the loss."""

    site: int
    node: int
    freed: int
    added_loss: float


def grow_to_size(graph: Graph, data: TrainingSet, max_splits: int, settings: TnTSettings) -> Graph:
    """The best graph within `max_splits`. Only the rounds that reach that size count."""
    best = prune(graph, data, max_splits)
    if max_splits == 0:
        return best
    best_loss = data.loss(best)
    rounds, sweeps = settings.rounds or ROUNDS, settings.sweeps or SWEEPS
    price = settings.first_price * data.criterion.fit(data.rows)[1] / max_splits
    # A high price would tear down a good start, or use up a limited depth on a few splits.
    if graph.n_splits or data.max_depth < min(max_splits, MAX_DEPTH):
        price = min(price, LOW_FIRST_PRICE * best_loss / max_splits)
    while rounds and best_loss > TOLERANCE:
        graph = data.cleaned(Round(graph, data, price, grows=True).run(sweeps))
        fullness = graph.n_splits / (OVERSHOOT * max_splits)
        price *= min(max(fullness, settings.price_step), MAX_PRICE_RISE)
        if graph.n_splits >= max_splits:
            graph = prune(graph, data, max_splits)
            graph = data.cleaned(Round(graph, data, 0.0, grows=False).run(1))
            rounds -= 1
        if (loss := data.loss(graph)) < best_loss - TOLERANCE:
            best, best_loss = graph, loss
        if price < LOWEST_PRICE * best_loss / max_splits:
            break
    return best


def prune(graph: Graph, data: TrainingSet, max_splits: int) -> Graph:
    """Remove the splits that cost the least loss, until `max_splits` are left."""
    while (excess := graph.n_splits - max_splits) > 0:
        tnt = data.tree_in_tree(graph)
        # Splits freed beyond the excess are worth nothing.
        bypasses = sorted(_bypasses(tnt, data), key=lambda s: s.added_loss / min(s.freed, excess))
        # Each bypass changes what the others cost, so go half the way and measure again.
        wanted = min(excess, max(excess // 2, max_splits // 16, 1))
        touched: set[int] = set()
        for site, node, freed, _ in bypasses:
            if touched.isdisjoint(neighbours := {site, *tnt.exits[site]}):
                touched |= neighbours
                tnt.replace(site, node)
                wanted -= freed
                if wanted <= 0:
                    break
        graph = tnt.to_graph()
    return drop_unvisited(graph, data.x)


def _bypasses(tnt: TreeInTree, data: TrainingSet) -> Iterator[_Bypass]:
    """For each split: going to one child always, to the other, or to a new leaf."""
    dominated = _dominated_splits(tnt)
    n_parents = np.bincount(np.ravel(tnt.exits))
    for site, rows in tnt.flow():
        if tnt.is_leaf(site):
            return
        no, yes = exits = tnt.exits[site]
        on_no, on_yes = tnt.losses(no, rows), tnt.losses(yes, rows)
        loss = np.where(tnt.takes_yes(site, rows, exits), on_yes, on_no).sum()
        for kept, dropped, losses in ((no, yes, on_no), (yes, no, on_yes)):
            freed = 1 + (dominated[dropped] if n_parents[dropped] == 1 else 0)
            yield _Bypass(site, kept, freed, float(losses.sum() - loss))
        if dominated[site] <= MAX_COLLAPSED:
            leaf = tnt.add(data.builder.grow(data.criterion, rows, price=0.0, depth=0))
            yield _Bypass(site, leaf, dominated[site], float(tnt.losses(leaf, rows).sum() - loss))


def _dominated_splits(tnt: TreeInTree) -> list[int]:
    """For each site, the splits that can be reached through it alone, itself included."""
    dominators: dict[int, int] = {}
    for site, exits in enumerate(tnt.exits):
        for child in exits:
            ours, theirs = site, dominators.get(child, site)
            while ours != theirs:  # Up to the nearest common dominator, whose number is lower.
                ours, theirs = min(ours, theirs), dominators[max(ours, theirs)]
            dominators[child] = ours
    dominated = [int(not tnt.is_leaf(site)) for site in range(tnt.n_sites)]
    for site in reversed(range(1, len(tnt.exits))):
        dominated[dominators[site]] += dominated[site]
    return dominated
