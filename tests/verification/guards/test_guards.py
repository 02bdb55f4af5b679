import dataclasses
import itertools
import pickle

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_policy
from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.policy import TreePolicy
from treepolicy.verification.guards.guards import Guards
from treepolicy.verification.guards.zone_guards import ZoneGuards
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.reading import read_requirements

INPUTS = """input tank from 0 to 100
input price from 0 to 1
input running as flag
input dwell from 0 to 14400
"""
STAGED = INPUTS + "actions off, low, high\n"
INVERTER = INPUTS + "output speed from 0 to 1 as float32\n"
CLAIMS = [
    '"no trip": when tank > 58 then action == off',
    '"minimum off time": when not running and dwell < 1800 then action == off',
    '"minimum run time": when running and dwell < 1800 and tank <= 58 then action != off',
    '"heats when cold": when tank < 40 and dwell >= 1800 then action != off',
]
SPEED_CLAIMS = [c.replace("action == off", "speed == 0").replace("action != off", "speed >= 0.3")
                for c in CLAIMS]  # fmt: skip
TIME_OF_USE = """if tank > 58: off
elif dwell < 1800:
    if running: low
    else: off
elif price < 0.2:
    if tank < 51 + 5 * running: low
    else: off
elif tank < 44 + 3 * running: high
else: off
"""
PLANT = np.array(
    list(itertools.product([20, 39.9, 40, 45, 53, 58, 58.1], [0.1, 0.5], [0, 1], [0, 1800, 5e3]))
)


def guards_of(policy, claims):
    return Guards.of(read_requirements(policy.schema, require=claims).claims, policy.schema)


def statuses(policy, guards):
    return {prove(policy, claim).status for claim in guards.claims}


def test_the_heat_pump_takes_five_terms_or_four_and_names_its_claims():
    policy = tp.from_rules(STAGED + "if price < 0.2: high\nelse: off")
    guards = guards_of(policy, CLAIMS)
    guarded = guards.apply(policy)
    assert guarded.n_terms == 1 + 5
    assert guarded.notes[0] == "no trip"
    assert set(guarded.notes.values()) == {claim.title for claim in guards.claims}
    assert set(np.abs(guarded.graph.thresholds)) == {58, 1800, 40, 0.5, 0.2}
    for (tank, price, running, dwell), action in zip(PLANT, guarded.act_batch(PLANT), strict=True):
        must_stop = tank > 58 or (dwell < 1800 and not running)
        must_run = dwell < 1800 or tank < 40
        assert action == (0 if must_stop else 2 if price < 0.2 else 1 if must_run else 0)
        assert guards.is_free(np.array([[tank, price, running, dwell]])) == (not must_stop)

    variants = guards.variants()
    assert len(set(variants)) == 4 and all(guards in other.variants() for other in variants)
    assert min(other.apply(policy).n_terms for other in variants) == 1 + 4
    assert pickle.loads(pickle.dumps(guards)).apply(policy) == guarded


def test_written_rules_become_guards_and_the_rest():
    policy = tp.from_rules(STAGED + TIME_OF_USE)
    guards = guards_of(policy, CLAIMS).closest_to(policy)
    rest = guards.strip(policy)
    assert rest.n_terms == 5
    finished = guards.finish(rest)
    # The rules heat a cold tank anyway, so that guard goes.
    assert (guards.apply(rest).n_terms, finished.n_terms) == (9, 8)
    assert "no trip" in finished.notes.values()
    np.testing.assert_array_equal(finished.act_batch(PLANT), policy.act_batch(PLANT))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "claims"),
    [
        (STAGED + "if price < 0.2: high\nelif tank < 45 - 20 * price: low\nelse: off", CLAIMS),
        (INVERTER + "if price < 0.2: speed = 2 - 0.03 * tank\nelse: speed = 0.1", SPEED_CLAIMS),
    ],
)
def test_guarding_twice_adds_nothing(rules, claims):
    policy = tp.from_rules(rules)
    first = guards_of(policy, claims)
    for guards in (first, *first.variants()):
        once = guards.finish(policy)
        again = first.closest_to(once)
        assert again.strip(once).n_terms <= policy.n_terms
        assert again.finish(once).n_terms <= once.n_terms
        for same in (again.finish(once), guards.apply(policy)):
            np.testing.assert_array_equal(same.act_batch(PLANT), once.act_batch(PLANT))


def random_claim(rng, is_continuous):
    """In a syntax that Python can evaluate too."""

    def about_features():
        left = rng.choice(["x0", "x1", "x2", "x0 + 0.5 * x1", "abs(x2)", "0.3 * x1"])
        return f"{left} {rng.choice(['<', '<=', '>', '>='])} {rng.choice([-0.5, 0, 0.1, 1])}"

    def about_action():
        if not is_continuous:
            return f"action {rng.choice(['==', '!=', '!=', '>='])} {rng.integers(3)}"
        return rng.choice(
            ["a0 <= 0.1", "a0 >= 0.3", "a0 == -1", "abs(a1) < 0.7", "a1 > 0", "a1 == 2.5",
             "(a0 <= -0.9 or a0 >= 0.3)", "(a0 < 0.1 or a1 < 0.1)", "a0 == 0.5 and a1 == -2"]
        )  # fmt: skip

    when = rng.choice(["{} and {}", "{}", "{} and {}", "{} or {}"])
    then = about_action() if rng.random() < 0.8 else f"{about_action()} or {about_features()}"
    return when.format(about_features(), about_features()), then


@pytest.mark.slow
@pytest.mark.parametrize("rule", [None, "identity", "clip", "tanh"])
def test_any_policy_keeps_any_claims_that_are_accepted(rule, monkeypatch):
    rng, n_accepted = np.random.default_rng(0), 0
    rows = np.vstack([rng.normal(size=(60, 3)), rng.choice([-0.5, 0, 0.1, 1, 3], size=(60, 3))])
    for turn in range(10):
        policy = random_policy(rng, 3, 3, 2 if rule else 3, rule=rule, shared=turn % 2)
        if rule and turn % 4:
            actions = dataclasses.replace(policy.schema.actions, dtype="float32")
            policy = TreePolicy(policy.graph, dataclasses.replace(policy.schema, actions=actions))
        claims = [random_claim(rng, bool(rule)) for _ in range(1 + turn % 3)]
        try:
            guards = guards_of(policy, [f"when {when} then {then}" for when, then in claims])
        except InputError:
            continue
        n_accepted += 1
        guards = rng.choice([guards, guards, *guards.variants()])
        with monkeypatch.context() as patch:
            patch.delattr(Solver, "narrow")
            guarded = guards.apply(policy)
        assert statuses(guarded, guards) <= {"proved", "vacuous"}, claims
        taken, own = guarded.act_batch(rows), policy.act_batch(rows)
        for row, action, wish, is_free in zip(rows, taken, own, guards.is_free(rows), strict=True):

            def keeps(action, row=row, claims=claims):
                names = dict(zip(["x0", "x1", "x2"], row.tolist(), strict=True), action=action)
                names |= dict(zip(["a0", "a1"], np.ravel(action).tolist(), strict=False))
                return all(eval(f"not ({when}) or ({then})", names) for when, then in claims)

            assert keeps(action), claims
            np.testing.assert_allclose(guards.override(row.tolist(), wish), action, atol=1e-6)
            if is_free and keeps(wish):
                np.testing.assert_allclose(action, wish, atol=1e-6)
        if turn % 5 == 1:
            np.testing.assert_array_equal(guards.finish(policy).act_batch(rows), taken)
    assert n_accepted >= 5


@pytest.mark.slow
def test_a_policy_may_have_other_clamps_and_another_output_rule():
    plain = tp.from_rules(INVERTER + "speed = price")
    header = INVERTER.replace("100", "100 clamped 45 to 55").replace(
        "14400", "9e3 clamped 9 to 5e3"
    )
    other = tp.from_rules(header + "speed = 0.5 + 0.5 * tanh(price - 0.01 * tank)")
    first = guards_of(plain, SPEED_CLAIMS)
    for guards in (first, *first.variants()):
        guarded = guards.apply(other)
        assert statuses(guarded, guards) == {"proved"}
        assert [f.clamp for f in guarded.schema.features] == [None, None, None, (9, 5e3)]
        fixed = ~guards.is_free(PLANT)
        expected = guards.apply(plain).act_batch(PLANT[fixed])
        np.testing.assert_array_equal(guarded.act_batch(PLANT[fixed]), expected)


def test_a_bound_on_a_float32_action_is_kept_after_the_cast():
    policy = tp.from_rules(INVERTER + "speed = price")
    guarded = guards_of(policy, ["always speed <= 0.1"]).apply(policy)
    assert guarded.act([50, 0.9, 0, 0]).item() == np.nextafter(np.float32(0.1), np.float32(0))


@pytest.mark.slow
def test_many_claims_cost_a_term_each():
    inputs = "".join(f"input x{i}\n" for i in range(30))
    policy = tp.from_rules(f"{inputs}actions stop, go\ngo")
    guards = guards_of(policy, [f"when x{i} > {i} then action == stop" for i in range(30)])
    assert guards.finish(policy).n_terms == 30


@pytest.mark.slow
def test_guards_grow_linearly_with_claims_that_cross():
    policy = tp.from_rules(
        "input x\ninput y\ninput z\nactions down, stay, up\nif z > 0: up\nelse: down"
    )
    rng, sizes = np.random.default_rng(0), []
    rows = rng.normal(size=(300, 3))
    for count in (6, 24):
        numbers = rng.uniform(0, 2, (count, 3)).round(2)
        whens = [f"(x > {a}) and (y + {b} * z > {c})" for a, b, c in numbers]
        whens = [when.replace(">", "< -") if i % 2 else when for i, when in enumerate(whens)]
        guards = guards_of(
            policy, [f"when {w} then action != {i % 2 * 2}" for i, w in enumerate(whens)]
        )
        names, wishes = dict(zip("xyz", rows.T, strict=True)), policy.act_batch(rows)
        forbidden = [
            eval(w.replace("and", "&"), names) & (wishes == i % 2 * 2) for i, w in enumerate(whens)
        ]
        expected = np.where(np.any(forbidden, axis=0), 1, wishes)
        for guarded in (guards.apply(policy), guards.finish(policy)):
            np.testing.assert_array_equal(guarded.act_batch(rows), expected)
        assert [guards.override(*step) for step in zip(rows, wishes, strict=True)] == list(expected)
        sizes.append(guards.apply(policy).n_splits)
    assert sizes[1] <= 1 + 2 * 24
    with pytest.raises(InputError, match="contradict") as caught:
        guards_of(policy, [*(c.text for c in guards.claims), "when x > 1.9 then action == down"])
    assert len(str(caught.value).splitlines()) == 4


def test_a_bound_on_a_whole_action_is_kept_after_rounding():
    policy = tp.from_rules("input x\noutput order from 0 to 9 as int64\norder = x")
    guarded = guards_of(policy, ["always 1 < order < 6.5"]).finish(policy)
    wishes = np.arange(-1, 10, 0.25)[:, None]
    np.testing.assert_array_equal(guarded.act_batch(wishes), np.rint(wishes).clip(2, 6))


def test_a_contradiction_is_shown_unless_it_lies_beyond_the_bounds():
    policy = tp.from_rules(STAGED + "off")
    with pytest.raises(InputError, match="contradict") as caught:
        guards_of(policy, [*CLAIMS, "when price < 0.1 and dwell >= 1800 then action == high"])
    first, *claims, _ = str(caught.value).splitlines()
    shown = {k: float(v) for k, v in (w.split("=") for w in first[:-1].split() if "=" in w)}
    assert shown["tank"] > 58 and shown["price"] < 0.1 and shown["dwell"] >= 1800
    assert len(claims) == 2 and "no trip" in claims[0]
    guards = guards_of(policy, [CLAIMS[0], "when tank > 100 then action == high"])
    assert guards.apply(policy).act([120, 0, 0, 0]) == 0


@pytest.mark.parametrize(
    ("header", "claim", "error", "message"),
    [
        (STAGED + "off", "always tank < 60", InputError, "leaves no action at tank="),
        (INVERTER + "speed = 0", "when running then speed > 1", InputError, "running=1"),
        (INVERTER + "speed = 0", "always speed == 0.3", InputError, "0.3f"),
        (STAGED.replace("100", "100 excluded") + "off", CLAIMS[0], UnsupportedError, "excluded"),
    ],
)
def test_a_claim_that_cannot_be_guarded_is_refused(header, claim, error, message):
    with pytest.raises(error, match=message):
        guards_of(tp.from_rules(header), [claim])


def test_finishing_never_returns_a_policy_with_an_unproved_claim(monkeypatch):
    policy = tp.from_rules(STAGED + "high")
    guards = guards_of(policy, CLAIMS)
    monkeypatch.setattr(ZoneGuards, "apply", lambda _, policy: policy)
    with pytest.raises(PolicyError, match="no trip"):
        guards.finish(policy)


def test_without_claims_nothing_changes():
    policy = tp.from_rules(STAGED + TIME_OF_USE)
    guards = guards_of(policy, [])
    assert not guards and guards.variants() == [] and guards.is_free(PLANT).all()
    assert guards.apply(policy) is guards.finish(policy) is guards.strip(policy) is policy
    assert guards.override([70, 0, 0, 0], 2) == 2
