import numpy as np
import pytest
from scipy import stats

from treepolicy.commands.show import describe_test


@pytest.mark.parametrize(("centre", "is_wide"), [(0.06, True), (50, False)])
def test_a_test_return_comes_with_students_interval(centre, is_wide):
    returns = centre + np.tile([-1.0, 1.0], 50)
    text = describe_test({"mean_return": centre, "std_return": returns.std(), "episodes": 100})
    low, high = stats.ttest_1samp(returns, 0).confidence_interval()
    assert f"95% interval [{low:.2f}, {high:.2f}]" in text
    assert ("--test-episodes 1600" in text) == is_wide
