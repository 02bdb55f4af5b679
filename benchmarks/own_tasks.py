"""Default recipes on numbered states, grids and traffic. Finished runs are kept, in runs/.

python -m benchmarks.own_tasks [--env ID...] [--seeds S...]

It needs the `minigrid` extra, and `pip install highway-env` for highway-fast-v0.
"""

import argparse
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import treepolicy as tp
from benchmarks.common import load_result, save_result, seconds
from treepolicy.commands.train import Run

RUNS = Path("runs/own_tasks")
FIRST_SEED = 60_000
OTHER_FIRST_SEEDS = {"MiniGrid-LavaGapS5-v0": 70_000}  # Its recipe has seen the usual episodes.
VALIDATION = {"episodes": 10, "seed": 3_000_000_000}
HIGHWAY = "highway-fast-v0"
# For each environment the policy, and what the environment itself needs.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "Taxi-v4": ("tnt", {}),
    "CliffWalking-v1": ("tnt", {"max_episode_steps": 100}),
    "MiniGrid-Empty-Random-6x6-v0": ("tnt", {}),
    "MiniGrid-LavaGapS5-v0": ("tnt", {}),
    "MiniGrid-DoorKey-5x5-v0": ("tnt", {}),
    HIGHWAY: ("tnt", {"gym_packages": ["highway_env"]}),
}


def value_iteration(env: str) -> Callable[[int], np.ndarray]:
    """The optimal Q-values of an environment with a deterministic table of transitions."""
    table = gym.make(env).unwrapped.P
    outcomes = np.array([[row[action][0] for action in sorted(row)] for row in table.values()])
    _, following, rewards, ends = outcomes.transpose(2, 0, 1)
    q = np.zeros_like(rewards)
    for _ in table:
        q = rewards + (1 - ends) * q.max(axis=1)[following.astype(int)]
    return lambda state: q[state]


def train(env: str, seed: int, out: Path, **changes: Any) -> Any:
    policy, options = TASKS[env]
    teacher = value_iteration(env) if env == "Taxi-v4" else None
    arguments = {"policy": policy, "teacher": teacher, **options, **changes}
    return tp.train(env, seed=seed, out=out, quiet=True, **arguments)


def finished_run(env: str, seed: int) -> tuple[Run, float]:
    """With the CPU seconds that it took."""
    folder = RUNS / f"{env}_{seed}"
    timing = folder / "cpu_seconds.txt"
    if not timing.exists():
        shutil.rmtree(folder, ignore_errors=True)
        timing.write_text(str(seconds(lambda: train(env, seed, folder), time.process_time)))
    return Run(folder), float(timing.read_text())


def best_constant(env: str, actions: Sequence[str]) -> str:
    constants = [f"constant:{name}" for name in actions]
    played = tp.evaluate(constants, env, **TASKS[env][1], **VALIDATION, quiet=True)
    return max(played, key=lambda one: one.mean).name


def measure(env: str, seed: int) -> dict[str, Any]:
    run, cpu_seconds = finished_run(env, seed)
    players: dict[str, Any] = {"policy": run.policy}
    if env == "Taxi-v4":
        players["optimum"] = value_iteration(env)
    if env == HIGHWAY:
        constant = best_constant(env, run.policy.schema.actions.names)
        players[constant] = constant
    episodes = 100 if env == HIGHWAY else 1_000
    first = OTHER_FIRST_SEEDS.get(env, FIRST_SEED)
    test = tp.evaluate(players, env, **TASKS[env][1], episodes=episodes, seed=first, quiet=True)
    figures = test.to_dict()
    return {
        "mean_return": round(test[0].mean, 4),
        "interval": np.round(figures["policies"][0]["interval"], 4).tolist(),
        "episodes": episodes,
        "n_splits": run.policy.n_splits,
        "n_terms": run.policy.n_terms,
        "cpu_seconds": round(cpu_seconds, 1),
        "env_steps": run.evaluation["env_steps"],
        "others": {one.name: round(one.mean, 4) for one in list(test)[1:]},
        "paired_intervals": {
            pair["minus"]: np.round(pair["interval"], 4).tolist() for pair in figures["differences"]
        },
        "rules": str(run.policy).partition("\n\n")[2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, help="0, 1 and 2; for highway only 0")
    args = parser.parse_args()
    for env in args.env:
        for seed in args.seeds or range(1 if env == HIGHWAY else 3):
            if (key := f"{env} seed {seed}") not in load_result("own_tasks"):
                save_result("own_tasks", {key: measure(env, seed)})


if __name__ == "__main__":
    main()
