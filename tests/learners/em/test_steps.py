import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression, Ridge

from treepolicy.learners.em.minibatch import LeafGradient, MovingAverage
from treepolicy.learners.em.newton import e_step, m_step, newton_step
from treepolicy.learners.em.structure import (
    PSEUDO_COUNT,
    PSEUDO_ERROR,
    STUMP,
    Batch,
    Categorical,
    Stump,
    grow,
    log_reach,
    ridge_matrix,
    with_steepness,
)

# Three splits: the root's `no` child is a leaf, and its `yes` child holds the other two.
CROOKED = np.array([[3, 1], [2, 4], [5, 6]])

# One split, `σ(ln 3 · x)`, sends x = -1, 0, 1 to `yes` with probability 1/4, 1/2, 3/4.
THREE_ROWS = Batch(
    x=np.array([[-1.0, 1], [0, 1], [1, 1]]), targets=np.eye(2)[[0, 1, 1]], weights=np.ones(3)
)
SPLIT = np.array([[np.log(3), 0]])
LEAVES = Categorical(np.array([[0.8, 0.2], [0.4, 0.6]]) - PSEUDO_COUNT)


def random_batch(rng, *, leaf_ridge=None, n_rows=80):
    x = np.column_stack([rng.normal(size=(n_rows, 3)), np.ones(n_rows)])
    scores = np.tanh(x @ rng.normal(size=(4, 3))) + 0.3 * rng.normal(size=(n_rows, 3))
    targets = scores if leaf_ridge else np.eye(3)[scores.argmax(axis=1)]
    return Batch(x, targets, rng.uniform(0.2, 2, n_rows), leaf_ridge)


def crooked_shares(splits, x):
    root, upper, lower = expit(splits @ x.T)
    inner = root * (1 - upper)
    return np.array([1 - root, root * upper, inner * (1 - lower), inner * lower])


def test_an_e_step_worked_by_hand():
    # μ·π[y] is (0.6, 0.1), (0.1, 0.3) and (0.05, 0.45).
    mass = e_step(STUMP, SPLIT, LEAVES, THREE_ROWS)
    np.testing.assert_allclose(mass, [[6 / 7, 1 / 4, 1 / 10], [1 / 7, 3 / 4, 9 / 10]])


def test_an_m_step_worked_by_hand():
    mass = np.array([[0.9, 0.25, 0.1], [0.1, 0.75, 0.9]])
    splits, leaves = m_step(STUMP, SPLIT, THREE_ROWS, mass, split_ridge=0.0)
    # Each count starts at 0.01.
    expected = [[0.91 / 1.27, 0.36 / 1.27], [0.11 / 1.77, 1.66 / 1.77]]
    np.testing.assert_allclose(leaves.distributions, expected)
    # h - p is (-0.15, 0.25, 0.15), so the gradient is (0.3, 0.25). p(1 - p) is (3, 4, 3) / 16,
    # so the curvature is diag(6, 10) / 16.
    np.testing.assert_allclose(splits, [[np.log(3) + 0.8, 0.4]], rtol=1e-6)


def test_a_leaf_is_reached_by_the_product_along_its_path():
    rng = np.random.default_rng(0)
    splits, x = rng.normal(size=(2, 3, 4))
    np.testing.assert_allclose(np.exp(log_reach(CROOKED, splits @ x.T)), crooked_shares(splits, x))


def test_steep_splits_do_not_overflow():
    mass = e_step(STUMP, np.array([[1e6, 0.5e6]]), LEAVES, THREE_ROWS)
    np.testing.assert_allclose(mass, [[1, 0, 0], [0, 1, 1]], atol=1e-20)


def test_newton_steps_reach_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    x, (no, yes) = random_batch(rng).x, rng.random((2, 80)) ** 3
    split = np.full(4, 5.0)  # So far off that a whole step would overshoot.
    for _ in range(30):
        split = newton_step(split, x, no, yes, ridge_matrix(4, 0.5))
    oracle = LogisticRegression(C=2, tol=1e-10)
    oracle.fit(np.tile(x[:, :3], (2, 1)), np.repeat([0, 1], 80), np.concatenate([no, yes]))
    np.testing.assert_allclose(split, [*oracle.coef_[0], *oracle.intercept_], atol=1e-4)


def test_gaussian_leaves_are_weighted_ridge_regressions():
    rng = np.random.default_rng(1)
    batch, mass = random_batch(rng, leaf_ridge=3.0), rng.uniform(0.1, 1, (2, 80))
    leaves = batch.soft_leaves(mass)
    for leaf, weights in enumerate(mass):
        oracle = Ridge(alpha=3.0).fit(batch.x[:, :3], batch.targets, weights)
        means = oracle.predict(batch.x[:, :3])
        np.testing.assert_allclose(batch.x @ leaves.maps[leaf].T, means, atol=1e-7)
        densities = norm.logpdf(batch.targets, means, np.sqrt(leaves.variance))
        np.testing.assert_allclose(leaves.log_likelihoods(batch)[leaf], densities.sum(axis=1))


def leaf_penalty(leaves, ridge):
    if isinstance(leaves, Categorical):
        return -PSEUDO_COUNT * np.log(leaves.distributions).sum()
    squares = leaves.maps**2 @ ridge_matrix(leaves.maps.shape[2], ridge)
    return 0.5 * (squares.sum() + PSEUDO_ERROR) / leaves.variance


@pytest.mark.slow
@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([0.3, 3, 30]))
def test_em_never_lowers_the_penalised_log_likelihood(seed, is_regression, steepness):
    rng = np.random.default_rng(seed)
    batch = random_batch(rng, leaf_ridge=0.01 if is_regression else None)
    leaves = batch.soft_leaves(rng.random((4, len(batch))))
    splits, objectives = steepness * rng.normal(size=(3, 4)), []
    for _ in range(12):
        densities = np.exp(leaves.log_likelihoods(batch))
        evidence = (crooked_shares(splits, batch.x) * densities).sum(axis=0)
        penalty = leaf_penalty(leaves, 0.01) + 0.1 / 2 * np.square(splits[:, :3]).sum()
        objectives.append(batch.weights @ np.log(evidence) - penalty)
        mass = e_step(CROOKED, splits, leaves, batch)
        splits, leaves = m_step(CROOKED, splits, batch, mass, split_ridge=0.1)
    assert np.diff(objectives).min() > -1e-6
    assert objectives[-1] > objectives[0] + 1


def test_steepness_is_the_deviation_among_a_splits_own_rows():
    x = random_batch(np.random.default_rng(2), n_rows=400).x
    splits = np.random.default_rng(3).normal(size=(3, 4)) * [1, 1, 1, 0]
    root, upper, lower = with_steepness(CROOKED, splits, Batch(x, x, np.ones(400)), 7.0) @ x.T
    deviations = root.std(), upper[root > 0].std(), lower[(root > 0) & (upper <= 0)].std()
    np.testing.assert_allclose(deviations, 7.0)
    np.testing.assert_array_equal(root > 0, x @ splits[0] > 0)


def test_growth_takes_the_best_stump_first():
    def propose(rows):
        return Stump(rows.mean(), rows > rows.mean(), gain=rows.mean())

    children, splits = grow(STUMP[:0], [], np.zeros(16), propose, max_splits=4, max_depth=3)
    assert splits == [7.5, 11.5, 13.5, 9.5]
    assert children.tolist() == [[4, 1], [3, 2], [5, 6], [7, 8]]


def test_a_sample_keeps_the_weight_of_heavy_rows():
    batch = Batch(np.arange(1_000.0)[:, None], np.zeros((1_000, 1)), np.ones(1_000))
    batch.weights[7] = 999
    sample = batch.sample(100, np.random.default_rng(0))
    assert sample.weights.sum() == pytest.approx(1_998)
    assert sample.weights[sample.x[:, 0] == 7] == pytest.approx(999, rel=0.05)


def test_the_three_optimisers_give_the_splits_the_same_gradient():
    rng = np.random.default_rng(4)
    batch, mass = random_batch(rng), rng.random((4, 80)) ** 4
    shares = crooked_shares(rng.normal(size=(3, 4)), batch.x)
    joint = shares * (batch.soft_leaves(mass).distributions @ batch.targets.T)
    expected = -joint / joint.sum(axis=0) * batch.weights / 80
    gradients = (LeafGradient(batch, mass, has_e_step=has) for has in (True, False))
    for objective in (MovingAverage(batch, mass, rate=0.1), *gradients):
        log_shares = torch.tensor(np.log(shares), dtype=torch.float32, requires_grad=True)
        objective(log_shares, batch).backward()
        np.testing.assert_allclose(log_shares.grad, expected, atol=1e-7)


def test_the_moving_average_moves_the_counts_by_its_rate():
    mass = np.array([[0.79, 0.19, 0], [0.39, 0.59, 0]])  # With 0.01 more, `LEAVES`.
    objective = MovingAverage(THREE_ROWS, mass, rate=0.25)
    objective(torch.tensor([[0.75, 0.5, 0.25], [0.25, 0.5, 0.75]]).log(), THREE_ROWS)
    fresh = np.array([[6 / 7, 0.35], [1 / 7, 1.65]])
    np.testing.assert_allclose(objective.statistics, 0.75 * mass[:, :2] + 0.25 * fresh, rtol=1e-6)
