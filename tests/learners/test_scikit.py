import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    RANSACRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

import treepolicy as tp
from treepolicy.errors import PolicyError
from treepolicy.estimators import EMTreeClassifier, EMTreeRegressor, TnTRegressor
from treepolicy.learners.policies import fit_policy
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart, fit_estimator, policy_of_tree
from treepolicy.policy import ActionPart, ContinuousActions, DiscreteActions, MultiActions, Schema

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


def near_every_threshold(model, rng):
    """Rows with one feature within a few float32 steps of a split, where rounding decides."""
    rows = []
    for feature, threshold in zip(model.tree_.feature, model.tree_.threshold, strict=True):
        if feature >= 0:
            single = np.float32(threshold)
            edges = float(single) + np.arange(-4, 5) / 2 * float(np.spacing(single))
            values = np.concatenate([edges, *(np.nextafter(edges, to) for to in (-np.inf, np.inf))])
            for value in [threshold, *values]:
                rows.append(rng.normal(size=model.n_features_in_))
                rows[-1][feature] = value
    return np.array(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        (DecisionTreeClassifier, 10 * np.digitize(X.sum(axis=1), [-1, 1]) - 3),
        (DecisionTreeClassifier, (X[:, :2] > 0.3).astype(int)),
        (DecisionTreeRegressor, X[:, :2] ** 2),
        (ExtraTreeRegressor, X[:, :1] * X[:, 1:2]),
    ],
)
def test_a_fitted_tree_acts_exactly_as_it_predicts(kind, targets, seed):
    rng = np.random.default_rng(seed)
    model = kind(max_depth=4, random_state=seed).fit(X + rng.normal(size=X.shape) / 9, targets)
    rows = near_every_threshold(model, rng)
    policy = tp.load(tp.load(model).save("tree.json"))
    np.testing.assert_array_equal(policy.act_batch(rows).ravel(), model.predict(rows).ravel())


def test_columns_and_labels_are_matched_to_the_task_by_name():
    schema = Schema.of_numbers("abc", DiscreteActions(("off", "on"), (7, 3)))
    table = pd.DataFrame(X, columns=list("abc"))[["c", "a"]]
    model = DecisionTreeClassifier(max_depth=3).fit(table, np.where(table.c > table.a, "on", "off"))
    expected = np.where(model.predict(table) == "on", 3, 7)
    np.testing.assert_array_equal(policy_of_tree(model, schema).act_batch(X), expected)


def test_a_tree_reads_a_state_as_its_number():
    states = np.arange(16)
    model = DecisionTreeClassifier().fit(states[:, None], states * 7 % 11 % 4)
    policy = tp.load(model, env="FrozenLake-v1")
    assert [policy.act(state) for state in states] == model.predict(states[:, None]).tolist()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (DecisionTreeClassifier(), "not fitted"),
        (DecisionTreeClassifier().fit(X[:, :2], X[:, 0] > 0), "reads 2 features"),
        (DecisionTreeClassifier().fit(X, 5 * (X[:, 0] > 0)), "5 is not an action"),
        (DecisionTreeClassifier().fit(pd.DataFrame(X, columns=[*"bxa"]), X[:, 0] > 0), "'b' in"),
        (DecisionTreeRegressor().fit(X, X[:, 0]), "is not an action"),
        (DecisionTreeRegressor().fit(X, X[:, :2]), "predicts 2 values"),
    ],
)
def test_a_tree_that_does_not_fit_the_task_is_refused(model, cause):
    with pytest.raises(PolicyError, match=cause):
        policy_of_tree(model, Schema.of_numbers("abc", DiscreteActions.named(["off", "on"])))


def student(estimator, samples):
    return fit_estimator(estimator, samples, max_splits=None, seed=0)


@pytest.mark.parametrize("classes", [(0, 2), (0, 1, 3)])
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(max_depth=3, random_state=1),
        LogisticRegression(),
        make_pipeline(LinearSVC(random_state=1)),
        GridSearchCV(DecisionTreeClassifier(random_state=1), {"max_depth": [1, 3]}, cv=2),
        EMTreeClassifier(depth=1, random_state=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_users_classifier_is_the_student(estimator, classes):
    labels = np.take(classes, np.digitize(X.sum(axis=1), [-0.5, 0.5][: len(classes) - 1]))
    graph = student(estimator, Samples.of_labels(X, labels, 4))
    expected = clone(estimator).fit(X, labels).predict(FRESH)
    np.testing.assert_array_equal(graph.outputs(FRESH), expected)
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(
    "estimator", [LinearRegression(), make_pipeline(StandardScaler(), LinearRegression())]
)
def test_a_student_follows_the_weights_whether_or_not_it_takes_them(estimator):
    counts = X[:, 1] > 0
    graph = student(estimator, Samples.of_values(X, np.where(counts, X[:, 0], 9), counts))
    np.testing.assert_allclose(graph.outputs(FRESH)[:, 0], FRESH[:, 0], atol=1e-9)


def test_a_scaler_before_the_student_is_folded_into_its_rules():
    x, slopes = 100 + X * [1, 50, 0.01], np.array([2, -0.1, 30])
    graph = student(
        make_pipeline(StandardScaler(), LinearRegression()), Samples.of_values(x, x @ slopes)
    )
    np.testing.assert_allclose(graph.leaf_weights[0, 0], slopes)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (DecisionTreeClassifier(), "Pass a regressor"),
        (PoissonRegressor(), "cannot be written as rules"),
        (RANSACRegressor(), "cannot be written as rules"),
        (KNeighborsRegressor(), "cannot be written as rules"),
        (make_pipeline(PolynomialFeatures(), LinearRegression()), "cannot be written as rules"),
    ],
)
def test_a_student_that_gives_no_rules_is_refused(estimator, cause):
    with pytest.raises(tp.TreePolicyError, match=cause):
        student(estimator, Samples.of_values(X, np.exp(X[:, 0])))


def test_a_users_estimator_learns_several_heads():
    heads = (DiscreteActions.named("ab", name="mode"), ContinuousActions(("u",)))
    actions = MultiActions(heads, "tuple", (ActionPart("discrete"), ActionPart("box")))
    targets = np.column_stack([X[:, 0] <= 0, X[:, 0] > 0, 3.0 * (X[:, 1] > 0)])
    policy = fit_policy(
        DecisionTreeRegressor(max_depth=1),
        Samples.of_values(X, targets),
        Schema.of_numbers("xyz", actions),
        None,
        max_splits=None,
        depth=None,
        seed=0,
    )
    mode, u = policy.act([1, 1, 0])
    assert (mode, u.tolist(), policy.act([-1, -1, 0])[0]) == (1, [3.0], 0)


@pytest.mark.parametrize(
    "kind", [EMTreeRegressor, pytest.param(TnTRegressor, marks=pytest.mark.slow)]
)
def test_feature_importances_are_weights_times_spreads(kind):
    x = X * [1, 100, 1]
    settings = {"linear_leaves": True} if kind is TnTRegressor else {}
    model = kind(max_splits=0, **settings).fit(x, 3 * x[:, 0] + 0.01 * x[:, 1])
    effects = np.array([3, 0.01, 0]) * x.std(axis=0)
    np.testing.assert_allclose(model.feature_importances_, effects / effects.sum(), atol=1e-3)


def test_our_own_estimator_is_a_policy_as_scikit_learns_tree_is():
    states = pd.DataFrame(0.1 * X[:, :2], columns=["pole_angular_velocity", "pole_angle"])
    model = EMTreeClassifier(depth=1, random_state=0)
    with pytest.raises(PolicyError, match="not fitted yet"):
        tp.evaluate(model, "CartPole-v1")
    model.fit(states, np.where(states @ [0.3, 1] > 0, "push_right", "push_left"))
    assert tp.load(model) == model.graph_
    played = tp.evaluate(model, "CartPole-v1", episodes=2, max_episode_steps=80, quiet=True)
    assert played.returns.tolist() == [80, 80]
