"""Environments whose best policy is known, and bloated policies for them."""

import gymnasium as gym
import numpy as np

from treepolicy.environments.loading import load_task
from treepolicy.policy import ClassLeaves, Graph, LinearLeaves, TreePolicy

# Features of very different spreads, as in real tasks. The last two never matter.
SPREADS = np.array([1.0, 100.0, 0.01, 5.0])


class Quiz(gym.Env):
    """Ten questions, and a point for each answer to whether `x0 + x1 / 200 > 0.3`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.questions = list(self.np_random.normal(size=(11, 4)) * SPREADS)
        return self.questions[-1], {}

    def step(self, action):
        reward = self.mark(self.questions.pop(), action)
        return self.questions[-1], reward, len(self.questions) == 1, False, {}

    def mark(self, x, action):
        return float(action == (x[0] + x[1] / 200 > 0.3))


class Dial(Quiz):
    """The best action is `0.4 * x0`."""

    action_space = gym.spaces.Box(-2, 2, (1,), np.float64)

    def mark(self, x, action):
        return 1 - (action[0] - 0.4 * x[0]) ** 2


def quiz_policy(weights, thresholds, children=((1, 2),), classes=(0, 1), env=Quiz):
    """`weights` are given for features of spread 1."""
    graph = Graph(np.array(weights) / SPREADS, thresholds, children, ClassLeaves(classes))
    return TreePolicy(graph, load_task(env).schema)


def bloated_quiz_policy():
    """Three dense splits that answer nearly every question rightly."""
    weights = [[0.3, -1, 0.7, 0.4], [1, 0.513, 0.021, -0.017], [1, 0.489, -0.013, 0.024]]
    return quiz_policy(weights, [0.11, 0.307, 0.291], [(1, 2), (3, 4), (3, 4)])


def bloated_dial_policy():
    leaves = np.array([[[0.41, 0.012, -0.02, 0.01]], [[0.385, -0.02, 0.013, 0.02]]]) / SPREADS
    split = np.array([[0.3, -1, 0.7, 0.4]]) / SPREADS
    graph = Graph(split, [0.1], [(1, 2)], LinearLeaves(leaves, [[0.013], [-0.011]]))
    return TreePolicy(graph, load_task(Dial).schema)


def accuracy(policy):
    """On questions that no episode asked."""
    x = np.random.default_rng(123).normal(size=(1_900, 4)) * SPREADS
    return np.mean(policy.act_batch(x) == (x[:, 0] + x[:, 1] / 200 > 0.3))
