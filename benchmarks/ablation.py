"""What each mechanism of the search is worth. A rerun skips the finished runs.

python -m benchmarks.ablation [--seeds S...]

Each task is grown 16 times a seed, on a small budget, with half of the mechanisms left out by the
rows of a Hadamard matrix. So every run measures every mechanism. A score is 0 for the best constant
action or a broken limit, and 1 for the task's best run, on episodes that no published figure uses.
"""

import argparse
import contextlib
import tempfile
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import treepolicy as tp
from benchmarks.common import load_result, save_result
from benchmarks.requirements import COOLED, QUIET
from benchmarks.suite import task_options

DEVELOPMENT_SEED = 70_000
STEPS = {
    "knapsack": 100_000,
    "newsvendor": 150_000,
    "mountain_car": 250_000,
    "blind_pendulum": 250_000,
    "flappy": 500_000,
    "reactor": 250_000,
    "cstr": 4_000_000,
    "wind_turbine": 8_000_000,
}
KINDS = "feature", "error", "change", "integral", "difference", "action", "smooth"
# The constants of `treepolicy.search`, and the values at which they do nothing.
WITHOUT: dict[str, dict[str, Any]] = {
    "several starts": {"loop._GROWN_STARTS": 1},
    "more steps for the start that is ahead": {"schedule._SHARPNESS": 0},
    "longer rounds after a failure": {"schedule._EFFORT": 1},
    "a price on a parent's size": {"schedule.PRICE_OF_DOUBLING": 0},
    "new starts when stuck": {"schedule._LAST_RESTART": 0},
    "a first step in proportion to the term": {"moves._SHARE_OF_A_FIRST_TERM": np.inf},
    "several races a round": {"moves._MOST_RACES": 1},
    "columns already read tried more": {"growth._FAMILIAR": 0},
    "unequal shares for the kinds of signal": {"signals._SHARES": dict.fromkeys(KINDS, 1)},
    "a pull towards fewer terms": {"moves._SPARSITY": 0},
    "idle terms dropped": {"distribution._IDLE": 0},
    "a narrowing step": {"tuning._NARROWING": 1},
    "moves by score as well as rank": {"tuning._BY_SCORE": 0, "tuning._BY_RANK": 1},
    "failed seeds replayed": {"episodes._FAILED_SEEDS_KEPT": 0, "tuning._REPLAY_WEIGHT": 0},
    "the last means averaged": {"gaussian._MEANS_AVERAGED": 1},
}
IS_KEPT = hadamard(16)[:, 1 : 1 + len(WITHOUT)] > 0


def measure(name: str, seed: int, is_kept: np.ndarray) -> list[float]:
    """The gain over the best constant action, and the terms."""
    task = (COOLED if name == "reactor" else task_options(name)) | QUIET
    with contextlib.ExitStack() as stack:
        for constants in np.array(list(WITHOUT.values()))[~is_kept]:
            for constant, value in constants.items():
                stack.enter_context(mock.patch(f"treepolicy.search.{constant}", value))
        out = stack.enter_context(tempfile.TemporaryDirectory())
        run = tp.train(
            policy="grow", n_timesteps=STEPS[name], seed=seed, out=out, test_episodes=2, **task
        )
        policy, constant_return = run.policy, run.evaluation["constant_return"]
    result = tp.evaluate(policy, seed=DEVELOPMENT_SEED, episodes=60, **task)
    is_broken = result.to_dict().get("requirements_met") is False
    return [0 if is_broken else float(f"{result.mean - constant_return:.5g}"), policy.n_terms]


def effects(results: dict[str, Any]) -> pd.DataFrame:
    """What keeping each mechanism adds to the score and to the terms, with standard errors."""
    runs = np.array(list(results.values()), float)  # (tasks and seeds, rows, gain and terms)
    runs[..., 0] /= runs[..., 0].max(axis=1, keepdims=True)
    each = np.einsum("trk,rm->tmk", runs, np.where(IS_KEPT, 1, -1) / 8)
    table = np.hstack([each.mean(axis=0), each.std(axis=0, ddof=1) / np.sqrt(len(each))])
    return pd.DataFrame(table, list(WITHOUT), ["score", "terms", "score error", "terms error"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    for seed in parser.parse_args().seeds:
        for name in STEPS:
            if (key := f"{name} seed {seed}") not in load_result("ablation"):
                save_result("ablation", {key: [measure(name, seed, row) for row in IS_KEPT]})
    print(effects(load_result("ablation")).round(3))


if __name__ == "__main__":
    main()
