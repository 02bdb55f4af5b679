import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.policies import cartpole_policy
from tests.search.quizzes import Quiz, bloated_quiz_policy
from treepolicy.environments.environment import resolve_environment
from treepolicy.errors import EnvError, InputError
from treepolicy.evaluation.play import play
from treepolicy.evaluation.pool import EpisodePool


def test_it_plays_what_the_plain_loop_plays():
    environment = resolve_environment("CartPole-v1")
    policies = [cartpole_policy((0, 0, 1, 0)), cartpole_policy((0, 0, 0, 1))]
    expected = [play(policy.act, environment.make(), range(9)) for policy in policies]
    with EpisodePool(environment) as pool:
        played = pool.play(policies, range(9))
        visited, x = pool.visit(policies[0], range(9))
    assert [e.returns.tolist() for e in played] == [e.returns.tolist() for e in expected]
    assert x.shape == (expected[0].steps, 4)
    assert np.array_equal(visited.returns, expected[0].returns)
    assert pool.steps == 2 * expected[0].steps + expected[1].steps


def test_fewer_than_one_worker_is_refused():
    with pytest.raises(InputError, match="--workers must be at least 1"):
        EpisodePool(resolve_environment("CartPole-v1"), workers=0)


def test_an_environment_that_cannot_be_sent_names_the_remedy():
    lock = threading.Lock()
    environment = resolve_environment(lambda: lock and Quiz())
    with EpisodePool(environment, 2) as pool, pytest.raises(EnvError, match="--workers 1"):
        pool.play([bloated_quiz_policy()], [0])


SCRIPT = """
import gymnasium as gym, numpy as np, treepolicy as tp
from treepolicy.graph import ClassLeaves, Graph, TreePolicy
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
    result = tp.simplify(policy, env=Tiring, n_timesteps=1500, workers=workers, quiet=True)
    print(result.policy != policy, result.policy.rules_hash, result.outcome.after.mean)
"""


def test_any_number_of_workers_gives_the_same_from_a_script_without_a_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    started, one, two = done.stdout.splitlines()
    assert started == "started"
    assert one.startswith("True")
    assert one == two
