"""Steps a second on vector environments and on a cluster, as ratios within one run.

python -m benchmarks.episode_speed [bare] [cluster]

The cluster is timed by the clock on the wall, and all else in CPU time.
"""

import sys
import time
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

import treepolicy as tp
from benchmarks.common import save_result, seconds
from treepolicy.environments.loading import load_with_task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.rollouts.evaluator import Evaluator, Resources

TANKS = "envs/two_tanks.py:TwoTanks"
# For each task: the start, its environment, and its vector form.
WOBBLY = "if pole_angle + 0.02 * pole_angular_velocity > 0:\n  push_right\nelse:\n  push_left"
SLUGGISH = "pump = clip(0.5 + target - lower - 0.1 * upper, 0, 1)"
TASKS = {
    "CartPole-v1": (WOBBLY, "CartPole-v1", None),
    "TwoTanks": (SLUGGISH, TANKS, "envs/two_tanks.py:ManyTwoTanks"),
    "BipedalWalker-v3": (None, "BipedalWalker-v3", "envpool"),
}


def prepared(name: str) -> tuple[tp.TreePolicy, Evaluator]:
    rules, env, vector_env = TASKS[name]
    policy, task = load_with_task(tp.from_rules(rules, env) if rules else name, env)
    evaluator = Evaluator(task, Resources(vector=resolve_vector_env(vector_env, task.environment)))
    assert evaluator.trust_vector_env(policy, 0)
    return policy, evaluator


def bare() -> dict[str, Any]:
    """Full-length episodes of the shipped CartPole and walker, and of the plant."""
    results = {}
    for name, width in (
        ("CartPole-v1", 32),
        ("CartPole-v1", 1_024),
        ("TwoTanks", 32),
        ("TwoTanks", 1_024),
        ("BipedalWalker-v3", 16),
    ):
        policy, evaluator = prepared(name)
        policy = tp.load(name) if name == "CartPole-v1" else policy
        source = resolve_vector_env(TASKS[name][2], evaluator.task.environment)
        with evaluator, closing(source.make(evaluator.task.environment, width, 0)) as copies:
            turns = [
                share_of_bare(policy, evaluator, copies.env) for _ in range(3 if width == 16 else 9)
            ]
        results[f"share of bare {name}, {width} copies"] = round(float(np.median(turns)), 3)
    return results


def share_of_bare(policy: tp.TreePolicy, evaluator: Evaluator, env: Any) -> float:
    """The bare environment replays the policy's actions, since physics can cost more in a fall."""
    seeds, before = derived_seeds(0, "speed", env.num_envs // 8), evaluator.steps
    ours = seconds(lambda: evaluator.play_all([policy] * 8, seeds, fast=True), time.process_time)
    steps = evaluator.steps - before
    spent, observations = 0.0, env.reset()[0]
    for _ in range(steps // env.num_envs):
        actions, start = policy.act_batch(observations), time.process_time()
        observations = env.step(actions)[0]
        spent += time.process_time() - start
    return spent / ours


class Sleepy(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1", max_episode_steps=40))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return self.env.step(action)


def cluster() -> dict[str, Any]:
    import distributed

    times, returns = {}, {}
    for workers in (8, 1):
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.LocalCluster(n_workers=workers, **settings) as local:
            options = {"scheduler": local.scheduler_address, "quiet": True}
            tp.evaluate("CartPole-v1", Sleepy, episodes=3 * workers, **options)  # Imports.
            start = time.perf_counter()
            returns[workers] = tp.evaluate("CartPole-v1", Sleepy, episodes=200, **options).returns
            times[workers] = round(time.perf_counter() - start, 2)
    assert np.array_equal(returns[1], returns[8])
    return {"8 Dask workers over 1": {"ratio": round(times[1] / times[8], 2), "seconds": times}}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bare, cluster)}
    for chosen in sys.argv[1:] or parts:
        save_result("episode_speed", parts[chosen]())
