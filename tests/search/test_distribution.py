import numpy as np
import pytest
import scipy.sparse

from treepolicy.search.distribution import PolicyDistribution


def random_gaussian(seed, size=5):
    rng = np.random.default_rng(seed)
    return PolicyDistribution(None, rng.normal(size=size), rng.normal(size=(size, size)), 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_conditioning_gives_the_textbook_mean_and_covariance(seed):
    gaussian = random_gaussian(seed)
    mean, covariance = gaussian.mean, gaussian.factor @ gaussian.factor.T
    zeros = [1, 3]
    gain = covariance[:, zeros] @ np.linalg.inv(covariance[np.ix_(zeros, zeros)])
    given = gaussian.without_term(1).without_term(3)
    assert np.allclose(given.mean, mean - gain @ mean[zeros])
    assert np.allclose(given.factor @ given.factor.T, covariance - gain @ covariance[zeros])
    assert not given.points(np.ones((2, given.n_directions)))[:, zeros].any()
    assert np.isinf(given.saliencies()[zeros]).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_saliency_is_the_squared_distance_that_pruning_moves_the_mean(seed):
    gaussian = random_gaussian(seed)
    for place, saliency in enumerate(gaussian.saliencies()):
        move = np.linalg.solve(gaussian.factor, gaussian.without_term(place).mean - gaussian.mean)
        assert saliency == pytest.approx(move @ move)


@pytest.mark.parametrize("factor", [np.eye(3), scipy.sparse.eye(3, format="csr")])
def test_updates_descend_a_bowl_and_a_dense_covariance_learns_its_shape(factor):
    rng, gaussian = np.random.default_rng(0), PolicyDistribution(None, np.ones(3), factor, 0.1)
    for _ in range(60):
        z = rng.normal(size=(24, 3))
        selection = np.zeros(24)
        selection[np.argsort(gaussian.points(z) ** 2 @ [1, 1, 30])[:8]] = 1 / 8
        gaussian = gaussian.updated(z, selection, selection, 0.1)
    assert np.abs(gaussian.centre).max() < 0.1
    if gaussian.is_dense:
        spreads = np.linalg.norm(gaussian.factor, axis=1)
        assert spreads[2] < spreads[0] / 2
