import re

import numpy as np
import pandas as pd
import pytest

import treepolicy as tp
from tests.policies import GraphBuilder
from treepolicy.exporters.picture import to_svg
from treepolicy.policy import DiscreteActions, Feature, Schema, TreePolicy
from treepolicy.policy.printing import format_rules

ACTIONS = DiscreteActions.named(["off", "on"])


def above(feature, *thresholds):
    build = GraphBuilder(1)
    node = build.class_leaf(0)
    for threshold in thresholds:
        node = build.split([1], threshold, yes=build.class_leaf(1), no=node)
    return TreePolicy(build.build(node), Schema((feature,), ACTIONS))


@pytest.mark.slow
@pytest.mark.parametrize(("start", "step"), [(1767225600, 60), (52.52, 1e-5), (-0.7, 1e-8)])
def test_a_printed_threshold_separates_the_rows_as_the_stored_policy_does(start, step):
    log = pd.DataFrame({"x": start + step * np.arange(10), "action": ["off"] * 5 + ["on"] * 5})
    fitted = tp.fit(log, "action", "tnt", "out.json", holdout=0)
    stored = tp.load("out.json")
    picture = to_svg(stored).replace("&gt;", ">").replace("−", "-")
    for text in (
        repr(fitted),
        repr(tp.show("out.json")),
        str(tp.explain(stored, [start])),
        picture,
    ):
        threshold = float(re.search(r"x > (-?[\d.]+)", text)[1])
        assert (log["x"] > threshold).tolist() == (log["action"] == "on").tolist()


@pytest.mark.parametrize(
    ("policy", "shown"),
    [
        (above(Feature("x"), 1767225870.0), "x > 1767225870:"),
        (above(Feature("x"), 0.123456789), "x > 0.1235:"),
        (above(Feature("x", low=0.5, high=0.5002), 0.500123456), "x > 0.5001235:"),
        (above(Feature("x"), 2.0001234567, 2.0003), "x > 2.0001235:"),
    ],
)
def test_without_a_recorded_range_bounds_and_other_thresholds_tell_the_spread(policy, shown):
    assert shown in format_rules(policy, header=False, digits=4)


def test_weights_on_a_feature_far_from_zero_keep_their_digits_too():
    rng = np.random.default_rng(0)
    x = np.column_stack([1767225600 + rng.uniform(0, 600, 200), rng.normal(size=200)])
    weights = np.array([1 / 137, 0.987654321])
    build = GraphBuilder(2)
    root = build.split(
        weights, (x @ weights).mean(), yes=build.class_leaf(1), no=build.class_leaf(0)
    )
    policy = TreePolicy(build.build(root), Schema.of_numbers("ab", ACTIONS))
    question = re.search(r"if (.*):", repr(tp.show(policy)))[1]
    assert eval(question, {"a": x[:, 0], "b": x[:, 1]}).tolist() == policy.act_batch(x).tolist()
