"""What the EM tree and DTSemNet estimators share: warm starts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.estimators.base import GraphEstimator
from treepolicy.policy import Graph


@dataclass(kw_only=True, eq=False, repr=False)
class WarmStartEstimator(GraphEstimator):
    """With `warm_start`, `fit` continues from the tree of the last `fit`."""

    warm_start: bool = False

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """A refusal leaves the last fit as it was."""
        before = dict(vars(self))
        try:
            if self._start() is not None:
                self._check_same_task(X, y)
            return self._fit(X, y, sample_weight)
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        return super().fit(X, y, sample_weight)

    def _start(self) -> Graph | None:
        return self.graph_.graph if self.warm_start and hasattr(self, "graph_") else None

    def _check_same_task(self, X: ArrayLike, y: Any) -> None:
        self._rows(X)
        if hasattr(self, "classes_") and not np.array_equal(np.unique(y), self.classes_):
            raise InputError(
                f"A warm start needs the classes of the last fit, {self.classes_.tolist()}. "
                "Give rows of each of them and of no other, or set warm_start=False."
            )
