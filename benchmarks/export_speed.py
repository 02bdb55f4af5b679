"""Decisions a second of the Python and C exports against an SB3 MLP, and the C object's size.

python -m benchmarks.export_speed [POLICY]
"""

import argparse
import ctypes
import runpy
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from stable_baselines3 import PPO

import treepolicy as tp
from benchmarks.common import TURNS, save_result, seconds
from treepolicy.environments.loading import load_with_task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.policy import TreeController
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.play import play

# Too many states for the processor to learn their branches by heart.
EPISODES = 100
MLP_DECISIONS = 3_000
PYTHON_PASSES, C_PASSES = 5, 200

# Compiled apart from the policy, so that each decision is a real call with its status checked.
TIMER = """
#define POLICY_DECLARATIONS_ONLY
#include "policy.c"
#include <time.h>

double time_policy(const double *states, int *actions, int n_states, int passes)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int pass = 0; pass < passes; pass++)
        for (int i = 0; i < n_states; i++)
            if (policy_act(states + i * POLICY_N_INPUTS, actions + i) != POLICY_OK)
                return -1;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) / 1e9;
}
"""

Timer = Callable[[], float]


def python_timer(decide: Callable[[np.ndarray], object], observations: list[np.ndarray]) -> Timer:
    def decide_all() -> None:
        for observation in observations:
            decide(observation)

    return lambda: seconds(decide_all) / len(observations)


def c_timer(policy: tp.TreePolicy, states: np.ndarray, folder: Path) -> Timer:
    (folder / "timer.c").write_text(TIMER)
    command = ["cc", "-O2", "-shared", "-fPIC", "timer.c", "policy.c", "-o", "timer.so"]
    subprocess.run(command, cwd=folder, check=True)
    time_policy = ctypes.CDLL(folder / "timer.so").time_policy
    time_policy.restype = ctypes.c_double
    actions, expected = np.zeros(len(states), np.intc), policy.act_batch(states)

    def timer() -> float:
        elapsed = time_policy(states.ctypes, actions.ctypes, len(states), C_PASSES)
        assert elapsed > 0 and np.array_equal(actions, expected)
        return elapsed / (len(states) * C_PASSES)

    return timer


def object_bytes(folder: Path, level: str) -> int:
    """Code and data, without the object file's own tables."""
    subprocess.run(["cc", level, "-c", "policy.c"], cwd=folder, check=True)
    table = subprocess.check_output(["size", "policy.o"], cwd=folder, text=True)
    return sum(map(int, table.splitlines()[1].split()[:3]))


def measure(name: str, folder: Path) -> dict[str, object]:
    policy, task = load_with_task(name)
    env = task.environment.make()
    played = play(TreeController(policy), env, derived_seeds(0, "export speed", EPISODES), STEPS)
    states = policy.schema.encode_batch(played.observations)
    states = np.ascontiguousarray(states)
    observations = list(states.astype(env.observation_space.dtype))
    mlp = PPO("MlpPolicy", env, device="cpu", seed=0)  # Training would not change its speed.
    act = runpy.run_path(str(tp.export(policy, folder / "policy.py")))["act"]
    tp.export(policy, folder / "policy.c")
    timers = {
        "mlp": python_timer(
            lambda observation: mlp.predict(observation, deterministic=True),
            observations[:MLP_DECISIONS],
        ),
        "python": python_timer(act, observations * PYTHON_PASSES),
        "c": c_timer(policy, states, folder),
    }
    _warm_up, *turns = ({key: timer() for key, timer in timers.items()} for _ in range(TURNS + 1))
    return {
        "policy": {"splits": policy.n_splits, "terms": policy.n_terms, "states": len(states)},
        "nanoseconds": {
            key: round(1e9 * statistics.median(turn[key] for turn in turns), 1) for key in timers
        },
        "times_faster": {
            key: round(statistics.median(turn["mlp"] / turn[key] for turn in turns))
            for key in ("python", "c")
        },
        "c_object_bytes": {level: object_bytes(folder, level) for level in ("-O2", "-Os")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="?", default="LunarLander-v3", help="a discrete policy")
    with tempfile.TemporaryDirectory() as folder:
        save_result("export_speed", measure(parser.parse_args().policy, Path(folder)))


if __name__ == "__main__":
    main()
