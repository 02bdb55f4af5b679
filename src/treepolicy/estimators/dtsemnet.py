"""DTSemNet as scikit-learn estimators. torch is imported by the first `fit`."""

from collections.abc import Sequence

import numpy as np

from treepolicy.estimators.base import GraphClassifier, GraphRegressor
from treepolicy.estimators.oblique import ObliqueEstimator
from treepolicy.graph import Graph
from treepolicy.learners.dtsemnet.settings import DEFAULTS, DTSemNetSettings, Routing
from treepolicy.learners.samples import Samples


class _DTSemNet(ObliqueEstimator):
    _method = "dtsemnet"
    depth: int | None
    max_splits: int | None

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


class DTSemNetClassifier(_DTSemNet, GraphClassifier):
    """A balanced oblique tree, trained by gradient descent on the generalised cross-entropy.

    `depth` and `max_splits` limit its size; with neither, the depth is 4, or more if the classes
    need more leaves. The other parameters are those of `DTSemNetSettings`.
    """

    def __init__(
        self,
        *,
        depth: int | None = None,
        max_splits: int | None = None,
        robustness: float = DEFAULTS.robustness,
        epochs: int = DEFAULTS.epochs,
        batch_size: int = DEFAULTS.batch_size,
        learning_rate: float | None = DEFAULTS.learning_rate,
        l1: float = DEFAULTS.l1,
        hidden: Sequence[int] = DEFAULTS.hidden,
        noise: float = DEFAULTS.noise,
        restarts: int = DEFAULTS.restarts,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.depth = depth
        self.max_splits = max_splits
        self.robustness = robustness
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.l1 = l1
        self.hidden = hidden
        self.noise = noise
        self.restarts = restarts
        self.warm_start = warm_start
        self.random_state = random_state


class DTSemNetRegressor(_DTSemNet, GraphRegressor):
    """A balanced oblique tree with an affine map in each leaf, for one or more outputs.

    `routing` says how gradients reach the splits: "straight_through", or "top_k", which mixes the
    `top_k` best leaves at `temperature`. The rest is as for `DTSemNetClassifier`.
    """

    def __init__(
        self,
        *,
        depth: int | None = None,
        max_splits: int | None = None,
        routing: Routing = DEFAULTS.routing,
        top_k: int = DEFAULTS.top_k,
        temperature: float = DEFAULTS.temperature,
        epochs: int = DEFAULTS.epochs,
        batch_size: int = DEFAULTS.batch_size,
        learning_rate: float | None = DEFAULTS.learning_rate,
        l1: float = DEFAULTS.l1,
        hidden: Sequence[int] = DEFAULTS.hidden,
        noise: float = DEFAULTS.noise,
        restarts: int = DEFAULTS.restarts,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.depth = depth
        self.max_splits = max_splits
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.l1 = l1
        self.hidden = hidden
        self.noise = noise
        self.restarts = restarts
        self.warm_start = warm_start
        self.random_state = random_state
        self.routing = routing
        self.top_k = top_k
        self.temperature = temperature
