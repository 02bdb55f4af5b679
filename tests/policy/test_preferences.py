"""Masks: what a leaf takes, and how its list is found and shortened."""

import itertools

import numpy as np
import pytest

from tests.policies import SEVERAL_HEADS, VALVES, random_policy_for
from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.policy import ClassLeaves, DiscreteActions, Graph, Schema, TreePolicy
from treepolicy.policy.preferences import shorten_preferences, with_preferences

MOVES = DiscreteActions.named("abcd")
EVERY_MASK = np.array(list(itertools.product([False, True], repeat=4))[1:])


def one_leaf(order, actions=MOVES, masked=True):
    graph = Graph(np.zeros((0, 1)), [], [], ClassLeaves.ranked([order]))
    return TreePolicy(
        graph, Schema(Schema.of_numbers("x", actions).features, actions, masked=masked)
    )


def test_the_first_allowed_is_taken_and_then_the_first_declared():
    policy = one_leaf([3, 1])
    masks = [[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 1, 0], [0, 0, 1, 0]]
    assert [policy.act([0], mask=mask) for mask in masks] == [3, 1, 0, 2]
    assert policy.predict(np.zeros((4, 1)), action_masks=masks)[0].tolist() == [3, 1, 0, 2]
    assert one_leaf([2], masked=False).act([0], mask=[0, 1, 0, 1]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_no_masked_action_is_returned_whatever_the_order_of_the_values(seed):
    rng = np.random.default_rng(seed)
    actions = DiscreteActions(MOVES.names, (7, 5, 8, 6))
    policy, x = random_policy_for(rng, actions, masked=True), rng.normal(size=(150, 4))
    masks = np.tile(EVERY_MASK, (10, 1))
    taken = policy.act_batch(x, masks)
    assert masks[np.arange(150), taken - 5].all()
    assert taken.tolist() == list(map(policy.controller().act, x, masks))


@pytest.mark.parametrize(
    ("mask", "problem"),
    [
        (None, "needs a mask"),
        ([0, 0, 0, 0], "allows no action"),
        ([1, 1], "true or false for each of: a, b, c, d"),
        ([0, 1, 2, 3], "not a mask"),
        ([1, np.nan, 1, 1], "not a mask"),
        ("abcd", "not a mask"),
        ([[1, 1, 1, 1]] * 2, "needs one mask"),
    ],
)
def test_a_wrong_mask_is_refused(mask, problem):
    with pytest.raises(InputError, match=problem):
        one_leaf([0]).act([0], mask=mask)


def test_masks_and_lists_need_each_other_and_a_choice():
    with pytest.raises(PolicyError, match="takes no mask"):
        one_leaf([1, 0], masked=False)
    with pytest.raises(PolicyError, match="each of them once"):
        one_leaf([1, 1])
    with pytest.raises(UnsupportedError, match="one Discrete space"):
        one_leaf([0], VALVES)
    for actions in (VALVES, SEVERAL_HEADS["multi_binary"]):
        with pytest.raises(InputError, match="needs one discrete choice"):
            random_policy_for(np.random.default_rng(0), actions).act([0] * 4, mask=[1, 1])


def test_each_order_is_cut_to_the_shortest_that_acts_alike():
    def behaviour(policy):
        return tuple(policy.act_batch(np.zeros((15, 1)), EVERY_MASK))

    shortest = {}
    for length in range(1, 5):
        for order in itertools.permutations(range(4), length):
            policy = one_leaf(order)
            cut = shorten_preferences(policy.graph)
            assert behaviour(policy.with_graph(cut)) == behaviour(policy)
            assert len(cut.leaves.preferences[0]) == shortest.setdefault(behaviour(policy), length)


def test_an_action_that_is_rarely_allowed_but_then_best_comes_first():
    allowed = np.array([[1, 1, 1, 0]] * 9 + [[1, 1, 1, 1]], bool)
    scores = np.eye(4)[[2] * 9 + [3]]
    graph = with_preferences(one_leaf([0]).graph, np.zeros((10, 1)), allowed, scores)
    assert graph.leaves.preferences == [(3, 2)]


@pytest.mark.parametrize("seed", range(3))
def test_a_teachers_orders_are_found_again(seed):
    rng = np.random.default_rng(seed)
    teacher, x = random_policy_for(rng, MOVES, masked=True), rng.normal(size=(200, 4))
    allowed = EVERY_MASK[rng.integers(15, size=200)]
    wanted = teacher.act_batch(x, allowed)
    blank = teacher.graph.replace(leaves=ClassLeaves([0] * teacher.graph.n_leaves))
    student = teacher.with_graph(with_preferences(blank, x, allowed, np.eye(4)[wanted]))
    assert np.array_equal(student.act_batch(x, allowed), wanted)
