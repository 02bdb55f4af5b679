"""Returns of trees straight from reinforcement learning, and of distillation with no teacher given.

python -m benchmarks.control discrete|continuous|no-teacher [--env ID...] [--out DIR]
"""

import argparse
from pathlib import Path

import treepolicy as tp
from benchmarks.common import save_result

# (environment, policy, seeds). Each uses the packaged recipe.
SUITES = {
    "discrete": [(env, "dtsemnet", 5) for env in ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")],
    "continuous": [
        ("Pendulum-v1", "dtsemnet", 5),
        ("LunarLanderContinuous-v3", "dtsemnet", 4),
        ("BipedalWalker-v3", "dtsemnet", 2),
        ("InvertedPendulum-v5", "dtsemnet", 3),
    ],
    "no-teacher": [
        (env, policy, 1) for env in ("CartPole-v1", "LunarLander-v3") for policy in ("em", "tnt")
    ],
}
KEPT = ["mean_return", "std_return", "n_splits", "n_terms", "mean_path_length", "env_steps"]
KEPT += ["validation_steps", "teacher_mean_return", "cpu_seconds", "peak_megabytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--env", nargs="+", help="only these environments")
    parser.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("sweeps"))
    args = parser.parse_args()
    for env, policy, seeds in SUITES[args.suite]:
        if args.env and env not in args.env:
            continue
        result = tp.sweep(
            env,
            policy,
            seeds=args.seeds or seeds,
            simplify=False,
            workers=args.workers,
            out=args.out / args.suite,
        )
        if result.failures:
            raise SystemExit(str(result))
        for run in result.runs.to_dict("records"):
            figures = {key: round(run[key], 2) for key in KEPT if run.get(key) is not None}
            save_result(
                f"control_{args.suite.replace('-', '_')}",
                {f"{env} {policy} seed {run['seed']}": figures},
            )


if __name__ == "__main__":
    main()
