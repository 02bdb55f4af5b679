"""`evaluate` passes only what it has shown, and pairs only what a seed fixes."""

import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import treepolicy as tp
from treepolicy.errors import EnvError, InputError


class Kiln(gym.Env):
    """Firing adds 1.5 degrees and resting loses 1. `report` gives each step's info."""

    observation_space = gym.spaces.Box(0, 59, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    metadata = {"feature_names": ["heat"], "action_names": ["rest", "fire"]}

    def __init__(self, report=lambda seed, step: {}, steps=8):
        self.report, self.steps = report, steps

    def draw(self):
        return self.np_random.uniform(50, 56)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.seed, self.step_count = self.draw(), seed, 0
        return np.array([self.heat]), {}

    def step(self, action):
        self.heat, self.step_count = self.heat + (1.5 if action else -1), self.step_count + 1
        info = self.report(self.seed, self.step_count)
        return (
            np.array([self.heat]),
            -abs(self.heat - 53),
            False,
            self.step_count == self.steps,
            info,
        )


COOL = "when heat > 58 then action == rest"


@pytest.mark.filterwarnings("ignore:.*declared bounds")
@pytest.mark.parametrize("numbers", ["float64", "float32"])
def test_a_claim_that_holds_within_the_bounds_fails_on_the_steps_beyond(numbers):
    policy = tp.from_rules("if 58 < heat <= 59:\n  rest\nelse:\n  fire", Kiln)
    result = tp.evaluate(policy, Kiln, require=COOL, episodes=120, numbers=numbers)
    steps = result.steps()
    broken = steps[(steps["heat"] > 58) & (steps["action"] == "fire")]
    assert (result.compliance.is_met, result.exit_code) == (False, 1)
    seed, step = broken.iloc[0][["seed", "step"]]
    assert (
        f"Broken in {len(broken)} of the 960 steps played, first at step {step} of the "
        f"episode with seed {seed}" in str(result)
    )


@pytest.mark.filterwarnings("ignore:.*declared bounds")
@pytest.mark.parametrize(("action", "is_met", "code"), [("rest", None, 3), ("fire", False, 1)])
def test_a_player_without_rules_can_break_a_claim_but_not_prove_it(action, is_met, code):
    result = tp.evaluate(f"constant:{action}", Kiln, require=COOL, episodes=3)
    assert (result.to_dict()["requirements_met"], result.exit_code) == (is_met, code)


class Probe(gym.Env):
    """Its second step shows `reading`."""

    observation_space = gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)])
    action_space = gym.spaces.Discrete(2)
    metadata = {"feature_names": ["level", "mode"], "action_names": ["shut", "open"]}

    def __init__(self, reading=(1, 0)):
        self.readings = [(np.float32([level]), mode) for level, mode in [(1, 0), reading]]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.readings[0], {}

    def step(self, action):
        self.steps += 1
        return self.readings[1], 0.0, self.steps == 2, False, {}


@pytest.mark.filterwarnings("ignore:.*observation space")
@pytest.mark.parametrize(("when", "reading"), [("mode is not 0", (1, 2)), ("low", (0, 0))])
def test_a_claim_says_nothing_of_a_step_on_which_what_it_reads_is_faulty(when, reading):
    rules = f"signal low = 1 / level > 2\nfallback action = open\nif {when}: shut\nelse: open"
    claim, kwargs = f"when {when} then action == shut", {"reading": reading}
    result = tp.evaluate(
        tp.from_rules(rules, Probe), Probe, env_kwargs=kwargs, require=claim, episodes=1
    )
    assert (sum(result.faults.values()), result.compliance.is_met) == (1, True)


def test_scenarios_alone_check_nothing():
    result = tp.evaluate("random", Kiln, vary="steps: 2, 3", episodes=2)
    assert (result.to_dict()["requirements_met"], result.exit_code) == (None, 0)


@pytest.mark.parametrize("how", ["sum", "max", "last"])
@pytest.mark.parametrize(
    ("report", "message"),
    [
        (lambda seed, step: {"soot": np.nan if step == 2 else 0.0}, "is NaN"),
        (lambda seed, step: {"soot": np.float32([np.nan])}, "is NaN"),
        (lambda seed, step: {"soot": None}, "never put the metric 'soot'"),
        (lambda seed, step: {"soot": 0.0} if seed % 2 else {}, "in some episodes"),
    ],
)
def test_no_limit_is_met_by_a_metric_that_is_nan_or_missing(report, message, how):
    with pytest.raises((EnvError, InputError), match=message):
        tp.evaluate("random", lambda: Kiln(report), require=f"soot:{how} <= 0", episodes=4)


@pytest.mark.parametrize(
    ("limit", "episodes", "every", "code"),
    [("99.9%", 5, 10**9, 3), ("95%", 5, 10**9, 0), ("90%", 40, 4, 1), ("mean", 5, 10**9, 0)],
)
def test_further_episodes_decide_a_limit_or_it_stays_undecided(limit, episodes, every, code):
    def kiln():
        return Kiln(lambda seed, step: {"trip": float(seed % every == 0)}, steps=1)

    result = tp.evaluate("random", kiln, require=f"{limit} trip:sum <= 0.5", episodes=episodes)
    (evidence,) = result.compliance.limits
    assert (result.exit_code, len(result.returns)) == (code, episodes)
    assert result.to_dict()["requirements_met"] is {0: True, 1: False, 3: None}[code]
    if limit == "95%":
        assert stats.binomtest(0, evidence.n_episodes, 0.05, "less").pvalue <= 0.05


@pytest.mark.parametrize("draw", [np.random.uniform, random.uniform])
def test_a_seed_fixes_an_episode_that_draws_from_the_global_generators(draw):
    class Unseeded(Kiln):
        def draw(self):
            return draw(50, 56)

    before = np.random.get_state()[1].copy(), random.getstate()
    both = tp.evaluate(["constant:rest", "constant:rest"], Unseeded, episodes=6)
    assert both.is_paired and both[0].returns.tolist() == both[1].returns.tolist()
    assert len(set(both[0].returns)) == 6
    np.testing.assert_equal((np.random.get_state()[1], random.getstate()), before)


def test_nothing_is_called_paired_where_a_seed_does_not_fix_an_episode():
    clock = itertools.count()

    class Drifting(Kiln):
        def draw(self):
            return 50 + next(clock) * 0.37 % 6

    both = tp.evaluate(["constant:rest", "random"], Drifting, episodes=9)
    expected = stats.ttest_ind(both[0].returns, both[1].returns, equal_var=False)
    (difference,) = both.to_dict()["differences"]
    assert difference["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert not both.is_paired and "Paired" not in str(both) and difference["higher"] is None


@pytest.mark.parametrize("numbers", ["float64", "float32"])
def test_the_fallback_is_played_and_its_steps_are_counted(numbers):
    policy = tp.from_rules("if heat < 53:\n  fire\nelse:\n  rest", Kiln)
    lines = ["fallback action = rest", "vary sensor heat fault: lost"]
    result = tp.evaluate(policy, Kiln, require=lines, episodes=9, numbers=numbers)
    steps = result.steps()
    is_lost = steps["heat"].isna()
    assert result.faults == {"heat": is_lost.sum()} and "fallback steps" in str(result)
    assert set(steps["action"][is_lost]) == {"rest"} and (steps["leaf"] < 0).equals(is_lost)


def test_only_these_episodes_are_warned_of(recwarn):
    policy = tp.from_rules("rest", Kiln).with_provenance(outside_bounds={"heat": (0.0, 70.0)})
    assert tp.evaluate(policy, Kiln, episodes=1).policy.provenance.outside_bounds and not recwarn
