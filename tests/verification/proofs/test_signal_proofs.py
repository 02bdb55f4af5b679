import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.training.plants import RISING, Rising
from treepolicy.errors import PolicyError
from treepolicy.policy import EpisodeEncoder
from treepolicy.policy.single_precision import arithmetic_of
from treepolicy.verification.proofs.claims import claim_of
from treepolicy.verification.proofs.proving import prove

INPUTS = "input x from -10 to 10\ninput y from -10 to 10\ninput mode as category (a, b, c)\n"
NUMBERS = pytest.mark.parametrize("numbers", ["float64", "float32"])


def yes_if(condition, *signals, inputs=INPUTS):
    declared = "".join(f"signal {signal}\n" for signal in signals)
    return tp.from_rules(f"{inputs}{declared}actions no, yes\nif {condition}: yes\nelse: no")


def check(policy, when, then="action == yes", **keywords):
    (verdict,) = tp.check(policy, when=when, then=then, **keywords)
    return verdict


@NUMBERS
@pytest.mark.parametrize(
    ("signal", "rule", "holds", "fails"),
    [
        ("y - x", "s < 0", "x > y", "x >= y"),
        ("4 - x", "s < -2", "x > 6", "x >= 6"),
        ("x + 0.5 * y", "s > 1", "x + 0.5 * y > 1", "x + 0.5 * y > 0.99"),
        ("(x - y) / -4 + x", "s > 1", "3 * x + y > 4.01", "3 * x + y > 3.99"),
        ("x + y - x", "s > 1", "y > 1.001", "y > 0.999"),
        ("x + x", "s > 1", "x > 0.5", "x >= 0.5"),
        ("abs(x)", "s > 1", "x < -1 or x > 1", "x <= -1"),
        ("abs(x - y)", "s < 1", "0 <= x - y < 0.9", "x - y < 0.9"),
        ("min(x, y) + max(x, y)", "s > 1", "x + y > 1.01", "x + y > 0.99"),
        ("clip(2 * x, -1, y)", "s > 3", "x > 2 and y > 3", "x > 2 and y >= 3"),
        ("x > 1 and not y > x", "s", "x > 2 and y < 2", "x > 2"),
        ("mode is b or x == 3", "s", "mode is b", "mode is not a"),
        ("x * (mode is c)", "s + y > 1", "mode is c and x + y > 1.1", "x + y > 1.1"),
        ("0.05 * x * x + y", "s > 2", "abs(x) > 7 and y > 0", "abs(x) > 6 and y > 0"),
        ("atan2(y, x)", "s > 0.7", "y > 2 and 0 < x < 2", "y > 1 and 0 < x < 2"),
        ("sqrt(abs(x))", "s > 2", "x > 4.001", "x >= 4"),
        ("x / (y + 11)", "s > 0.5", "2 * x - y > 11.5", "2 * x - y > 10.5"),
        ("max(x, y, -x - y)", "s > 1", "x - y > 3.01", "x - y > 1.9"),
    ],
)
def test_a_signal_is_tied_to_what_it_reads(signal, rule, holds, fails, numbers):
    policy = yes_if(rule, f"s = {signal}")
    assert check(policy, holds, numbers=numbers).answer.startswith("Proved")
    example = check(policy, fails, numbers=numbers).counterexample
    assert not example.may_be_unreachable
    assert numbers == "float32" or policy.act(example.observation) == 0


@pytest.mark.parametrize("excluded", ["", " excluded"])
def test_a_signal_reads_after_the_clamp_and_a_claim_before_it(excluded):
    inputs = f"input x from -10 to 10 clamped -1 to 1{excluded}\ninput y from 0 to 1\n"
    policy = yes_if("s < 3.5", "s = 2 * x + y", inputs=inputs)
    assert check(policy, "x > 5").status == "proved"
    assert check(policy, "x + y > 5", "s >= 2").status == "proved"
    assert check(policy, "x > 5", "s > 2").counterexample.signals == {"s": 2}


def test_a_counterexample_with_memory_is_played_or_called_unsure(cli):
    policy = yes_if("speed < 1", "speed = change(x)", "before = previous(x)")
    assert check(policy, "x - before < 0.9").status == "proved"
    assert check(policy, "x < -9.5").status == "proved"

    first = check(policy, "x > 0", "action == no")
    assert "first step" in first.answer and first.counterexample.past == ()
    example, controller = check(policy, "x > 0").counterexample, policy.controller()
    taken = [controller.act(one) for one in (*example.past, example.observation)]
    assert (taken, example.may_be_unreachable) == ([1, 0], False)

    timer = check(yes_if("dwell < 3", "dwell = steps_since_change(action)"), None)
    assert "dwell=3 gives no, after 3 steps with the same observation" in timer.answer

    yes_if("dwell < 300", "dwell = steps_since_change(action)").save("p.json")
    code, out, _ = cli("check", "p.json", "--then", "action == yes")
    assert code == 1 and "may be unreachable" in out
    (claim,) = json.loads(cli("check", "p.json", "--then", "action == yes", "--json")[1])["claims"]
    assert claim["may_be_unreachable"] and claim["signals"]["dwell"] >= 300


@pytest.mark.slow
def test_a_true_claim_that_needs_more_than_ranges_is_not_refuted_for_sure():
    verdict = check(yes_if("a - b < 0.000001", "a = x * y", "b = y * x"), None)
    assert verdict.status == "counterexample" and "may be unreachable" in verdict.answer


@pytest.mark.parametrize(("function", "sign"), [("max", 1), ("min", -1)])
def test_a_proof_through_the_greatest_of_many_takes_few_programs(function, sign):
    names = [f"x{i}" for i in range(14)]
    inputs = "".join(f"input {name} from -1 to 1\n" for name in [*names, "y"])
    extreme = f"s = {function}({', '.join(names)})"
    policy, total = yes_if(f"{sign} * s - y > 0", extreme, inputs=inputs), " + ".join(names)
    below = " and ".join(f"{sign} * {name} - y < -0.01" for name in names)
    for when, then in ((f"{sign} * ({total}) - 14 * y > 0.1", "yes"), (below, "no")):
        verdict = check(policy, when, f"action == {then}")
        assert verdict.status == "proved" and verdict.n_programs <= 3 * len(names)
    tie = yes_if(f"{sign} * s > 0.5", extreme, inputs=inputs)
    assert check(tie, f"{sign} * x5 > 0.5").status == "proved"
    assert check(tie, f"{sign} * x5 >= 0.5").counterexample


def test_a_claim_may_write_a_signal_in_place_and_name_its_numbers():
    policy = yes_if("x > 4")
    lines = ["const root = 2", "when x > 0 and sqrt(abs(x)) > root + 0.01 then action == yes"]
    assert tp.check(policy, require=lines)
    assert tp.check(policy, when="delay(x, 2) > 4", then="action == yes").counterexample


@pytest.mark.parametrize("kind", ["flag", "category (0, 1, 2)"])
def test_a_guessed_kind_narrows_no_proof(kind):
    inputs = f"input x from 0 to 10 as {kind} inferred\n"
    condition = "x < 1.5" if kind == "flag" else "x is 0 or x is 1 or x is 2"
    policy = yes_if(condition, inputs=inputs)
    assert policy.act(check(policy, None).counterexample.observation) == 0
    assert check(policy, "x == 0").status == "proved"


def test_a_claim_follows_its_signals_by_name():
    full = yes_if("x > 6", "other = y + 1", "gap = 4 - x", "deep = 2 * gap")
    claim = claim_of(full.schema, "deep < -4", "action == yes")
    assert prove(yes_if("x > 6"), claim).status == "proved"
    assert prove(yes_if("z > 0", "z = y", "gap = 4 - x"), claim).counterexample.signals["deep"] < -4


def test_a_signal_that_may_overflow_in_float32_is_mentioned():
    policy = yes_if("s > 0", "s = x * x + 1", inputs="input x\n")
    assert "±1e19; beyond, a sum may overflow" in check(policy, None, numbers="float32").answer


def random_signal(rng, names, depth=2):
    if not depth or rng.random() < 0.15:
        return rng.choice(names)
    forms = ["{} + {}", "{} - {}", "0.3 * {}", "{} / -3", "1.5 - {}", "abs({})", "min({}, {})",
             "max({}, 0.5)", "clip({}, -1, {})", "({} > {})", "({} == 1 or not {})", "{} * {}",
             "previous({})", "change({})", "smooth({}, 2)", "integral({}, -1, 2)", "atan2({}, {})",
             "steps_since_change({})", "previous(action) - {}", "sqrt(abs({}))",
             "{} / (1 + abs({}))", "delay({}, 2)", "tanh({})", "max({}, {})"]  # fmt: skip
    parts = (f"({random_signal(rng, names, depth - 1)})" for _ in range(2))
    return rng.choice(forms).format(*parts)


def soundness_trial(rng, numbers):
    """A claim that no step of a long episode breaks, or just one; and whether one does."""
    inputs = "input x from -2 to 2\ninput y from -2 to 2 clamped -1 to 1.5\ninput k as flag\n"
    names = ["x", "y", "k"]
    signals = [f"s = {random_signal(rng, names)}", f"t = {random_signal(rng, [*names, 's'])}"]
    sums = ["s", "t", "s - t", "t + 0.5 * x", "s + y", "x", "x - y"]

    def question():
        return f"{rng.choice(sums)} {rng.choice(['>', '<=', '>='])} {rng.integers(-2, 4) / 2}"

    policy = yes_if(f"{question()} or {question()} and {question()}", *signals, inputs=inputs)
    arithmetic = arithmetic_of(numbers)
    played = arithmetic.rounded(policy)
    encoder = EpisodeEncoder(played.schema, arithmetic)
    axis = np.arange(-2, 2.1, 0.25)
    grid = rng.permutation(list(itertools.product(axis, axis, [0, 1])))
    when, rows = f"{question()} and {question()}", []
    meets = compile(when, "when", "eval")
    for step, observation in enumerate(np.vstack([grid, grid.clip(0, 1), np.sort(grid, 0)])):
        if step % 40 == 0:
            encoder.reset()
        row = encoder.encode(observation)
        encoder.record(action := arithmetic.decide(played, row))
        values = np.array([*observation, *row[3:]], numbers)
        if eval(meets, dict(zip([*names, "s", "t"], values, strict=True))):
            rows.append(action)
    usual = int(np.mean(rows or [0]) > 0.5)
    verdict = check(policy, when, f"action == {usual}", numbers=numbers, budget=300)
    assert not (verdict.is_kept and set(rows) - {usual}), (str(policy), when)
    assert not (verdict.status == "vacuous" and rows), (str(policy), when)
    return verdict.status


@pytest.mark.slow
@NUMBERS
def test_nothing_that_an_episode_breaks_is_proved(numbers):
    rng = np.random.default_rng(0)
    seen = {soundness_trial(rng, numbers) for _ in range(14)}
    assert {"proved", "counterexample", "vacuous"} <= seen


def test_a_claim_may_name_a_signal_that_only_the_description_has():
    Path("rules.txt").write_text("if level > 0: rose\nelse: fell")
    task = {"env": Rising, "describe": RISING}
    assert check("rules.txt", "slope > 1.5", "action == rose", **task).status == "proved"
    assert check("rules.txt", "slope > 0.5", "action == rose", **task).counterexample.past


def test_a_signal_hides_the_excluded_feature_of_its_name():
    policy = yes_if("x > 1", "x = x + 5", inputs="input x from 0 to 1 excluded\n")
    assert check(policy, "x >= 5").status == "proved"


@pytest.mark.parametrize("signal", ["x / 1e-60", "1e60 * x"])
def test_a_signal_that_does_not_fit_float32_is_refused(signal):
    with pytest.raises(PolicyError, match="for float32"):
        check(yes_if("s > 0", f"s = {signal}"), None, numbers="float32")


def with_a_fallback(signal, *lines):
    header = "input level from -1 to 1\ninput flow from 0 to 1\noutput valve from 0 to 100\n"
    body = "\n".join([f"signal head = {signal}", "fallback valve = 100", *lines])
    return tp.from_rules(f"{header}{body}\nif head > 0.5: valve = 10\nelse: valve = 20")


@NUMBERS
@pytest.mark.parametrize(
    "signal", ["sqrt(level)", "min(flow / level, 1)", "smooth(sqrt(1 / (level + 2) - 0.4), 3)"]
)
def test_a_claim_must_hold_for_the_fallback_where_a_signal_has_no_value(signal, numbers):
    policy = with_a_fallback(signal)
    example = check(policy, None, "valve <= 50", numbers=numbers).counterexample
    assert policy.controller().act(example.observation) == example.action == 100
    assert check(policy, None, "valve >= 10", numbers=numbers).holds
    assert check(policy, "0.1 < level < 0.4", "valve <= 50", numbers=numbers).holds
    assert check(policy, "head < 2", "valve <= 50", numbers=numbers).holds


def test_on_a_faulty_step_only_a_recorded_claim_is_known_to_be_guarded():
    policy = with_a_fallback("sqrt(level)", "when flow > 0.5 then valve <= 50")
    assert policy.act([-1, 1]) == 50
    other, recorded = tp.check(policy, then="valve >= 10 and valve != 50")
    assert (other.status, recorded.status) == ("undecided", "proved")
    assert "<head is faulty>=1" in other.note
