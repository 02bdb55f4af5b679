"""The default `train` on other people's tasks, against an expert's rule or a tuned PID.

python -m benchmarks.suite [TASK...] [--seeds S...] [--out DIR]

No task gets a recipe or a description. A rerun skips the finished runs. A score is 0 for a plain
constant action and 1 for the expert. On a plant it is 0 for the PID and 1 for the MPC.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np

import treepolicy as tp
from benchmarks.common import TEST_SEED, load_result, peak_megabytes, save_result
from benchmarks.suite_tasks import TASKS
from treepolicy.environments.loading import load_task
from treepolicy.resources import data_folder

PLANT = f"{data_folder('envs') / 'process_plants.py'}:plant"
# The returns of the tuned PID and of the MPC that TargetGym 0.6.1 records, on its seeds 0 to 9.
PLANTS = {
    "cstr": (89.4, 94.6),
    "four_tank": (388.5, 446.9),
    "ph_neutralization": (226.1, 260.7),
    "boiler_drum": (247.7, 303.0),
    "hvac": (377.7, 401.0),
    "battery": (262.0, 265.8),
    "wind_turbine": (331.8, 348.3),
    "distillation": (122.2, 154.6),
}
LONG_EPISODES = {"flappy", "propofol", "blind_pendulum", *PLANTS}


def episodes_of(name: str) -> int:
    return 200 if name in LONG_EPISODES else 1_000


@functools.cache
def references(name: str) -> tuple[float, float]:
    """The returns that score 0 and 1."""
    if name in PLANTS:
        return PLANTS[name]
    task = TASKS[name]
    env = load_task(task.env_id, **task.options()).environment.make()
    expert, constant = task.baselines(env, range(TEST_SEED, TEST_SEED + episodes_of(name)))
    return float(constant), float(expert)


def task_options(name: str) -> dict[str, Any]:
    if name in PLANTS:
        return {"env": PLANT, "env_kwargs": {"name": name}}
    return {"env": TASKS[name].env_id, **TASKS[name].options()}


def measure(name: str, seed: int, out: Path) -> dict[str, Any]:
    task, start = task_options(name), time.process_time()
    run = tp.train(
        seed=seed, out=out / f"{name}-{seed}", workers=1, test_episodes=2, quiet=True, **task
    )
    seconds = time.process_time() - start

    def mean_return(first: int, count: int) -> float:
        return tp.evaluate(
            run.policy, seed=first, episodes=count, workers=1, quiet=True, **task
        ).mean

    figures = {"mean_return": mean_return(TEST_SEED, episodes_of(name))}
    if name in PLANTS:  # The PID's and the MPC's returns are known on these alone.
        figures["on_their_seeds"] = mean_return(0, 10)
    low, high = references(name)
    score = (figures.get("on_their_seeds", figures["mean_return"]) - low) / (high - low)
    return {key: float(f"{value:.5g}") for key, value in figures.items()} | {
        "references": np.round([low, high], 3).tolist(),
        "score": round(score, 3),
        "n_terms": run.policy.n_terms,
        "start": run.evaluation["start"],
        "env_steps": sum(run.evaluation["env_steps"].values()),
        "cpu_seconds": round(seconds),
        "peak_megabytes": peak_megabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS, *PLANTS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    args = parser.parse_args()
    for seed in args.seeds:
        for name in args.tasks:
            if (key := f"{name} seed {seed}") not in load_result("suite"):
                save_result("suite", {key: measure(name, seed, args.out)})


if __name__ == "__main__":
    main()
