"""Claims that compare an action with what the policy sees, above all with its last action."""

import dataclasses

import numpy as np
import pytest

import treepolicy as tp
from tests.verification.guards.test_guards import statuses
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.verification.guards.guards import Guards
from treepolicy.verification.proofs.breaches import breaches
from treepolicy.verification.requirements.reading import read_requirements

INPUTS = "input x from -5 to 5\ninput y from 300 to 400\n"
VALVE = INPUTS + "output valve from 0 to 100 as float32\n"
RULES = "if x > 4: valve = 100\nelse: valve = 50 + 12.3 * x + 0.7 * (y - 350)"
RATE = '"gentle": always abs(valve - previous(valve)) <= 10'
EPISODE = np.random.default_rng(0).uniform([-5, 300], [5, 400], (60, 2)).repeat(4, axis=0)


def guarded(text, *lines):
    policy = tp.from_rules(text)
    required = read_requirements(policy.schema, require=lines)
    guards = Guards.of(required.claims, policy.schema)
    return policy, guards, required.recorded_in(guards.finish(policy))


def played(policy):
    controller = policy.controller()
    return np.array([policy.schema.actions.as_rows(controller.act(o)) for o in EPISODE], float)


def limited(wishes, step):
    """A rate limiter, which starts at 0."""
    taken = [0.0]
    for wish in np.ravel(wishes):
        taken.append(np.clip(wish, taken[-1] - step, taken[-1] + step))
    return taken[1:]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_guarded_policy_is_a_rate_limiter(dtype):
    policy, guards, finished = guarded(VALVE.replace("float32", dtype) + RULES, RATE)
    assert tp.check(policy, require=RATE).counterexample
    for numbers in ("float64", "float32"):
        assert tp.check(finished, numbers=numbers).status == "proved"
    taken = played(finished).ravel()
    assert np.abs(np.diff(taken, prepend=0)).max() <= 10
    margin = 0 if dtype == "int64" else 0.05
    np.testing.assert_allclose(taken, limited(played(policy), 10), atol=margin)
    assert "gentle" in finished.notes.values() and tp.from_rules(str(finished)) == finished
    assert guards.strip(finished).n_terms == policy.n_terms
    assert guards.finish(finished).n_terms == finished.n_terms

    last = np.append(0, taken[:-1])
    overruled = [
        guards.override([*o, before], wish[0])
        for o, before, wish in zip(EPISODE, last, played(policy), strict=True)
    ]
    np.testing.assert_allclose(np.ravel(overruled), taken, atol=margin)


@pytest.mark.slow
def test_tanh_gives_way_to_its_tangent():
    policy, _, finished = guarded(VALVE + "valve = 50 + 50 * tanh(0.05 * x)", RATE)
    assert finished.schema.actions.rule == "clip" and tp.check(finished)
    np.testing.assert_allclose(played(finished).ravel(), limited(played(policy), 10), atol=0.3)


@pytest.mark.slow
def test_a_rate_gives_way_to_an_interlock_only_if_it_says_so():
    trip, floor = "when y > 390 then valve >= 100", "when y > 300 then valve <= 100 and valve >= 5"
    with pytest.raises(
        InputError, match=r"No guard can keep these claims together at .*y=(39|400)"
    ):
        guarded(VALVE + RULES, RATE, trip)
    *_, finished = guarded(VALVE + RULES, RATE.replace("always", "when y <= 390 then"), trip, floor)
    taken, is_hot = played(finished).ravel(), EPISODE[:, 1] > 390
    assert (taken[is_hot] == 100).all() and is_hot.any() and taken.min() >= 5
    assert np.abs(np.diff(taken, prepend=0))[~is_hot].max() <= 10


@pytest.mark.slow
def test_an_action_can_be_held_and_bounded_by_a_feature():
    lines = ("when x < 0 then valve == previous(valve)", "when x >= 0 then 2 * valve <= y - 290")
    policy, _, finished = guarded(VALVE + RULES, *lines)
    taken, holds = played(finished).ravel(), EPISODE[:, 0] < 0
    assert not np.diff(taken, prepend=0)[holds].any()
    expected = np.minimum(played(policy).ravel(), EPISODE[:, 1] / 2 - 145)
    np.testing.assert_allclose(taken[~holds], expected[~holds], atol=0.01)


@pytest.mark.slow
def test_a_choice_and_one_of_several_actuators_have_rates_too():
    heads = 'outputs dict "stage" discrete, "valve" box (1)\n'
    heads += "output stage as choice (off, low, mid, high)\noutput valve from 0 to 100\n"
    rules = "decide stage:\n  if x > 0: high\n  else: off\ndecide valve:\n  valve = 50 + 9 * x"
    policy, guards, finished = guarded(
        INPUTS + heads + rules, RATE, "always abs(stage - previous(stage)) <= 1"
    )
    assert statuses(finished, guards) == {"proved"}
    (stage, valve), wishes = played(finished)[:, 0].T, played(policy)[:, 0].T
    assert stage.tolist() == limited(wishes[0], 1)
    np.testing.assert_allclose(valve, limited(wishes[1], 10), atol=0.05)


@pytest.mark.parametrize(
    ("equation", "then", "status"),
    [
        ("last + x", "abs(valve - last) <= 5.01", "proved"),
        ("last + x", "abs(valve - last) <= 4.99", "counterexample"),
        ("last + 0.1", "valve - last <= 0.1", "unproved"),  # The cast can round it up.
        ("0.9 * last + 10", "valve >= last - 0.001", "proved"),
        ("last", "valve == last", "proved"),
        ("50 + 50 * tanh(0.1 * x)", "valve <= 55 + 5 * x", "proved"),
        ("50 + 50 * tanh(0.1 * x)", "valve <= 51 + 5 * x", "counterexample"),
    ],
)
def test_written_rules_are_proved(equation, then, status):
    policy = tp.from_rules(f"{VALVE}signal last = previous(valve)\nvalve = {equation}")
    found = tp.check(policy, then=then).status
    assert found == status or (status == "unproved" and found != "proved")


@pytest.mark.parametrize(
    ("header", "claim", "error", "message"),
    [
        (INPUTS + "output valve\n", RATE, UnsupportedError, "a lower and an upper bound"),
        (VALVE, "always valve == 0 or valve <= x", UnsupportedError, "leaves a choice"),
        (VALVE.replace("from 0", "from 20"), RATE, InputError, r"previous\(valve\)=0"),
    ],
)
def test_a_bound_that_cannot_be_guarded_is_refused(header, claim, error, message):
    with pytest.raises(error, match=message):
        guarded(header + RULES, claim)


def test_steps_are_tested_in_each_episode_unless_a_reading_is_lost():
    schema = tp.from_rules(VALVE + RULES).schema
    rate, hot = read_requirements(schema, require=[RATE, "when y > 390 then valve > 50"]).claims
    inputs = np.array([[0, 395], [np.nan, 500], [0, np.nan], [0, 300], [0, 300.0]])
    steps = (inputs, np.float32([[10], [25], [20], [20], [30]]), np.array([3, 2]))
    assert breaches(rate, *steps).tolist() == [False, True, False, True, False]
    assert breaches(hot, *steps).tolist() == [True, True, False, False, False]


def test_a_faulty_step_is_no_breach_and_spoils_no_memory():
    schema = tp.from_rules(VALVE + RULES).schema
    lines = ["when sqrt(x) > 1 then valve > 50", "when change(y) > 50 then valve > 50"]
    root, rise = read_requirements(schema, require=lines).claims
    inputs = np.array([[-1, 300], [4, np.nan], [0, 310], [0, 390.0]])
    steps = (inputs, np.zeros((4, 1), np.float32), np.array([4]))
    assert breaches(root, *steps).tolist() == [False, True, False, False]
    assert breaches(rise, *steps).tolist() == [False, False, False, True]


def test_the_cast_of_an_action_that_nothing_clips_counts_in_full():
    policy = tp.from_rules("input x from 0 to 1e6\noutput u from 0 to 1 as float32\nu = x")
    actions = dataclasses.replace(policy.schema.actions, rule="identity")
    policy = tp.TreePolicy(policy.graph, dataclasses.replace(policy.schema, actions=actions))
    assert policy.act([999_999.99]).item() - 999_999.99 > 0.001
    assert not tp.check(policy, then="u - x <= 0.001")
    assert tp.check(policy, then="u - x <= 1")
