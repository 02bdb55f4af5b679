"""DTSemNet, the EM tree and CART on the tables of the DTSemNet paper, over 10 seeds.

A small set is split anew for each seed: 50% for training, 25% for validation, 25% for testing.
Pendigits and Ailerons have a test file, and give 20% of their training file to validation.
Where there are several candidate settings, each seed picks on its own validation rows.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import root_mean_squared_error
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import save_result
from benchmarks.datasets import SMALL_SETS, Rows, add_data_argument, divide, load_table, summary
from treepolicy.estimators import DTSemNetClassifier, DTSemNetRegressor, EMTreeClassifier

SEEDS = range(10)
DEPTHS = {
    "balance": 2, "banknote": 3, "car": 4, "breast_cancer": 2, "avila": 4, "wine_red": 3,
    "drybean": 4, "optdigits": 4, "pendigits": 8, "ailerons": 5,
}  # fmt: skip
SMALL_SET_CANDIDATES = [{}, {"hidden": (32,)}, {"hidden": (32,), "noise": 0.25}]
PENDIGITS = {"hidden": (64,), "epochs": 80, "noise": 0.35, "learning_rate": 0.02, "robustness": 0}
AILERONS = {"epochs": 20, "noise": 0.1, "l1": 3e-4, "learning_rate": 0.003}
AILERONS_UNIT = 1e-4


class Parts(NamedTuple):
    training: Rows
    validation: Rows
    test: Rows


def parts_by_seed(folder: Path, name: str) -> Iterator[tuple[int, Parts]]:
    if name in SMALL_SETS:
        table = load_table(folder, name)
        for seed in SEEDS:
            rest, test = divide(table, 0.25, seed)
            yield seed, Parts(*divide(rest, 1 / 3, seed), test)
    else:
        rest, test = (load_table(folder, f"{name}_{part}") for part in ("train", "test"))
        for seed in SEEDS:
            yield seed, Parts(*divide(rest, 0.2, seed, stratify=name != "ailerons"), test)


def score(model: BaseEstimator, rows: Rows) -> float:
    """Accuracy in percent, or the RMSE in the paper's unit."""
    if is_classifier(model):
        return 100 * model.score(*rows)
    return root_mean_squared_error(rows.y, model.predict(rows.x)) / AILERONS_UNIT


def dtsemnet_scores(name: str, parts: Parts, **shared: Any) -> dict[str, float]:
    if name == "ailerons":
        models = {
            routing: DTSemNetRegressor(routing=routing, **AILERONS, **shared).fit(*parts.training)
            for routing in ("straight_through", "top_k")
        }
    else:
        fitted = [
            DTSemNetClassifier(**settings, **shared).fit(*parts.training)
            for settings in ([PENDIGITS] if name == "pendigits" else SMALL_SET_CANDIDATES)
        ]
        models = {"chosen": max(fitted, key=lambda model: score(model, parts.validation))}
        if name in SMALL_SETS:
            models["defaults"] = fitted[0]
    return {label: score(model, parts.test) for label, model in models.items()}


def em_scores(name: str, parts: Parts, depth: int, random_state: int) -> dict[str, float]:
    em = EMTreeClassifier(depth=depth, random_state=random_state).fit(*parts.training)
    cart = DecisionTreeClassifier(max_depth=depth, random_state=random_state).fit(*parts.training)
    return {
        "hard": score(em, parts.test),
        "soft": score(em.set_params(all_leaves=True), parts.test),
        "cart": score(cart, parts.test),
    }


def main() -> None:
    learners = {"dtsemnet": (dtsemnet_scores, DEPTHS), "em": (em_scores, SMALL_SETS)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--sets", nargs="+", choices=DEPTHS, default=list(DEPTHS))
    parser.add_argument("--learners", nargs="+", choices=learners, default=list(learners))
    args = parser.parse_args()
    for learner in args.learners:
        scores, its_sets = learners[learner]
        for name in (name for name in args.sets if name in its_sets):
            runs = [
                scores(name, parts, depth=DEPTHS[name], random_state=seed)
                for seed, parts in parts_by_seed(args.data, name)
            ]
            save_result("oblique_tables", {f"{learner} {name}": summary(runs)})


if __name__ == "__main__":
    main()
