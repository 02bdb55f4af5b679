"""TnT beside CART of the same size, alone and in ensembles.

Pendigits has a test file. The other sets give 33% of their rows to testing, always the same ones:
both `SETTINGS` were chosen by cross-validation on the rest. One graph involves no chance, so
only the ensembles have several seeds.
"""

import argparse
from pathlib import Path

from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import save_result
from benchmarks.datasets import Rows, add_data_argument, divide, load_table, summary
from treepolicy.estimators import TnTClassifier

BUDGETS = {"avila": 248, "pendigits": 125, "letter": 1_200}
SETTINGS: dict[str, dict[str, float]] = {
    "defaults": {},
    "thorough": {"first_price": 1.0, "price_step": 0.8, "sweeps": 3, "rounds": 6},
}
MEMBERS, MEMBER_SPLITS, SEEDS = 10, 100, range(3)


def training_and_test(folder: Path, name: str) -> tuple[Rows, Rows]:
    if name == "pendigits":
        return load_table(folder, "pendigits_train"), load_table(folder, "pendigits_test")
    return divide(load_table(folder, name), 0.33, 0, stratify=False)


def cart(n_splits: int) -> DecisionTreeClassifier:
    return DecisionTreeClassifier(max_leaf_nodes=n_splits + 1, random_state=0)


def single(training: Rows, test: Rows, budget: int, **settings: float) -> dict[str, float]:
    model = TnTClassifier(max_splits=budget, random_state=0, **settings).fit(*training)
    tree, graph = cart(model.graph_.n_splits).fit(*training), model.graph_.graph
    return {
        "tnt": round(100 * model.score(*test), 2),
        "cart": round(100 * tree.score(*test), 2),
        "splits": graph.n_splits,
        "tnt_mean_path": round(graph.edge_visits(test.x).sum() / len(test.x), 1),
        "cart_mean_path": round(tree.decision_path(test.x).sum() / len(test.x) - 1, 1),
    }


def ensembles(training: Rows, test: Rows, seed: int) -> dict[str, float]:
    members = {"tnt": TnTClassifier(max_splits=MEMBER_SPLITS), "cart": cart(MEMBER_SPLITS)}
    scores = {}
    for kind, ensemble in {"bagging": BaggingClassifier, "adaboost": AdaBoostClassifier}.items():
        for label, member in members.items():
            model = ensemble(member, n_estimators=MEMBERS, random_state=seed).fit(*training)
            scores[f"{kind} {label}"] = 100 * model.score(*test)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    args = parser.parse_args()
    for name, budget in BUDGETS.items():
        rows = training_and_test(args.data, name)
        for label, settings in SETTINGS.items():
            save_result("tnt_tables", {f"{name} {label}": single(*rows, budget, **settings)})
        runs = [ensembles(*rows, seed) for seed in SEEDS]
        save_result("tnt_tables", {f"{name} ensembles": summary(runs)})


if __name__ == "__main__":
    main()
