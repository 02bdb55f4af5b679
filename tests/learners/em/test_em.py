import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.learners.tasks import SCALE, error, two_planes, wedges
from treepolicy.errors import InputError
from treepolicy.learners.em.fitting import fit_em, fit_em_tree
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart
from treepolicy.learners.settings import EMSettings

QUICK = EMSettings(iterations=4, polish_iterations=2, restarts=1)
OPTIMISERS = ["moving_average", "leaf_gradient", "likelihood"]


def test_it_finds_oblique_splits_in_the_units_of_the_data():
    graph = fit_em(wedges(0), max_splits=2)
    assert (
        error(graph, wedges(1)) < 0.03 < 0.2 < error(fit_cart(wedges(0), max_splits=2), wedges(1))
    )
    np.testing.assert_allclose(np.abs(graph.weights) * SCALE, [[1, 1, 0], [1, 0, 1]], atol=0.1)


def test_it_recovers_two_affine_maps():
    graph = fit_em(two_planes(0), max_splits=1)
    assert error(graph, two_planes(1)) < 0.01
    np.testing.assert_allclose(graph.weights[0] * SCALE * graph.weights[0, 0], [1, 1, 0], atol=0.05)


@pytest.mark.parametrize("greedy", [True, False])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("task", [wedges, two_planes])
@pytest.mark.slow
def test_each_mini_batch_optimiser_learns(task, optimiser, greedy):
    settings = EMSettings(optimiser=optimiser, greedy=greedy, epochs=8, learning_rate=0.1)
    depth = 1 if task is two_planes else 2
    assert error(fit_em(task(0), depth=depth, settings=settings), task(1)) < 0.1


@hypothesis_settings(max_examples=20)
@given(
    st.sampled_from([wedges, two_planes]), st.integers(1, 60), st.integers(0, 6), st.integers(0, 3)
)
@pytest.mark.slow
def test_the_limits_are_true_caps(task, n_rows, max_splits, depth):
    samples = task(n_rows, n_rows)
    graph = fit_em(samples, max_splits=max_splits, depth=depth, settings=QUICK)
    assert graph.n_splits <= max_splits
    assert graph.depth <= depth
    assert graph.edge_visits(samples.x).all()


def test_growth_stops_when_nothing_is_left_to_gain():
    x = np.array([[0.0], [1], [5], [6]])
    assert fit_em(Samples.of_labels(x, [0, 0, 1, 1], 2), max_splits=9).n_splits == 1


def test_all_leaves_mix_by_the_chance_of_reaching_them():
    tree, x = fit_em_tree(wedges(0), max_splits=1), wedges(1).x
    graph = tree.graph
    p_yes = 1 / (1 + np.exp(-tree.steepness * (x @ graph.weights.T - graph.thresholds)))
    no, yes = graph.leaves.distributions[graph.children[0] - 1]
    np.testing.assert_allclose(tree.mixture(x), p_yes * yes + (1 - p_yes) * no)
    assert 0 < np.mean((p_yes > 0.1) & (p_yes < 0.9)) < 0.1


@pytest.mark.slow
def test_a_weight_counts_as_repeated_rows():
    samples = wedges(0, 100)
    counts = np.random.default_rng(0).integers(0, 4, 100)
    repeated = samples.take(np.arange(100).repeat(counts))
    weighted = Samples(samples.x, samples.targets, counts.astype(float))
    assert fit_em(weighted, depth=2).splits == fit_em(repeated, depth=2).splits


def test_soft_targets_count_by_their_mass_not_their_votes():
    x = np.repeat([[0.0], [1]], 3, axis=0)
    targets = [[0.6, 0.4], [0.6, 0.4], [0, 1], *[[0.9, 0.1]] * 3]
    graph = fit_em(Samples(x, np.array(targets), np.ones(6)), depth=1)
    expected = [[0.4, 0.6], [0.9, 0.1]]
    np.testing.assert_allclose(
        graph.leaves.distributions[graph.route(x[[0, 3]])], expected, atol=0.01
    )


def test_a_warm_start_is_kept_where_there_is_no_training():
    start = fit_cart(wedges(0), max_splits=3)
    idle = EMSettings(iterations=0, polish_iterations=0)
    graph = fit_em(wedges(0), start=start, settings=idle)
    np.testing.assert_array_equal(graph.route(wedges(1).x), start.route(wedges(1).x))


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["newton", "moving_average"])
def test_a_warm_start_is_improved(optimiser):
    start = fit_cart(wedges(0), max_splits=3)
    settings = EMSettings(optimiser=optimiser, epochs=10, learning_rate=0.1)
    graph = fit_em(wedges(0), start=start, settings=settings)
    assert graph.n_splits <= 3
    assert error(graph, wedges(1)) < 0.6 * error(start, wedges(1))


def test_no_rule_reads_a_constant_column():
    samples = two_planes(0, 100)
    graph = fit_em(
        Samples.of_values(np.insert(samples.x, 0, 0.1, axis=1), samples.targets), depth=1
    )
    assert graph.n_splits == 1
    assert not graph.weights[:, 0].any()
    assert not graph.leaves.weights[:, :, 0].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"depth": -1}, "depth must be a whole number"),
        ({"start": fit_cart(two_planes(0), depth=1)}, "same kind of data"),
        ({"start": fit_cart(wedges(0), max_splits=3), "max_splits": 2}, "has 3 splits"),
        ({"depth": 13, "settings": EMSettings(optimiser="likelihood")}, "at most 4,095 splits"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_em(wedges(0), **arguments)
