import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart

RNG = np.random.default_rng(0)
X, FRESH, WEIGHTS = RNG.normal(size=(500, 3)), RNG.normal(size=(200, 3)), RNG.random(500)


def test_it_predicts_as_scikit_learns_gini_tree():
    labels = np.digitize(X.sum(axis=1), [-1, 1])
    tree = DecisionTreeClassifier(max_leaf_nodes=8).fit(X, labels, WEIGHTS)
    graph = fit_cart(Samples.of_labels(X, labels, 3, WEIGHTS), max_splits=7)
    assert graph.n_splits == 7
    np.testing.assert_array_equal(graph.outputs(FRESH), tree.predict(FRESH))


def test_it_predicts_as_scikit_learns_regression_tree():
    tree = DecisionTreeRegressor(max_depth=3).fit(X, X[:, :2] ** 2)
    graph = fit_cart(Samples.of_values(X, X[:, :2] ** 2), depth=3)
    np.testing.assert_allclose(graph.outputs(FRESH), tree.predict(FRESH))


@pytest.mark.parametrize("limit", ["max_splits", "depth"])
def test_a_limit_of_zero_gives_one_leaf(limit):
    graph = fit_cart(Samples.of_values(X, X[:, 0]), **{limit: 0})
    np.testing.assert_allclose(graph.outputs(FRESH), X[:, 0].mean())
