import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.policies import random_graph
from treepolicy.errors import InputError
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart
from treepolicy.learners.settings import TnTSettings
from treepolicy.learners.tnt.fitting import fit_tnt, prune
from treepolicy.learners.tnt.micro_trees import TrainingSet
from treepolicy.learners.tnt.tree_in_tree import RefitPass
from treepolicy.policy import ClassLeaves, Graph
from treepolicy.policy.editing import unfold

seeds = st.integers(0, 10_000)
kinds = st.sampled_from(["labels", "soft", "values"])


def make_samples(seed, kind="labels", n_rows=200):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 4))
    scores = np.tanh(x @ rng.normal(size=(4, 3))) + rng.normal(size=(n_rows, 3)) * 0.1
    weights = rng.uniform(0.2, 3, n_rows)
    if kind == "values":
        return Samples.of_values(x, scores, weights)
    if kind == "soft":
        odds = np.exp(4 * scores)
        return Samples(x, odds / odds.sum(axis=1, keepdims=True), weights)
    return Samples.of_labels(x, scores.argmax(axis=1), 3, weights)


def loss(graph, samples):
    """The weighted error rate or unexplained variance, through the reference routing."""
    outputs, targets, weights = graph.outputs(samples.x), samples.targets, samples.weights
    if not samples.is_regression:
        return np.average(1 - targets[np.arange(len(outputs)), outputs], weights=weights)
    mean = np.average(targets, axis=0, weights=weights)
    return (weights @ (outputs - targets) ** 2).sum() / (weights @ (targets - mean) ** 2).sum()


def one_round(split_cost):
    return TnTSettings(split_cost=split_cost, rounds=1, fine_tune=False, linear_leaves=False)


@pytest.mark.parametrize("split_cost", [0.003, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_one_round_is_pruned_cart(seed, split_cost):
    samples = make_samples(seed, n_rows=1_500)
    x = samples.x.astype(np.float32).astype(float)  # scikit-learn works in float32.
    cart = DecisionTreeClassifier(ccp_alpha=split_cost, random_state=0)
    cart.fit(x, samples.targets.argmax(axis=1), samples.weights)
    graph = fit_tnt(Samples(x, samples.targets, samples.weights), settings=one_round(split_cost))

    is_split = cart.tree_.feature >= 0
    theirs = zip(cart.tree_.feature[is_split], cart.tree_.threshold[is_split], strict=True)
    ours = zip(graph.weights.argmax(axis=1), graph.thresholds, strict=True)
    assert graph.n_splits >= 5
    np.testing.assert_allclose(sorted(ours), sorted(theirs))
    fresh = make_samples(seed + 100).x
    np.testing.assert_array_equal(graph.outputs(fresh), cart.predict(fresh))


def test_one_round_of_regression_is_pruned_cart():
    samples = make_samples(0, "values", n_rows=800)
    y = samples.targets[:, 0]
    cart = DecisionTreeRegressor(ccp_alpha=0.005 * y.var(), random_state=0).fit(samples.x, y)
    graph = fit_tnt(Samples.of_values(samples.x, y), settings=one_round(0.005))
    assert graph.n_splits == cart.get_n_leaves() - 1 >= 5
    np.testing.assert_allclose(graph.outputs(samples.x)[:, 0], cart.predict(samples.x))


@pytest.mark.parametrize("points_per_cell", [1, 3, 4])
@pytest.mark.parametrize("max_splits", [None, 4, 6])
def test_the_corners_of_a_grid_take_4_splits_where_a_tree_needs_6(points_per_cell, max_splits):
    x = np.array(list(itertools.product(range(3 * points_per_cell), repeat=2)), dtype=float)
    in_corner = (x // points_per_cell != 1).all(axis=1)
    graph = fit_tnt(Samples.of_labels(x, in_corner, 2), max_splits=max_splits)
    np.testing.assert_array_equal(graph.outputs(x), in_corner)
    assert graph.n_splits == 4
    assert graph.n_parents[: graph.n_splits].max() == 2
    assert unfold(graph, max_splits=99).n_splits == 6
    assert DecisionTreeClassifier().fit(x, in_corner).get_n_leaves() - 1 == 6


@given(seeds, kinds, st.booleans(), st.booleans(), st.sampled_from([0.002, 0.01, 0.05]))
@pytest.mark.slow
def test_no_sweep_raises_the_objective(seed, kind, oblique, grows, price):
    samples = make_samples(seed, kind, n_rows=100)
    data = TrainingSet(samples, TnTSettings(oblique=oblique), max_depth=50)
    start = random_graph(np.random.default_rng(seed), linear=kind == "values", shared=True)
    sweeping = RefitPass(start, data, price, grows=grows)
    graphs = [start, *(sweeping.run(sweeps=1) for _ in range(3))]
    objectives = [loss(graph, samples) + price * graph.n_splits for graph in graphs]
    assert np.diff(objectives).max() <= 1e-12
    assert grows or graphs[-1].n_splits <= start.n_splits


@pytest.mark.slow
def test_later_rounds_share_nodes_and_lower_the_objective():
    samples = make_samples(1, n_rows=1_500)
    tree = fit_tnt(samples, settings=one_round(0.002))
    graph = fit_tnt(samples, settings=TnTSettings(split_cost=0.002, fine_tune=False))
    assert tree.n_parents.max() == 1 < graph.n_parents[: graph.n_splits].max()
    assert loss(graph, samples) + 0.002 * graph.n_splits < (
        loss(tree, samples) + 0.002 * tree.n_splits - 0.01
    )


@given(seeds, kinds, st.integers(0, 12), st.none() | st.integers(0, 5), st.sampled_from([None, 0]))
@pytest.mark.slow
def test_the_limits_are_true_caps(seed, kind, max_splits, depth, split_cost):
    samples = make_samples(seed, kind, n_rows=60)
    settings = TnTSettings(split_cost=split_cost)
    graph = fit_tnt(samples, max_splits=max_splits, depth=depth, settings=settings)
    assert graph.n_splits <= max_splits
    assert depth is None or graph.depth <= depth
    assert graph.edge_visits(samples.x).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["labels", "soft", "values"])
@pytest.mark.parametrize("limits", [{"max_splits": 6}, {"max_splits": 24, "depth": 6}])
def test_it_spends_its_budget_better_than_cart(kind, limits):
    samples = make_samples(2, kind, n_rows=1_500)
    graph = fit_tnt(samples, **limits, settings=TnTSettings(linear_leaves=False))
    assert graph.n_splits >= 0.9 * limits["max_splits"]
    assert loss(graph, samples) < loss(fit_cart(samples, **limits), samples)


@pytest.mark.slow
def test_a_price_that_falls_slowly_shares_more_nodes():
    samples = make_samples(2, n_rows=1_500)
    abrupt, slow = (
        fit_tnt(samples, max_splits=20, settings=TnTSettings(rounds=1, **schedule))
        for schedule in ({"first_price": 0.01}, {"first_price": 2, "price_step": 0.8})
    )
    assert abrupt.n_parents[: abrupt.n_splits].max() == 1 < slow.n_parents[: slow.n_splits].max()


def test_trimming_removes_the_split_that_matters_least():
    x = np.repeat([0.0, 1, 2, 3], [10, 10, 10, 1])[:, None]
    samples = Samples.of_labels(x, x[:, 0], 4)
    chain = Graph([[1]] * 3, [2.5, 1.5, 0.5], [(1, 6), (2, 5), (3, 4)], ClassLeaves(range(4)))
    trimmed = prune(chain, TrainingSet(samples, TnTSettings(), max_depth=9), 2)
    assert sorted(trimmed.thresholds) == [0.5, 1.5]


def test_a_weight_counts_as_repeated_rows():
    samples = make_samples(3)
    counts = np.random.default_rng(0).integers(0, 4, len(samples.x))
    weighted = fit_tnt(Samples(samples.x, samples.targets, counts * 1e-9), max_splits=10)
    repeated = Samples(
        samples.x.repeat(counts, 0), samples.targets.repeat(counts, 0), np.ones(counts.sum())
    )
    assert weighted.splits == fit_tnt(repeated, max_splits=10).splits


def test_soft_targets_count_by_their_mass_not_their_votes():
    samples = Samples(np.zeros((3, 1)), np.array([[0.6, 0.4], [0.6, 0.4], [0, 1]]), np.ones(3))
    leaves = fit_tnt(samples).leaves
    assert leaves.classes.tolist() == [1]
    np.testing.assert_allclose(leaves.distributions, [[0.4, 0.6]])


@pytest.mark.slow
def test_an_oblique_split_finds_a_diagonal_in_any_units():
    x = np.random.default_rng(0).normal(size=(600, 3)) * [1, 1e4, 0] + [0, 0, 7]
    samples = Samples.of_labels(x, x[:, 0] - 2e-4 * x[:, 1] > 0.5, 2)
    graph = fit_tnt(samples, max_splits=1, settings=TnTSettings(oblique=True))
    np.testing.assert_allclose(graph.weights[0], [1, -2e-4, 0], rtol=0.05)
    assert loss(graph, samples) < 0.01 < 0.1 < loss(fit_tnt(samples, max_splits=1), samples)


def test_linear_leaves_recover_two_maps_and_their_border():
    x = np.random.default_rng(0).uniform(-1, 1, size=(1_000, 2))
    y = np.where(x[:, 0] > 0.2, 3 * x[:, 1] + 4, x[:, 0] - x[:, 1])
    graph = fit_tnt(Samples.of_values(x, y), max_splits=1)
    np.testing.assert_allclose(graph.thresholds, [0.2], atol=0.01)
    np.testing.assert_allclose(graph.leaves.weights[:, 0], [[0, 3], [1, -1]], atol=0.01)


def test_neighbouring_floats_are_told_apart():
    low = np.nextafter(1.0, 2)
    x = np.array([[low], [np.nextafter(low, 2)]])
    assert fit_tnt(Samples.of_labels(x, [0, 1], 2)).outputs(x).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["labels", "values"])
def test_a_start_is_improved_and_trimmed_to_the_budget(kind):
    samples = make_samples(4, kind, n_rows=600)
    start = fit_cart(samples, max_splits=12)
    assert loss(fit_tnt(samples, max_splits=12, start=start), samples) < loss(start, samples)
    assert fit_tnt(samples, max_splits=3, start=start).n_splits == 3


def test_rare_rows_that_a_sample_misses_still_get_their_split():
    x = np.arange(32_000.0)[:, None]
    labels = np.digitize(x[:, 0], [1, 10_000.5])
    weights = np.where(labels == 0, 1e-3, 1.0)
    graph = fit_tnt(Samples.of_labels(x, labels, 3, weights), max_splits=2)
    assert sorted(graph.thresholds) == [0.5, 10_000.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_splits": -1}, "max_splits must be a whole number"),
        ({"depth": 1.5}, "depth must be a whole number"),
        ({"start": fit_cart(make_samples(0, "values"), max_splits=2)}, "same kind of data"),
        ({"start": fit_cart(make_samples(0), depth=3), "depth": 2}, "has depth 3"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_tnt(make_samples(0), **arguments)


def test_missing_values_are_refused():
    with pytest.raises(InputError, match="NaN"):
        fit_tnt(Samples.of_labels([[0.0], [np.nan]], [0, 1], 2))
