import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from treepolicy.policy.printing import format_rules
from treepolicy.search.rounding import rounded
from treepolicy.search.tidying import at_bounds, without_negligible_terms

HEADER = "input a\ninput b\noutput heat from 0 to 1\n"
X = np.random.default_rng(0).normal(size=(400, 2))


def rules_of(policy):
    return format_rules(policy, header=False)


def tidied(touch, rules, x=X):
    return rules_of(rounded(touch(tp.from_rules(HEADER + rules), x), x, 0.01))


def test_a_tiny_weight_beside_a_large_one_goes():
    rules = "heat = clip(10 * a + 0.0005 * b, 0, 1)"
    assert tidied(without_negligible_terms, rules) == "heat = clip(10 * a, 0, 1)\n"


def test_a_term_that_stands_in_for_a_constant_becomes_it():
    x = X * [1, 1e-4] + [0, 2]
    rules = "heat = clip(0.2 * a + 0.25 * b, 0, 1)"
    assert tidied(without_negligible_terms, rules, x) == "heat = clip(0.2 * a + 0.5, 0, 1)\n"


def test_an_equation_that_is_always_beyond_a_bound_becomes_that_bound():
    assert tidied(without_negligible_terms, "heat = clip(a - 9, 0, 1)") == "heat = 0\n"


def test_a_flag_that_is_seldom_set_stays():
    x = np.column_stack([X[:, 0], np.arange(400) == 0])
    assert "b" in tidied(without_negligible_terms, "heat = clip(0.2 * a + 0.3 * b, 0, 1)", x)


@pytest.mark.parametrize(("constant", "tidy"), [(-0.06, 0), (0.04, 0), (0.5, 0.5), (0.97, 1)])
def test_a_constant_near_a_bound_goes_to_it(constant, tidy):
    assert tidied(at_bounds, f"heat = clip({constant}, 0, 1)") == f"heat = {tidy}\n"


@pytest.mark.parametrize(
    "test", ["player_sum > 16.3", "2 * player_sum > 32", "-player_sum <= -16.5"]
)
def test_a_test_of_a_whole_number_reads_as_one(test):
    policy = tp.from_rules(f"if {test}:\n  stick\nelse:\n  hit", "Blackjack-v1")
    space = gym.make("Blackjack-v1").observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(200)]
    x = np.array([policy.schema.encode(one) for one in observations])
    short = rounded(policy, x, 0.5)
    assert rules_of(short).startswith("if player_sum >= 17:\n    action = stick")
    assert list(map(short.act, observations)) == list(map(policy.act, observations))


def test_a_constant_at_a_float32_bound_reads_as_that_bound():
    policy = tp.from_rules("input a\noutput speed from 0.3f to 1\nspeed = clip(0.1, 0.3f, 1)")
    tidy = at_bounds(policy, X[:, :1])
    assert rules_of(tidy) == "speed = 0.3f\n"
    assert tp.from_rules(format_rules(tidy)) == tidy
