"""scikit-learn estimators over the learners. After `fit`, `graph_` is a `TreePolicy`.

Their parameters are dataclass fields. Equality and `repr` stay scikit-learn's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from treepolicy.documents import validate
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.learners import settings
from treepolicy.learners.em.fitting import fit_em_tree
from treepolicy.learners.registry import LEARNERS
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import head_of_classes, head_of_numbers, names_for
from treepolicy.policy import Actions, Floats, Graph, Ints, Provenance, Schema, TreePolicy
from treepolicy.policy.effects import column_importances
from treepolicy.resources import versions

__all__ = [
    "DTSemNetClassifier",
    "DTSemNetRegressor",
    "EMTreeClassifier",
    "EMTreeRegressor",
    "TnTClassifier",
    "TnTRegressor",
]

_OF_RULES = ("graph_", "feature_importances_")


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """`_method` names the learner, and a subclass has its settings as fields."""

    _method: ClassVar[str]

    depth: int | None = None
    max_splits: int | None = None
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sets `graph_`, in the units and with the names of the data, and `feature_importances_`.

        Those sum to 1: each term counts by its weight times its feature's spread on the rows that
        reach it. With `warm_start` it continues from the last fit, which a refusal leaves as it is.
        """
        before, start = dict(vars(self)), self._start(X, y)
        try:
            samples, actions = self._read(X, y, sample_weight)
            samples, seed = samples.counted(), self._seed()
            options = {"max_splits": self.max_splits, "depth": self.depth, "seed": seed}
            graph = self._learn(samples, **options, start=start, settings=self._settings())
        except BaseException:
            self.__dict__ = before
            raise
        if graph is not None:
            names = getattr(self, "feature_names_in_", [""] * self.n_features_in_)
            schema = Schema.of_numbers(names_for(names, "x"), actions)
            provenance = Provenance(method=self._method, seed=seed, versions=versions())
            self.graph_ = TreePolicy(graph, schema, provenance)
            self.feature_importances_ = column_importances(self.graph_, samples.x)
        return self

    def apply(self, X: ArrayLike) -> Ints:
        """The leaf that each row reaches."""
        graph, x = self._graph_and_rows(X)
        return graph.route(x)

    def _read(self, X: ArrayLike, y: Any, weights: Any) -> tuple[Samples, Actions]:
        """The validated rows, and the targets' names."""
        raise NotImplementedError

    def _learn(self, samples: Samples, **options: Any) -> Graph | None:
        """None if what was learned has no rules."""
        return LEARNERS[self._method].fit(samples, **options)

    def _start(self, X: ArrayLike, y: Any) -> Graph | None:
        if not (getattr(self, "warm_start", False) and hasattr(self, "n_features_in_")):
            return None
        if hasattr(self, "classes_") and not np.array_equal(np.unique(y), self.classes_):
            raise InputError(
                f"A warm start needs the classes of the last fit, {self.classes_.tolist()}. "
                "Give rows of each of them and of no other, or set warm_start=False."
            )
        return self._graph_and_rows(X)[0]

    def _settings(self) -> Any:
        model, parameters = LEARNERS[self._method].settings, self.get_params(deep=False)
        assert model is not None
        chosen = {name: parameters[name] for name in model.model_fields if name in parameters}
        return validate(model, chosen, source=type(self).__name__)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _graph_and_rows(self, X: ArrayLike) -> tuple[Graph, Floats]:
        """The rows are checked against those that were fitted, and are as the graph reads them."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        tree = getattr(self, "tree_", None)
        return (tree.graph, tree.encode(x)) if tree else (self.graph_.graph, x)

    def _outputs(self, X: ArrayLike) -> Floats:
        """Each row's class probabilities, or its numbers."""
        graph, x = self._graph_and_rows(X)
        distributions = graph.leaves.distributions
        return graph.rows(x) if distributions is None else distributions[graph.route(x)]


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        likeliest = self._outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The class distribution of the leaf that each row reaches."""
        return self._outputs(X)

    def _read(self, X: ArrayLike, y: Any, weights: Any) -> tuple[Samples, Actions]:
        x, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        samples = Samples.of_labels(x, labels, len(self.classes_), _checked(weights, len(x)))
        return samples, head_of_classes(self.classes_)


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Floats:
        """One output comes back as a vector, as from scikit-learn's trees."""
        outputs = self._outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _read(self, X: ArrayLike, y: Any, weights: Any) -> tuple[Samples, Actions]:
        names = getattr(y, "columns", [getattr(y, "name", None)])
        x, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        samples = Samples.of_values(x, y, _checked(weights, len(x)))
        self.n_outputs_ = samples.targets.shape[1]
        is_named = all(isinstance(name, str) for name in names)
        return samples, head_of_numbers(self.n_outputs_, names if is_named else None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _checked(weights: Any, n_rows: int) -> Any:
    if weights is not None:
        weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
        if weights.shape != (n_rows,):
            raise InputError(f"sample_weight has shape {weights.shape}, for {n_rows} rows.")
    return weights


@dataclass(kw_only=True, eq=False, repr=False)
class _EMTree(settings.EMParameters, _Estimator):
    _method = "em"

    warm_start: bool = False
    all_leaves: bool = False
    split: Callable[[int], Any] | None = None

    def decision_path(self, X: ArrayLike) -> Any:
        """A sparse (rows, nodes) indicator of the nodes that each row passes, splits first."""
        graph, x = self._graph_and_rows(X)
        visited = np.zeros((len(x), graph.n_nodes), dtype=bool)
        for node, rows in enumerate(graph.rows_at_nodes(x)):
            visited[rows, node] = True
        return csr_array(visited, dtype=np.int64)

    def _learn(self, samples: Samples, **options: Any) -> Graph | None:
        self.tree_ = fit_em_tree(samples, make_split=self.split, **options)
        for name in _OF_RULES:
            self.__dict__.pop(name, None)
        return self.tree_.graph if self.split is None else None

    def _outputs(self, X: ArrayLike) -> Floats:
        if not self.all_leaves:
            return super()._outputs(X)
        _, x = self._graph_and_rows(X)
        return self.tree_.mixture(x)

    def __getattr__(self, name: str) -> Any:
        """Reached only for what is missing. Says why a fitted tree has no `graph_`."""
        if name in _OF_RULES and "tree_" in vars(self):
            raise UnsupportedError(
                "This tree's splits are torch modules, which cannot be written as rules of the "
                "form w·x > t, so it cannot be exported. Fit it with linear splits to export it."
            )
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


class EMTreeClassifier(_EMTree, _Classifier):
    """An oblique tree with a class distribution in each leaf, trained by EM.

    `depth` and `max_splits` limit its size; with neither, the depth is 4. It predicts along one
    path, or with `all_leaves` from every leaf, weighted by the probability of reaching it.
    `split(n_columns)` may return a torch module to serve as a split; such a tree has no
    `graph_`. The other parameters are those of `EMSettings`; docs/em.md describes them.
    """


class EMTreeRegressor(_EMTree, _Regressor):
    """An oblique tree with an affine map in each leaf, trained by EM, for one or more outputs.

    The parameters are those of `EMTreeClassifier`.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class _TnT(settings.TnTParameters, _Estimator):
    _method = "tnt"


class TnTClassifier(_TnT, _Classifier):
    """A decision graph whose nodes may have several parents, grown by Tree in Tree.

    It grows towards `max_splits` and never exceeds it, and `depth` limits the longest path.
    Without `max_splits`, `split_cost` sets the size: a split must lower the error rate by that
    much, 0.001 by default. docs/tnt.md describes the other parameters.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TnTRegressor(_TnT, _Regressor):
    """A decision graph for one or more outputs, with constant or `linear_leaves`.

    The other parameters are those of `TnTClassifier`. The loss is the unexplained share of the
    variance.
    """

    linear_leaves: bool = False
    leaf_ridge: float = settings.TnTSettings().leaf_ridge


@dataclass(kw_only=True, eq=False, repr=False)
class _DTSemNet(settings.DTSemNetParameters, _Estimator):
    _method = "dtsemnet"

    warm_start: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class DTSemNetClassifier(_DTSemNet, _Classifier):
    """A balanced oblique tree, trained by gradient descent on the generalised cross-entropy.

    `depth` and `max_splits` limit its size; with neither, the depth is 4, or more if the classes
    need more leaves. The other parameters are those of `DTSemNetSettings`.
    """

    robustness: float = settings.DTSemNetSettings().robustness


@dataclass(kw_only=True, eq=False, repr=False)
class DTSemNetRegressor(_DTSemNet, _Regressor):
    """A balanced oblique tree with an affine map in each leaf, for one or more outputs.

    `routing` says how gradients reach the splits: "straight_through", or "top_k", which mixes the
    `top_k` best leaves at `temperature`. The rest is as for `DTSemNetClassifier`.
    """

    routing: settings.Routing = settings.DTSemNetSettings().routing
    top_k: int = settings.DTSemNetSettings().top_k
    temperature: float = settings.DTSemNetSettings().temperature
