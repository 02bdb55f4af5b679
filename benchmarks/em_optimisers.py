"""The three mini-batch optimisers of the EM tree on mnist_5k, at depth 4.

Each trains linear and CNN splits from a random full tree, so that greedy growth hides no
difference. A fifth of the rows, always the same, is for testing, and a fifth for choosing settings.
"""

import argparse
import itertools
import time
from typing import Any

from torch import nn

from benchmarks.common import save_result
from benchmarks.datasets import Rows, add_data_argument, divide, load_table, summary
from treepolicy.estimators import EMTreeClassifier

SEEDS = range(2)
OPTIMISERS = ("moving_average", "leaf_gradient", "likelihood")


def small_cnn(n_columns: int) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 16, kernel_size=8, stride=4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 6 * 6, 1),
    )


SPLITS: dict[str, dict[str, Any]] = {
    "linear": {"learning_rate": 0.001},
    "cnn": {"split": small_cnn, "learning_rate": 0.003},
}


def parts(table: Rows) -> tuple[Rows, Rows, Rows]:
    """Rows for training, validation and testing."""
    rest, test = divide(table, 0.2, 0)
    return *divide(rest, 0.25, 0), test


def scores(training: Rows, scored: Rows, **parameters: Any) -> dict[str, float]:
    start = time.process_time()
    model = EMTreeClassifier(depth=4, shared_scale=True, **parameters).fit(*training)
    return {
        "cpu_seconds": time.process_time() - start,
        "hard": 100 * model.score(*scored),
        "soft": 100 * model.set_params(all_leaves=True).score(*scored),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    training, _, test = parts(load_table(parser.parse_args().data, "mnist_5k"))
    for split, optimiser in itertools.product(SPLITS, OPTIMISERS):
        parameters = SPLITS[split] | {"greedy": False, "optimiser": optimiser}
        runs = [scores(training, test, random_state=seed, **parameters) for seed in SEEDS]
        save_result("em_optimisers", {f"{split} {optimiser}": summary(runs)})


if __name__ == "__main__":
    main()
