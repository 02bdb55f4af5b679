import pytest

import treepolicy as tp
from tests.policies import cartpole_policy
from treepolicy.errors import PolicyError


def test_a_description_renames_a_finished_policy_and_changes_no_rule():
    names = {"features": ["x", "v", "tilt", "spin"], "actions": ["l", "r"], "exclude": ["v"]}
    policy = tp.load(cartpole_policy().save("p.json"), describe=names)
    assert "0.1 * v + tilt + 0.5 * spin > 0" in str(policy)
    assert policy.rules_hash == cartpole_policy().rules_hash


def test_an_environment_that_is_named_is_checked():
    with pytest.raises(PolicyError, match="does not fit Acrobot-v1"):
        tp.show(cartpole_policy(), env="Acrobot-v1")


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="selftest"):
        tp.export(cartpole_policy(), "p.py", selftest=True)


def test_the_environments_own_names_in_another_order_match_by_name():
    swapped = tp.load(cartpole_policy(), describe={"actions": ["push_right", "push_left"]})
    leaning = [0, 0, 0.1, 0]
    assert tp.load(swapped, "CartPole-v1").act(leaning) == 1 - cartpole_policy().act(leaning)


def test_a_misspelt_agent_gets_the_right_name():
    with pytest.raises(PolicyError, match="Did you mean 'LunarLander-v3'"):
        tp.load("lunarlander-v2")
