"""From samples to a TnT graph. For a given size it grows past it, prunes, and repeats."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.learners.leaves import with_class_frequencies
from treepolicy.learners.samples import Samples, check_start, size_limits
from treepolicy.learners.settings import TnTSettings
from treepolicy.learners.tnt.kernels import TOLERANCE
from treepolicy.learners.tnt.micro_trees import TrainingSet
from treepolicy.learners.tnt.tree_in_tree import MAX_DEPTH, RefitPass, TreeInTree, single_leaf
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited, with_unit_leads

DEFAULTS = TnTSettings()
PAPER_SPLIT_COST, PAPER_ROUNDS, PAPER_SWEEPS = 1e-3, 2, 5
TUNING_SWEEPS = 3
MIN_SAMPLED_ROWS = 20_000

ROUNDS, SWEEPS = 3, 2
LOW_FIRST_PRICE = 0.05
# The price is steered towards graphs this much larger than `max_splits`.
OVERSHOOT = 1.1
MAX_PRICE_RISE = 2.0
# Below this share of the loss over `max_splits`, no split is left that is worth adding.
LOWEST_PRICE = 1e-3

# One leaf seldom stands in well for more splits than this, and fitting it takes time.
MAX_COLLAPSED = 7


def fit_tnt(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: TnTSettings = DEFAULTS,
) -> Graph:
    """Grow a decision graph within both limits, from `start` if given, and fine-tune it.

    With `max_splits` and no `split_cost`, the price of a split is lowered until the graph has
    that size. `seed` matters only where there are so many rows that a sample of them guides growth.
    """
    limit, depth = size_limits(max_splits, depth, None, default_depth=MAX_DEPTH)
    # Boosting drives weights so near to zero that their squares would underflow.
    samples = samples.counted(least_share=1e-100)
    data = TrainingSet(samples, settings, min(depth, MAX_DEPTH))
    if start is None:
        graph = single_leaf(data)
    else:
        check_start(start, samples, data.max_depth)
        graph = data.cleaned(with_unit_leads(start))

    if max_splits is not None and settings.split_cost is None:
        price = 0.0
        enough_rows = max(settings.rows_per_split * limit, MIN_SAMPLED_ROWS)
        is_sampled = len(samples.x) > 1.5 * enough_rows
        if is_sampled:
            smaller = TrainingSet(_sampled(samples, enough_rows, seed), settings, data.max_depth)
            graph = grow_to_size(graph, smaller, limit, settings)
        # Splits left over may yet serve rare rows that the sample missed.
        if not is_sampled or graph.n_splits < 0.9 * limit:
            graph = grow_to_size(graph, data, limit, settings)
    else:
        price = PAPER_SPLIT_COST if settings.split_cost is None else settings.split_cost
        for _ in range(settings.rounds or PAPER_ROUNDS):
            graph = RefitPass(graph, data, price, grows=True).run(settings.sweeps or PAPER_SWEEPS)
            graph = drop_unvisited(graph, samples.x)
        if graph.n_splits > limit:
            graph = prune(data.cleaned(graph), data, limit)
    if settings.fine_tune:
        graph = data.cleaned(RefitPass(graph, data, price, grows=False).run(TUNING_SWEEPS))
    return with_class_frequencies(graph, samples)


def _sampled(samples: Samples, n_rows: int, seed: int) -> Samples:
    """Up to about `n_rows` rows, the heavy ones more likely, reweighted to stand for all."""
    chances = np.minimum(n_rows * samples.weights / samples.weights.sum(), 1.0)
    kept = np.random.default_rng(seed).random(len(chances)) < chances
    weights = samples.weights[kept] / chances[kept]
    return Samples(samples.x[kept], samples.targets[kept], weights, samples.is_regression)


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
    best_loss = _loss(best, data)
    rounds, sweeps = settings.rounds or ROUNDS, settings.sweeps or SWEEPS
    price = settings.first_price * data.criterion.fit(data.rows)[1] / max_splits
    # A high price would tear down a good start, or use up a limited depth on a few splits.
    if graph.n_splits or data.max_depth < min(max_splits, MAX_DEPTH):
        price = min(price, LOW_FIRST_PRICE * best_loss / max_splits)
    while rounds and best_loss > TOLERANCE:
        graph = data.cleaned(RefitPass(graph, data, price, grows=True).run(sweeps))
        fullness = graph.n_splits / (OVERSHOOT * max_splits)
        price *= min(max(fullness, settings.price_step), MAX_PRICE_RISE)
        if graph.n_splits >= max_splits:
            graph = prune(graph, data, max_splits)
            graph = data.cleaned(RefitPass(graph, data, 0.0, grows=False).run(1))
            rounds -= 1
        if (loss := _loss(graph, data)) < best_loss - TOLERANCE:
            best, best_loss = graph, loss
        if price < LOWEST_PRICE * best_loss / max_splits:
            break
    return best


def _loss(graph: Graph, data: TrainingSet) -> float:
    return float(TreeInTree(graph, data).losses(0, data.rows).sum())


def prune(graph: Graph, data: TrainingSet, max_splits: int) -> Graph:
    """Remove the splits that cost the least loss, until `max_splits` are left."""
    while (excess := graph.n_splits - max_splits) > 0:
        tnt = TreeInTree(graph, data)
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
            leaf = tnt.add(data.grow(data.criterion, rows, price=0.0, depth=0))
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
