"""Test return and size before and after `simplify` with its defaults.

python -m benchmarks.simplification [DIR] [--short] [--env ID...]

DIR holds the run folders of `python -m benchmarks.control discrete`.
"""

import argparse
import time
from pathlib import Path

import treepolicy as tp
from benchmarks.common import save_result
from treepolicy.documents import read_yaml


def before_and_after(run: Path, *, short: bool) -> dict[str, object]:
    before = tp.load(run / "unsimplified.json")
    settings = read_yaml(run / "recipe.yaml")["simplification"] if short else {}
    start = time.process_time()
    result = tp.simplify(before, seed=before.provenance.seed, workers=1, quiet=True, **settings)
    return {
        "before": figures(before),
        "after": figures(result.policy),
        "env_steps": result.outcome.env_steps,
        "cpu_seconds": round(time.process_time() - start, 1),
    }


def figures(policy: tp.TreePolicy) -> dict[str, float]:
    return {
        "mean_return": round(policy.provenance.result.mean_return, 2),
        "n_splits": policy.n_splits,
        "n_terms": policy.n_terms,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=Path, default=Path("sweeps/discrete"))
    parser.add_argument("--short", action="store_true", help="as at the end of train")
    parser.add_argument("--env", nargs="+", help="only these environments")
    parser.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
    args = parser.parse_args()
    finished = sorted(file.parent for file in args.runs.glob("*/*/seed_*/evaluation.json"))
    if not finished:
        raise SystemExit(f"No finished runs in {args.runs}. Run benchmarks.control first.")
    for run in finished:
        origin = tp.load(run).provenance
        if origin.env in (args.env or [origin.env]) and origin.seed in (
            args.seeds or [origin.seed]
        ):
            label = f"{origin.env} seed {origin.seed}{' short' if args.short else ''}"
            save_result("simplification", {label: before_and_after(run, short=args.short)})


if __name__ == "__main__":
    main()
