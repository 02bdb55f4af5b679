import itertools
import json

import numpy as np
import pytest

import treepolicy as tp
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy.single_precision import SinglePrecisionController

BOUNDED = "input x from -100 to 100\ninput y from -100 to 100"
UNBOUNDED = "input x\ninput y"


def yes_if(condition, inputs=BOUNDED):
    return tp.from_rules(f"{inputs}\nactions no, yes\nif {condition}: yes\nelse: no")


def check(policy, when, then="action == yes"):
    (verdict,) = tp.check(policy, when=when, then=then, numbers="float32")
    return verdict


@pytest.mark.parametrize("inputs", [BOUNDED, UNBOUNDED])
@pytest.mark.parametrize("guard", ["x > 58", "x >= 58.1", "x < 0.3", "0.3 * x <= 0.7", "x == 0.1"])
def test_a_guard_on_one_feature_is_proved_exactly(guard, inputs):
    verdict = check(yes_if(guard, inputs), guard)
    assert (verdict.status, verdict.note, verdict.n_programs) == ("proved", "", 0)


@pytest.mark.parametrize(
    ("condition", "when"),
    [
        ("x > 58", "x >= 58.000001"),  # The two numbers are one float32.
        ("x + y > 64", "x >= 64 and y >= 0.000001"),  # The sum loses y.
        ("1e-30 * x > 0", "x > 1e-20"),  # The product underflows.
    ],
)
def test_what_only_float32_breaks_is_shown_by_the_reference(condition, when):
    policy = yes_if(condition)
    assert tp.check(policy, when=when, then="action == yes").status == "proved"
    observation = check(policy, when).counterexample.observation
    assert SinglePrecisionController(policy).act(observation) == 0


def test_a_proof_says_how_far_it_reaches():
    claim = "3 * x + 15 * y > 3.3"
    assert check(yes_if("x + 5 * y > 1"), claim).answer.endswith("within the bounds.")
    rounding = check(yes_if("x + 5 * y > 1", UNBOUNDED), claim)
    assert rounding.status == "undecided" and "up to ±1000" in rounding.answer
    overflow = check(yes_if("2 * x + y > 0", UNBOUNDED), "x > 1 and y > 0")
    assert overflow.status == "proved" and "±1e37; beyond, a sum may overflow" in overflow.answer
    # Infinity less infinity is above no threshold.
    policy = yes_if("1e37 * x - 1e37 * y > 0")
    assert SinglePrecisionController(policy).act([99, 50]) == 0
    assert not check(policy, "x > 60 and y < 50").is_kept
    assert tp.check(policy, when="x > 60 and y < 50", then="action == yes").status == "proved"


def around(centre, steps=6):
    """The float32 numbers on both sides of one."""
    return (np.float32(centre).view(np.int32) + np.arange(-steps, steps + 1, dtype=np.int32)).view(
        np.float32
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_continuous", [False, True])
def test_verdicts_agree_with_trying_every_float32_of_a_tiny_box(is_continuous):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(80):
        xs, ys = (around(centre) for centre in rng.uniform(1, 50, size=2))
        inputs = f"input x from {xs[0].item()} to {xs[-1].item()}\n"
        inputs += f"input y from {ys[0].item()} to {ys[-1].item()}"
        weights = rng.normal(size=2).round(2)
        scale = rng.choice([1, 3, 0.7])

        def near_the_box(weights, xs=xs, ys=ys):
            size = np.abs(weights) @ [xs[6], ys[6]]
            return weights @ [xs[6], ys[6]] + size * 3e-7 * rng.normal()

        (a, b), (c, d) = weights, np.float32(scale * weights)
        limit, floor = near_the_box(weights), np.float32(near_the_box(scale * weights))
        policy, then = yes_if(f"{a} * x + {b} * y > {limit}", inputs), "action == yes"
        if is_continuous:
            policy = tp.from_rules(f"{inputs}\noutput u\nu = {a} * x + {b} * y + {0.3 - limit}")
            then = "u > 0.3"
        reference = SinglePrecisionController(policy)
        broken = {
            (x, y)
            for x, y in itertools.product(xs, ys)
            if c * x + d * y > floor and not np.float32(reference.act([x, y])) > np.float32(0.3)
        }
        verdict = check(policy, f"{c.item()} * x + {d.item()} * y > {floor.item()}", then)
        seen.add(verdict.status)
        assert not (verdict.is_kept and broken)
        if verdict.counterexample:
            assert tuple(np.float32(verdict.counterexample.observation)) in broken
    assert {"proved", "counterexample"} <= seen


def test_the_flag(cli):
    yes_if("x > 58").save("p.json")
    claim = ("check", "p.json", "--when", "x >= 58.000001", "--then", "action == yes")
    code, out, _ = cli(*claim, "--numbers", "float32", "--json")
    assert (code, json.loads(out)["numbers"]) == (1, "float32")
    assert cli(*claim, "--numbers", "float32")[1].startswith("In float32")
    with pytest.raises(InputError, match="float16"):
        tp.check("p.json", then="true", numbers="float16")
    with pytest.raises(InputError, match="does not fit float32"):
        tp.check("p.json", then="x < 1e60", numbers="float32")


def test_a_float32_input_at_its_written_bound_is_within_the_proof():
    policy = tp.from_rules("input x from 0 to 0.3 as float32\noutput u\nu = 1000 * x")
    controller = policy.controller()
    assert controller.act(np.float32([0.3])) > 300 and controller.status == "ok"
    assert tp.check(policy, then="u <= 300.000001").status == "counterexample"
    assert tp.check(policy, then="u <= 300.0001").status == "proved"


def test_a_signal_whose_number_float32_cannot_hold_is_refused_and_not_proved():
    policy = yes_if("s > 0", f"{BOUNDED}\nsignal s = 1e-50 * x")
    with pytest.raises(PolicyError, match=r"1e-50 .* too small for float32"):
        check(policy, "x > 1", "action == no")


def test_only_a_float32_proof_warns_of_a_targets_own_tanh():
    policy = yes_if("s > 0", f"{BOUNDED}\nsignal s = tanh(x)")
    assert "own tanh may differ" in str(tp.check(policy, then="s <= 1", numbers="float32"))
    assert not tp.check(policy, then="s <= 1").notes
