import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.policies import random_policy
from treepolicy.policy import ClassLeaves, Graph
from treepolicy.search.episodes import States
from treepolicy.search.imitation import Imitation
from treepolicy.search.removals import (
    pruning_path,
    removals,
    size_of,
    splits_only,
    terms_beyond,
    whole_size,
)

cases = given(st.integers(0, 10_000), st.sampled_from([None, "clip", "tanh"]), st.booleans())


def make_imitation(seed, rule, shared):
    rng = np.random.default_rng(seed)
    policy = random_policy(rng, n_splits=4, n_outputs=2, rule=rule, shared=shared)
    x = rng.normal(size=(200, 4)) * [1, 3, 0.2, 1] + [0, 1, 0, -1]
    return policy, x, Imitation(policy.graph, policy.schema.actions, States(x))


def disagreement(policy, other, x):
    """The loss, from nothing but the two policies' actions."""
    ours, theirs = policy.act_batch(x), other.act_batch(x)
    if ours.ndim == 1:
        return np.sum(ours != theirs)
    deviations = np.where(ours.std(axis=0) > 1e-9, ours.std(axis=0), 1)
    return np.sum(((ours - theirs) / deviations) ** 2)


@pytest.mark.slow
@settings(max_examples=15)
@cases
def test_a_node_removal_states_its_true_loss_and_saving(seed, rule, shared):
    policy, x, imitation = make_imitation(seed, rule, shared)
    for removal in removals(imitation, imitation.start, whole_size):
        if removal.coef is None:
            smaller = policy.graph.redirect({removal.place: removal.target})
            assert removal.saves == size_of(policy.graph) - size_of(smaller)
            loss = disagreement(policy, policy.with_graph(smaller), x)
            assert removal.loss_per_unit * removal.saves == pytest.approx(loss, abs=1e-6)


@pytest.mark.slow
@settings(max_examples=10)
@cases
def test_the_path_falls_to_nothing_and_never_adds_a_feature(seed, rule, shared):
    policy, _, imitation = make_imitation(seed, rule, shared)
    path = list(pruning_path(imitation, imitation.start))
    sizes = [size_of(graph) for graph in [policy.graph, *path]]
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] == 0
    unread = ~policy.graph.weights.any(axis=0)
    assert not any(graph.weights[:, unread].any() for graph in path)


@pytest.mark.slow
@settings(max_examples=10)
@cases
def test_a_path_with_a_price_ends_within_its_limit(seed, rule, shared):
    _, _, imitation = make_imitation(seed, rule, shared)
    *_, last = imitation.start, *pruning_path(imitation, imitation.start, splits_only, 1)
    assert last.n_splits <= 1
    *_, last = imitation.start, *pruning_path(imitation, imitation.start, terms_beyond(1))
    assert (np.count_nonzero(last.weights, axis=1) == 1).all()


@settings(max_examples=15)
@cases
def test_refitting_never_adds_loss(seed, rule, shared):
    policy, x, imitation = make_imitation(seed, rule, shared)
    bent = imitation.start.replace(thresholds=imitation.start.thresholds + 0.3)
    before, after = (
        disagreement(policy, policy.with_graph(imitation.in_raw_units(graph)), x)
        for graph in (bent, imitation.refit(bent))
    )
    assert after <= before + 1e-6


def test_a_term_goes_for_free_when_its_twin_can_take_over():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4))
    x[:, 1] = 2 * x[:, 0]
    graph = Graph([[1, 1, 0.5, 0]], [0.2], [(1, 2)], ClassLeaves([0, 1]))
    policy = random_policy(rng).with_graph(graph)
    imitation = Imitation(policy.graph, policy.schema.actions, States(x))
    sparser = policy.with_graph(
        imitation.in_raw_units(next(pruning_path(imitation, imitation.start)))
    )
    assert sparser.n_terms == 2
    assert disagreement(policy, sparser, x) <= 2


def test_a_long_split_loses_several_terms_at_once():
    rng = np.random.default_rng(0)
    weights = np.append([3, -2], rng.normal(size=62) * 1e-3)
    graph = Graph([weights], [0], [(1, 2)], ClassLeaves([0, 1]))
    imitation = Imitation(
        graph, random_policy(rng).schema.actions, States(rng.normal(size=(500, 64)))
    )
    path = list(pruning_path(imitation, imitation.start, terms_beyond(2)))
    assert len(path) < 40
    assert np.flatnonzero(path[-1].weights).tolist() == [0, 1]
