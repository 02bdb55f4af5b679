"""Tree in Tree graphs as scikit-learn estimators."""

import numpy as np

from treepolicy.estimators.base import GraphClassifier, GraphEstimator, GraphRegressor
from treepolicy.graph import Graph
from treepolicy.learners import tnt
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.settings import DEFAULTS, TnTSettings


class _TnT(GraphEstimator):
    _method = "tnt"

    def __init__(
        self,
        *,
        max_splits: int | None = None,
        depth: int | None = None,
        split_cost: float | None = None,
        rounds: int | None = None,
        sweeps: int | None = None,
        first_price: float = DEFAULTS.first_price,
        price_step: float = DEFAULTS.price_step,
        fine_tune: bool = True,
        oblique: bool = False,
        rows_per_split: int = DEFAULTS.rows_per_split,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.max_splits = max_splits
        self.depth = depth
        self.split_cost = split_cost
        self.rounds = rounds
        self.sweeps = sweeps
        self.first_price = first_price
        self.price_step = price_step
        self.fine_tune = fine_tune
        self.oblique = oblique
        self.rows_per_split = rows_per_split
        self.random_state = random_state

    def _learn(self, samples: Samples, seed: int) -> Graph:
        settings = self._settings(TnTSettings)
        return tnt.fit_tnt(
            samples, max_splits=self.max_splits, depth=self.depth, seed=seed, settings=settings
        )


class TnTClassifier(_TnT, GraphClassifier):
    """A decision graph whose nodes may have several parents, grown by Tree in Tree.

    `max_splits` is a budget that it spends and never exceeds, and `depth` limits the longest
    path. Without `max_splits`, `split_cost` sets the size: a split must lower the error rate by
    that much, 0.001 by default. docs/tnt.md describes the other parameters.
    """


class TnTRegressor(_TnT, GraphRegressor):
    """A decision graph for one or more outputs, with constant or `linear_leaves`.

    The other parameters are those of `TnTClassifier`. The loss is the unexplained share of the
    variance.
    """

    def __init__(
        self,
        *,
        max_splits: int | None = None,
        depth: int | None = None,
        split_cost: float | None = None,
        rounds: int | None = None,
        sweeps: int | None = None,
        first_price: float = DEFAULTS.first_price,
        price_step: float = DEFAULTS.price_step,
        fine_tune: bool = True,
        oblique: bool = False,
        linear_leaves: bool = False,
        leaf_ridge: float = DEFAULTS.leaf_ridge,
        rows_per_split: int = DEFAULTS.rows_per_split,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            max_splits=max_splits,
            depth=depth,
            split_cost=split_cost,
            rounds=rounds,
            sweeps=sweeps,
            first_price=first_price,
            price_step=price_step,
            fine_tune=fine_tune,
            oblique=oblique,
            rows_per_split=rows_per_split,
            random_state=random_state,
        )
        self.linear_leaves = linear_leaves
        self.leaf_ridge = leaf_ridge
