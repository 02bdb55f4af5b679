"""The losses that train a DTSemNet, in the order in which they are used."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from treepolicy.learners.dtsemnet.network import MASKED, ClassificationNet, DTSemNet, RegressionNet
from treepolicy.learners.dtsemnet.settings import DTSemNetSettings


@dataclass(frozen=True)
class Phase:
    """`row_losses(x, targets)` is minimised for `share` of the epochs."""

    row_losses: Callable[[Tensor, Tensor], Tensor]
    share: float = 1.0
    trains_splits: bool = True


def training_phases(net: DTSemNet, settings: DTSemNetSettings) -> list[Phase]:
    if isinstance(net, ClassificationNet):
        return [Phase(lambda x, targets: _class_loss(net(x), targets, settings.robustness))]
    if settings.routing == "straight_through":
        return [Phase(lambda x, targets: _squared_error(net(x), targets))]

    def mixed(x: Tensor, targets: Tensor) -> Tensor:
        shares = net.top_k_shares(x, settings.top_k, settings.temperature)
        return _squared_error(net.mix(x, shares), targets)

    return [
        Phase(mixed, share=0.6),
        Phase(lambda x, targets: _error_of_best(net, 2, x, targets), 0.2, trains_splits=False),
        Phase(lambda x, targets: _error_of_best(net, 1, x, targets), 0.2, trains_splits=False),
    ]


@torch.no_grad()
def hard_losses(net: DTSemNet, x: Tensor, targets: Tensor) -> Tensor:
    """What the tree itself loses on each row: the chance of a wrong class, or a squared error."""
    if isinstance(net, ClassificationNet):
        return 1 - targets.gather(1, net.predict(x)[:, None]).squeeze(1)
    return _squared_error(net(x), targets)


def _class_loss(logits: Tensor, targets: Tensor, q: float) -> Tensor:
    """The generalised cross-entropy, which spends less on rows that a small tree cannot win."""
    log_p = logits.log_softmax(dim=1)
    gains = (q * log_p).expm1() / q if q else log_p
    # A class without a leaf, as a warm start can have, is beyond the splits' help.
    return -(targets * (logits > MASKED) * gains).sum(dim=1)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(dim=-1)


def _error_of_best(net: RegressionNet, k: int, x: Tensor, targets: Tensor) -> Tensor:
    """Each of a row's `k` best leaves is asked for the whole answer by itself."""
    with torch.no_grad():
        best = net.router.top_k(x, k)[1]
    return _squared_error(net.leaf_outputs(x), targets[:, None]).gather(1, best).mean(dim=1)
