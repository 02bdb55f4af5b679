import dataclasses

import numpy as np
import pytest

from treepolicy.learners.policies import fit_policy
from treepolicy.learners.registry import LEARNERS
from treepolicy.learners.samples import Samples
from treepolicy.learners.settings import DTSemNetSettings
from treepolicy.policy import (
    ActionPart,
    ContinuousActions,
    DiscreteActions,
    MultiActions,
    Schema,
)

RNG = np.random.default_rng(0)
X, UNSEEN = RNG.uniform(-1, 1, (2, 600, 3))
SWITCHES = MultiActions(
    tuple(dataclasses.replace(DiscreteActions.named(["off", "on"]), name=n) for n in "pqr"),
    "array",
    (ActionPart("multi_binary", (3,)),),
)
PUMP = MultiActions(
    (SWITCHES.heads[0], ContinuousActions(("speed",), "clip", (-3.0,), (3.0,))),
    "tuple",
    (ActionPart("discrete"), ActionPart("box")),
)
MOVES = DiscreteActions.named(["north", "south", "west", "take"])

each_learner = pytest.mark.parametrize(
    "learner",
    ["em", "viper", *(pytest.param(n, marks=pytest.mark.slow) for n in ("tnt", "dtsemnet"))],
)


def fit(learner, actions, taken, max_splits, masks=None, **options):
    schema = Schema.of_numbers("abc", actions)
    schema = dataclasses.replace(schema, masked=masks is not None)
    samples = Samples(X, actions.encode(taken), np.ones(len(X)), actions.is_regression, masks)
    settings = LEARNERS[learner].settings and LEARNERS[learner].settings()
    return fit_policy(
        learner, samples, schema, settings, max_splits=max_splits, depth=None, seed=0, **options
    )


def accuracy(policy, rule):
    return np.mean(policy.act_batch(UNSEEN) == rule(UNSEEN))


@each_learner
def test_heads_that_ask_different_questions_get_a_graph_each(learner):
    policy = fit(learner, SWITCHES, X > 0.2, max_splits=3)
    assert [graph.n_splits for graph in policy.graphs] == [1, 1, 1]
    assert accuracy(policy, lambda x: x > 0.2) > 0.97
    assert fit(learner, SWITCHES, X > 0.2, max_splits=3, start=policy).n_splits == 3


@each_learner
def test_heads_that_ask_the_same_question_share_a_graph(learner):
    def rule(x):
        return np.column_stack([x[:, 0] > 0, x[:, 0] <= 0, x[:, 0] > 0])

    policy = fit(learner, SWITCHES, rule(X), max_splits=3)
    assert len(policy.graphs) == 1 and policy.n_splits <= (2 if learner == "dtsemnet" else 1)
    assert accuracy(policy, rule) > 0.97


def test_splits_that_one_head_leaves_over_go_to_another():
    def rule(x):
        return np.column_stack([np.sin(7 * x[:, 0]) > 0, x[:, 1] > 0, x[:, 2] > 2])

    policy = fit("viper", SWITCHES, rule(X), max_splits=6)
    assert [graph.n_splits for graph in policy.graphs] == [5, 1, 0]
    assert accuracy(policy, rule) > 0.98
    assert all(fit("viper", SWITCHES, rule(X), limit).n_splits <= limit for limit in range(6))


def test_a_choice_rides_on_the_splits_of_a_number():
    def rule(x):
        is_on = x[:, 0] > 0
        return np.column_stack([is_on, np.where(is_on, 2 + x[:, 1], -2 - x[:, 2])])

    policy = fit("em", PUMP, rule(X), max_splits=2)
    assert (len(policy.graphs), policy.n_splits) == (1, 1)
    errors = np.abs(PUMP.as_rows(policy.act_batch(UNSEEN)) - rule(UNSEEN))
    assert np.mean(errors < 0.1) > 0.97


def test_a_number_keeps_its_one_equation_beside_a_choice():
    policy = fit("em", PUMP, np.column_stack([X[:, 0] > 0, 2 * X[:, 1]]), max_splits=2)
    assert [graph.n_splits for graph in policy.graphs] == [1, 0]
    enable, speed = policy.act([0.5, 0.25, 0])
    assert (enable, speed[0]) == (1, pytest.approx(0.5, abs=0.01))


@each_learner
def test_every_learner_takes_a_choice_beside_a_number(learner):
    taken = np.column_stack([X[:, 0] > 0, np.sign(X[:, 0])])
    policy = fit(learner, PUMP, taken, max_splits=1)
    assert np.mean(np.abs(PUMP.as_rows(policy.act_batch(X)) - taken) < 0.2) > 0.95


def random_masks(rows):
    masks = np.random.default_rng(1).random((rows, 4)) < (0.7, 0.7, 0.7, 0.2)
    masks[~masks.any(axis=1), 2] = True
    return masks


def first_allowed(x, masks):
    orders = [(3, 1, 2, 0) if row[0] > 0 else (3, 0, 1, 2) for row in x]
    return [next(k for k in order if mask[k]) for order, mask in zip(orders, masks, strict=True)]


@each_learner
def test_under_masks_the_leaves_are_the_shortest_preferences(learner):
    masks = random_masks(len(X))
    policy = fit(learner, MOVES, first_allowed(X, masks), 3 if learner == "dtsemnet" else 1, masks)
    given = policy.act_batch(UNSEEN, masks)
    assert np.mean(given == first_allowed(UNSEEN, masks)) > 0.97
    assert masks[np.arange(len(masks)), given].all()
    if learner != "dtsemnet":  # It needs a leaf for each class.
        assert sorted(policy.graph.leaves.preferences) == [(3,), (3, 1, 2)]
        again = fit(learner, MOVES, first_allowed(X, masks), 1, masks, start=policy)
        assert sorted(again.graph.leaves.preferences) == [(3,), (3, 1, 2)]


def test_no_split_repeats_what_the_mask_says():
    masks = random_masks(len(X))
    masks[:, 3] = X[:, 1] > 0.5
    masks[~masks.any(axis=1), 0] = True
    taken = [next(k for k in (3, 2, 0, 1) if mask[k]) for mask in masks]
    policy = fit("viper", MOVES, taken, max_splits=8, masks=masks)
    assert (policy.n_splits, policy.graph.leaves.preferences) == (0, [(3, 2)])


@each_learner
@pytest.mark.parametrize("is_bounded", [True, False])
def test_what_is_learned_does_not_depend_on_units(learner, is_bounded):
    def learned(shift, scale):
        """Features have the first three of each, and the actions the other two."""
        ends = (tuple(shift[3:] + side * scale[3:]) for side in (-1, 1))
        actions = ContinuousActions(("u", "v"), *(("clip", *ends) if is_bounded else ()))
        x, unseen = shift[:3] + scale[:3] * np.array([X, UNSEEN])
        taken = shift[3:] + scale[3:] * np.column_stack(
            [0.9 * (X[:, 0] > 0), 0.3 * (X[:, 1] > 0.5)]
        )
        settings = DTSemNetSettings(epochs=2, batch_size=600) if learner == "dtsemnet" else None
        settings = settings or (LEARNERS[learner].settings and LEARNERS[learner].settings())
        samples, schema = Samples.of_values(x, taken), Schema.of_numbers("abc", actions)
        policy = fit_policy(learner, samples, schema, settings, max_splits=1, depth=None, seed=0)
        return (policy.act_batch(unseen) - shift[3:]) / scale[3:]

    plain, rng = learned(np.zeros(5), np.ones(5)), np.random.default_rng(0)
    assert np.ptp(plain, axis=0).max() > 0.25
    for scale in np.array([[1e3, 1e-3, 1, 1e-2, 1e4], [1e-2, 50, 1e4, 1e4, 1e-2]]):
        found = learned(scale * rng.uniform(-50, 50, 5), scale)
        assert np.mean(np.abs(found - plain) < 0.05) > 0.97
