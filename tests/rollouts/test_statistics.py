import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from treepolicy.rollouts.statistics import Estimate, mean_interval
from treepolicy.training.sweeps.aggregation import stratified_interval

samples = st.lists(st.integers(-1000, 1000), min_size=2, max_size=30, unique=True)


@pytest.mark.slow
@given(samples)
def test_the_interval_is_that_of_a_t_test(values):
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert mean_interval(values) == pytest.approx(tuple(expected), abs=1e-9)


def bootstrap_interval(values):
    return stratified_interval([np.array(values)], lambda rows: rows.mean(axis=-1))


def test_the_bootstrap_repeats_and_agrees_with_student_on_a_large_sample():
    values = np.random.default_rng(0).normal(size=400)
    interval = bootstrap_interval(values)
    assert interval == bootstrap_interval(values)
    assert interval == pytest.approx(mean_interval(values), abs=0.015)


def test_one_value_has_no_interval():
    assert np.isnan([mean_interval([3]), bootstrap_interval([3])]).all()


@pytest.mark.parametrize(
    ("estimate", "texts"),
    [
        (Estimate(155.54, 102.81, 208.27), ("155.5", "[102.8, 208.3]")),
        (Estimate(1.23e-5, 1.1e-5, 1.36e-5), ("0.0000123", "[0.0000110, 0.0000136]")),
        (Estimate(0.1, 0.1 - 1e-17, 0.1 + 1e-17), ("0.10", "[0.10, 0.10]")),
        (Estimate(0, 0, 0), ("0.0", "[0.0, 0.0]")),
        (Estimate(np.nan, np.nan, np.nan), ("n/a", "")),
    ],
)
def test_the_decimals_follow_the_width_of_the_interval(estimate, texts):
    assert estimate.texts() == texts
