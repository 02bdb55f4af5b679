import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_circles
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from torch import nn

import treepolicy as tp
from tests.learners.tasks import two_planes, wedges
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.estimators import (
    DTSemNetClassifier,
    DTSemNetRegressor,
    EMTreeClassifier,
    EMTreeRegressor,
)

QUICK_EM = {"depth": 2, "iterations": 4, "polish_iterations": 2, "restarts": 1}
ESTIMATORS = [
    EMTreeClassifier(**QUICK_EM),
    EMTreeRegressor(**QUICK_EM),
    DTSemNetClassifier(epochs=1),
    DTSemNetRegressor(depth=1, epochs=1),
]
FRAME = pd.DataFrame(wedges(0).x, columns=["speed (m/s)", "角度 θ", "a<b & c"])
LABELS = np.array(["left", "right", "wait"])[wedges(0).targets.argmax(axis=1)]
VALUES = pd.DataFrame(two_planes(0).targets, columns=["throttle", "steer"])


def small_network(n_columns):
    return nn.Sequential(nn.Linear(n_columns, 8), nn.Tanh(), nn.Linear(8, 1))


def small_cnn(n_columns):
    return nn.Sequential(
        nn.Unflatten(1, (1, 6, 6)),
        nn.Conv2d(1, 8, 3),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 1),
    )


@parametrize_with_checks(ESTIMATORS)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_other_columns_than_those_fitted_are_refused(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.slow
def test_the_graph_predicts_alike_and_every_exporter_takes_it(estimator):
    model = clone(estimator).fit(FRAME, LABELS if is_classifier(estimator) else VALUES)
    policy = tp.load(tp.export(model, "model.json"))
    names, acted = policy.schema.actions.names, policy.act_batch(FRAME.to_numpy())
    assert policy.schema.column_names == list(FRAME.columns)
    assert names in (("left", "right", "wait"), ("throttle", "steer"))
    expected = np.take(names, acted) if is_classifier(model) else acted
    np.testing.assert_array_equal(model.predict(FRAME), expected)
    for suffix in ("dot", "svg", "txt", "py", "c", "onnx"):
        assert names[0].encode() in tp.export(model, f"model.{suffix}").read_bytes()


@pytest.mark.parametrize("estimator", ESTIMATORS[::2])
def test_units_do_not_matter(estimator):
    model = clone(estimator).set_params(random_state=0, batch_size=600)
    rescaled = FRAME * [1e6, 1e-6, 3] + 7
    predictions = [model.fit(frame, LABELS).predict(frame) for frame in (FRAME, rescaled)]
    assert np.mean(predictions[0] == predictions[1]) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "y"), [(EMTreeClassifier, LABELS), (EMTreeRegressor, VALUES)])
def test_hard_and_all_leaf_predictions_nearly_agree(kind, y):
    model = kind(depth=2, random_state=0).fit(FRAME, y)
    predict = getattr(model, "predict_proba", model.predict)
    hard, hard_score = predict(FRAME), model.score(FRAME, y)
    model.set_params(all_leaves=True)
    assert not np.allclose(hard, predict(FRAME))
    assert model.score(FRAME, y) == pytest.approx(hard_score, abs=0.02)


@pytest.mark.parametrize("estimator", ESTIMATORS[::2])
def test_a_refused_warm_start_leaves_the_last_fit(estimator):
    model = clone(estimator).set_params(warm_start=True).fit(FRAME, LABELS)
    before = model.predict(FRAME)
    with pytest.raises(InputError, match="needs the classes of the last fit"):
        model.fit(FRAME, LABELS == "left")
    np.testing.assert_array_equal(model.predict(FRAME), before)


def test_a_warm_start_grows_the_last_tree():
    model = EMTreeClassifier(max_splits=1, warm_start=True, random_state=0).fit(FRAME, LABELS)
    root = model.graph_.graph.weights[0]
    model.set_params(max_splits=2, iterations=0, polish_iterations=0).fit(FRAME, LABELS)
    assert model.graph_.n_splits == 2
    np.testing.assert_allclose(model.graph_.graph.weights[0], root)


@pytest.mark.slow
def test_a_cnn_split_finds_a_bar_wherever_it_lies():
    rng = np.random.default_rng(0)
    images, is_upright = rng.normal(0, 0.1, (400, 6, 6)), rng.random(400) < 0.5
    images[np.arange(400), rng.integers(6, size=400)] += rng.choice([-1, 1], (400, 1))
    images[is_upright] = images[is_upright].transpose(0, 2, 1)
    x = images.reshape(400, 36)
    shared = {"depth": 1, "shared_scale": True, "random_state": 0}
    model = EMTreeClassifier(split=small_cnn, epochs=8, learning_rate=0.05, **shared)
    accuracies = [
        each.fit(x[:300], is_upright[:300]).score(x[300:], is_upright[300:])
        for each in (model, EMTreeClassifier(**shared))
    ]
    assert accuracies[0] > 0.95 > 0.8 > accuracies[1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [EMTreeClassifier, EMTreeRegressor])
def test_a_tree_of_modules_reports_its_path_and_refuses_export(kind):
    x, y = make_circles(200, noise=0.05, factor=0.4, random_state=0)
    model = kind(depth=1, split=small_network, epochs=8, learning_rate=0.1, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(x, y)))
    assert np.mean(model.predict(x).round() == y) > 0.95
    paths = model.decision_path(x).toarray()
    np.testing.assert_array_equal(paths, np.column_stack([np.ones(200), np.eye(2)[model.apply(x)]]))
    with pytest.raises(UnsupportedError, match="splits are torch modules"):
        tp.export(model, "model.svg")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (EMTreeClassifier(split=nn.Linear(3, 1)), "a module of its own"),
        (EMTreeClassifier(split=lambda n: nn.Linear(n, 2)), "one value for each row"),
        (EMTreeClassifier(split=small_network, optimiser="newton"), "linear splits only"),
        (EMTreeClassifier(optimiser="adam"), "EMTreeClassifier: optimiser"),
        (DTSemNetClassifier(epochs=0), "DTSemNetClassifier: epochs"),
    ],
)
def test_a_bad_parameter_is_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(FRAME, LABELS)
