"""Claims and their guards with signals, several heads, masks and float32."""

import itertools

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import FAN, SEVERAL_HEADS, random_policy_for
from tests.verification.guards.test_guards import (
    CLAIMS,
    INPUTS,
    INVERTER,
    PLANT,
    guards_of,
    statuses,
)
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.policy import DiscreteActions
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.reading import read_requirements

TIMERS = """input tank from 0 to 100
input price from 0 to 1
signal spare = 2 * price
signal running = previous(action != off)
signal dwell = min(600 * steps_since_change(action != off), 14400)
actions off, low, high
"""
MIXED = f"""{INPUTS}outputs dict "enable" discrete, "speed" box (1)
output enable as choice (off, on)
output speed from 0.3 to 1 as float32
"""
BOTH = "input t\noutput heater as choice (off, on)\noutput cooler as choice (off, on)\n"
MASKED = "input x\ninput y\nactions rest, low, high\nmask required\n"
ROWS = np.random.default_rng(0).normal(size=(150, 4))


def test_guards_on_remembered_timers_hold_through_an_episode(tmp_path):
    full = tp.from_rules(TIMERS + "if price < 0.5: high\nelse: off")
    guards = guards_of(full, CLAIMS)
    assert full.played.schema.signals == ()
    finished = guards.finish(full.played)
    assert [signal.name for signal in finished.schema.signals] == ["running", "dwell"]
    assert tp.check(tp.load(finished.save(tmp_path / "p.json")), require=CLAIMS)

    controller = finished.controller()
    prices = np.random.default_rng(0).random(200)
    running = [controller.act([50, price]) != 0 for price in prices]
    runs = [len(list(run)) for _, run in itertools.groupby(running)]
    assert len(runs) > 20 and min(runs[:-1]) == 3


def test_claims_that_only_a_signal_keeps_apart_are_no_contradiction():
    policy = tp.from_rules("input t\nsignal error = 50 - t\nactions off, on\noff")
    claims = ["when error > 0 then action == on", "when t > 50 then action == off"]
    finished = guards_of(policy, claims).finish(policy)
    assert finished.act_batch([[49], [51]]).tolist() == [1, 0]
    with pytest.raises(InputError, match="contradict"):
        guards_of(policy, [claims[0], "when t > 49 then action == off"])
    with pytest.raises(InputError, match="'error' is a signal"):
        read_requirements(policy.schema, vary=["sensor error bias: 1"])


def test_a_claim_on_one_head_costs_terms_only_in_its_graph():
    rules = "decide enable:\n  if price < 0.2: on\n  else: off\n"
    rules += "decide speed:\n  if tank < 45: speed = 1\n  else: speed = 0.5 - price\n"
    policy = tp.from_rules(MIXED + rules)
    guards = guards_of(policy, [claim.replace("action", "enable") for claim in CLAIMS])
    guarded = guards.apply(policy)
    assert [graph.n_terms for graph in guarded.graphs] == [1 + 4, 2]
    assert guarded.notes[0] == "no trip" and statuses(guarded, guards) == {"proved"}
    again = guards.closest_to(guarded).strip(guards.finish(policy))
    assert again.n_terms == policy.n_terms
    enable, speed = policy.schema.actions.split(guarded.act_batch(PLANT))
    assert not enable[PLANT[:, 0] > 58].any()
    np.testing.assert_array_equal(speed, policy.schema.actions.split(policy.act_batch(PLANT))[1])


@pytest.mark.parametrize("then", ["not (heater == on and cooler == on)", "heater + cooler <= 1"])
def test_two_heads_are_kept_from_both_being_on(then):
    rules = "decide heater:\n  if t < 22: on\n  else: off\n"
    policy = tp.from_rules(BOTH + rules + "decide cooler:\n  if t > 20: on\n  else: off")
    verdicts = tp.check(policy, then=then)
    assert 20 < verdicts.counterexample.values["t"] < 22
    assert "heater = on, cooler = on" in str(verdicts)
    assert verdicts.to_dict()["claims"][0]["action"] == [1, 1]
    finished = guards_of(policy, [f"always {then}"]).finish(policy)
    assert [sum(finished.act([t])) for t in (19, 21, 23)] == [1, 1, 1]
    assert finished.n_terms <= 2


@pytest.mark.slow
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(
    "claims",
    [
        [("x0 > 0", "heater == 0"), ("x1 + x2 > 0.5", "fan != 1")],
        [("True", "not (heater == 1 and fan == -1)")],
        [("x0 > 0.3", "inlet <= 0.25 or heater == 0"), ("x3 < 0", "fan == 0")],
        [("heater == 1", "outlet >= 0.5 and fan >= 0"), ("x1 > 1", "inlet > 0.5")],
    ],
)
def test_any_policy_with_several_heads_keeps_its_claims(claims, separate):
    actions = SEVERAL_HEADS["dict"]
    policy = random_policy_for(np.random.default_rng(1), actions, 2, separate=separate)
    texts = [f"when {when} then {then}" for when, then in claims]
    guards = guards_of(policy, texts)

    def keeps(x, row):
        names = dict(zip(["x0", "x1", "x2", "x3", *actions.names], [*x, *row], strict=True))
        return [eval(f"not ({when}) or ({then})", names) for when, then in claims]

    own = actions.as_rows(policy.act_batch(ROWS))
    for verdict, kept in zip(
        tp.check(policy, require=texts), zip(*map(keeps, ROWS, own), strict=True), strict=True
    ):
        assert all(kept) or verdict.counterexample
    np.testing.assert_array_equal(actions.as_rows(clean(policy).act_batch(ROWS)), own)

    taken = actions.as_rows(guards.apply(policy).act_batch(ROWS))
    for x, wish, row in zip(ROWS, own, taken, strict=True):
        overruled = actions.as_rows(guards.override(x, actions.from_row(wish)))[0]
        np.testing.assert_allclose(overruled, row, atol=1e-6)
        assert all(keeps(x, row)) and all(keeps(x, overruled))
        assert not all(keeps(x, wish)) or np.allclose(row, wish, atol=1e-6)
    np.testing.assert_array_equal(actions.as_rows(guards.finish(policy).act_batch(ROWS)), taken)


def test_under_a_mask_a_claim_must_hold_whenever_it_can():
    policy = tp.from_rules(MASKED + "if x > 0: action = rest, high\nelse: action = low, rest")
    assert "every mask that allows" in str(tp.check(policy, when="x <= 0", then="action != high"))
    verdicts = tp.check(policy, when="x > 0", then="action != high")
    example = verdicts.counterexample
    assert example.mask == (False, True, True) and "allows only low, high" in str(verdicts)
    assert policy.act(example.observation, example.mask) == 2
    assert tp.check(policy, when="action == high", then="x > 0").status == "proved"


@pytest.mark.slow
def test_masked_proofs_and_guards_agree_with_trying_every_mask():
    rng, seen = np.random.default_rng(0), set()
    actions = DiscreteActions((*FAN.names, "fast"), (1, -1, 0, 2))
    masks = [mask for mask in itertools.product([False, True], repeat=4) if any(mask)]
    claims = ["when x0 > 0 then action <= 0", "when x0 + x1 > 1 then action == 0"]

    def faults(act):
        found = set()
        for x, mask in itertools.product(ROWS[:40], masks):
            action, allowed = act(x, mask), set(itertools.compress([-1, 0, 1, 2], mask))
            assert action in allowed
            for claim, (applies, good) in enumerate([(x[0] > 0, {-1, 0}), (x[0] + x[1] > 1, {0})]):
                if applies and good & allowed and action not in good:
                    found.add(claim)
        return found

    for _ in range(6):
        policy = random_policy_for(rng, actions, 1, masked=True)
        guards = guards_of(policy, claims)
        refuted = {i for i, claim in enumerate(guards.claims) if not prove(policy, claim).is_kept}
        assert faults(policy.act) <= refuted
        seen |= faults(policy.act)
        assert not faults(guards.finish(policy).act)
        assert not faults(lambda x, m, g=guards, p=policy: g.override(x, p.act(x, m), m))
    assert seen == {0, 1}


def test_claims_that_a_mask_can_set_against_each_other_are_refused():
    claims = ["when x > 0 then action != low", "when y > 0 then action != high"]
    with pytest.raises(UnsupportedError, match="Under a mask, these claims cannot both"):
        guards_of(tp.from_rules(MASKED + "rest"), claims)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}", "0.5 + 0.5 * tanh({})"])
@pytest.mark.parametrize(
    "then", ["speed >= 0.3", "speed > 0.3", "0.1 < speed <= 0.7", "speed == 0"]
)
def test_a_guard_holds_in_float32_too(then, form):
    for a, b in np.random.default_rng(0).normal(size=(4, 2)).round(3):
        policy = tp.from_rules(
            INVERTER + "speed = " + form.format(f"{a} * price + tank / 50 + {b}")
        )
        guards = guards_of(policy, [f"when dwell > 58.1 then {then}"])
        assert prove(guards.finish(policy), guards.claims[0], numbers="float32").status == "proved"


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        (["when x > 0.5 then action != left"], [0, 1, 2]),
        (["when mode == 0 then action == left", "when mode == 1 then action == right"], [0, 1, 2]),
        (["when mode != 0 and mode != 1 then action == right"], [0, 1, 1]),
    ],
)
def test_a_value_that_an_inferred_category_does_not_list_is_guarded_as_any_other(claims, expected):
    policy = tp.from_rules(
        "input mode from 0 to 9 inferred as category 0 to 1\ninput x from 0 to 1\n"
        "actions left, right, stop\nif mode == 0: left\nelif mode == 1: right\nelse: stop"
    )
    guards = guards_of(policy, claims)
    for guarded in (guards.apply(policy), guards.finish(policy)):
        assert [guarded.act([mode, 0]) for mode in range(3)] == expected
