"""From samples to a TnT graph."""

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph import ClassLeaves, Graph, LinearLeaves
from treepolicy.graph.editing import drop_unvisited, with_unit_leads
from treepolicy.learners.limits import size_limits
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.budget import grow_to_budget, trim
from treepolicy.learners.tnt.settings import DEFAULTS, TnTSettings
from treepolicy.learners.tnt.sweeps import Round
from treepolicy.learners.tnt.workshop import MAX_DEPTH, Workshop

PAPER_SPLIT_COST, PAPER_ROUNDS, PAPER_SWEEPS = 1e-3, 2, 5
BUDGET_ROUNDS, BUDGET_SWEEPS = 3, 1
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

    With `max_splits` and no `split_cost`, the price of a split is lowered until the budget is
    spent. `seed` matters only where there are so many rows that a sample of them guides growth.
    """
    budget, depth = size_limits(max_splits, depth, None, default_depth=MAX_DEPTH)
    samples = _rows_that_count(samples)
    workshop = Workshop(samples, settings, min(depth, MAX_DEPTH))
    if start is None:
        graph = workshop.single_leaf()
    else:
        _check_start(start, samples, workshop.max_depth)
        graph = workshop.tidy(with_unit_leads(start))

    if max_splits is not None and settings.split_cost is None:
        price = 0.0
        rounds, sweeps = settings.rounds or BUDGET_ROUNDS, settings.sweeps or BUDGET_SWEEPS
        enough_rows = max(settings.rows_per_split * budget, MIN_SAMPLED_ROWS)
        is_sampled = len(samples.x) > 1.5 * enough_rows
        if is_sampled:
            smaller = Workshop(_sampled(samples, enough_rows, seed), settings, workshop.max_depth)
            graph = grow_to_budget(graph, smaller, budget, rounds=rounds, sweeps=sweeps)
        # A budget left over may yet serve rare rows that the sample missed.
        if not is_sampled or graph.n_splits < 0.9 * budget:
            graph = grow_to_budget(graph, workshop, budget, rounds=rounds, sweeps=sweeps)
    else:
        price = PAPER_SPLIT_COST if settings.split_cost is None else settings.split_cost
        for _ in range(settings.rounds or PAPER_ROUNDS):
            graph = Round(graph, workshop, price, grows=True).run(settings.sweeps or PAPER_SWEEPS)
            graph = drop_unvisited(graph, samples.x)
        if graph.n_splits > budget:
            graph = trim(workshop.tidy(graph), workshop, budget)
    if settings.fine_tune:
        graph = workshop.tidy(Round(graph, workshop, price, grows=False).run(TUNING_SWEEPS))
    return _with_distributions(graph, samples)


def _rows_that_count(samples: Samples) -> Samples:
    x, targets, weights = samples.x, samples.targets, samples.weights
    if not all(np.isfinite(array).all() for array in (x, targets, weights)):
        raise InputError("The samples hold NaN or infinity. Remove or fill in those rows.")
    if (weights < 0).any() or not weights.any():
        raise InputError("Sample weights must not be negative, nor all zero.")
    # Boosting drives weights so near to zero that their squares would underflow.
    kept = weights > 1e-100 * weights.max()
    return Samples(x[kept], targets[kept], weights[kept], samples.is_regression)


def _sampled(samples: Samples, n_rows: int, seed: int) -> Samples:
    """Up to about `n_rows` rows, the heavy ones more likely, reweighted to stand for all."""
    chances = np.minimum(n_rows * samples.weights / samples.weights.sum(), 1.0)
    kept = np.random.default_rng(seed).random(len(chances)) < chances
    weights = samples.weights[kept] / chances[kept]
    return Samples(samples.x[kept], samples.targets[kept], weights, samples.is_regression)


def _check_start(start: Graph, samples: Samples, max_depth: int) -> None:
    leaves, n_targets = start.leaves, samples.targets.shape[1]
    if isinstance(leaves, LinearLeaves):
        suits = samples.is_regression and leaves.biases.shape[1] == n_targets
    else:
        suits = not samples.is_regression and leaves.classes.max() < n_targets
    if not suits or start.n_columns != samples.x.shape[1]:
        raise InputError(
            "The graph to start from reads other columns or has other outputs than these samples. "
            "Give it the same kind of data, or start afresh."
        )
    if start.depth > max_depth:
        raise InputError(
            f"The graph to start from has depth {start.depth}, more than the limit of "
            f"{max_depth}. Raise depth, simplify the graph, or start afresh."
        )


def _with_distributions(graph: Graph, samples: Samples) -> Graph:
    """Give each class leaf the mean target of its rows, and the likeliest class."""
    if isinstance(graph.leaves, LinearLeaves):
        return graph
    reached = graph.route(samples.x)
    mass = np.column_stack(
        [np.bincount(reached, samples.weights * shares) for shares in samples.targets.T]
    )
    # Rounded, so that classes which tie do so whatever the order of the rows.
    distributions = (mass / mass.sum(axis=1, keepdims=True)).round(12)
    return graph.replace(leaves=ClassLeaves(distributions.argmax(axis=1), distributions))
