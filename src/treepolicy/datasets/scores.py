"""Holds rows out of a fit, and scores a policy on them beside a constant guess."""

import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import GroupShuffleSplit

from treepolicy.errors import InputError
from treepolicy.graph import ContinuousActions, Ints, TreePolicy
from treepolicy.learners.samples import Samples


def hold_out(samples: Samples, groups: Ints, share: float, seed: int) -> tuple[Samples, Samples]:
    """The rows to learn from, and about `share` of the groups to score on."""
    learned, held = np.arange(len(groups)), np.arange(0)
    if share:
        n_groups = len(np.unique(groups))
        n_held = max(round(share * n_groups), 1)
        if n_held >= n_groups:
            raise InputError(
                f"With only {n_groups} of them, no rows or groups would be left to learn from "
                "after holding some out. Lower --holdout, or give --holdout 0."
            )
        splitter = GroupShuffleSplit(1, test_size=n_held, random_state=seed)
        learned, held = next(splitter.split(samples.x, groups=groups))
    return _take(samples, learned), _take(samples, held)


def score(policy: TreePolicy, rows: Samples, learned: Samples) -> dict[str, float]:
    """The baseline always gives the commonest class, or the mean, of the `learned` rows."""
    outputs, usual = policy.graph.outputs(rows.x), learned.targets.mean(axis=0)
    actions = policy.schema.actions
    if not isinstance(actions, ContinuousActions):
        labels = rows.targets.argmax(axis=1)
        return {
            "rows": len(labels),
            "accuracy": float(np.mean(outputs == labels)),
            "baseline_accuracy": float(np.mean(usual.argmax() == labels)),
        }
    given = actions.apply_rule(np.asarray(outputs, np.float64))
    scores = {
        "rows": len(given),
        "rmse": root_mean_squared_error(rows.targets, given),
        "baseline_rmse": root_mean_squared_error(rows.targets, np.broadcast_to(usual, given.shape)),
    }
    return scores | ({"r2": r2_score(rows.targets, given)} if len(given) > 1 else {})


def _take(samples: Samples, rows: Ints) -> Samples:
    return Samples(
        samples.x[rows], samples.targets[rows], samples.weights[rows], samples.is_regression
    )
