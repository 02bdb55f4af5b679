import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.policies import random_graph
from treepolicy.errors import InputError
from treepolicy.learners.dtsemnet.network import (
    ClassificationNet,
    RegressionNet,
    Router,
    as_tree,
    balanced_topology,
)
from treepolicy.policy import NO, YES
from treepolicy.policy.editing import argmax_graph

seeds = st.integers(0, 2**32)
# The largest is past the size at which the router stops using a matrix.
sizes = st.sampled_from([1, 2, 5, 12, 31, 300])


def dense_scores(z, topology):
    """The paper's layer: a leaf takes its side of each ancestor, and both of any other split."""
    n_splits = len(topology)
    rows, stack = {}, [(0, torch.ones(2, n_splits, dtype=z.dtype))]
    while stack:
        node, row = stack.pop()
        if node >= n_splits:
            rows[node] = row.ravel()
            continue
        for side, other in ((NO, YES), (YES, NO)):
            below = row.clone()
            below[other, node] = 0
            stack.append((topology[node][side], below))
    return torch.cat([-z, z], dim=1).relu() @ torch.stack([rows[n] for n in sorted(rows)]).T


@given(seeds, sizes)
@pytest.mark.slow
def test_network_dense_form_and_graph_choose_the_same_class(seed, n_splits):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, n_splits)
    net = ClassificationNet(Router(4, graph.children), 3, graph.leaves.classes).double()
    net.set_graph(graph)
    x = torch.from_numpy(rng.normal(size=(50, 4)))
    dense = net.leaf_classes[dense_scores(net.router(x), net.router.topology).argmax(dim=1)]
    for classes in (net.predict(x), net(x).argmax(dim=1), dense, net.to_graph().outputs(x.numpy())):
        np.testing.assert_array_equal(classes, graph.outputs(x.numpy()))


@given(seeds, sizes)
@pytest.mark.slow
def test_a_softmax_loss_has_the_gradients_of_the_dense_form(seed, n_splits):
    rng = np.random.default_rng(seed)
    router = Router(4, random_graph(rng, n_splits).children).double()
    z = torch.from_numpy(rng.normal(size=(20, n_splits))).requires_grad_()
    targets = torch.from_numpy(rng.integers(n_splits + 1, size=20))
    path, dense = (
        torch.autograd.grad(torch.nn.functional.cross_entropy(scores, targets), z)[0]
        for scores in (router.scores(z), dense_scores(z, router.topology))
    )
    torch.testing.assert_close(path, dense)


@pytest.mark.slow
@given(seeds, sizes)
def test_the_regression_network_gives_the_reached_leafs_output(seed, n_splits):
    rng = np.random.default_rng(seed)
    graph, x = (
        random_graph(rng, n_splits, linear=True, shared=n_splits < 20),
        rng.normal(size=(50, 4)),
    )
    tree = as_tree(graph, max_splits=4_095)
    net = RegressionNet(Router(4, tree.children), tree.leaf_biases.shape[1]).double()
    net.set_graph(tree)
    np.testing.assert_allclose(net(torch.from_numpy(x)).detach(), graph.outputs(x), atol=1e-5)
    np.testing.assert_allclose(net.to_graph().outputs(x), graph.outputs(x), atol=1e-5)


def test_straight_through_gives_a_split_the_gradient_of_the_softmax():
    net = RegressionNet(Router(1, [[1, 2]]), 1)
    with torch.no_grad():
        net.router.layers[0].weight.fill_(0), net.router.layers[0].bias.fill_(np.log(3))
        net.maps.weight.fill_(0), net.maps.bias.copy_(torch.tensor([2.0, 10.0]))
    output = net(torch.ones(1, 1))
    output.backward()
    # The softmax is (1/4, 3/4), so its slope is 3/16, and the leaves are 8 apart.
    assert (output.item(), net.router.layers[0].bias.grad.item()) == pytest.approx((10, 1.5))
    assert net.maps.bias.grad.tolist() == [0, 1]


def test_hidden_layers_are_multiplied_out():
    torch.manual_seed(0)
    net = ClassificationNet(Router(4, balanced_topology(15), hidden=(32, 16)), 3).double()
    x = 5 * torch.randn(500, 4, dtype=torch.float64)
    np.testing.assert_array_equal(net.to_graph().outputs(x.numpy()), net.predict(x))


def test_a_tie_goes_to_the_no_side():
    router = Router(1, balanced_topology(3))
    assert router.leaves(torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])).tolist() == [0, 2, 1]


@pytest.mark.slow
@given(seeds, st.integers(2, 8))
def test_the_graph_of_an_action_value_tree_takes_the_best_action(seed, n_actions):
    rng = np.random.default_rng(seed)
    values, x = random_graph(rng, 3, 4, n_actions, linear=True), rng.normal(size=(100, 4))
    np.testing.assert_array_equal(argmax_graph(values).outputs(x), values.outputs(x).argmax(axis=1))


@pytest.mark.parametrize(
    ("n_classes", "topology", "cause"),
    [(5, balanced_topology(3), "depth of at least 3"), (2, [[1, 1], [2, 3]], "no shared node")],
)
def test_an_impossible_tree_is_refused(n_classes, topology, cause):
    with pytest.raises(InputError, match=cause):
        ClassificationNet(Router(2, topology), n_classes)
