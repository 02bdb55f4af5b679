"""From samples to a TnT graph."""

import numpy as np

from treepolicy.learners.leaves import with_class_frequencies
from treepolicy.learners.limits import check_start, size_limits
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.pruning import grow_to_size, prune
from treepolicy.learners.tnt.rounds import MAX_DEPTH, Round, TrainingSet
from treepolicy.learners.tnt.settings import DEFAULTS, TnTSettings
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited, with_unit_leads

PAPER_SPLIT_COST, PAPER_ROUNDS, PAPER_SWEEPS = 1e-3, 2, 5
TUNING_SWEEPS = 3
MIN_SAMPLED_ROWS = 20_000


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
        graph = data.single_leaf()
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
            graph = Round(graph, data, price, grows=True).run(settings.sweeps or PAPER_SWEEPS)
            graph = drop_unvisited(graph, samples.x)
        if graph.n_splits > limit:
            graph = prune(data.cleaned(graph), data, limit)
    if settings.fine_tune:
        graph = data.cleaned(Round(graph, data, price, grows=False).run(TUNING_SWEEPS))
    return with_class_frequencies(graph, samples)


def _sampled(samples: Samples, n_rows: int, seed: int) -> Samples:
    """Up to about `n_rows` rows, the heavy ones more likely, reweighted to stand for all."""
    chances = np.minimum(n_rows * samples.weights / samples.weights.sum(), 1.0)
    kept = np.random.default_rng(seed).random(len(chances)) < chances
    weights = samples.weights[kept] / chances[kept]
    return Samples(samples.x[kept], samples.targets[kept], weights, samples.is_regression)
