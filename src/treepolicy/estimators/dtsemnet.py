"""DTSemNet as scikit-learn estimators. torch is imported by the first `fit`."""

from collections.abc import Sequence
from dataclasses import dataclass

from treepolicy.estimators.base import GraphClassifier, GraphRegressor, WarmStartEstimator
from treepolicy.learners.dtsemnet.settings import DEFAULTS, DTSemNetSettings, Routing
from treepolicy.learners.samples import Samples
from treepolicy.policy import Graph


@dataclass(kw_only=True, eq=False, repr=False)
class _DTSemNet(WarmStartEstimator):
    _method = "dtsemnet"

    epochs: int = DEFAULTS.epochs
    batch_size: int = DEFAULTS.batch_size
    learning_rate: float | None = DEFAULTS.learning_rate
    l1: float = DEFAULTS.l1
    hidden: Sequence[int] = DEFAULTS.hidden
    noise: float = DEFAULTS.noise
    restarts: int = DEFAULTS.restarts

    def _learn(self, samples: Samples, seed: int) -> Graph:
        from treepolicy.learners.dtsemnet.supervised import fit_dtsemnet

        return fit_dtsemnet(
            samples,
            max_splits=self.max_splits,
            depth=self.depth,
            seed=seed,
            start=self._start(),
            settings=self._settings(DTSemNetSettings),
        )


@dataclass(kw_only=True, eq=False, repr=False)
class DTSemNetClassifier(_DTSemNet, GraphClassifier):
    """A balanced oblique tree, trained by gradient descent on the generalised cross-entropy.

    `depth` and `max_splits` limit its size; with neither, the depth is 4, or more if the classes
    need more leaves. The other parameters are those of `DTSemNetSettings`.
    """

    robustness: float = DEFAULTS.robustness


@dataclass(kw_only=True, eq=False, repr=False)
class DTSemNetRegressor(_DTSemNet, GraphRegressor):
    """A balanced oblique tree with an affine map in each leaf, for one or more outputs.

    `routing` says how gradients reach the splits: "straight_through", or "top_k", which mixes the
    `top_k` best leaves at `temperature`. The rest is as for `DTSemNetClassifier`.
    """

    routing: Routing = DEFAULTS.routing
    top_k: int = DEFAULTS.top_k
    temperature: float = DEFAULTS.temperature
