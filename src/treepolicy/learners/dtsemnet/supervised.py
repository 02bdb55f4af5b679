"""A DTSemNet that learns from samples by gradient descent."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treepolicy.learners.descent import as_tensor, epoch_batches, seeded, set_linear, take_step
from treepolicy.learners.dtsemnet import network
from treepolicy.learners.dtsemnet.network import ClassificationNet, RegressionNet, Router
from treepolicy.learners.em.fitting import fit_em
from treepolicy.learners.leaves import with_class_frequencies
from treepolicy.learners.samples import Samples, size_limits, standardise, starting_tree
from treepolicy.learners.settings import MAX_TREE_SPLITS, DTSemNetSettings
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited, steepened

DEFAULTS = DTSemNetSettings()
DEFAULT_DEPTH = 4
# A graph does not say how sure its splits are. Long ones survive the first, large steps.
WARM_SPLIT_LENGTH = 8.0
ROWS_AT_ONCE = 4_096

Net = ClassificationNet | RegressionNet


def fit_dtsemnet(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: DTSemNetSettings = DEFAULTS,
) -> Graph:
    """The balanced oblique tree within both limits, or `start` retrained, in the samples' units.

    Of all the epochs and restarts, the tree with the lowest hard loss on `samples` is kept.
    """
    n_classes = 1 if samples.is_regression else samples.targets.shape[1]
    default_depth = max(DEFAULT_DEPTH, (n_classes - 1).bit_length())
    max_splits, depth = size_limits(max_splits, depth, start, default_depth=default_depth)
    if max_splits == 0:  # One leaf has a closed form, and no network.
        return fit_em(samples, max_splits=0)
    standard, units = standardise(samples)
    if start is not None:
        start = starting_tree(start, samples, units, max_splits, depth)
    data = as_tensor(standard.x), as_tensor(standard.targets), as_tensor(standard.weights)

    best, lowest = None, math.inf
    with seeded(seed):
        for _ in range(settings.restarts):
            net = _warm_net(start, standard) if start else _new_net(max_splits, standard, settings)
            epochs = _train(net, *data, settings)
            # The hard loss knows no penalty and would undo it, so with one the last epoch counts.
            for _ in list(epochs)[-1:] if settings.l1 else epochs:
                if (loss := _hard_loss(net, *data)) <= lowest:
                    best, lowest = copy.deepcopy(net), loss
    assert best is not None
    graph = drop_unvisited(best.to_graph(), standard.x)
    return units.to_raw(with_class_frequencies(graph, standard))


def _new_net(n_splits: int, samples: Samples, settings: DTSemNetSettings) -> Net:
    (_, n_columns), n_targets = samples.x.shape, samples.targets.shape[1]
    router = Router(n_columns, network.balanced_topology(n_splits), settings.hidden)
    if samples.is_regression:
        net = RegressionNet(router, n_targets)
        # Every leaf starts as the one linear fit, so that a leaf with few rows stays sensible.
        weighted = samples.x.T * samples.weights
        fit = np.linalg.solve(weighted @ samples.x + np.eye(n_columns), weighted @ samples.targets)
        slopes = np.repeat(fit.T.astype(np.float64), router.n_leaves, axis=0)
        set_linear(net.maps, slopes, np.zeros(len(slopes)))
        return net
    classifier = ClassificationNet(router, n_targets)
    commonest_first = np.argsort(-samples.weights @ samples.targets, kind="stable")
    classifier.leaf_classes = torch.from_numpy(commonest_first)[classifier.leaf_classes]
    return classifier


def _warm_net(start: Graph, samples: Samples) -> Net:
    tree = network.as_tree(steepened(start, WARM_SPLIT_LENGTH), MAX_TREE_SPLITS)
    shape = Router(tree.n_columns, tree.children), samples.targets.shape[1]
    classes = tree.leaf_biases[:, 0]
    net = RegressionNet(*shape) if samples.is_regression else ClassificationNet(*shape, classes)
    net.set_graph(tree)
    return net


def _train(
    net: Net, x: Tensor, targets: Tensor, weights: Tensor, settings: DTSemNetSettings
) -> Iterator[None]:
    """Adam at a rate that falls along a cosine. Yields at the start and after each epoch."""
    yield
    first_rate = settings.learning_rate or _usual_rate(net, settings)
    for phase in training_phases(net, settings):
        net.router.requires_grad_(phase.trains_splits)
        trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
        matrices = [parameter for parameter in trained if parameter.ndim == 2]
        adam = torch.optim.Adam(trained, fused=True)
        epochs = math.ceil(phase.share * settings.epochs)
        for epoch in range(epochs):
            batches = epoch_batches(len(x), settings.batch_size)
            for step, rows in enumerate(batches):
                done = (epoch + step / len(batches)) / epochs
                adam.param_groups[0]["lr"] = first_rate * math.cos(done * math.pi / 2) ** 2
                seen = x[rows]
                if settings.noise:
                    seen += settings.noise * torch.randn_like(seen)
                loss = phase.row_losses(seen, targets[rows]) @ weights[rows] / len(rows)
                if settings.l1:
                    loss = loss + settings.l1 * sum(matrix.abs().sum() for matrix in matrices)
                take_step(adam, loss)
            yield


def _usual_rate(net: Net, settings: DTSemNetSettings) -> float:
    """Class scores gain confidence only by large weights, which a product of layers has sooner."""
    if isinstance(net, RegressionNet):
        return 0.01
    return 0.5 / math.sqrt(math.prod(settings.hidden))


@torch.no_grad()
def _hard_loss(net: Net, x: Tensor, targets: Tensor, weights: Tensor) -> float:
    """What the tree itself loses: the chance of a wrong class, or the squared error."""
    total = 0.0
    for rows in torch.arange(len(x)).split(ROWS_AT_ONCE):
        if isinstance(net, ClassificationNet):
            losses = 1 - targets[rows, net.predict(x[rows])]
        else:
            losses = _squared_error(net(x[rows]), targets[rows])
        total += float(losses @ weights[rows])
    return total


class Phase(NamedTuple):
    """`row_losses(x, targets)` is minimised for `share` of the epochs."""

    row_losses: Callable[[Tensor, Tensor], Tensor]
    share: float = 1.0
    trains_splits: bool = True


def training_phases(net: Net, settings: DTSemNetSettings) -> list[Phase]:
    if isinstance(net, ClassificationNet):
        return [Phase(lambda x, targets: _class_loss(net(x), targets, settings.robustness))]
    if settings.routing == "straight_through":
        return [Phase(lambda x, targets: _squared_error(net(x), targets))]

    def mixed(x: Tensor, targets: Tensor) -> Tensor:
        shares = net.top_k_shares(x, settings.top_k, settings.temperature)
        return _squared_error(net.mix(x, shares), targets)

    return [
        Phase(mixed, share=0.6),
        Phase(partial(_error_of_best, net, 2), 0.2, trains_splits=False),
        Phase(partial(_error_of_best, net, 1), 0.2, trains_splits=False),
    ]


def _class_loss(logits: Tensor, targets: Tensor, q: float) -> Tensor:
    """The generalised cross-entropy, which spends less on rows that a small tree cannot win."""
    log_p = logits.log_softmax(dim=1)
    gains = (q * log_p).expm1() / q if q else log_p
    # A class without a leaf, as a warm start can have, is beyond the splits' help.
    return -(targets * (logits > network.MASKED) * gains).sum(dim=1)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(dim=-1)


def _error_of_best(net: RegressionNet, k: int, x: Tensor, targets: Tensor) -> Tensor:
    """Each of a row's `k` best leaves is asked for the whole answer by itself."""
    with torch.no_grad():
        best = net.router.top_k(x, k)[1]
    return _squared_error(net.leaf_outputs(x).mT, targets[:, None]).gather(1, best).mean(dim=1)
