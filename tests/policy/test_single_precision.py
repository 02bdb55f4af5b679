"""The float32 reference, against exact fractions that are rounded after every step."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

from tests.policies import (
    EVERY_SIGNAL,
    FAN,
    SEVERAL_HEADS,
    cartpole_policy,
    random_policy,
    random_policy_for,
)
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy import EpisodeEncoder, Signal
from treepolicy.policy.single_precision import (
    FLOAT32,
    SinglePrecisionController,
)


def to_24_bits(value):
    value = Fraction(value)
    scale = Fraction(2) ** (24 - int(np.frexp(float(value))[1]))
    return round(value * scale) / scale


def exact_sum(terms, x):
    total = 0
    for column, weight in terms:
        total = to_24_bits(total + to_24_bits(to_24_bits(weight) * to_24_bits(x[column])))
    return total


def exact_outputs(graph, x):
    node = 0
    while node < graph.n_splits:
        terms, threshold, no, yes = graph.splits[node]
        node = yes if exact_sum(terms, x) > to_24_bits(threshold) else no
    equations = graph.leaves.equations[node - graph.n_splits]
    return [to_24_bits(exact_sum(terms, x) + to_24_bits(bias)) for terms, bias in equations]


@pytest.mark.parametrize("seed", range(3))
def test_every_step_is_rounded(seed):
    rng = np.random.default_rng(seed)
    policy = random_policy(rng, rule="identity", shared=True)
    controller = SinglePrecisionController(policy)
    for x in rng.normal(size=(30, 4)):
        assert controller.act(x).tolist() == exact_outputs(policy.graph, x)


def test_an_input_that_rounds_to_the_threshold_is_not_above_it():
    policy = cartpole_policy((0, 0, 1, 0))
    policy = policy.with_graph(policy.graph.replace(thresholds=[0.671]))
    observation = np.full(4, 0.671 + 1e-12)
    assert (policy.act(observation), SinglePrecisionController(policy).act(observation)) == (1, 0)


@pytest.mark.parametrize("rule", ["clip", "tanh"])
def test_output_rules_stay_close_to_float64(rule):
    rng = np.random.default_rng(0)
    policy, rows = random_policy(rng, rule=rule), rng.normal(size=(50, 4))
    actions = list(map(SinglePrecisionController(policy).act, rows))
    np.testing.assert_allclose(actions, policy.act_batch(rows), atol=1e-5)
    assert np.array_equal(actions, np.float32(actions))


@pytest.mark.parametrize(("weight", "fault"), [(1e39, "too large"), (1e-50, "too small")])
def test_refuses_a_number_that_float32_cannot_hold(weight, fault):
    with pytest.raises(PolicyError, match=f"{fault} for float32"):
        FLOAT32.rounded(cartpole_policy((0, 0, weight, 1)))


def test_refuses_what_overflows():
    policy = random_policy(np.random.default_rng(0), n_splits=0, n_outputs=9, rule="identity")
    with pytest.raises(InputError, match="must be finite"):
        SinglePrecisionController(policy).act(np.full(4, 1e39))
    with pytest.raises(InputError, match="overflows"):
        SinglePrecisionController(policy).act(np.full(4, 3.4e38))


def test_the_memory_is_rounded_at_every_step_in_a_worker_too():
    rng = np.random.default_rng(0)
    signals = [Signal("total", "integral(0.3 * x0 / 7, -100, 100)")]
    schema = FLOAT32.rounded(random_policy_for(rng, FAN, signals=signals)).schema
    encoder, total = pickle.loads(pickle.dumps(EpisodeEncoder(schema, FLOAT32))), 0
    for x in rng.normal(size=(50, 4)):
        total = to_24_bits(total + to_24_bits(exact_sum([(0, 0.3)], x) / 7))
        assert encoder.encode(x.astype(np.float32))[-1] == total


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("space", SEVERAL_HEADS)
def test_episodes_with_several_heads_stay_close_to_float64(space, separate):
    rng, actions = np.random.default_rng(1), SEVERAL_HEADS[space]
    policy = random_policy_for(rng, actions, signals=EVERY_SIGNAL, separate=separate)
    single, double = SinglePrecisionController(policy), policy.controller()
    for episode in rng.normal(size=(2, 15, 4)):
        single.reset(), double.reset()
        ours, theirs = (actions.as_rows(list(map(c.act, episode))) for c in (single, double))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_obeys_a_mask_and_forgets_a_step_that_it_refuses():
    rng = np.random.default_rng(2)
    policy = random_policy_for(rng, FAN, signals=EVERY_SIGNAL, masked=True)
    single, double = SinglePrecisionController(policy), policy.controller()
    for x in rng.normal(size=(30, 4)):
        mask = rng.permutation([True, False, rng.random() < 0.5])
        with pytest.raises(InputError, match="allows no action"):
            single.act(-x, [False] * 3)
        assert single.act(x, mask) == double.act(x, mask)
