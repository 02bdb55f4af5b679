"""Returns of trees straight from reinforcement learning. A rerun skips the finished runs.

python -m benchmarks.control discrete|continuous|top-k [--env ID...] [--out DIR]
"""

import argparse
from pathlib import Path
from typing import Any

import treepolicy as tp
from benchmarks.common import save_result

# For each environment the seeds, and any settings beside its packaged recipe.
BOTH = {"grid": {"algo": ["sac", "topk-sac"]}}
SUITES = {
    "discrete": {env: {"seeds": 5} for env in ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")},
    "continuous": {
        "Pendulum-v1": {"seeds": 5},
        "LunarLanderContinuous-v3": {"seeds": 5},
        "InvertedPendulum-v5": {"seeds": 3},
    },
    "top-k": {
        "Pendulum-v1": {"seeds": 3, "n_timesteps": 20_000, **BOTH},
        "LunarLanderContinuous-v3": {"seeds": 1, "n_timesteps": 100_000, **BOTH},
    },
}
KEPT = ["mean_return", "std_return", "validation_return", "n_splits", "n_terms"]
KEPT += ["mean_path_length", "env_steps", "validation_steps", "cpu_seconds", "peak_megabytes"]


def figures(run: dict[str, Any]) -> dict[str, float]:
    return {key: round(run[key], 2) for key in KEPT if run.get(key) is not None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--env", nargs="+", help="only these environments")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("sweeps"))
    args = parser.parse_args()
    for env in args.env or SUITES[args.suite]:
        settings, out = SUITES[args.suite][env], args.out / args.suite
        result = tp.sweep(env, simplify=False, workers=args.workers, out=out, **settings)
        if result.failures:
            raise SystemExit(str(result))
        runs = {
            "{env} {variant} seed {seed}".format_map(run): figures(run)
            for run in result.runs.to_dict("records")
        }
        save_result(f"control_{args.suite.replace('-', '_')}", runs)


if __name__ == "__main__":
    main()
