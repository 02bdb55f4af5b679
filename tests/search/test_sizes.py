"""`max_terms`, and the moves on a policy's structure."""

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.search.quizzes import Dial, Quiz, accuracy, bloated_quiz_policy, quiz_policy
from tests.training.plants import RISING, Actuators, Cards, Rising
from treepolicy.search.schedule import Schedule

pytestmark = pytest.mark.slow


def simplified(policy, env, **settings):
    quick = {"n_timesteps": 30_000, "test": False, "workers": 1, "quiet": True}
    policy = tp.from_rules(policy, env) if isinstance(policy, str) else policy
    return tp.simplify(policy, env=env, **quick | settings)


@pytest.mark.parametrize(("max_terms", "least"), [(0, 0.55), (1, 0.82), (2, 0.97)])
def test_it_gives_the_best_within_the_terms(max_terms, least):
    result = simplified(bloated_quiz_policy(), Quiz, max_terms=max_terms)
    assert result.policy.n_terms <= max_terms
    assert accuracy(result.policy) > least
    assert result.goal_met


def test_cuts_come_down_without_going_back(monkeypatch):
    cuts, record = {}, Schedule.record

    def spy(schedule, job, child, steps):
        if job.move == "cut":
            cuts.setdefault(job.parent.start, []).append(job.parent.size.terms)
        record(schedule, job, child, steps)

    monkeypatch.setattr(Schedule, "record", spy)
    assert simplified(bloated_quiz_policy(), Quiz, max_terms=1).policy.n_terms == 1
    assert cuts and "given" not in cuts  # Its students are nearer to that size.
    assert all(sizes == sorted(sizes, reverse=True) for sizes in cuts.values())


def test_the_terms_are_met_without_a_budget():
    assert simplified(bloated_quiz_policy(), Quiz, max_terms=1, n_timesteps=1).policy.n_terms <= 1


def test_a_term_is_swapped_for_one_that_the_policy_never_read():
    policy = simplified(
        quiz_policy([[1, 0, 0.1, 0]], [0.3]), Quiz, max_terms=2, n_timesteps=150_000
    ).policy
    assert np.flatnonzero(policy.graph.weights).tolist() == [0, 1]
    assert accuracy(policy) > 0.95


class Landed(Dial):
    """As `Dial`, but once the flag is set the best action is 0."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    metadata = {"feature_names": ["height", "landed"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        flags = self.np_random.random(11) < 0.3
        self.questions = list(np.column_stack([self.np_random.normal(size=11), flags]))
        return self.questions[-1], {}

    def mark(self, x, action):
        return 1 - (action[0] - (0 if x[1] else 0.8 * x[0])) ** 2


def test_a_split_on_a_flag_is_added_where_it_pays():
    result = simplified("action_0 = 0.6 * height", Landed, max_terms=2, n_timesteps=100_000)
    assert result.policy.n_splits == 1
    assert result.policy.act([2, 1]) == pytest.approx(0, abs=0.1)
    assert result.policy.act([1, 0]) == pytest.approx(0.8, abs=0.1)


class Ledge(Quiz):
    """A point a step whatever is done, but action 1 at the ledge, in one episode of ten, falls."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.questions = list(self.np_random.uniform(0, 1, size=(11, 4)))
        self.questions[5][0] += 2 * (self.np_random.random() < 0.1)
        return self.questions[-1], {}

    def mark(self, x, action):
        return -5.0 * action if x[0] > 2 else float(action)


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_that_falls_once_in_ten_does_not_pass(seed):
    careful = quiz_policy([[1, 0, 0, 0]], [1.5], classes=(1, 0), env=Ledge)
    policy = simplified(careful, Ledge, seed=seed, n_timesteps=10_000).policy
    assert (policy.act([2.5, 0, 0, 0]), policy.act([0.5, 0, 0, 0])) == (0, 1)


def test_guards_count_among_the_terms():
    claim = "when obs_3 > 9 then action == action_0"
    result = simplified(bloated_quiz_policy(), Quiz, max_terms=2, require=[claim])
    assert result.policy.n_terms == 2
    assert result.policy.act([5, 0, 0, 10]) == 0
    assert accuracy(result.policy) > 0.78


def test_a_signal_that_does_the_work_stays_and_its_operands_count():
    rules = "if slope + 0.1 * level + 0.01 * last > 0.03:\n  rose\nelse:\n  fell"
    start = tp.from_rules(rules, Rising, describe=RISING)
    policy = simplified(start, Rising, describe=RISING).policy
    assert [signal.name for signal in policy.schema.signals] == ["slope"]
    assert policy.n_terms == 2


@pytest.mark.parametrize(
    "rules",
    [
        "decide enable:\n if a + 0.1 * b > 0.05:\n  enable = 1\n else:\n  enable = 0\n"
        "decide setpoint:\n setpoint = 50.3 + 0.5 * a + 7.5 * b",
        "if a + 0.1 * b > 0.05:\n enable = 1\n setpoint = 50 + 0.3 * a + 8 * b\n"
        "else:\n enable = 0\n setpoint = 50.2 + 0.2 * a + 7.7 * b",
    ],
)
def test_several_heads_keep_one_term_each(rules):
    policy = simplified(rules, Actuators).policy
    assert policy.n_terms == 2
    action = policy.act([0.3, 0.5])
    assert (action["enable"], action["setpoint"].item()) == (1, pytest.approx(54, abs=0.3))


def test_preferences_survive_under_a_mask():
    rules = (
        "mask required\nif trend > 0.5:\n action = ace, nine, five\n"
        "elif trend > 0.02:\n action = ace, nine, five, two\nelse:\n action = two"
    )
    policy = simplified(rules, Cards).policy
    assert policy.n_splits == 1
    assert policy.act([0.4], mask=[True, True, False, False]) == 1
    assert policy.act([-0.4], mask=[False, True, True, True]) == 1
