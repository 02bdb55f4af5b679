"""From samples to an EM tree. torch is imported only for the mini-batch optimisers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.learners.em.newton import Annealer, reached_by
from treepolicy.learners.em.structure import Batch, log_reach
from treepolicy.learners.samples import Samples, Units, size_limits, standardise, starting_tree
from treepolicy.learners.settings import EMSettings
from treepolicy.policy import Floats, Graph
from treepolicy.policy.editing import drop_unvisited, with_scaled_outputs

DEFAULTS = EMSettings()
DEFAULT_DEPTH = 4


@dataclass(frozen=True)
class EMTree:
    """`graph` reads `encode(x)`, and `steepness[i]` turns its split's margin into log-odds.

    With linear splits that is `x` itself. With torch modules it is the standardised row and then
    each module's value, and each split of the graph reads one of those values.
    """

    graph: Graph
    steepness: Floats
    encode: Callable[[Floats], Floats] = np.asarray

    def mixture(self, x: Floats) -> Floats:
        """For encoded rows, all leaves' class probabilities or outputs, weighted by `μ`."""
        graph = self.graph
        log_odds = self.steepness[:, None] * (graph.weights @ x.T - graph.thresholds[:, None])
        shares: Floats = np.exp(log_reach(graph.children, log_odds))
        if graph.leaves.distributions is not None:
            return shares.T @ graph.leaves.distributions
        each = zip(shares, graph.leaf_weights, graph.leaf_biases, strict=True)
        return np.asarray(sum(share[:, None] * (x @ w.T + bias) for share, w, bias in each))


def fit_em(samples: Samples, **options: Any) -> Graph:
    """The hard tree of `fit_em_tree`."""
    return fit_em_tree(samples, **options).graph


def fit_em_tree(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: EMSettings = DEFAULTS,
    make_split: Callable[[int], Any] | None = None,
) -> EMTree:
    """An oblique tree within both limits, grown from `start` if given, in the samples' units.

    `make_split(n_columns)` makes a torch module that gives one value for each standardised row.
    """
    limits = size_limits(max_splits, depth, start, default_depth=DEFAULT_DEPTH)
    if make_split is not None:
        _check_for_modules(settings, start)
    standard, units = standardise(samples, shared_scale=settings.shared_scale)
    x, ridge = standard.x, settings.leaf_ridge if samples.is_regression else None
    batch = Batch(np.column_stack([x, np.ones(len(x))]), standard.targets, standard.weights, ridge)
    children, splits = np.zeros((0, 2), np.int64), batch.x[:0]
    if start is not None:
        tree = starting_tree(start, samples, units, *limits)
        tree = drop_unvisited(tree, x)  # Frees dead splits to grow elsewhere.
        children, splits = tree.children, np.column_stack([tree.weights, -tree.thresholds])

    if make_split is None and settings.optimiser in (None, "newton"):
        annealer = Annealer(batch, settings, np.random.default_rng(seed))
        children, splits = annealer.train(children, splits, *limits)
    else:
        from treepolicy.learners.em.minibatch import Trainer

        net = Trainer(batch, settings, make_split, seed).train(children, splits, *limits)
        if make_split is not None:
            return _tree_of_modules(net, batch, units)
        children, splits = net.topology, net.linear_splits(batch.x.shape[1])

    leaves = batch.hard_leaves(reached_by(children, splits, batch), len(splits) + 1).to_leaves()
    tree = drop_unvisited(Graph(splits[:, :-1] * units.varies, -splits[:, -1], children, leaves), x)
    raw = units.to_raw(tree)
    lengths = np.linalg.norm([tree.weights, raw.weights * units.x_scale], axis=2)
    return EMTree(raw, lengths[0] / lengths[1])


def _check_for_modules(settings: EMSettings, start: Graph | None) -> None:
    if settings.optimiser == "newton":
        raise InputError(
            "Newton steps train linear splits only. For splits that are torch modules, choose the "
            "optimiser 'moving_average', 'leaf_gradient' or 'likelihood'."
        )
    if start is not None:
        raise UnsupportedError(
            "A warm start needs linear splits. With splits that are torch modules, start afresh."
        )


def _tree_of_modules(net: Any, batch: Batch, units: Units) -> EMTree:
    x, n_splits = batch.x[:, :-1], len(net.splits)
    leaves = batch.hard_leaves(net.reached(batch), n_splits + 1).to_leaves()
    padded = np.pad(leaves.dense_weights(x.shape[1]), ((0, 0), (0, 0), (0, n_splits)))
    leaves = leaves.with_coefficients(padded, leaves.biases)
    picks_its_value = np.eye(n_splits, x.shape[1] + n_splits, k=x.shape[1])
    graph = Graph(picks_its_value, np.zeros(n_splits), net.topology, leaves)
    graph = drop_unvisited(graph, np.hstack([x, net.values(x).T]))
    graph = with_scaled_outputs(graph, units.target_scale, units.target_mean)
    return EMTree(graph, np.full(graph.n_splits, net.steepness), partial(_encoded, net, units))


def _encoded(net: Any, units: Units, x: Floats) -> Floats:
    standard = units.columns(x)
    return np.hstack([standard, net.values(standard).T])
