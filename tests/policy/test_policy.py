import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from tests.policies import cartpole_policy, random_graph, random_policy
from tests.tasks import OBSERVATION_SPACES
from treepolicy.environments.spaces import schema_of_spaces
from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.policy import ClassLeaves, ContinuousActions, Graph, TreePolicy
from treepolicy.policy.editing import (
    drop_unvisited,
    merge_duplicates,
    to_raw_units,
    to_standard_units,
    unfold,
)

rngs = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.mark.slow
def test_routing_matches_scikit_learn_on_its_own_tree():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 4)).astype(np.float32).astype(float)
    model = DecisionTreeClassifier(max_leaf_nodes=40).fit(x, rng.integers(3, size=len(x)))
    tree = model.tree_
    is_leaf, nodes = tree.children_left < 0, np.arange(tree.node_count)
    # A leaf becomes a split without terms that leads to its class.
    ends = (tree.node_count + nodes)[:, None]
    children = np.where(is_leaf[:, None], ends, np.c_[tree.children_left, tree.children_right])
    weights = np.eye(4)[tree.feature] * ~is_leaf[:, None]
    graph = Graph(weights, tree.threshold, children, ClassLeaves(tree.value[:, 0].argmax(axis=1)))
    assert (graph.n_splits, graph.depth) == (39, model.get_depth())
    np.testing.assert_array_equal(graph.outputs(x), model.predict(x))


@pytest.mark.slow
@given(rngs, st.sampled_from([None, "clip", "tanh"]))
def test_act_and_a_big_batch_agree_exactly_on_the_boundaries_too(rng, rule):
    policy = random_policy(rng, rule=rule, shared=True)
    x = rng.normal(size=(2_000, 4))
    weights, threshold = policy.graph.weights[0], policy.graph.thresholds[0]
    x[:100] += np.outer(threshold - x[:100] @ weights, weights) / (weights @ weights)
    np.testing.assert_array_equal(policy.act_batch(x)[:200], [policy.act(row) for row in x[:200]])


def test_a_tie_takes_the_no_branch():
    policy = cartpole_policy()
    assert [policy.act([0, 0, angle, 0]) for angle in (0, 5e-324)] == [0, 1]


def test_tanh_is_rescaled_to_asymmetric_bounds():
    actions = ContinuousActions(("a", "b"), "tanh", (0, -3), (5, 1))
    np.testing.assert_array_equal(actions.decode([[0, 0], [99, -99]]), [[2.5, -1], [5, -3]])


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (np.array([0, np.nan, 0, 0]), "'cart_velocity' is nan"),
        ([0, 0, np.inf, 0], "'pole_angle' is inf"),
        (np.zeros(3), "has 3 values, but the policy takes 4"),
        (["a", "b", "c", "d"], "array of numbers"),
    ],
)
def test_a_bad_observation_is_named(observation, cause):
    with pytest.raises(InputError, match=cause):
        cartpole_policy().act(observation)
    with pytest.raises(InputError, match=cause):
        cartpole_policy().act_batch([observation])


@pytest.mark.parametrize("space", OBSERVATION_SPACES.values(), ids=OBSERVATION_SPACES)
def test_observations_are_encoded_as_gymnasium_flattens_them(space):
    schema = schema_of_spaces(space, gym.spaces.Discrete(3, start=-1))
    graph = random_graph(np.random.default_rng(1), n_columns=len(schema.columns))
    policy = TreePolicy(graph, schema)
    space.seed(0)
    observations = [space.sample() for _ in range(20)]
    flat = np.array([gym.spaces.flatten(space, one) for one in observations], dtype=float)
    np.testing.assert_array_equal([schema.encode(one) for one in observations], flat)

    expected = graph.outputs(flat) - 1
    batch = gym.vector.utils.concatenate(
        space, observations, gym.vector.utils.create_empty_array(space, 20)
    )
    np.testing.assert_array_equal([policy.predict(one)[0] for one in observations], expected)
    np.testing.assert_array_equal(policy.predict(batch)[0], expected)


def test_a_cycle_is_refused():
    with pytest.raises(PolicyError, match="cycle"):
        Graph([[1], [1]], [0, 1], [[1, 2], [0, 2]], ClassLeaves([0]))


def test_the_arrays_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        cartpole_policy().graph.weights[0, 0] = 1


@pytest.mark.slow
@given(rngs, st.booleans())
def test_rewrites_keep_every_output(rng, linear):
    graph = random_graph(rng, 12, linear=linear, shared=True)
    x, mean, scale = rng.normal(size=(60, 4)), rng.normal(size=4), rng.uniform(0.1, 9, 4)
    tree, used = unfold(graph, max_splits=5000), drop_unvisited(graph, x)
    standard = to_standard_units(graph, mean, scale)
    assert tree.n_parents.max() <= 1
    assert used.edge_visits(x).all()
    assert merge_duplicates(tree).n_nodes == merge_duplicates(graph).n_nodes
    for same in (tree, used, merge_duplicates(tree), to_raw_units(standard, mean, scale)):
        np.testing.assert_allclose(same.outputs(x), graph.outputs(x), atol=1e-9)
    np.testing.assert_allclose(standard.outputs((x - mean) / scale), graph.outputs(x), atol=1e-9)


def test_unfolding_counts_before_it_copies():
    ladder = Graph(
        np.ones((60, 1)), np.arange(60), np.repeat(np.arange(1, 61), 2), ClassLeaves([0])
    )
    with pytest.raises(UnsupportedError, match=f"{2**60 - 1:,} splits"):
        unfold(ladder, max_splits=1000)
