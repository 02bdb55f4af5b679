"""Small policies from one `train` command. A rerun skips the finished runs.

python -m benchmarks.postcards [ROW...] --teachers DIR [--seeds S...] [--sweeps DIR] [--out DIR]

Rows with the same learning stage share it: `train` gives the same rules as `train --no-simplify`
followed by `simplify` with the same seed and budget, which a test holds.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import treepolicy as tp
from benchmarks.common import SIMPLIFIED_TEST_SEED, load_result, peak_megabytes, save_result
from benchmarks.control import SUITES
from treepolicy.commands.train import Run


class Row(NamedTuple):
    env: str
    max_terms: int | None = None
    teacher: str | None = None
    episodes: int = 1_000


ROWS = {
    "lander": Row("LunarLander-v3"),
    "continuous": Row("LunarLanderContinuous-v3"),
    "continuous-16": Row("LunarLanderContinuous-v3", 16),
    "walker": Row("BipedalWalker-v3", 30, "a2c/BipedalWalker-v3_1", 200),
    "hopper": Row("Hopper-v5", 24, "trpo/Hopper-v3_1", 200),
    "acrobot": Row("Acrobot-v1", None, "ppo/Acrobot-v1_1"),
    "car": Row("MountainCarContinuous-v0", None, "sac/MountainCarContinuous-v0_1"),
}


def learned_from_rewards(env: str, seed: int, sweeps: Path) -> Path:
    """The run that `benchmarks.control` makes too."""
    out = sweeps / ("discrete" if env in SUITES["discrete"] else "continuous")
    runs = tp.sweep(env, seeds=seed + 1, simplify=False, out=out, quiet=True).runs
    return out / runs.query("env == @env and seed == @seed")["folder"].item()


def measure(row: Row, seed: int, teachers: Path, sweeps: Path, out: Path) -> dict[str, Any]:
    shared: Any = {"seed": seed, "vector_env": "envpool", "quiet": True}
    learned = out / f"{row.env}-{seed}"
    if row.teacher is None:
        learned = learned_from_rewards(row.env, seed, sweeps)
    elif not (learned / "evaluation.json").exists():
        teacher = teachers / row.teacher
        tp.train(row.env, "em", teacher=teacher, simplify=False, out=learned, **shared)
    start = time.process_time()
    found = tp.simplify(
        learned,
        out / f"{row.env}-{seed}-{row.max_terms or 'default'}.json",
        max_terms=row.max_terms,
        n_timesteps=5_000_000 if row.max_terms else 1_700_000,
        test=False,
        workers=1,
        **shared,
    )
    seconds = time.process_time() - start
    episodes: Any = {"episodes": row.episodes, "seed": SIMPLIFIED_TEST_SEED}
    test = tp.evaluate(found.policy, quiet=True, **episodes).to_dict()
    return {
        "mean_return": round(test["mean_return"], 2),
        "lowest_return": round(min(test["returns"]), 1),
        "n_terms": found.policy.n_terms,
        "n_splits": found.policy.n_splits,
        "learned_terms": found.original.n_terms,
        "learned_validation_return": found.to_dict()["before"]["validation"]["mean_return"],
        "env_steps": sum(Run(learned).evaluation["env_steps"].values()) + found.outcome.env_steps,
        "search_cpu_seconds": round(seconds),
        "peak_megabytes": peak_megabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    parser.add_argument("--teachers", type=Path, required=True, help="RL Zoo's trained agents")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sweeps", type=Path, default=Path("sweeps"))
    parser.add_argument("--out", type=Path, default=Path("runs/postcards"))
    args = parser.parse_args()
    for name in args.rows:
        for seed in args.seeds:
            if (key := f"{name} seed {seed}") not in load_result("postcards"):
                figures = measure(ROWS[name], seed, args.teachers, args.sweeps, args.out)
                save_result("postcards", {key: figures})


if __name__ == "__main__":
    main()
