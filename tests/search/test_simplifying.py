import dataclasses

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.search.quizzes import (
    Dial,
    Quiz,
    accuracy,
    bloated_dial_policy,
    bloated_quiz_policy,
    quiz_policy,
)
from treepolicy.environments.loading import load_task
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import SearchSettings, run_search


def simplified(policy, env=Quiz, *, describe=None, on_best=None, **settings):
    settings = SearchSettings(**{"n_timesteps": 30_000} | settings)
    task = load_task(env, describe=describe)
    return run_search(policy, Evaluator(task), settings, seed=0, on_best=on_best, quiet=True)


@pytest.mark.slow
def test_it_finds_the_rule_behind_a_bloated_tree_and_rounds_it():
    outcome = simplified(bloated_quiz_policy())
    graph = outcome.policy.graph
    assert graph.weights.tolist() == [[1, 0.005, 0, 0]]
    assert graph.thresholds.tolist() == [0.3]
    assert outcome.min_return >= outcome.before.mean - 0.01 * (10 - outcome.constant_return)
    assert outcome.after.mean >= outcome.min_return
    assert outcome.env_steps <= 1.05 * 30_000


@pytest.mark.slow
def test_leaves_lose_their_terms_too():
    graph = simplified(bloated_dial_policy(), Dial).policy.graph
    assert (graph.n_splits, graph.n_terms) == (0, 1)
    assert graph.leaves.weights[0, 0, 0] == pytest.approx(0.4, abs=0.02)


@pytest.mark.slow
def test_a_dense_cartpole_tree_ends_as_one_short_split_that_never_fails():
    weights = [[0.1, 0.3, 2, 0.7], [0.2, 0.5, 3, 0.6], [0.05, 0.2, 2.5, 1]]
    graph = Graph(weights, [0.01, -0.02, 0.03], [(1, 2), (3, 4), (3, 4)], ClassLeaves([0, 1]))
    policy = cartpole_policy().with_graph(graph)
    outcome = simplified(policy, "CartPole-v1", n_timesteps=60_000)
    assert outcome.policy.n_splits == 1
    assert outcome.policy.n_terms <= 3
    assert outcome.min_return == outcome.after.mean == 500


def test_it_stops_early_when_nothing_is_left_to_gain():
    best = quiz_policy([[1, 0.5, 0, 0]], [0.3])
    task = dataclasses.replace(load_task(Quiz), best_return=10)
    outcome = run_search(best, Evaluator(task), SearchSettings(), seed=0, quiet=True)
    assert outcome.policy == best
    assert outcome.env_steps < 30_000  # Of 2,500,000, and with both baselines.


@pytest.mark.slow
def test_polishing_raises_the_return_and_keeps_the_structure():
    skewed = quiz_policy([[1, 1.2, 0.4, 0]], [-0.3])
    polished = simplified(skewed, polish_only=True).policy
    assert accuracy(skewed) < 0.85 < 0.96 < accuracy(polished)
    assert np.array_equal(polished.graph.weights != 0, skewed.graph.weights != 0)
    assert np.array_equal(polished.graph.children, skewed.graph.children)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1, 20_000])
def test_limits_are_met_whatever_they_cost_and_whatever_the_budget(budget):
    limits = {"max_splits": 1, "max_terms_per_split": 1}
    outcome = simplified(bloated_quiz_policy(), n_timesteps=budget, **limits)
    assert np.flatnonzero(outcome.policy.graph.weights).tolist() == [0]
    assert outcome.after.mean < outcome.min_return
    assert not outcome.unmet


@pytest.mark.slow
def test_a_low_min_return_buys_a_smaller_policy():
    outcome = simplified(bloated_quiz_policy(), min_return=8)
    assert outcome.policy.n_terms == 1
    assert outcome.after.mean >= 8


@pytest.mark.slow
def test_a_return_out_of_reach_is_reported_with_the_best_policy_found():
    outcome = simplified(quiz_policy([[1, 1.2, 0.4, 0]], [-0.3]), min_return=11)
    assert len(outcome.unmet) == 1
    assert "below 11" in outcome.unmet[0]
    assert accuracy(outcome.policy) > 0.95


class Gamble(Quiz):
    """Action 1 pays more on average, but costs dearly in a fifth of the episodes."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.is_unlucky = self.np_random.random() < 0.2
        return observation, info

    def mark(self, x, action):
        if action == 0:
            return 1.0 if x[0] < 1 else 0.0
        return 1.0 if x[0] >= 1 else -1.0 if self.is_unlucky else 3.0


@pytest.mark.slow
def test_mean_return_is_not_bought_with_a_worse_lowest_tenth():
    cautious = quiz_policy([[1, 0, 0, 0]], [1], env=Gamble)
    assert simplified(cautious, Gamble).after.tail >= 9.9
    reckless = simplified(cautious, Gamble, min_return=10).after
    assert reckless.mean > 15
    assert reckless.tail < 0


@pytest.mark.slow
def test_a_feature_that_the_description_excludes_is_removed():
    describe = {"exclude": [load_task(Quiz).schema.features[1].name]}
    outcome = simplified(bloated_quiz_policy(), describe=describe, n_timesteps=10_000)
    assert not outcome.policy.graph.weights[:, 1].any()
    assert accuracy(outcome.policy) > 0.8


def test_an_interruption_returns_the_best_so_far():
    kept = []

    def interrupt_at_the_second(policy):
        kept.append(policy)
        if len(kept) == 2:
            raise KeyboardInterrupt

    outcome = simplified(bloated_quiz_policy(), on_best=interrupt_at_the_second)
    assert outcome.interrupted
    assert outcome.policy == kept[1]
    assert outcome.policy.n_terms < kept[0].n_terms


@pytest.mark.slow
def test_no_test_episode_is_played_and_the_global_generator_is_left_alone():
    seeds, steps = [], []

    class Watched(Quiz):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

        def step(self, action):
            steps.append(action)
            return super().step(action)

    state = np.random.get_state()[1].copy()
    outcome = simplified(quiz_policy([[1, 1.2, 0.4, 0]], [-0.3]), Watched, n_timesteps=10_000)
    assert min(seeds) >= 2**31
    assert outcome.env_steps == len(steps) - 2 * 6 * 4  # Apart from the probe for left-over state.
    assert np.array_equal(state, np.random.get_state()[1])


class Corridor(gym.Env):
    """No time limit: it ends only when the walker reaches the far end."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action == self.place % 2
        return self.place, -1.0, self.place == 3, False, {}


def test_a_candidate_that_never_ends_its_episode_is_only_a_bad_candidate():
    graph = Graph([[-1.1, 0.9, -0.8, 0.3]], [0.1], [(1, 2)], ClassLeaves([0, 1]))
    outcome = simplified(TreePolicy(graph, load_task(Corridor).schema), Corridor)
    assert outcome.after.mean == -3
    assert outcome.policy.graph.splits[0][:2] == (((1, 1.0),), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_pruned_policy_is_tuned_finely_enough_to_keep_its_return(seed):
    options = {"env": Quiz, "require": "mean return >= 1", "workers": 1, "quiet": True}
    found = tp.simplify(bloated_quiz_policy(), n_timesteps=10_000, seed=seed, test=False, **options)
    assert found.policy.n_terms <= 4
