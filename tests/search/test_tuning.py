"""Tuning on tasks whose return is a known function of the policy's numbers."""

import gymnasium as gym
import numpy as np

from treepolicy.environments.loading import load_task
from treepolicy.policy import Graph, LinearLeaves, TreePolicy
from treepolicy.search import JournalledEvaluator
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.tuning import GROWING, POLISHING, tune


class Throttle(gym.Env):
    """An episode is one step, and its return depends on the action and the seed."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), self.payout(action[0]), True, False, {}


class Icy(Throttle):
    """More throttle pays, but one road in ten is icy, and there any above zero crashes."""

    def payout(self, throttle):
        return -100.0 if self.seed % 10 == 0 and throttle > 0 else 100 + 10 * throttle


class Bumpy(Throttle):
    """A narrow peak at zero, and a slope that passes it beyond 0.1."""

    def payout(self, throttle):
        return 100 + max(10 * (1 - (throttle / 0.02) ** 2), 100 * throttle)


def constant(env, throttle):
    leaves = LinearLeaves(np.zeros((1, 1, 1)), [[throttle]])
    graph = Graph(np.zeros((0, 1)), [], np.zeros((0, 2)), leaves)
    return TreePolicy(graph, load_task(env).schema)


def episodes_of(policy, env, budget):
    episodes = SearchEpisodes(JournalledEvaluator(load_task(env)), 0, budget)
    episodes.warm_up(policy)
    episodes.set_baseline(policy, 0.01)
    episodes.draw_screening(40)
    episodes.screen(policy)
    return episodes


def tuned_throttle(env, throttle, aim, budget, step=None):
    policy = constant(env, throttle)
    start = PolicyDistribution.around(policy, np.zeros((5, 1)), step)
    return tune(start, episodes_of(policy, env, budget), budget, aim).policy.act(np.zeros(1))[0]


def test_the_seeds_to_replay_are_those_that_failed():
    reckless = constant(Icy, 0.5)
    episodes = episodes_of(reckless, Icy, 1_000)
    replayed = [episodes.failed_seeds(reckless, 2, scouts=60) for _ in range(6)]
    assert all(replayed)
    assert {seed % 10 for seeds in replayed for seed in seeds} == {0}


def test_a_policy_that_never_fails_has_no_seeds_to_replay():
    careful = constant(Icy, -0.5)
    assert episodes_of(careful, Icy, 1_000).failed_seeds(careful, 2, scouts=60) == []


def test_a_crash_in_one_episode_of_ten_outweighs_a_gain_in_the_others():
    assert -0.5 < tuned_throttle(Icy, 0.03, POLISHING, 12_000) <= 0


def test_a_start_leaves_a_narrow_optimum_where_polishing_stays():
    assert abs(tuned_throttle(Bumpy, 0, POLISHING, 12_000, step=0.02)) < 0.02
    assert tuned_throttle(Bumpy, 0, GROWING, 12_000, step=0.02) > 0.9
