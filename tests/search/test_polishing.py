import numpy as np
import pytest

from treepolicy.search.polishing import favour_the_worst


@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_a_generation_meets_the_worst_episode_and_may_meet_any_other(count):
    rng = np.random.default_rng(count)
    returns = rng.permutation(5 * count).astype(float)
    draws = [favour_the_worst(returns, count, rng) for _ in range(200)]
    for chosen, weights in draws:
        assert len(set(chosen)) == count
        assert returns[chosen].min() == 0
        assert weights.sum() == pytest.approx(1)
    assert {place for chosen, _ in draws for place in chosen} == set(range(len(returns)))
    assert np.mean([returns[chosen] @ weights for chosen, weights in draws]) < returns.mean()
