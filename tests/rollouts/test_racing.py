"""The sequential test."""

import gymnasium as gym
import numpy as np
import pytest

from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.racing import SharedEpisodes


class Payout(gym.Env):
    """An episode is one step. It shows its own seed, and pays whatever the action asks."""

    observation_space = gym.spaces.Box(0, 1000, (1,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return [seed], {}

    def step(self, action):
        return [0], action[0], True, False, {}


def entered(*payouts, episodes=100, **options):
    """Each payout is a number, or a function of the seed."""
    task = load_task(Payout, describe={"best_return": 500})
    shared = SharedEpisodes(Evaluator(task), range(episodes), **options)
    functions = (lambda seen, p=p: p(seen[0]) if callable(p) else p for p in payouts)
    return shared, [shared.enter(resolve_controller(function, task)) for function in functions]


def winner(*payouts, **options):
    shared, candidates = entered(*payouts)
    return candidates.index(shared.race(*candidates, **options)), shared.evaluator.steps


def test_a_slightly_better_challenger_that_sometimes_crashes_is_refused():
    assert winner(100, lambda seed: -200 if seed in (30, 55, 80) else 103)[0] == 0
    assert winner(100, 101)[0] == 1


@pytest.mark.parametrize("offset", [0, -100, 1e6])
def test_a_loser_leaves_after_ten_episodes_and_a_winner_plays_all_at_any_offset(offset):
    raced = [winner(offset + 100, offset + other) for other in (99, 150, 100)]
    assert raced == [(0, 20), (1, 200), (1, 200)]


def test_shuffled_episodes_keep_an_incumbents_early_luck_from_deciding():
    def lucky(seed):
        return 150 if seed < 10 else 80

    assert winner(lucky, 100)[0] == 0
    assert winner(lucky, 100, rng=np.random.default_rng(0))[0] == 1


def test_a_race_keeps_to_the_budget_and_then_to_the_incumbent():
    shared, (incumbent, challenger) = entered(100, 150, keeps_budget=True)
    shared.complete(incumbent)
    shared.evaluator.max_steps = 107
    assert shared.race(incumbent, challenger) is incumbent
    assert shared.evaluator.steps == 107


@pytest.mark.parametrize(("miss", "is_perfect", "steps"), [(None, True, 100), (12, False, 15)])
def test_perfect_means_every_episode(miss, is_perfect, steps):
    shared, (candidate,) = entered(lambda seed: 499 if seed == miss else 500)
    assert shared.stays_perfect(candidate) is is_perfect
    assert shared.evaluator.steps == steps
