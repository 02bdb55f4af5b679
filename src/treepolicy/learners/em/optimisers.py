"""The three mini-batch forms of EM. Each turns `log μ` on a batch into a loss for Adam."""

from torch import Tensor, nn

from treepolicy.learners.descent import as_floats, as_tensor
from treepolicy.learners.em.batch import Batch
from treepolicy.learners.em.leaves import LeafFitter
from treepolicy.learners.em.modules import trainable
from treepolicy.learners.em.settings import EMSettings
from treepolicy.policy import Floats


class MovingAverage(nn.Module):
    """Closed-form leaves, from a moving average of their sufficient statistics."""

    def __init__(self, data: Batch, mass: Floats, fitter: LeafFitter, settings: EMSettings) -> None:
        super().__init__()
        self.fitter, self.rate, self.n_rows = fitter, settings.leaf_learning_rate, len(data)
        self.statistics = fitter.kind.statistics(data, mass)

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        kind = self.fitter.kind
        leaves = kind.maximise(self.statistics, batch.x.shape[1], self.fitter.ridge)
        joint = log_reach + as_tensor(leaves.log_likelihoods(batch))
        mass = _responsibilities(joint) * as_tensor(batch.weights)
        fresh = kind.statistics(batch, as_floats(mass)) * (self.n_rows / len(batch))
        self.statistics = self.statistics + self.rate * (fresh - self.statistics)
        return -(mass * log_reach).sum() / len(batch)


class LeafGradient(nn.Module):
    """An E-step, then one gradient step on the splits and the leaves together."""

    def __init__(self, data: Batch, mass: Floats, fitter: LeafFitter, settings: EMSettings) -> None:
        super().__init__()
        self.leaves = trainable(fitter.fit(data, mass))

    def forward(self, log_reach: Tensor, batch: Batch) -> Tensor:
        joint = log_reach + self.leaves(as_tensor(batch.x), as_tensor(batch.targets))
        return -self.row_scores(joint) @ as_tensor(batch.weights) / len(batch)

    def row_scores(self, joint: Tensor) -> Tensor:
        return (_responsibilities(joint) * joint).sum(dim=0)


class Likelihood(LeafGradient):
    """No E-step: gradient steps on the log-likelihood itself."""

    def row_scores(self, joint: Tensor) -> Tensor:
        return joint.logsumexp(dim=0)


OBJECTIVES: dict[str, type[MovingAverage] | type[LeafGradient]] = {
    "moving_average": MovingAverage,
    "leaf_gradient": LeafGradient,
    "likelihood": Likelihood,
}


def _responsibilities(joint: Tensor) -> Tensor:
    return joint.detach().softmax(dim=0)
