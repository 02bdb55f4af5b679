"""Tree in Tree graphs as scikit-learn estimators."""

from dataclasses import dataclass

from treepolicy.estimators.base import GraphClassifier, GraphEstimator, GraphRegressor
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.settings import DEFAULTS, TnTSettings
from treepolicy.policy import Graph


@dataclass(kw_only=True, eq=False, repr=False)
class _TnT(GraphEstimator):
    _method = "tnt"

    split_cost: float | None = None
    rounds: int | None = None
    sweeps: int | None = None
    first_price: float = DEFAULTS.first_price
    price_step: float = DEFAULTS.price_step
    fine_tune: bool = True
    oblique: bool = False
    rows_per_split: int = DEFAULTS.rows_per_split

    def _learn(self, samples: Samples, seed: int) -> Graph:
        from treepolicy.learners.tnt.fitting import fit_tnt  # It imports numba.

        settings = self._settings(TnTSettings)
        return fit_tnt(
            samples, max_splits=self.max_splits, depth=self.depth, seed=seed, settings=settings
        )


class TnTClassifier(_TnT, GraphClassifier):
    """A decision graph whose nodes may have several parents, grown by Tree in Tree.

    It grows towards `max_splits` and never exceeds it, and `depth` limits the longest path.
    Without `max_splits`, `split_cost` sets the size: a split must lower the error rate by that
    much, 0.001 by default. docs/tnt.md describes the other parameters.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TnTRegressor(_TnT, GraphRegressor):
    """A decision graph for one or more outputs, with constant or `linear_leaves`.

    The other parameters are those of `TnTClassifier`. The loss is the unexplained share of the
    variance.
    """

    linear_leaves: bool = False
    leaf_ridge: float = DEFAULTS.leaf_ridge
