"""Tests of a package that has the head of `angle.py`. `test_new_kind.py` runs them."""

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from treepolicy.policy.heads.angle import AngleActions
from treepolicy.policy.storage import schema_from_json, schema_to_json

ALONE = """
input bearing from 0 to 360
output heading as angle from 0 to 360
heading = bearing + 80
"""
BESIDE_A_CHOICE = """
input bearing
output gear as choice (slow, fast)
output heading as angle from 0 to 360
outputs tuple discrete, box (1)
gear = fast, heading = bearing + 80
"""


@pytest.mark.parametrize("rules", [ALONE, BESIDE_A_CHOICE])
def test_rules_and_files_keep_the_kind(rules, tmp_path):
    policy = tp.from_rules(rules)
    assert policy.schema.actions.as_row(policy.act([10.0]))[-1] == 90
    for copy in (tp.from_rules(str(policy)), tp.load(policy.save(tmp_path / "policy.json"))):
        assert copy == policy
        assert isinstance(copy.schema.actions.heads[-1], AngleActions)
    schema = schema_from_json(schema_to_json(policy.schema), source="run.json")
    assert isinstance(schema.actions.heads[-1], AngleActions)


def test_it_is_evaluated():
    class Compass(gym.Env):
        observation_space = action_space = gym.spaces.Box(0, 360, (1,), np.float64)

        def reset(self, *, seed=None, options=None):
            return np.array([45.0]), {}

        def step(self, action):
            return np.array([45.0]), float(action[0]), True, False, {}

    played = tp.evaluate(tp.from_rules(ALONE), Compass, episodes=2, workers=1)
    assert played.returns.tolist() == [45 + 80] * 2


def test_the_head_says_what_agrees():
    actions = tp.from_rules(ALONE).schema.actions
    assert actions.agreement(np.array([[359.0]]), np.array([[1.0]]))["mean_action_error"] == 2
