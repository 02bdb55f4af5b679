"""CPU time and return of the default `train`, for this checkout or another. Finished runs are kept.

python -m benchmarks.default_runs [--checkout DIR] [--env ID...] [--seeds S...]

Run it once as it is, and once with a checkout of commit 60a2978, on the same machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import load_result, save_result

# For each environment the policy, and the number and first seed of the episodes that score it.
TASKS = {
    "Blackjack-v1": ("tnt", 20_000, 60_000),
    "FrozenLake-v1": ("dtsemnet", 1_000, 70_000),
    "InvertedDoublePendulum-v5": ("em", 200, 60_000),
    "CartPole-v1": ("dtsemnet", 1_000, 60_000),
}
HERE = Path(__file__).resolve().parents[1]


def treepolicy(checkout: Path, *arguments: object) -> tuple[dict[str, Any], Any]:
    """What the command prints, and the resources that its process used."""
    command = [sys.executable, "-m", "treepolicy", *map(str, arguments), "--json", "--quiet"]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
    printed = process.stdout.read()
    return json.loads(printed), os.wait4(process.pid, 0)[2]


def measure(checkout: Path, env: str, seed: int) -> dict[str, Any]:
    policy, episodes, first = TASKS[env]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--env", env, "--policy", policy, "--seed", seed, "--out", folder]
        run, used = treepolicy(checkout, "train", *flags)
        test, _ = treepolicy(checkout, "evaluate", folder, "--episodes", episodes, "--seed", first)
    return {
        "cpu_seconds": round(used.ru_utime + used.ru_stime, 1),
        "peak_megabytes": round(used.ru_maxrss / 1000),
        "mean_return": round(test["mean_return"], 4),
        "interval": [round(end, 4) for end in test["interval"]],
        "n_splits": run["n_splits"],
        "n_terms": run["n_terms"],
        "env_steps": run["env_steps"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path, default=HERE, metavar="DIR")
    parser.add_argument("--env", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    checkout, code = args.checkout.resolve(), "current"
    if checkout != HERE:
        code = subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True)[:7]
    for seed in args.seeds:
        for env in args.env:
            if (key := f"{env} seed {seed} {code}") not in load_result("default_runs"):
                save_result("default_runs", {key: measure(checkout, env, seed)})


if __name__ == "__main__":
    main()
