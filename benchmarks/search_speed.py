"""Steps a CPU second of a whole search, as ratios within one run.

python -m benchmarks.search_speed vector
python -m benchmarks.search_speed compiled PLANTS.py TRIAL.py

`PLANTS.py:compiled(name)` gives one of TargetGym's plants. `TRIAL.py PLANT SEED STEPS` tunes one
linear rule on it with whole episodes compiled, and prints "... N steps in S s" without compiling.
"""

import re
import resource
import subprocess
import sys
import time
from typing import Any

import treepolicy as tp
from benchmarks.common import save_result
from benchmarks.episode_speed import TASKS
from treepolicy.environments.loading import load_with_task
from treepolicy.rollouts.evaluator import Evaluator

PLANTS = ("cstr", "four_tank", "hvac")
TRIAL_STEPS = 20_000_000
SINGLE_EPISODES = 300


def search_rate(policy: tp.TreePolicy, **options: Any) -> dict[str, float]:
    """All of `simplify` at its default budget, compiling included, without its test."""
    start = time.process_time()
    result = tp.simplify(policy, workers=1, test=False, quiet=True, **options)
    steps, spent = result.to_dict()["env_steps"], time.process_time() - start
    return {"steps": steps, "seconds": round(spent, 1), "steps_a_second": round(steps / spent)}


def against(ours: dict[str, float], reference: float) -> dict[str, float]:
    ratio = round(ours["steps_a_second"] / reference, 2)
    return {"ratio": ratio, "against": round(reference), **ours}


def vector() -> dict[str, Any]:
    """Against the same policy in a single environment, with no search around it."""
    results = {}
    for name in ("CartPole-v1", "TwoTanks"):
        rules, env, vector_env = TASKS[name]
        policy, task = load_with_task(tp.from_rules(rules, env), env)
        with Evaluator(task) as evaluator:
            start = time.process_time()
            single = evaluator.play(policy, range(SINGLE_EPISODES)).steps / (
                time.process_time() - start
            )
        results[name] = against(search_rate(policy, env=env, vector_env=vector_env), single)
    return results


def compiled(plants: str, trial: str) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name in PLANTS:
        command = [sys.executable, trial, name, "0", str(TRIAL_STEPS)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ((steps, spent),) = re.findall(r"(\d+) steps in ([\d.]+) s", printed)
        start, options = time.process_time(), {"env_kwargs": {"name": name}, "quiet": True}
        run = tp.train(f"{plants}:compiled", "grow", workers=1, test_episodes=1, **options)
        ours, seconds = sum(run.evaluation["env_steps"].values()), time.process_time() - start
        rate = {
            "steps": ours,
            "seconds": round(seconds, 1),
            "steps_a_second": round(ours / seconds),
        }
        results[name] = against(rate, int(steps) / float(spent))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return results | {"peak megabytes": round(peak)}


if __name__ == "__main__":
    part, *arguments = sys.argv[1:]
    save_result("search_speed", vector() if part == "vector" else compiled(*arguments))
