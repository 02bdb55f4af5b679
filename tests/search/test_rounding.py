import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policies import random_policy
from tests.search.quizzes import SPREADS, quiz_policy
from treepolicy.search.rounding import rounded, shortest_within


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [(0.3172, 0.02, 0.3), (0.3172, 0.01, 0.32), (-1234.5, 40, -1200), (1.26e-7, 5e-9, 1.3e-7)],
)
def test_shortest_within(value, error, expected):
    assert shortest_within(value, error) == expected


def test_the_dominant_term_and_the_digits_follow_the_spreads_and_not_the_units():
    x = np.random.default_rng(0).normal(size=(500, 4)) * SPREADS
    policy = quiz_policy([[2, 4.6913, 0.0246913, 0]], [0.00011])
    graph = rounded(policy, x, 0.02).graph
    assert graph.weights.tolist() == [[43, 1, 50, 0]]
    assert graph.thresholds.tolist() == [0]


def test_the_threshold_makes_up_for_a_rounded_weight_on_a_feature_far_from_zero():
    x = np.random.default_rng(0).normal(size=(1_000, 4)) * SPREADS + [0, 100_000, 0, 0]
    policy = quiz_policy([[1, 1.013, 0, 0]], [1013])
    short = rounded(policy, x, 0.05)
    assert short.graph.weights[0].tolist() == [100, 1, 0, 0]
    assert np.mean(short.act_batch(x) == policy.act_batch(x)) > 0.98


@pytest.mark.slow
@given(st.integers(0, 10_000), st.sampled_from([None, "clip"]))
def test_rounding_keeps_every_term_and_nearly_every_route(seed, rule):
    rng = np.random.default_rng(seed)
    policy, x = random_policy(rng, rule=rule, shared=True), rng.normal(size=(300, 4))
    short = rounded(policy, x, 0.02)
    assert short.n_terms == policy.n_terms
    assert (np.abs(short.graph.weights) == 1).any(axis=1).all()
    assert np.mean(short.graph.route(x) == policy.graph.route(x)) > 0.93
