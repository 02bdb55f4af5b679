import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import treepolicy as tp
from tests.search.quizzes import Quiz, bloated_quiz_policy
from tests.walk import Walk, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.errors import EnvError, InputError, TeacherError
from treepolicy.policy import TreeController
from treepolicy.rollouts.episodes import Recording, parse_metrics
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.executor import Executor
from treepolicy.rollouts.play import play


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_plays_and_records_what_the_plain_loop_does(workers):
    task = load_task(Walk)
    policies = [homing_policy(), tp.from_rules("action = left", Walk)]
    recording = Recording(parse_metrics("position:max"), visits=True, steps=True)
    with Evaluator(task, Resources(workers)) as evaluator:
        played = evaluator.play_all(policies, range(9), recording)
    for policy, episodes in zip(policies, played, strict=True):
        expected = play(TreeController(policy), Walk(), range(9), recording)
        spans = [
            {"extremes": np.ptp(one.extremes, axis=0), "moments": one.moments.round(6)}
            for one in (episodes, expected)
        ]
        np.testing.assert_equal(vars(episodes) | spans[0], vars(expected) | spans[1])
    assert (evaluator.steps, evaluator.episodes) == (2 * 9 * 4, 18)


@pytest.mark.parametrize(
    ("budget", "asked", "episodes"),
    [
        (0, {}, 1),
        (23, {}, 5),
        (23, {"reserve": 1}, 4),
        (99, {"steps": 8}, 2),
        (99, {"steps": 9}, 3),
    ],
)
def test_playing_within_the_budget(budget, asked, episodes):
    with Evaluator(load_task(Walk), max_steps=budget) as evaluator:
        played = evaluator.play_within_budget(homing_policy(), range(20), **asked)
    assert played.seeds.tolist() == list(range(episodes))


def test_fewer_than_one_worker_is_refused():
    with pytest.raises(InputError, match="--workers must be at least 1"):
        Resources(workers=0)


@pytest.mark.slow
def test_an_environment_that_cannot_be_sent_names_the_remedy():
    lock = threading.Lock()
    task = load_task(lambda: lock and Quiz())
    with Evaluator(task, Resources(2)) as evaluator, pytest.raises(EnvError, match="--workers 1"):
        evaluator.play(bloated_quiz_policy(), [0])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_player_that_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(TeacherError, match=r"'locked' cannot be sent.*--workers 1.*lock"):
        tp.evaluate({"locked": lambda _: int(lock.locked())}, Walk, workers=2, quiet=True)


SCRIPT = """
import gymnasium as gym, numpy as np, treepolicy as tp
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.environments.loading import load_task

class Tiring(gym.Env):
    '''Each episode depends on how many came before it.'''
    observation_space = gym.spaces.Box(-9, 9, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)
    played = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played += 1
        self.x = self.np_random.normal(size=2)
        return self.x, {}

    def step(self, action):
        return self.x, action * (self.x[0] - 0.1 * self.played), True, False, {}

print("started")
policy = TreePolicy(Graph([[1, 2]], [1], [(1, 2)], ClassLeaves([0, 1])), load_task(Tiring).schema)
for workers in (1, 2):
    result = tp.simplify(policy, env=Tiring, n_timesteps=3000, workers=workers, quiet=True)
    print(result.policy != policy, result.policy.rules_hash, result.outcome.after.mean)
"""


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_from_a_script_without_a_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    started, one, two = done.stdout.splitlines()
    assert started == "started"
    assert one.startswith("True")
    assert one == two


def test_by_default_a_cheap_task_is_played_in_this_process(monkeypatch):
    monkeypatch.setattr(Executor, "submit", None)
    with Evaluator(load_task(Walk), Resources(workers=None)) as evaluator:
        assert evaluator.play(homing_policy(), range(40)).steps == 160


@pytest.mark.slow
@pytest.mark.parametrize("can_be_sent", [True, False])
def test_by_default_a_slow_task_goes_to_workers_if_it_can(can_be_sent, monkeypatch):
    lock = None if can_be_sent else threading.Lock()

    class Slow(Walk):
        def step(self, action):
            time.sleep(0.004)
            return *super().step(action)[:4], {"pid": os.getpid(), "lock": lock}

    monkeypatch.setattr("treepolicy.rollouts.play._START_SECONDS", 0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    with Evaluator(load_task(Slow), Resources(workers=None)) as evaluator:
        played = evaluator.play(homing_policy(), range(16), Recording(parse_metrics("pid:last")))
    assert (set(played.metrics["pid:last"]) != {os.getpid()}) == can_be_sent


@pytest.mark.slow
def test_an_isolated_call_that_crashes_takes_no_other():
    with Executor(1, isolated=True) as executor:
        crash, first, second = (
            executor.submit(*call) for call in ([os._exit, 1], *[[os.getpid]] * 2)
        )
        assert crash.exception() and len({first.result(), second.result(), os.getpid()}) == 3
