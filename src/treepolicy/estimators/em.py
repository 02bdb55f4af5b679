"""The EM tree as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from treepolicy.estimators.base import GraphClassifier, GraphRegressor, WarmStartEstimator
from treepolicy.learners.em import EMSettings, fit_em_tree
from treepolicy.learners.em.settings import DEFAULTS, Optimiser
from treepolicy.learners.samples import Samples
from treepolicy.policy import Floats, Graph, Ints

if TYPE_CHECKING:
    from torch import nn

_OF_RULES = ("graph_", "feature_importances_")


@dataclass(kw_only=True, eq=False, repr=False)
class _EMTree(WarmStartEstimator):
    _method = "em"

    all_leaves: bool = False
    split: Callable[[int], nn.Module] | None = None
    optimiser: Optimiser | None = None
    leaf_ridge: float = DEFAULTS.leaf_ridge
    shared_scale: bool = DEFAULTS.shared_scale
    iterations: int = DEFAULTS.iterations
    polish_iterations: int = DEFAULTS.polish_iterations
    restarts: int = DEFAULTS.restarts
    first_steepness: float = DEFAULTS.first_steepness
    last_steepness: float = DEFAULTS.last_steepness
    split_ridge: float = DEFAULTS.split_ridge
    rows_per_leaf: int = DEFAULTS.rows_per_leaf
    greedy: bool = DEFAULTS.greedy
    epochs: int = DEFAULTS.epochs
    batch_size: int = DEFAULTS.batch_size
    learning_rate: float = DEFAULTS.learning_rate
    leaf_learning_rate: float = DEFAULTS.leaf_learning_rate
    steepness_step: float = DEFAULTS.steepness_step

    def apply(self, X: ArrayLike) -> Ints:
        """The leaf that each row reaches."""
        x = self._rows(X)
        return self.tree_.skeleton.route(self.tree_.columns(x))

    def decision_path(self, X: ArrayLike) -> Any:
        """A sparse (rows, nodes) indicator of the nodes that each row passes, splits first."""
        x = self._rows(X)
        return csr_array(self.tree_.paths(x), dtype=np.int64)

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        if self.split is None:
            return super()._fit(X, y, sample_weight)
        self._grow(self._prepare(X, y, sample_weight)[0], self._seed())
        for name in _OF_RULES:
            self.__dict__.pop(name, None)
        return self

    def _learn(self, samples: Samples, seed: int) -> Graph:
        self._grow(samples, seed)
        return self.tree_.graph

    def _grow(self, samples: Samples, seed: int) -> None:
        self.tree_ = fit_em_tree(
            samples,
            max_splits=self.max_splits,
            depth=self.depth,
            seed=seed,
            start=self._start(),
            settings=self._settings(EMSettings),
            make_split=self.split,
        )

    def _start(self) -> Graph | None:
        return self.tree_.skeleton if self.warm_start and hasattr(self, "tree_") else None

    def _mixture(self, X: ArrayLike) -> Floats:
        x = self._rows(X)
        return self.tree_.mixture(x, all_leaves=self.all_leaves)

    def __getattr__(self, name: str) -> Any:
        """Reached only for what is missing. Says why a fitted tree has no `graph_`."""
        if name in _OF_RULES and "tree_" in vars(self):
            self.tree_.check_has_rules()
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


class EMTreeClassifier(_EMTree, GraphClassifier):
    """An oblique tree with a class distribution in each leaf, trained by EM.

    `depth` and `max_splits` limit its size; with neither, the depth is 4. It predicts along one
    path, or with `all_leaves` from every leaf, weighted by the probability of reaching it.
    `split(n_columns)` may return a torch module to serve as a split; such a tree has no
    `graph_`. The other parameters are those of `EMSettings`; docs/em.md describes them.
    """

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[likeliest]
        return labels

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._mixture(X)


class EMTreeRegressor(_EMTree, GraphRegressor):
    """An oblique tree with an affine map in each leaf, trained by EM, for one or more outputs.

    The parameters are those of `EMTreeClassifier`.
    """

    def predict(self, X: ArrayLike) -> Floats:
        return self._shaped(self._mixture(X))
