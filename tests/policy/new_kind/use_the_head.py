"""Tests of a package that has the head of `angle.py`. `test_new_kind.py` runs them."""

import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from tests.policy.new_kind.compass import Circle, Compass
from treepolicy.environments.spaces import actions_of
from treepolicy.errors import InputError
from treepolicy.policy.heads.angle import AngleActions
from treepolicy.policy.storage import schema_from_json, schema_to_json

HEADING = "output heading as angle modulo 400 from 0 to 400"
ALONE = f"""
input bearing from 0 to 400
{HEADING}
heading = bearing + 80
"""
BESIDE_A_CHOICE = f"""
input bearing
output gear as choice (slow, fast)
{HEADING}
outputs tuple discrete, box (1)
gear = fast, heading = bearing + 80
"""


@pytest.mark.parametrize("rules", [ALONE, BESIDE_A_CHOICE])
def test_rules_and_files_keep_the_kind_and_its_field(rules, tmp_path):
    policy = tp.from_rules(rules)
    assert policy.schema.actions.as_row(policy.act([10.0]))[-1] == 90
    assert HEADING in str(policy)
    copies = tp.from_rules(str(policy)), tp.load(policy.save(tmp_path / "policy.json"))
    assert copies == (policy, policy)
    stored = schema_from_json(schema_to_json(policy.schema), source="run.json")
    for schema in (stored, *(copy.schema for copy in copies)):
        head = schema.actions.heads[-1]
        assert (type(head), head.turn) == (AngleActions, 400)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("output tilt as angle modulo 0", "line 3, .*A turn must be above 0"),
        ("output tilt as angle modulo 360 from 0 to 360", "differ in their turn"),
        ("output tilt from 0 to 400", "differ in their kind"),
    ],
)
def test_a_mistake_on_its_line_is_named(line, problem):
    with pytest.raises(InputError, match=problem):
        tp.from_rules(f"input x\n{HEADING}\n{line}\nheading = x, tilt = x")


def test_it_takes_its_own_space_and_no_other():
    parts = spaces.Dict(gear=spaces.Discrete(2), heading=Circle(400.0), speed=spaces.Box(0, 1))
    assert [head.kind for head in actions_of(parts).heads] == ["discrete", "angle", "continuous"]
    policy = tp.from_rules("action = obs + 80", Compass)
    assert "output action_0 as angle modulo 400 from 0 to 400" in str(policy)


def test_it_is_evaluated():
    played = tp.evaluate(tp.from_rules(ALONE), Compass, episodes=2, workers=1)
    assert played.returns.tolist() == [45 + 80] * 2


def test_the_head_says_what_agrees():
    actions = tp.from_rules(ALONE).schema.actions
    assert actions.agreement(np.array([[399.0]]), np.array([[1.0]]))["mean_action_error"] == 2
