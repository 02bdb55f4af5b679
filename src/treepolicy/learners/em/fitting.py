"""From samples to an EM tree. torch is imported only for the mini-batch optimisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.learners.em.annealing import Annealer
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.fitted import EMTree
from treepolicy.learners.em.growth import LONE_LEAF
from treepolicy.learners.em.leaves import LeafFitter
from treepolicy.learners.em.settings import DEFAULTS, EMSettings
from treepolicy.learners.limits import size_limits, starting_tree
from treepolicy.learners.samples import Samples
from treepolicy.learners.standardising import standardise
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited

if TYPE_CHECKING:
    from torch import nn

DEFAULT_DEPTH = 4


def fit_em(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: EMSettings = DEFAULTS,
) -> Graph:
    """An oblique tree within both limits, grown from `start` if given, in the samples' units."""
    return fit_em_tree(
        samples, max_splits=max_splits, depth=depth, seed=seed, start=start, settings=settings
    ).graph


def fit_em_tree(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: EMSettings = DEFAULTS,
    make_split: Callable[[int], nn.Module] | None = None,
) -> EMTree:
    """As `fit_em`, but keeps the soft tree too.

    `make_split(n_columns)` makes a module that gives one value for each standardised row.
    """
    max_splits, depth = size_limits(max_splits, depth, start, default_depth=DEFAULT_DEPTH)
    if make_split is not None:
        settings = _settings_for_modules(settings, start)
    standard, units = standardise(samples, shared_scale=settings.shared_scale)
    batch, fitter = Batch.of(standard), LeafFitter.of(standard, settings.leaf_ridge)
    children, splits = LONE_LEAF, np.zeros((0, batch.x.shape[1]))
    if start is not None:
        tree = units.to_standard(starting_tree(start, samples, max_splits, depth))
        tree = drop_unvisited(tree, standard.x)  # Frees dead splits to grow elsewhere.
        children, splits = tree.children, np.column_stack([tree.weights, -tree.thresholds])

    annealer = Annealer(batch, fitter, settings, np.random.default_rng(seed))
    if settings.optimiser in (None, "newton"):
        children, splits = annealer.train(children, splits, max_splits=max_splits, max_depth=depth)
    else:
        from treepolicy.learners.em import minibatch, modules

        trainer = minibatch.Trainer(batch, fitter, settings, make_split or modules.linear_split)
        net = trainer.train(children, splits, max_splits=max_splits, max_depth=depth, seed=seed)
        if make_split is not None:
            return net.to_tree(batch, fitter, units)
        children, splits = net.topology, net.linear_splits(batch.x.shape[1])

    leaves, _ = fitter.fit_hard(batch, annealer.reached(children, splits), len(splits) + 1)
    graph = Graph(splits[:, :-1], -splits[:, -1], children, leaves.to_leaves())
    return EMTree.of_linear(drop_unvisited(graph, standard.x), units)


def _settings_for_modules(settings: EMSettings, start: Graph | None) -> EMSettings:
    if settings.optimiser == "newton":
        raise InputError(
            "Newton steps train linear splits only. For splits that are torch modules, choose the "
            "optimiser 'moving_average', 'leaf_gradient' or 'likelihood'."
        )
    if start is not None:
        raise UnsupportedError(
            "A warm start needs linear splits. With splits that are torch modules, start afresh."
        )
    return settings.model_copy(update={"optimiser": settings.optimiser or "moving_average"})
