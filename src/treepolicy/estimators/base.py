"""What the estimators share: scikit-learn's conventions in front, a `TreePolicy` behind.

A subclass declares its parameters as dataclass fields, and implements `_learn`. Equality and
`repr` stay scikit-learn's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from treepolicy.documents import Model, validate
from treepolicy.errors import InputError
from treepolicy.learners.limits import check_samples
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import head_of_classes, names_for
from treepolicy.policy import (
    Actions,
    ContinuousActions,
    Floats,
    Graph,
    Ints,
    Provenance,
    Schema,
    TreePolicy,
)
from treepolicy.policy.effects import column_importances
from treepolicy.resources import versions


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """After `fit`, `graph_` is a `TreePolicy` in the units and with the names of the data.

    `feature_importances_` sums to 1: each term counts by its weight times its feature's spread on
    the rows that reach it.
    """

    _method: ClassVar[str]

    depth: int | None = None
    max_splits: int | None = None
    random_state: int | np.random.RandomState | None = None

    @abstractmethod
    def _learn(self, samples: Samples, seed: int) -> Graph:
        """The graph for these samples, in their own units. Every weight is above zero."""

    @abstractmethod
    def _read(self, X: ArrayLike, y: Any) -> tuple[Floats, Floats, Actions]:
        """The validated rows, their targets, and the targets' names."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        samples, schema = self._prepare(X, y, sample_weight)
        seed = self._seed()
        provenance = Provenance(method=self._method, seed=seed, versions=versions())
        self.graph_ = TreePolicy(self._learn(samples, seed), schema, provenance)
        self.feature_importances_ = column_importances(self.graph_, samples.x)
        return self

    def apply(self, X: ArrayLike) -> Ints:
        """The leaf that each row reaches."""
        x = self._rows(X)
        return self.graph_.graph.route(x)

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Samples, Schema]:
        x, targets, actions = self._read(X, y)
        weights = _checked_weights(sample_weight, len(x))
        check_samples(Samples(x, targets, weights))
        kept = weights > 0
        samples = Samples(x[kept], targets[kept], weights[kept], actions.is_regression)
        names = getattr(self, "feature_names_in_", [""] * x.shape[1])
        return samples, Schema.of_numbers(names_for(names, "x"), actions)

    def _settings(self, model: type[Model]) -> Model:
        parameters = self.get_params(deep=False)
        chosen = {name: parameters[name] for name in model.model_fields if name in parameters}
        return validate(model, chosen, source=type(self).__name__)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _rows(self, X: ArrayLike) -> Floats:
        """Rows to predict, checked against those that were fitted."""
        check_is_fitted(self)
        x: Floats = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        return x


class GraphClassifier(ClassifierMixin, GraphEstimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        x = self._rows(X)
        labels: NDArray[Any] = np.take(self.classes_, self.graph_.graph.outputs(x).astype(int))
        return labels

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The class distribution of the leaf that each row reaches."""
        reached, distributions = self.apply(X), self.graph_.graph.leaves.distributions
        assert distributions is not None
        return distributions[reached]

    def _read(self, X: ArrayLike, y: Any) -> tuple[Floats, Floats, Actions]:
        x, y = validate_data(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        one_hot = Samples.of_labels(x, labels, len(self.classes_)).targets
        return x, one_hot, head_of_classes(self.classes_)


class GraphRegressor(RegressorMixin, GraphEstimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Floats:
        x = self._rows(X)
        return self._shaped(self.graph_.act_batch(x))

    def _shaped(self, outputs: Floats) -> Floats:
        """One output comes back as a vector, as from scikit-learn's trees."""
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _read(self, X: ArrayLike, y: Any) -> tuple[Floats, Floats, Actions]:
        names = getattr(y, "columns", [getattr(y, "name", None)])
        x, y = validate_data(
            self, X, y, dtype=np.float64, order="C", multi_output=True, y_numeric=True
        )
        targets = Samples.of_values(x, y).targets
        self.n_outputs_ = targets.shape[1]
        if not all(isinstance(name, str) for name in names):
            names = ["y"] if self.n_outputs_ == 1 else [""] * self.n_outputs_
        return x, targets, ContinuousActions(names_for(names, "y"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    weights: Floats = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    return weights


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
