"""Tests of a package that has the output rules of `curves.txt`. `test_new_kind.py` runs them."""

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.episodes import OK, PLAYERS, Step, reference

HEADER = "input x from -400 to 400\noutput u from -180 to 180 {}\n"
INPUTS = [-400.0, -200.0, -3.0, 0.5, 30.0, 250.0]
ACTIONS = {"wrapped": [-40, 160, -3, 0.5, 30, -110], "deadbanded": [-180, -180, -3, 0, 30, 180]}
each_rule = pytest.mark.parametrize("word", ACTIONS)


def passing_on(word, equation="u = x"):
    return tp.from_rules(HEADER.format(word) + equation)


class Follower(gym.Env):
    """Shows each input in turn, and pays for an action near `wanted`."""

    observation_space = gym.spaces.Box(-400, 400, (1,), np.float64)
    action_space = gym.spaces.Box(-180, 180, (1,), np.float64)
    metadata = {"feature_names": ["x"], "action_names": ["u"]}

    def __init__(self, wanted):
        self.wanted = wanted

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.array(INPUTS[:1]), {}

    def step(self, action):
        reward, self.steps = -abs(action[0] - self.wanted[self.steps]), self.steps + 1
        return np.array([INPUTS[self.steps % 6]]), reward, self.steps == 6, False, {}


def following(word):
    return {"env": Follower, "env_kwargs": {"wanted": ACTIONS[word]}, "workers": 1}


@each_rule
def test_it_acts_and_its_rules_and_its_file_give_it_back(word, tmp_path):
    policy = passing_on(word, "if x < 300: u = x\nelse: u = 7")
    assert policy.act_batch(np.array(INPUTS)[:, None]).ravel().tolist() == ACTIONS[word]
    assert policy == tp.from_rules(str(policy)) == tp.load(policy.save(tmp_path / "policy.json"))
    assert policy != passing_on("", "if x < 300: u = x\nelse: u = 7")
    with pytest.raises(tp.TreePolicyError, match="takes a bare sum"):
        passing_on(word, "u = clip(x, -180, 180)")


@each_rule
@pytest.mark.parametrize("numbers", ["float64", "float32"])
def test_every_program_applies_it(word, numbers):
    policy, steps = passing_on(word), [Step([x], None, True) for x in INPUTS]
    expected = [(OK, [action]) for action in ACTIONS[word]]
    assert reference(policy, steps, numbers) == expected
    for program in ("python", "c", "st", "onnx"):
        assert PLAYERS[program](policy, steps, numbers=numbers) == expected


def test_a_picture_and_a_table_name_it(tmp_path):
    policy = passing_on("wrapped")
    assert "then wrapped to" in tp.export(policy, tmp_path / "a.dot").read_text("utf-8")
    assert r"\operatorname{wrap}" in tp.export(policy, tmp_path / "a.tex").read_text("utf-8")


def test_an_explanation_and_a_diff_name_it():
    policy = passing_on("wrapped")
    assert "u = wrap(x, -180, 180)" in str(tp.explain(policy, obs=[200.0]))
    assert "now u = wrap(x, -180, 180)" in str(tp.diff(passing_on("deadbanded"), policy))


def test_proofs_follow_a_rising_rule_and_refuse_another():
    claim = {"when": "x > -1 and x < 1", "then": "u <= 0"}
    assert tp.check(passing_on("deadbanded"), **claim)
    assert not tp.check(passing_on(""), **claim)
    with pytest.raises(tp.TreePolicyError, match="does not rise"):
        tp.check(passing_on("wrapped"), when="x > 200", then="u > 0")
    with pytest.raises(tp.TreePolicyError, match="does not rise"):  # It is NaN at infinity.
        tp.check(passing_on("softened"), when="x < 0", then="u <= x + 0.1")


def test_a_rescaled_action_is_not_built_in(tmp_path):
    wrapper = {"RescaleAction": {"min_action": -2.0, "max_action": 2.0}}
    policy = tp.from_rules("input x from -400 to 400\noutput u from -2 to 2 deadbanded\nu = x")
    options = {"env": Follower, "env_kwargs": {"wanted": INPUTS}, "env_wrapper": [wrapper]}
    with pytest.raises(tp.TreePolicyError, match="does not scale"):
        tp.export(policy, tmp_path / "plant.c", **options)


def test_a_guard_keeps_a_claim_through_a_rising_rule():
    options = following("deadbanded") | {"n_timesteps": 2_000}
    guarded = tp.simplify(passing_on("deadbanded"), require="always u <= 20", **options)
    assert max(guarded.policy.act([x])[0] for x in INPUTS) == 20


def test_the_search_tunes_through_it():
    rough = passing_on("wrapped", "u = 0.9 * x + 5")
    options = following("wrapped")
    tuned = tp.simplify(rough, polish_only=True, n_timesteps=20_000, **options).policy
    assert tp.evaluate(rough, episodes=1, **options).mean < -100
    assert tp.evaluate(tuned, episodes=1, **options).mean > -10
