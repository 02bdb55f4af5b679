"""Holds rows out of a fit, and scores a policy on them beside a constant guess."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import GroupShuffleSplit

from treepolicy.errors import InputError
from treepolicy.learners.samples import Samples
from treepolicy.policy import Floats, Ints, TreePolicy

Scores = dict[str, Any]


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
    return samples.take(learned), samples.take(held)


def score(policy: TreePolicy, rows: Samples, learned: Samples) -> Scores:
    """The baseline gives the mean, or the commonest allowed class, of the `learned` rows.

    Several heads have their scores under `heads`, by name.
    """
    actions = policy.schema.actions
    given = actions.encode(policy.decide_batch(rows.x, rows.masks))
    usual = np.broadcast_to(learned.targets.mean(axis=0), given.shape)
    if rows.masks is not None:
        usual = np.where(rows.masks, usual, -1)
    heads = {}
    for head, own in zip(actions.heads, actions.output_slices, strict=True):
        measure = _accuracies if head.choices else _errors
        name = ", ".join(head.output_names)
        heads[name] = measure(rows.targets[:, own], given[:, own], usual[:, own])
    return {"rows": len(given), **({"heads": heads} if actions.is_composite else heads[name])}


def describe_scores(scores: Scores) -> str:
    rows = f" on {scores['rows']:,} rows"
    if "heads" not in scores:
        return _describe(scores, rows)
    heads = (f"    {name}: {_describe(own)}" for name, own in scores["heads"].items())
    return "\n".join([rows.removeprefix(" on "), *heads])


def _describe(scores: Scores, rows: str = "") -> str:
    if "accuracy" in scores:
        text, baseline = "accuracy {accuracy:.1%}", "commonest class: {baseline_accuracy:.1%}"
    else:
        text = "RMSE {rmse:.4g}" + (", R² {r2:.3f}" if "r2" in scores else "")
        baseline = "mean: RMSE {baseline_rmse:.4g}"
    return f"{text}{rows} (always the {baseline})".format(**scores)


def _accuracies(logged: Floats, given: Floats, usual: Floats) -> Scores:
    labels = logged.argmax(axis=1)
    return {
        "accuracy": float(np.mean(given.argmax(axis=1) == labels)),
        "baseline_accuracy": float(np.mean(usual.argmax(axis=1) == labels)),
    }


def _errors(logged: Floats, given: Floats, usual: Floats) -> Scores:
    scores = {
        "rmse": root_mean_squared_error(logged, given),
        "baseline_rmse": root_mean_squared_error(logged, usual),
    }
    return scores | ({"r2": r2_score(logged, given)} if len(given) > 1 else {})
