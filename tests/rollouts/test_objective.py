"""The sequential test, and what counts as good enough."""

import gymnasium as gym
import numpy as np
import pytest

from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.candidates import Candidate, SharedEpisodes
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.objective import Objective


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
    task = load_task(Payout)
    shared = SharedEpisodes(Evaluator(task), range(episodes), **options)
    functions = (lambda seen, p=p: p(seen[0]) if callable(p) else p for p in payouts)
    return shared, [shared.enter(resolve_controller(function, task)) for function in functions]


def winner(*payouts, objective=Objective(), **options):  # noqa: B008
    shared, candidates = entered(*payouts)
    return candidates.index(objective.race(candidates, shared, **options)), shared.evaluator.steps


def test_a_slightly_better_challenger_that_sometimes_crashes_is_refused():
    assert winner(100, lambda seed: -200 if seed in (30, 55, 80) else 103)[0] == 0
    assert winner(100, 101)[0] == 1


def test_a_wide_gap_or_a_tie_is_settled_in_ten_episodes():
    assert [winner(100, other) for other in (50, 150, 100)] == [(0, 20), (1, 20), (1, 20)]


def test_the_incumbent_concedes_its_margin():
    assert [winner(100, 98, margin=margin)[0] for margin in (1, 3)] == [0, 1]


def test_a_challenger_below_the_floor_of_the_lowest_tenth_loses_whatever_its_mean():
    def reckless(seed):
        return 0 if seed % 5 == 0 else 130

    assert winner(100, reckless, patience=3)[0] == 1
    assert winner(100, reckless, objective=Objective(min_tail=99), patience=3)[0] == 0


@pytest.mark.parametrize(("episodes", "most_falls"), [(44, 0), (60, 1), (210, 3), (400, 6)])
def test_rare_falls_pass_the_floor_of_the_lowest_tenth_unless_it_is_perfect(episodes, most_falls):
    def passes(falls, objective):
        shared, (one,) = entered(lambda seed: 100 * (seed >= falls), episodes=episodes)
        return objective.is_met_by(shared.complete(one))

    assert passes(most_falls, Objective(min_tail=99))
    assert not passes(most_falls + 1, Objective(min_tail=99))
    assert not passes(1, Objective(best_return=100, min_tail=100))


@pytest.mark.slow
def test_the_best_of_many_noisy_candidates_wins_for_fewer_episodes_than_all():
    wins, steps = 0, 0
    for trial in range(20):
        noise = np.random.default_rng(trial).normal(0, 10, (6, 100))
        means = [70, 90, 100, 60, 80, 93]
        best, used = winner(*((mean + row).item for mean, row in zip(means, noise, strict=True)))
        wins, steps = wins + (best == 2), steps + used
    assert wins >= 19 and steps < 20 * 600 / 2


def test_shuffled_episodes_keep_an_incumbents_early_luck_from_deciding():
    def lucky(seed):
        return 150 if seed < 10 else 80

    assert winner(lucky, 100)[0] == 0
    assert winner(lucky, 100, rng=np.random.default_rng(0))[0] == 1


def test_a_race_keeps_to_the_budget_and_then_to_the_incumbent():
    shared, (incumbent, challenger) = entered(100, 150, keeps_budget=True)
    shared.complete(incumbent)
    shared.evaluator.max_steps = 107
    assert Objective().race([incumbent, challenger], shared) is incumbent
    assert shared.evaluator.steps == 107


@pytest.mark.parametrize(("miss", "is_perfect", "steps"), [(None, True, 100), (12, False, 15)])
def test_perfect_means_every_episode(miss, is_perfect, steps):
    shared, (candidate,) = entered(lambda seed: 499 if seed == miss else 500)
    assert Objective(best_return=500).stays_perfect(candidate, shared) is is_perfect
    assert shared.evaluator.steps == steps


def test_a_tolerance_lowers_both_floors_by_the_same_points_unless_it_is_perfect():
    scored = Candidate(None, np.array([-110.0] + [-100] * 9))
    floors = Objective().within(0.1, scored)
    assert (floors.min_mean, floors.min_tail) == pytest.approx((-111.1, -120.1))
    assert Objective(best_return=-110).within(0.1, scored).min_mean == -101
