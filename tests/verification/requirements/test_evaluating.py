import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.verification.requirements.boiler import BOILER, FUEL, NO_HEAT_WHEN_HOT, Boiler
from tests.verification.requirements.test_reading import limit as read_limit
from treepolicy.errors import EnvError, InputError
from treepolicy.verification.requirements.margins import excess

RULES = "if level > 8:\n  off\nelif level > 4:\n  on\nelse:\n  off\n"


def by_hand(seed, burn=1, bias=0):
    """The return, the fuel and the scalds of RULES."""
    levels = np.random.default_rng(seed).uniform(0, 10, (13, 2))[1:, 0]
    heated = levels[(levels + bias > 4) & (levels + bias <= 8)]
    return heated.sum() / 10, burn * len(heated), (heated > 9).sum()


@pytest.mark.slow
def test_every_scenario_plays_every_seed_and_sensor_errors_reach_only_the_policy():
    result = tp.evaluate(
        tp.from_rules(RULES, Boiler),
        Boiler,
        episodes=20,
        require=[FUEL, "scalded:sum == 0"],
        vary=["burn:1,2", "sensor level bias:0,-1.5"],
    )
    settings = [(1, 0), (1, -1.5), (2, 0), (2, -1.5)]
    expected = np.array([[by_hand(s, *each) for s in result.seeds] for each in settings])
    played = [list(one.measures.values()) for one in result.scenarios.values()]
    np.testing.assert_allclose(played, expected.transpose(0, 2, 1))
    np.testing.assert_allclose(result.returns, expected[:, :, 0].mean(axis=0))
    met = [evidence.is_met for evidence in result.compliance.limits]
    assert met == [True, True, False, False, True, False, True, False]
    assert len(result.to_frame()) == 80 and len(result.plot().axes[0].get_yticklabels()) == 4
    assert result.steps(result.worst_seed)["reward"].sum() == pytest.approx(expected[..., 0].min())


@pytest.mark.slow
def test_sensor_noise_has_its_deviation_and_repeats_with_the_seed():
    results = [tp.evaluate("constant:off", Boiler, vary="sensor other noise:0,2") for _ in "ab"]
    (exact, noisy), again = ([one.trace().inputs for one in r.scenarios.values()] for r in results)
    assert (noisy - exact).std(axis=0) == pytest.approx([0, 2], abs=0.1)
    np.testing.assert_array_equal(noisy, again[1])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (FUEL, 0),
        (NO_HEAT_WHEN_HOT, 0),
        ("require fuel:sum <= 6", 1),
        ("require 50% return >= 2", 0),
        ("require 99% return >= 2", 1),
        ("when level > 7 then action == off", 1),
        ("require mean fule:sum <= 6", 2),
        ("vary brun: 1, 2", 2),
    ],
)
def test_evaluate_is_a_gate(line, code, cli):
    Path("rules.txt").write_text(RULES)
    Path("needs.txt").write_text(line)
    command = ("evaluate", "rules.txt", "random", "--env", BOILER, "--requirements", "needs.txt")
    exit_code, out, _ = cli(*command, "--json")
    assert exit_code == code
    assert code == 2 or json.loads(out)["requirements_met"] is (code == 0)
    assert code != 1 or f"In the way: {line}" in cli(*command)[1]


def test_a_claim_on_a_function_is_never_taken_as_met():
    assert not tp.evaluate("constant:off", Boiler, require=NO_HEAT_WHEN_HOT).compliance.is_met


def test_a_policy_keeps_its_requirements_and_shows_them(cli):
    policy = tp.from_rules(RULES, BOILER)
    tp.evaluate(policy, BOILER, require=[NO_HEAT_WHEN_HOT, "fuel:sum <= 1"], out="p.json")
    assert cli("evaluate", "p.json", "--env", BOILER)[0] == 1
    assert cli("evaluate", "p.json", "--env", BOILER, "--no-requirements")[0] == 0
    for text in (
        str(tp.show("p.json")),
        *(tp.export("p.json", f).read_text() for f in ("p.c", "p.py")),
    ):
        assert "require fuel:sum <= 1" in text and NO_HEAT_WHEN_HOT in text


def test_tables_show_the_worst_episode():
    result = tp.evaluate(tp.from_rules(RULES, Boiler), Boiler, metrics=["fuel:max", "fuel:sum"])
    fuel = [by_hand(seed)[1] for seed in result.seeds]
    assert "(worst 1)" in str(result) and f"({min(fuel)} to {max(fuel)})" in str(result)


def test_observations_outside_their_bounds_are_warned_of_and_recorded_for_check():
    class Narrow(Boiler):
        observation_space = gym.spaces.Box(np.zeros(2), np.array([9.0, 10.0]), dtype=np.float64)

    with pytest.warns(UserWarning, match="level from .* declared 0 to 9"):
        result = tp.evaluate(tp.from_rules(RULES, Narrow), Narrow)
    levels = result.trace().inputs[:, 0]
    assert result.policy.provenance.outside_bounds == {"level": (levels.min(), levels.max())}
    assert "outside their declared bounds" in str(tp.check(result.policy, then="level >= 0"))


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        (Boiler(), {}, InputError, "cannot change an instance"),
        (Boiler, {"vector_env": lambda n: None}, InputError, "'burn' is varied"),
        (Boiler, {"vary": "brun:1"}, EnvError, "brun"),
    ],
)
def test_scenarios_that_cannot_be_played_are_refused(env, options, error, message):
    with pytest.raises(error, match=message):
        tp.simplify(tp.from_rules(RULES, Boiler), env=env, **{"vary": "burn:1,2"} | options)


@pytest.mark.parametrize("text", ["mean x:sum <= {}", "95% x:sum <= {}", "x:max <= {}"])
def test_a_limit_that_validation_passes_with_its_margin_seldom_fails_the_test(text):
    rng, passed, failed = np.random.default_rng(0), 0, 0
    for bound in np.linspace(0, 5, 400):
        limit = read_limit(text.format(bound))
        if excess(limit, rng.normal(size=130)) <= 0:
            test, passed = rng.normal(size=100), passed + 1
            kept = (test <= bound).mean() >= limit.share
            failed += test.mean() > bound if limit.over == "mean" else not kept
    assert passed > 60 and failed <= 0.04 * passed


@pytest.mark.slow
def test_the_report_gives_the_verdict_and_each_scenario(cli):
    Path("rules.txt").write_text(RULES)
    flags = ("--env", BOILER, "--require", FUEL, NO_HEAT_WHEN_HOT, "--vary", "burn:1,2")
    code, out, _ = cli("report", "rules.txt", "-o", "r.html", *flags, "--episodes", 9, "--json")
    page = Path("r.html").read_text()
    assert (code, json.loads(out)["requirements_met"]) == (1, False)
    assert "In the way: require mean fuel:sum &lt;= 6" in page and "burn 2: Not met" in page
