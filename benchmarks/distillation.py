"""Returns of students distilled from published RL Zoo checkpoints.

python -m benchmarks.distillation em|tnt|viper --teachers DIR [--env ID...] [--seeds S...]

DIR is laid out as DLR-RM/rl-trained-agents. Every run uses the packaged recipe, except that
`viper` gets as many splits as the `tnt` run of the same seed has, so run `tnt` first.
"""

import argparse
from pathlib import Path
from typing import Any

import treepolicy as tp
from benchmarks.common import load_result, save_result

TEACHERS = {
    "CartPole-v1": "ppo/CartPole-v1_1",
    "Acrobot-v1": "ppo/Acrobot-v1_1",
    "MountainCar-v0": "dqn/MountainCar-v0_1",
    "LunarLander-v3": "ppo/LunarLander-v2_1",
    "Pendulum-v1": "sac/Pendulum-v1_1",
    "LunarLanderContinuous-v3": "ppo/LunarLanderContinuous-v2_1",
    "BipedalWalker-v3": "a2c/BipedalWalker-v3_1",
    "Swimmer-v5": "trpo/Swimmer-v3_1",
    "Hopper-v5": "trpo/Hopper-v3_1",
    "HalfCheetah-v5": "sac/HalfCheetah-v3_1",
}
DISCRETE = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]
SUITES = {
    "em": list(TEACHERS),
    "tnt": DISCRETE,
    "viper": DISCRETE,
}
KEPT = ["mean_return", "std_return", "n_splits", "n_terms", "mean_path_length", "env_steps"]
KEPT += ["teacher_mean_return", "teacher_agreement", "cpu_seconds", "peak_megabytes"]


def measure(suite: str, env: str, seeds: list[int], out: Path, **settings: Any) -> None:
    result = tp.sweep(env, suite, seeds=seeds, simplify=False, out=out / suite, **settings)
    if result.failures:
        raise SystemExit(str(result))
    for run in result.runs.to_dict("records"):
        figures = {key: round(run[key], 3) for key in KEPT if run.get(key) is not None}
        save_result("distillation", {f"{env} {suite} seed {run['seed']}": figures})


def seeds_by_tnt_size(env: str, seeds: list[int]) -> dict[int, list[int]]:
    results, groups = load_result("distillation"), {}
    for seed in seeds:
        if (run := results.get(f"{env} tnt seed {seed}")) is None:
            raise SystemExit(f"Run the tnt suite on {env} with seed {seed} first.")
        groups.setdefault(run["n_splits"], []).append(seed)
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--teachers", type=Path, metavar="DIR", required=True)
    parser.add_argument("--env", nargs="+", choices=TEACHERS, help="only these environments")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("sweeps", "distillation"))
    args = parser.parse_args()
    for env in args.env or SUITES[args.suite]:
        teacher, seeds = args.teachers / TEACHERS[env], args.seeds
        groups = seeds_by_tnt_size(env, seeds) if args.suite == "viper" else {None: seeds}
        for max_splits, group in groups.items():
            settings = {"teacher": teacher, "max_splits": max_splits, "workers": args.workers}
            measure(args.suite, env, group, args.out, **settings)


if __name__ == "__main__":
    main()
