"""What `simplify` may do to the rules that a person wrote."""

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp

pytestmark = pytest.mark.slow


class Vessel(gym.Env):
    """The reward is best at 65 degrees. The pressure never passes 2."""

    observation_space = gym.spaces.Box(0, 100, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)
    metadata = {"feature_names": ["tank", "pressure"], "action_names": ["off", "on"]}

    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tank, self.steps = self.np_random.uniform(44, 56), 0
        return np.array([self.tank, 1.0]), {}

    def step(self, action):
        self.tank, self.steps = self.tank + (1.5 if action else -1.0), self.steps + 1
        seen = np.array([self.tank, self.np_random.uniform(1, 2)])
        return seen, self.offset - abs(self.tank - 65) / 10, False, self.steps == 30, {}


def simplified(rules, **settings):
    quick = {"n_timesteps": 30_000, "test": False, "workers": 1, "quiet": True}
    return tp.simplify(tp.from_rules(rules, Vessel), env=Vessel, **quick | settings)


REST = "elif tank > 54:\n  off\nelif pressure > 1.9:\n  off\nelse:\n  on"


@pytest.mark.parametrize("settings", [{}, {"polish_only": True}, {"max_terms": 1}])
@pytest.mark.parametrize(
    "cut_out",
    [
        "# Rated for 55.\nif tank > 55:\n  off\n",
        "if tank >= 55:  # Rated for 55.\n  off\n",
        "# Rated for 55.\nif tank > 55 or pressure > 1.99:\n  off\n",
    ],
)
def test_a_branch_with_a_comment_stays_with_its_comment(cut_out, settings):
    policy = simplified(cut_out + REST, **settings).policy
    hot = np.random.default_rng(0).uniform([55.001, 0], [100, 100], (200, 2))
    assert not policy.act_batch(hot).any()
    assert "Rated for 55." in str(policy)


def test_a_branch_that_no_episode_reaches_stays_and_every_other_change_is_listed():
    result = simplified("if pressure > 8:\n  off\n" + REST)
    burst = np.random.default_rng(0).uniform([0, 8.001], [100, 100], (200, 2))
    assert not result.policy.act_batch(burst).any()
    assert result.policy.act([60, 1.95]) == 1
    changed = " ".join(result.outcome.changed_tests)
    assert "tank > 54" in changed and "pressure > 1.9" in changed and "pressure > 8 " not in changed
    assert result.outcome.changed_tests[0] in str(result)


def test_a_constant_added_to_every_reward_does_not_loosen_the_tolerance():
    rules = "if tank < 65:\n  on\nelse:\n  off"
    plain, offset = (simplified(rules, env_kwargs={"offset": value}) for value in (0, 1000))
    assert offset.policy.n_terms == plain.policy.n_terms == 1
    assert offset.outcome.after.mean - 30_000 == pytest.approx(plain.outcome.after.mean, rel=0.02)
