"""Steps a second on vector environments and on a cluster, as ratios within one run.

python -m benchmarks.episode_speed [polishing] [simplify] [bare] [envpool] [cluster] [memory]

The cluster is timed by the clock on the wall, and all else in CPU time.
"""

import resource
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
from treepolicy.rollouts.population import Population
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.journal import JournalledEvaluator
from treepolicy.search.tuning import POLISHING, tune

TANKS = "envs/two_tanks.py:TwoTanks"
# For each task: the start, its environment, and its vector form.
WOBBLY = "if pole_angle + 0.02 * pole_angular_velocity > 0:\n  push_right\nelse:\n  push_left"
SLUGGISH = "pump = clip(0.5 + target - lower - 0.1 * upper, 0, 1)"
TASKS = {
    "CartPole-v1": (WOBBLY, "CartPole-v1", None),
    "TwoTanks": (SLUGGISH, TANKS, "envs/two_tanks.py:ManyTwoTanks"),
    "BipedalWalker-v3": (None, "BipedalWalker-v3", "envpool"),
}


def prepared(name: str, *, vector: bool = True) -> tuple[tp.TreePolicy, JournalledEvaluator]:
    rules, env, vector_env = TASKS[name]
    policy, task = load_with_task(tp.from_rules(rules, env) if rules else name, env)
    source = resolve_vector_env(vector_env if vector else "off", task.environment)
    evaluator = JournalledEvaluator(task, Resources(vector=source))
    assert evaluator.trust_vector_env(policy, 0) == vector
    return policy, evaluator


def polishing_rate(name: str, budget: float, steps: float, *, vector: bool) -> float:
    """Of `steps` of a polish that is sized for `budget`: with its scouts."""
    policy, evaluator = prepared(name, vector=vector)
    with evaluator:
        episodes = SearchEpisodes(evaluator, 0, budget)
        episodes.warm_up(policy)
        start = PolicyDistribution.around(policy, episodes.visit(policy, 4)[1].x)
        before = evaluator.steps
        spent = seconds(lambda: tune(start, episodes, steps, POLISHING), time.process_time)
        return (evaluator.steps - before) / spent


def ratio(many: float, one: float) -> dict[str, float]:
    return {"ratio": round(many / one, 2), "steps_a_second": round(many), "against": round(one)}


def polishing() -> dict[str, Any]:
    results = {}
    for name in ("CartPole-v1", "TwoTanks"):
        one = polishing_rate(name, 2e6, 2e5, vector=False)
        for budget in (2e6, 2e8):
            many = polishing_rate(name, budget, budget / 40 + 1e6, vector=True)
            results[f"polishing {name}, budget {budget:.0e}"] = ratio(many, one)
    return results


def simplify() -> dict[str, Any]:
    """The whole command, with its validation on the single form."""
    rules, env, vector_env = TASKS["TwoTanks"]

    def rate(which: str, budget: int) -> float:
        start, settings = time.process_time(), {"workers": 1, "test": False, "quiet": True}
        result = tp.simplify(
            tp.from_rules(rules, env),
            env=env,
            vector_env=which,
            n_timesteps=budget,
            polish_only=True,
            **settings,
        )
        return result.to_dict()["env_steps"] / (time.process_time() - start)

    one = rate("off", 300_000)
    return {
        f"simplify TwoTanks, budget {n:.0e}": ratio(rate(vector_env, n), one)
        for n in (2_000_000, 100_000_000)
    }


def envpool() -> dict[str, Any]:
    many, one = (polishing_rate("BipedalWalker-v3", 2e6, 6e4, vector=v) for v in (True, False))
    return {"polishing BipedalWalker-v3, EnvPool": ratio(many, one)}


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
    population, spent, observations = Population([policy]), 0.0, env.reset()[0]
    for _ in range(steps // env.num_envs):
        actions, start = (
            population.act(observations, np.zeros(env.num_envs, int)),
            time.process_time(),
        )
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


def memory() -> dict[str, Any]:
    """Run it alone: the peak is that of the whole process."""
    peaks = {}
    for steps in (1e6, 1e7, 1e8):
        polishing_rate("TwoTanks", 2e8, steps, vector=True)
        peaks[f"{steps:.0e}"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    return {"peak megabytes after so many steps": peaks}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, polishing, simplify, bare, envpool, cluster)}
    for chosen in sys.argv[1:] or parts:
        save_result("episode_speed", parts[chosen]())
