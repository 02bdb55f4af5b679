"""Growing from constants, on tasks that a worse search would fail."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.search.quizzes import Quiz, accuracy, quiz_policy
from tests.search.tasks import Corner, Puck, Room, Shop, Tank, in_other_units
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import SearchSettings, run_search

pytestmark = pytest.mark.slow


def grown(env, steps, *, seed=0, learner=None, callback=None, **settings):
    settings = SearchSettings(**{"n_timesteps": steps, "find_signals": True} | settings)
    evaluator = Evaluator(load_task(env))
    return run_search(
        None, evaluator, settings, seed=seed, learner=learner, callback=callback, quiet=True
    )


def mean_return(policy, env):
    return tp.evaluate(policy, env, episodes=100, workers=1, quiet=True).mean


@pytest.fixture(scope="module")
def shop():
    return grown(Shop, 30_000)


def test_an_answer_within_a_tenth_of_the_range_is_found_as_one_clipped_term(shop):
    outcome = shop
    expert = mean_return(tp.from_rules("action_0 = obs_1", Shop), Shop)
    assert mean_return(outcome.policy, Shop) > 0.97 * expert
    assert outcome.policy.n_terms == 1
    assert "tanh" not in str(outcome.policy)
    assert outcome.random_return < outcome.constant_return < 0.6 * expert
    assert (outcome.start, outcome.beats_constant) == ("grow", True)


def test_a_steady_offset_gets_an_integral_of_the_tracking_error():
    pi = "signal e = target - level\nsignal i = integral(e, -9, 9)\ninflow = 0.9 + e + 0.2 * i"
    proportional = tp.from_rules("inflow = 0.9 + 1.5 * target - 1.5 * level", Tank)
    policy = grown(Tank, 400_000).policy
    assert policy.schema.has_memory
    assert mean_return(policy, Tank) > 1.15 * mean_return(tp.from_rules(pi, Tank), Tank)
    assert mean_return(policy, Tank) > mean_return(proportional, Tank) / 2


def test_a_hidden_speed_is_found_and_named_unless_signals_are_off():
    policy = grown(Puck, 120_000).policy
    expert = "signal v = change(place)\nif place + 4 * v < 0:\n  action_1\nelse:\n  action_0"
    assert mean_return(policy, Puck) > 1.15 * mean_return(tp.from_rules(expert, Puck), Puck)
    assert all(
        "place" in signal.name or "action" in signal.name for signal in policy.schema.signals
    )
    assert not grown(Puck, 20_000, find_signals=False).policy.schema.signals


def test_a_signal_that_does_not_pay_is_not_kept():
    policy = grown(Quiz, 160_000).policy
    assert accuracy(policy) > 0.95
    assert not policy.schema.signals


def test_where_every_start_ties_it_explores():
    assert mean_return(grown(Corner, 200_000).policy, Corner) == -8


def test_exploring_gives_the_same_rules_in_every_process():
    script = "from tests.search.test_growing import *; print(grown(Corner, 20_000, seed=1).policy)"

    def rules(hash_seed):
        env, root = os.environ | {"PYTHONHASHSEED": hash_seed}, Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-c", script], cwd=root, env=env)

    assert rules("1") == rules("2")


def test_a_limit_on_starts_is_kept_from_nothing():
    run = tp.train(
        Room, "grow", require=["mean starts:sum <= 4"], n_timesteps=150_000, workers=1, quiet=True
    )
    test = tp.evaluate(run.policy, Room, episodes=100, workers=1, quiet=True)
    assert test.compliance.is_met
    assert test.mean > -30  # Four even cycles earn about -16, and a constant -240.


@pytest.mark.parametrize(
    "units",
    [{"reward": (1e-4, 10)}, {"feature": (1e3, -5e5)}, {"action": (1e-3, 300)}],
)
def test_no_unit_changes_what_is_found(units, shop):
    converted, (factor, offset) = in_other_units(Shop, **units), units.get("reward", (1, 0))
    policy = grown(converted, 30_000).policy
    in_plain_units = (mean_return(policy, converted) - 2 * offset) / factor
    assert in_plain_units == pytest.approx(mean_return(shop.policy, Shop), rel=0.03)
    assert np.array_equal(policy.read_columns, shop.policy.read_columns)


def test_a_learner_that_is_ahead_gets_its_whole_budget_and_wins():
    class Band(Quiz):
        def mark(self, x, action):
            return float(action == (abs(x[0] + x[1] / 200) < 0.6))

    rules = "if abs(obs_0 + 0.005 * obs_1) < 0.6:\n  action_1\nelse:\n  action_0"
    learned, shares = tp.from_rules(rules, Band).with_provenance(method="dtsemnet"), []

    def learner(share):
        shares.append(share)
        return learned

    outcome = grown(Band, 4_000, learner=learner)
    assert shares[-1] == 1.0
    assert outcome.start == "dtsemnet"
    assert outcome.after.mean > 9.5


def test_a_learner_that_is_far_behind_has_only_its_trial():
    shares = []

    def learner(share):
        shares.append(share)
        return quiz_policy([[0, 0, 1, 0]], [0])

    assert grown(Quiz, 30_000, learner=learner).start == "grow"
    assert len(shares) == 1 and shares[0] < 1


def test_where_nothing_beats_a_constant_the_outcome_says_so():
    class Lottery(Quiz):
        def mark(self, x, action):
            return action + self.np_random.normal()

    outcome = grown(Lottery, 20_000)
    assert (outcome.policy.n_terms, outcome.beats_constant) == (0, False)


def test_a_constant_that_tuning_improved_is_not_said_to_beat_a_constant():
    class Standing(Shop):
        action_space = gym.spaces.Box(0, 2000, (4,), np.float64)

        def step(self, action):
            return self.seen, -np.abs(action - [300, 900, 100, 1500]).sum(), False, True, {}

    outcome = grown(Standing, 2_000, max_terms=0)
    assert outcome.constant_return == outcome.after.mean > outcome.random_return
    assert outcome.beats_constant is False


def test_a_callback_follows_the_rounds_and_may_end_them():
    seen = []
    outcome = grown(Quiz, 200_000, callback=lambda one: seen.append(one) or one.number < 2)
    assert [one.number for one in seen][-2:] == [1, 2]
    assert (seen[-1].policy, seen[-1].env_steps) == (outcome.policy, outcome.env_steps)
