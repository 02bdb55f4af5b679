import numpy as np
import pytest
import torch

from tests.learners.tasks import error, two_planes, wedges
from treepolicy.errors import InputError
from treepolicy.learners.dtsemnet.network import (
    ClassificationNet,
    RegressionNet,
    Router,
    balanced_topology,
)
from treepolicy.learners.dtsemnet.supervised import fit_dtsemnet, training_phases
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart
from treepolicy.learners.settings import DTSemNetSettings

QUICK = DTSemNetSettings(epochs=2)


@pytest.mark.parametrize("changes", [{}, {"hidden": (8,), "noise": 0.05}, {"robustness": 0}])
@pytest.mark.slow
def test_it_learns_oblique_classes_in_the_units_of_the_data(changes):
    settings = DTSemNetSettings(epochs=12, **changes)
    assert error(fit_dtsemnet(wedges(0), depth=3, settings=settings), wedges(1)) < 0.05


@pytest.mark.parametrize("routing", ["straight_through", "top_k"])
@pytest.mark.slow
def test_it_learns_several_outputs(routing):
    settings = DTSemNetSettings(routing=routing, epochs=20, learning_rate=0.1)
    assert error(fit_dtsemnet(two_planes(0), depth=1, settings=settings), two_planes(1)) < 0.05


def test_the_class_loss_is_the_generalised_cross_entropy():
    torch.manual_seed(0)
    net = ClassificationNet(Router(2, balanced_topology(3)), 3)
    x, labels = torch.randn(6, 2), [0, 1, 2] * 2
    chances = net(x).softmax(dim=1)[range(6), labels]
    for q, expected in ((0, -chances.log()), (0.5, 2 * (1 - chances.sqrt()))):
        (phase,) = training_phases(net, DTSemNetSettings(robustness=q))
        torch.testing.assert_close(phase.row_losses(x, torch.eye(3)[labels]), expected)


def test_top_k_narrows_to_the_leaf_that_the_tree_reaches():
    torch.manual_seed(0)
    net, x = RegressionNet(Router(2, balanced_topology(7)), 1), torch.randn(1, 2)
    phases, leaves_taught = training_phases(net, DTSemNetSettings(routing="top_k")), []
    for phase in phases:
        net.zero_grad()
        phase.row_losses(x, torch.tensor([[9.0]])).sum().backward()
        leaves_taught.append(net.maps.bias.grad.nonzero().flatten().tolist())
        assert (net.router.layers[0].weight.grad is not None) == phase.trains_splits
    assert list(map(len, leaves_taught)) == [4, 2, 1]
    assert leaves_taught[-1] == net.router.leaves(net.router(x)).tolist()


def test_weights_decide_between_rows_that_disagree():
    x = np.tile([[0.0], [1]], (2, 1))
    for weights, expected in (([5, 5, 1, 1], [0, 1]), ([1, 1, 5, 5], [1, 0])):
        samples = Samples.of_labels(x, [0, 1, 1, 0], 2, weights)
        graph = fit_dtsemnet(samples, depth=1, settings=QUICK)
        assert graph.outputs(x[:2]).tolist() == expected
        np.testing.assert_allclose(graph.leaves.distributions.max(axis=1), 5 / 6)


@pytest.mark.slow
def test_the_l1_penalty_shrinks_a_useless_column():
    x = np.random.default_rng(0).normal(size=(60, 2))
    samples = Samples.of_values(x, x[:, 0] + 0.1 * x[:, 1])
    slopes = [
        fit_dtsemnet(samples, depth=1, settings=DTSemNetSettings(epochs=8, l1=l1)).leaves.weights
        for l1 in (0, 0.3)
    ]
    assert np.abs(slopes[1][:, 0, 1]).max() < 0.02 < np.abs(slopes[0][:, 0, 1]).min()


@pytest.mark.slow
def test_a_warm_start_keeps_its_shape_and_is_improved():
    start = fit_cart(wedges(0), max_splits=4)
    graph = fit_dtsemnet(wedges(0), start=start, settings=DTSemNetSettings(epochs=10))
    assert graph.n_splits <= 4
    assert error(graph, wedges(1)) < 0.5 * error(start, wedges(1))


@pytest.mark.slow
def test_the_seed_decides_and_the_callers_random_stream_is_untouched():
    before = torch.get_rng_state()
    first, again, other = (
        fit_dtsemnet(wedges(0), depth=2, seed=seed, settings=QUICK).splits for seed in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_too_few_leaves_for_the_classes_are_refused():
    with pytest.raises(InputError, match="depth of at least 2"):
        fit_dtsemnet(wedges(0), depth=1)


def test_divergence_names_the_learning_rate():
    with pytest.raises(InputError, match="Lower the learning_rate"):
        fit_dtsemnet(two_planes(0), depth=1, settings=DTSemNetSettings(learning_rate=1e30))
