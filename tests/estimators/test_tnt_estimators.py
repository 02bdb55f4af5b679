import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import treepolicy as tp
from treepolicy.errors import InputError
from treepolicy.estimators import TnTClassifier, TnTRegressor

FRAME = pd.DataFrame({"speed (m/s)": np.arange(40.0), "角度 θ": np.tile([0.0, 1.0], 20)})


@parametrize_with_checks([TnTClassifier(split_cost=0.01), TnTRegressor(max_splits=3)])
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [TnTClassifier(depth=2), TnTRegressor(depth=2)])
def test_other_columns_than_those_fitted_are_refused(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_the_graph_keeps_the_names_and_units_of_the_data():
    labels = np.where(FRAME["speed (m/s)"] > 24.7, "brake", "cruise")
    model = TnTClassifier().fit(FRAME, labels)
    policy = tp.load(model.graph_.save("policy.json"))
    assert policy.schema.column_names == list(FRAME.columns)
    assert policy.graph.thresholds.tolist() == [24.5]
    assert policy.schema.actions.names[policy.act([30, 0])] == "brake"
    np.testing.assert_array_equal(model.predict(FRAME), labels)


def test_whole_number_labels_are_the_policys_actions():
    model = TnTClassifier().fit(FRAME, np.where(FRAME["角度 θ"], -1, 7))
    assert model.graph_.act_batch([[0, 1], [0, 0]]).tolist() == [-1, 7]


def test_outputs_keep_their_names():
    targets = pd.DataFrame({"throttle": 2 * FRAME["speed (m/s)"], "steer": -FRAME["角度 θ"]})
    model = TnTRegressor(linear_leaves=True).fit(FRAME, targets)
    assert model.graph_.schema.actions.names == ("throttle", "steer")
    np.testing.assert_allclose(model.predict(FRAME), targets, atol=0.01)


@pytest.mark.parametrize("suffix", ["dot", "svg", "txt", "json", "py", "c", "onnx"])
@pytest.mark.slow
def test_exporters_accept_the_graph(suffix):
    model = TnTClassifier().fit(FRAME, np.where(FRAME["speed (m/s)"] > 24.7, "brake", "cruise"))
    assert b"brake" in tp.export(model.graph_, f"model.{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("ensemble", "member"),
    [(AdaBoostClassifier, TnTClassifier(max_splits=2)), (BaggingClassifier, TnTClassifier())],
)
@pytest.mark.slow
def test_an_ensemble_beats_its_member(ensemble, member):
    train = make_moons(400, noise=0.3, random_state=0)
    test = make_moons(3_000, noise=0.3, random_state=1)
    together = ensemble(member, n_estimators=15, random_state=0).fit(*train).score(*test)
    assert together > member.fit(*train).score(*test) + 0.005


def test_a_bad_parameter_is_named():
    with pytest.raises(InputError, match="TnTClassifier: split_cost"):
        TnTClassifier(split_cost=-1).fit(FRAME, FRAME["角度 θ"])


def test_negative_weights_are_refused():
    with pytest.raises(InputError, match="negative"):
        TnTRegressor().fit(FRAME, FRAME["角度 θ"], sample_weight=np.arange(40) - 1)
