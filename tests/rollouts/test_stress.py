import json
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from treepolicy.environments.loading import load_with_task
from treepolicy.errors import InputError
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.stress import worst_seeds
from treepolicy.verification.requirements.reading import requirements_for

pytestmark = pytest.mark.slow

ENV = f"{__file__}:Hill"
RULES = "if x > 9:\n  # high\n  u = 0\nelif x > 0.5:\n  u = 0.5\nelse:\n  u = 1\n"
RANGES = ["a: 0 to 1", "b: 0 to 1", "c: 1 to 2"]


def peak(seed, a=0.5, b=0.5, c=1.0, shift=0):
    """Under 3.01, which it reaches at a = 0.3, b = 1, c = 2."""
    return b + c - 4 * (a - 0.3) ** 2 + shift + 0.01 * np.random.default_rng(seed).random()


class Hill(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 10, (1,)), gym.spaces.Box(0, 1, (1,))
    metadata = {"feature_names": ["x"], "action_names": ["u"]}

    def __init__(self, render_mode=None, **arguments):
        self.arguments = arguments

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.peak = peak(seed, **self.arguments)
        return np.float32([self.np_random.random()]), {}

    def step(self, action):
        return np.float32([0]), -self.peak, True, False, {"peak": self.peak}


def stress(*require, vary=RANGES, steps=200, **options):
    policy = tp.from_rules(RULES, Hill)
    return tp.stress(
        policy, Hill, require=require, vary=vary, n_timesteps=steps, workers=1, **options
    )


def test_a_rare_failure_is_found_and_its_episode_is_real():
    found = stress("peak:max <= 2.93")  # About 3 draws in 10,000 fail.
    (worst,) = found.to_dict()["worst"]
    assert (found.requirements_met, found.exit_code, found.widening) == (False, 1, ())
    assert worst["value"] == peak(worst["seed"], **worst["values"]) > 2.93
    assert worst["margin"] == 2.93 - worst["value"] and found.env_steps == 200
    assert found.to_dict() == stress("peak:max <= 2.93").to_dict()


def test_the_margin_and_how_far_each_range_can_widen():
    found = stress("peak:max <= 3.5", steps=400)
    assert found.requirements_met and 0.49 < found.worst[0].margin < 0.51
    a, b, c = found.widening
    assert (a.low.kept, a.high.kept, a.high.broken) == (0, 3, None)
    assert 1.45 < b.high.kept < 1.5 <= b.high.broken < 1.55 and "peak:max" in b.high.cause
    assert 2.45 < c.high.kept < 2.5 <= c.high.broken and c.low.kept == 0
    assert found.env_steps <= 400


def test_a_mean_is_judged_on_random_episodes_and_not_on_the_worst():
    # The mean is 2 - 4 * (1 / 12 + 0.04), or 1.51.
    statuses = [
        stress(f"mean peak:max <= {high}").worst[0].evidence.status for high in (1.2, 1.51, 1.8)
    ]
    assert statuses == ["broken", "undecided", "met"]


@pytest.mark.parametrize(
    ("limit", "edge"), [("mean peak:max <= 2.2", 2.71), ("95% peak:max <= 2.9", 2.637)]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_mean_or_a_share_widens_only_as_far_as_its_episodes_show(limit, edge, seed):
    # Here the peak is c + 0.345, and c is uniform from 1 to the range's upper end.
    (c,) = stress(limit, vary=["c: 1 to 2"], steps=1500, seed=seed).widening
    assert c.high.kept <= edge < (c.high.broken or np.inf)


def test_a_claim_is_proved_for_what_stress_saw_beyond_the_bounds():
    rules = "input x from 0 to 0.5\noutput u from 0 to 1\nif 0.6 < x < 0.600001: u = 1\nelse: u = 0"
    found = tp.stress(tp.from_rules(rules), Hill, require=["always u <= 0.5"], n_timesteps=20)
    assert found.exit_code == 1 and found.compliance.claims[0].counterexample.values["x"] > 0.6


def test_scenarios_and_seeds_are_searched_and_one_that_was_not_played_is_no_pass():
    found = stress("peak:max <= 2", vary=["shift: 0, 1, 0.5"], steps=30).to_dict()["worst"][0]
    assert found["scenario"] == "shift 1" and found["value"] > peak(0, shift=1) - 0.01
    with pytest.raises(InputError, match="too few for an episode in each scenario"):
        stress("peak:max <= 9", vary=["shift: 0, 1, 2"], steps=2)


def test_claims_are_judged_and_idle_guards_named():
    found = stress('"high": when x > 9 then u == 0', "when x > 0.5 then u <= 0.5", steps=20)
    assert (found.requirements_met, found.idle_guards) == (True, ("high",))
    assert "Broken at seed" in str(stress("when x > 0.2 then u <= 0.5", steps=20))
    assert (stress(steps=5).exit_code, stress(steps=5).requirements_met) == (0, None)


def test_the_command_and_the_replay_that_it_prints(cli):
    Path("rules.txt").write_text(RULES)
    flags = ("--env", ENV, "-n", 40, "--workers", 1, "--vary", *RANGES, "sensor x bias: 0 to 0.1")
    code, out, _ = cli("stress", "rules.txt", *flags, "--require", "peak:max <= 2", "--json")
    (worst,) = json.loads(out)["worst"]
    assert code == 1 and cli(*shlex.split(worst["command"])[1:])[0] == 0
    assert f"{-worst['value']:.4g}"[:-1].lstrip("-") in Path("worst.html").read_text()
    code, _, error = cli("stress", "rules.txt", *flags, "--require", "paek:sum <= 2")
    assert code == 2 and "Did you mean 'peak'" in error


def test_the_worst_seeds_play_again_for_any_policy():
    policy, task = load_with_task(tp.from_rules(RULES, Hill), Hill)

    def worst(vary):
        required = requirements_for(task, require=["peak:max <= 3"], vary=vary)
        with Evaluator(task, constraints=Constraints(required, task.schema)) as evaluator:
            seeds = worst_seeds(policy, evaluator, 100, 0)
            assert evaluator.steps <= 100
            return seeds and -evaluator.play_all([tp.from_rules("u = 0", Hill)], seeds)[0].returns

    assert worst(RANGES)[0] > 2.9 and worst(["shift: 0, 1"]) == []
