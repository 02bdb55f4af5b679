"""`fit`: from logged decisions to a policy, scored on rows that it has not seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treepolicy.commands.load import policy_path
from treepolicy.commands.options import FitRequest, environment_flags
from treepolicy.commands.show import describe_size, show_rules
from treepolicy.datasets.decisions import DecisionReader, Decisions
from treepolicy.datasets.scores import Scores, describe_scores, hold_out, score
from treepolicy.datasets.sources import load_table
from treepolicy.datasets.table import Table, listed
from treepolicy.documents import validate
from treepolicy.environments.loading import load_task
from treepolicy.environments.seeds import check_seed
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.files import utf8_only
from treepolicy.learners.policies import fit_policy
from treepolicy.learners.registry import LEARNERS
from treepolicy.policy import TreePolicy
from treepolicy.policy.printing.formatter import narrow_ranges
from treepolicy.resources import versions
from treepolicy.rollouts.statistics import size_of

# As many as the other two learners have by default.
TNT_SPLITS = 15


@dataclass(frozen=True, repr=False)
class Fitted:
    """`held_out` and `training` hold `rows`, and `accuracy` or else `rmse` and `r2`.

    Several heads have those under `heads`, by name.
    `notes` say what was left out of the table, or changed.
    """

    policy: TreePolicy
    held_out: Scores | None
    training: Scores
    notes: tuple[str, ...]
    path: Path | None

    def __repr__(self) -> str:
        actions = self.policy.schema.actions
        lines = [
            show_rules(self.policy),
            f"Target: the {actions.noun} {listed(actions.names)}",
            f"Held out: {describe_scores(self.held_out) if self.held_out else 'no rows'}",
            f"Training: {describe_scores(self.training)}",
            f"Size: {describe_size(self.to_dict())}",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(lines + [f"Wrote {self.path}"] * (self.path is not None))

    def to_dict(self) -> dict[str, Any]:
        return {
            "held_out": self.held_out,
            "training": self.training,
            **size_of(self.policy),
            "notes": list(self.notes),
            "path": self.path and str(self.path),
        }


@FitRequest.command
def fit(request: FitRequest) -> Fitted:
    """Learn the `target` columns of a table with "em", "tnt" or "dtsemnet".

    `data` is a CSV, Parquet, .xlsx or .npz file, a DataFrame, or a Minari dataset or its id. Text
    and the columns in `categorical` are read as categories. `encoding` is that of a CSV file.

    The rules read `features`, or else every other column but those in `ignore`. The share
    `holdout` of the episodes, or else of the rows, is kept for scoring. `group` names the column
    that numbers the episodes, where fit does not find it. With `env` the policy gets its names,
    units and bounds.

    The signals of `describe` are computed within each episode, in the order of the rows. With
    `action_mask`, the table also says which actions were allowed.
    """
    _check(request)
    learner, path = _learner(request), policy_path(request.out, "fit")
    table = load_table(request.data, holding=_names(request.target))
    with utf8_only():
        task = None if request.env is None else load_task(request.env, **request.env_options)
        schema, samples, groups = _decisions(request, table, task)
    learned, held = hold_out(samples, groups, request.holdout, request.seed)
    result = fit_policy(request.policy, learned, schema, seed=request.seed, **learner)
    held_out = score(result, held, learned) if len(held.x) else None
    training = score(result, learned, learned)
    line = request.command_line(**environment_flags(task.environment) if task else {})
    result = result.with_provenance(
        method=request.policy,
        seed=request.seed,
        versions=versions(),
        commands=(line,),
        narrow_ranges=narrow_ranges(schema, learned.x),
        **task.environment.provenance() if task else {},
    ).played
    if path is not None:
        result.save(path)
    return Fitted(result, held_out, training, tuple(table.notes), path)


def _check(request: FitRequest) -> None:
    check_seed(request.seed)
    if not _names(request.target) or request.holdout >= 1:
        raise InputError("fit needs a --target column, and a --holdout below 1.")
    for key, value in request.env_options.items():
        if value and request.env is None and key not in ("describe", "action_mask"):
            raise InputError(f"--{key.replace('_', '-')} needs --env.")
    if request.env is not None and (request.target_kind or _names(request.categorical)):
        flag = "--target-kind" if request.target_kind else "--categorical"
        raise InputError(f"The environment decides which columns are categories. Drop {flag}.")


def _learner(request: FitRequest) -> dict[str, Any]:
    """Its arguments, checked before a long read."""
    method, splits, depth = request.policy, request.max_splits, request.depth
    models = {name: learner.settings for name, learner in LEARNERS.items() if learner.settings}
    if method not in models:
        *others, last = map(repr, models)
        raise InputError(f"fit: policy must be {', '.join(others)} or {last}, not '{method}'.")
    settings = validate(models[method], request.hyperparams, source="--hyperparams")
    if {splits, depth, getattr(settings, "split_cost", 0)} == {None}:
        splits = TNT_SPLITS
    return {"settings": settings, "max_splits": splits, "depth": depth}


def _decisions(request: FitRequest, table: Table, task: Task | None) -> Decisions:
    table.categorical += table.all_named(_names(request.categorical))
    is_masked = request.action_mask if task and task.schema.masked else bool(request.action_mask)
    targets, features, ignored = map(_names, (request.target, request.features, request.ignore))
    reader = DecisionReader(
        table, targets, features, ignored, request.group, is_masked, request.decimal
    )
    if task is None:
        return reader.read(request.target_kind, request.describe)
    return reader.read_for(task.schema, task.environment.name)


def _names(columns: Any) -> list[str]:
    """A DataFrame's columns may be called 0, 1, 2."""
    return [str(name) for name in ([columns] if isinstance(columns, str | int) else columns)]
