"""From samples to an EM tree."""

import numpy as np

from treepolicy.graph import Graph
from treepolicy.graph.editing import drop_unvisited, unfold
from treepolicy.learners.em.annealing import Annealer
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.growth import grow
from treepolicy.learners.em.leaves import Categorical, LeafFitter, LinearGaussian
from treepolicy.learners.em.routing import splits_of
from treepolicy.learners.em.settings import EMSettings
from treepolicy.learners.samples import Samples
from treepolicy.learners.standardising import check_start, standardise

DEFAULT_DEPTH = 3
MAX_SPLITS = 4_095


def fit_em(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: EMSettings = EMSettings(),  # noqa: B008
) -> Graph:
    """Grow an oblique tree within both limits, from `start` if given, and fine-tune it."""
    if max_splits is None and depth is None:
        max_splits, depth = (start.n_splits, None) if start else (None, DEFAULT_DEPTH)
    depth = MAX_SPLITS if depth is None else depth
    max_splits = min(2**depth - 1, MAX_SPLITS if max_splits is None else max_splits)
    standard, units = standardise(samples)
    fitter = LeafFitter(
        LinearGaussian if samples.is_regression else Categorical, settings.leaf_ridge
    )
    annealer = Annealer(Batch.of(standard), fitter, settings, np.random.default_rng(seed))
    children, splits = np.zeros((0, 2), np.int64), np.zeros((0, standard.x.shape[1] + 1))
    if start is not None:
        check_start(start, samples)
        tree = drop_unvisited(units.to_standard(unfold(start, max_splits=max_splits)), standard.x)
        children, splits = tree.children, splits_of(tree)
    while True:
        budget = min(2 * len(splits) + 1, max_splits)
        reached = annealer.reached(children, splits)
        children, grown = grow(
            children, list(splits), reached, annealer.propose, max_splits=budget, max_depth=depth
        )
        is_last = len(grown) in (len(splits), max_splits)
        if grown:
            splits = np.array(grown)
            tuned = annealer.anneal(children, splits, settings.iterations // (1 if is_last else 2))
            splits = min(tuned, splits, key=lambda s: annealer.hard_loss(children, s))
        if is_last:
            break
    leaves, _ = fitter.fit_hard(annealer.batch, annealer.reached(children, splits), len(splits) + 1)
    graph = Graph(splits[:, :-1], -splits[:, -1], children, leaves.to_leaves())
    return units.to_raw(drop_unvisited(graph, standard.x))
