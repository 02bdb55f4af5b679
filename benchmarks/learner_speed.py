"""TnT's time over CART's on avila, and what ten times the rows cost each learner.

Times are the process's CPU time on one thread, which other programs hardly change. Memory is the
peak that tracemalloc sees: NumPy's and numba's arrays, but not torch's.
"""

import argparse
import functools
import time
import tracemalloc
from collections.abc import Callable

from sklearn.base import BaseEstimator, is_classifier
from sklearn.datasets import make_classification, make_friedman1
from threadpoolctl import threadpool_limits

from benchmarks.common import median_ratio, save_result
from benchmarks.datasets import Rows, add_data_argument
from benchmarks.tnt_tables import BUDGETS, SETTINGS, cart, training_and_test
from treepolicy import estimators

FEW_ROWS, MANY_ROWS = 4_000, 40_000
# By default the EM tree and TnT sample the rows of a long table, which would flatter them here.
EM = {
    "depth": 3,
    "iterations": 6,
    "polish_iterations": 6,
    "restarts": 1,
    "rows_per_leaf": MANY_ROWS,
}
TNT = {"max_splits": 31, "rows_per_split": MANY_ROWS}
LEARNERS = {
    "em classes": estimators.EMTreeClassifier(**EM),
    "em values": estimators.EMTreeRegressor(**EM),
    "em mini-batch": estimators.EMTreeClassifier(depth=2, optimiser="moving_average", epochs=1),
    "tnt classes": estimators.TnTClassifier(**TNT),
    "tnt values": estimators.TnTRegressor(**TNT),
    "dtsemnet classes": estimators.DTSemNetClassifier(depth=4, epochs=3),
    "dtsemnet values": estimators.DTSemNetRegressor(depth=4, epochs=3),
}


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def tnt_over_cart(training: Rows, **settings: float) -> dict[str, float]:
    tnt = estimators.TnTClassifier(max_splits=BUDGETS["avila"], **settings).fit(*training)
    tree = cart(tnt.graph_.n_splits)
    return median_ratio(lambda: tnt.fit(*training), lambda: tree.fit(*training), time.process_time)


def cost_of_more_rows(model: BaseEstimator) -> dict[str, float]:
    if is_classifier(model):
        x, y = make_classification(MANY_ROWS, 10, n_informative=6, n_classes=4, random_state=0)
    else:
        x, y = make_friedman1(MANY_ROWS, noise=1.0, random_state=0)
    model.set_params(random_state=0)
    many, few = (functools.partial(model.fit, x[:n], y[:n]) for n in (MANY_ROWS, FEW_ROWS))
    timing = median_ratio(many, few, time.process_time)
    return timing | {"memory_ratio": round(peak_bytes(many) / peak_bytes(few), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    training, _ = training_and_test(parser.parse_args().data, "avila")
    with threadpool_limits(1):
        for name, settings in SETTINGS.items():
            ratio = tnt_over_cart(training, **settings)
            save_result("learner_speed", {f"tnt over cart, {name}": ratio})
        for name, model in LEARNERS.items():
            save_result("learner_speed", {f"ten times the rows, {name}": cost_of_more_rows(model)})


if __name__ == "__main__":
    main()
