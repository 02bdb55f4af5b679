"""Tuning on tasks whose return is a known function of the policy's numbers."""

import gymnasium as gym
import numpy as np

from treepolicy.environments.loading import load_task
from treepolicy.policy import Graph, LinearLeaves, TreePolicy
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.fitness import Fitness
from treepolicy.search.tuning import tune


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


class Sharp(Throttle):
    """The best throttle is known to a thousandth of its range."""

    def payout(self, throttle):
        return -abs(throttle - 0.3141)


class Gusty(Throttle):
    """Less throttle pays, but for a narrow peak. Any change to it meets other gusts."""

    def payout(self, throttle):
        gust = np.random.default_rng(abs(hash(throttle))).normal()
        return 0.8 * max(1 - abs(throttle - 0.3141) / 0.2, 0) - throttle + gust


def constant(env, throttle):
    leaves = LinearLeaves(np.zeros((1, 1, 1)), [[throttle]])
    graph = Graph(np.zeros((0, 1)), [], np.zeros((0, 2)), leaves)
    return TreePolicy(graph, load_task(env).schema)


def episodes_of(policy, env):
    evaluator = Evaluator(load_task(env))
    episodes = SearchEpisodes(evaluator, 0)
    measures = evaluator.play(policy, episodes.fresh_seeds(60)).by_measure
    episodes.fitness = Fitness((), policy, measures, np.zeros(60, int), lead=20)
    return episodes


def tuned_throttle(env, throttle, steps):
    policy = constant(env, throttle)
    start = PolicyDistribution.around(policy, np.zeros((5, 1)), 0.1)
    return tune(start, episodes_of(policy, env), steps).policy.act(np.zeros(1))[0]


def test_the_seeds_to_replay_are_those_that_failed():
    reckless = constant(Icy, 0.5)
    episodes = episodes_of(reckless, Icy)
    episodes.values([reckless], episodes.fresh_seeds(60))
    assert {seed % 10 for seed in episodes.failed_seeds} == {0}


def test_a_policy_that_never_fails_has_no_seeds_to_replay():
    careful = constant(Icy, -0.5)
    episodes = episodes_of(careful, Icy)
    episodes.values([careful], episodes.fresh_seeds(60))
    assert not episodes.failed_seeds


def test_a_crash_in_one_episode_of_ten_outweighs_a_gain_in_the_others():
    assert -0.5 < tuned_throttle(Icy, 0.03, 12_000) <= 0


def test_the_step_widens_at_a_peak_only_while_that_is_harmless():
    policy = constant(Sharp, 0.3141)
    start = PolicyDistribution.around(policy, np.zeros((5, 1)), 0.01)
    episodes = episodes_of(policy, Sharp)
    assert tune(start, episodes, 100, settles=False).step < 0.01
    episodes.harmless_loss = 0.1
    assert tune(start, episodes, 100, settles=False).step > 0.05


def test_a_cap_keeps_noise_from_carrying_tuning_off_a_peak():
    policy = constant(Gusty, 0.3141)
    start, misses = PolicyDistribution.around(policy, np.zeros((5, 1)), 0.1), {}
    for cap in (1, 1 / 9):
        episodes = episodes_of(policy, Gusty)
        episodes.step_cap = cap
        ends = (tune(start, episodes, 300, settles=False).policy for _ in range(12))
        misses[cap] = np.mean([abs(end.act(np.zeros(1))[0] - 0.3141) for end in ends])
    assert misses[1 / 9] < misses[1] / 2


def test_the_step_shrinks_as_far_as_a_peak_needs():
    assert abs(tuned_throttle(Sharp, -0.8, 2_000) - 0.3141) < 0.002
