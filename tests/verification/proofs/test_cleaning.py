import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import treepolicy as tp
from tests.policies import GraphBuilder, random_policy
from treepolicy.policy import DiscreteActions, Feature, Schema, TreePolicy
from treepolicy.verification.proofs.cleaning import clean

XY = (Feature("x", low=-1, high=1), Feature("y", low=-1, high=1))


def policy_of(tree, features=XY):
    """A tree is a class, or (weights, threshold, yes, no)."""
    schema = Schema(features, DiscreteActions.named("abcd"))
    builder = GraphBuilder(len(schema.columns))

    def add(node):
        if isinstance(node, int):
            return builder.class_leaf(node)
        weights, threshold, yes, no = node
        return builder.split(weights, threshold, yes=add(yes), no=add(no))

    return TreePolicy(builder.build(add(tree)), schema)


def hard_inputs(rng, graph):
    """Points at every scale, and points on and next to each boundary."""
    x = rng.normal(size=(600, graph.n_columns)) * 10.0 ** rng.integers(-2, 19, size=(600, 1))
    x[:300] = rng.normal(size=(300, graph.n_columns))
    split = rng.integers(graph.n_splits, size=len(x))
    w, t = graph.weights[split], graph.thresholds[split]
    on = x + w * ((t - (w * x).sum(axis=1)) / (w * w).sum(axis=1))[:, None]
    return np.vstack([x, on, np.nextafter(on, np.inf)])


@pytest.mark.parametrize("seed", range(12))
def test_no_action_changes_and_cleaning_again_finds_nothing(seed):
    rng = np.random.default_rng(seed)
    policy = random_policy(
        rng, 20, 2 + seed % 2, rule=[None, None, "tanh"][seed % 3], shared=seed > 5
    )
    if seed % 4 == 0:  # Whole numbers make parallel splits and ties.
        graph = policy.graph
        weights, thresholds = np.ceil(graph.weights * 2), graph.thresholds.round()
        policy = policy.with_graph(graph.replace(weights=weights, thresholds=thresholds))
    cleaned, x = clean(policy), hard_inputs(rng, policy.graph)
    np.testing.assert_array_equal(cleaned.act_batch(x), policy.act_batch(x))
    assert cleaned.graph.n_nodes < policy.graph.n_nodes
    assert clean(cleaned) == cleaned


@pytest.mark.slow
def test_exactly_the_reachable_leaves_of_a_tree_remain():
    policy = random_policy(np.random.default_rng(3), 40, 2, rule="clip")
    graph, reachable, paths = policy.graph, 0, [(0, [], [])]
    for node, rows, limits in paths:
        if node >= graph.n_splits:
            reachable += linprog([0, 0], rows, limits, bounds=(None, None)).success
            continue
        for sign, child in zip((1, -1), graph.children[node], strict=True):
            row, limit = sign * graph.weights[node], sign * graph.thresholds[node]
            paths.append((child, [*rows, row], [*limits, limit]))
    assert clean(policy).graph.n_leaves == reachable < graph.n_leaves


@pytest.mark.parametrize(
    ("tree", "n_splits"),
    [
        pytest.param(([1, 1], 0, ([1, 1], 0, 0, 1), 2), 1, id="asked twice"),
        pytest.param(([1, 0], 1, ([2, 0], 2, 0, 1), 2), 1, id="scaled"),
        pytest.param(([1, 0], 1, 0, ([1, 0], 0, 0, 1)), 1, id="implied by a later split"),
        pytest.param(([1, 0], 0, ([0, 1], 0, 0, 1), ([0, 1], 0, 0, 1)), 1, id="equal sides"),
        pytest.param(([1, 1], 1, ([1, -1], 1, ([1, 0], 0, 0, 1), 2), 3), 2, id="oblique"),
        pytest.param(([1, 0], 5, 0, 1), 1, id="outside the bounds stays"),
        pytest.param(([1, 1], 0, 0, ([-1, -1], 0, 1, 2)), 2, id="a tie stays"),
        pytest.param(([1, 1], 1, ([1, 1 + 1e-12], 0, 0, 1), 2), 2, id="far away stays"),
    ],
)
def test_what_goes_and_what_stays(tree, n_splits):
    assert clean(policy_of(tree)).n_splits == n_splits


def test_a_branch_that_only_rounding_reaches_stays():
    policy = policy_of(([1, 1], 1, ([3, 3], 0, 0, 1), 2))
    x = np.array([[big, -np.nextafter(big, 0)] for big in np.linspace(1e17, 2e17, 50)])
    assert 1 in policy.act_batch(x)
    np.testing.assert_array_equal(clean(policy).act_batch(x), policy.act_batch(x))


def test_clamps_and_categories_are_relied_on_but_flags_are_not():
    assert clean(policy_of(([1], 5, 0, 1), (Feature("x", clamp=(-5, 5)),))).n_splits == 0
    assert clean(policy_of(([1], 5, 0, 1), (Feature("x", kind="flag"),))).n_splits == 1
    mode = (Feature("mode", kind="category", categories=("a", "b", "c")),)
    policy = policy_of(([1, 0, 0], 0.5, 0, ([0, 1, 0], 0.5, 1, ([0, 0, 1], 0.5, 2, 3))), mode)
    assert clean(policy).n_splits == 2
    assert clean(policy).act_batch([[0], [1], [2]]).tolist() == [0, 1, 2]


def test_a_graph_with_a_billion_paths_is_cleaned():
    n = 30
    builder, axis = GraphBuilder(n + 1), np.eye(n + 1)
    leaves = itertools.cycle([builder.class_leaf(index) for index in range(3)])
    node = builder.split(axis[n], -1, yes=next(leaves), no=next(leaves))
    for column in range(n):
        detour = builder.split(axis[column], 1, yes=next(leaves), no=node)
        node = builder.split(
            axis[column],
            0,
            yes=node,
            no=builder.split(-axis[column], 1, yes=next(leaves), no=node) if column % 2 else detour,
        )
    graph = builder.build(builder.split(axis[n], 0, yes=node, no=builder.class_leaf(3)))
    schema = Schema.of_numbers(map(str, range(n + 1)), DiscreteActions.named("abcd"))
    policy = TreePolicy(graph, schema)
    cleaned, x = clean(policy), np.random.default_rng(0).normal(0.5, size=(500, n + 1))
    assert np.count_nonzero(cleaned.graph.weights[:, n]) == 1
    np.testing.assert_array_equal(cleaned.act_batch(x), policy.act_batch(x))


def test_an_inferred_category_keeps_its_branch_for_a_value_that_was_never_seen():
    policy = tp.from_rules("""
input mode from 0 to 9 inferred as category 0 to 1
actions left, right, stop
if mode == 0: action = left
elif mode == 1: action = right
else: action = stop
""")
    assert [clean(policy).act([mode]) for mode in (0, 1, 2)] == [0, 1, 2]
