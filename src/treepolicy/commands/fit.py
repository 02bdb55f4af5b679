"""`fit`: from logged decisions to a policy, scored on rows that it has not seen."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from treepolicy.commands.options import Env, EnvironmentOptions, Seed, environment_flags
from treepolicy.commands.request import Flag, command
from treepolicy.errors import InputError
from treepolicy.files import PathLike, reserving, utf8_only

if TYPE_CHECKING:
    import pandas as pd

    from treepolicy.datasets.decisions import Decisions
    from treepolicy.datasets.scores import Scores
    from treepolicy.datasets.table import Table
    from treepolicy.environments.task import Task
    from treepolicy.policy import TreePolicy

# As many as the other two learners have by default.
TNT_SPLITS = 15

Columns = Sequence[str] | str
_table = functools.partial(Flag, metavar="COL", heading="table")
_learning = functools.partial(Flag, heading="learning")


@dataclass(frozen=True, repr=False)
class Fitted:
    """`held_out` and `training` hold `rows`, and `accuracy` or else `rmse` and `r2`.

    Several heads have those under `heads`, by name.
    `notes` say what was left out of the table, or changed.
    """

    policy: "TreePolicy"
    held_out: "Scores | None"
    training: "Scores"
    notes: tuple[str, ...]
    path: Path | None

    def __repr__(self) -> str:
        from treepolicy.commands.show import describe_size, show_rules
        from treepolicy.datasets.scores import describe_scores
        from treepolicy.datasets.table import listed

        actions = self.policy.schema.actions
        kind = {"discrete": "classes", "continuous": "numbers", "multi": "heads"}[actions.kind]
        lines = [
            show_rules(self.policy),
            f"Target: the {kind} {listed(actions.names)}",
            f"Held out: {describe_scores(self.held_out) if self.held_out else 'no rows'}",
            f"Training: {describe_scores(self.training)}",
            f"Size: {describe_size(self.to_dict())}",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(lines + [f"Wrote {self.path}"] * (self.path is not None))

    def to_dict(self) -> dict[str, Any]:
        from treepolicy.rollouts.statistics import size_of

        return {
            "held_out": self.held_out,
            "training": self.training,
            **size_of(self.policy),
            "notes": list(self.notes),
            "path": self.path and str(self.path),
        }


class FitRequest(EnvironmentOptions):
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

    data: Annotated[
        "PathLike | pd.DataFrame",
        Flag("a CSV, Parquet, .xlsx or .npz file, or a Minari dataset", "DATA", positional=True),
    ]
    target: Annotated[Columns, _table("the decision; one for each actuator", required=True)]
    policy: Annotated[str, _learning("em, tnt or dtsemnet")] = "em"
    out: Annotated[PathLike | None, Flag("the .json to write")] = None
    _: KW_ONLY
    depth: Annotated[int | None, _learning("size of the tree", "D", minimum=0)] = None
    max_splits: Annotated[int | None, _learning("or by its splits", "K", minimum=0)] = None
    hyperparams: Annotated[Mapping[str, Any] | None, _learning("the learner's settings")] = None
    features: Annotated[Columns, _table("what rules may read (default: all the others)")] = ()
    ignore: Annotated[Columns, _table("columns to leave out")] = ()
    group: Annotated[str | None, _table("the episode (default: found by its name)")] = None
    target_kind: Annotated[
        Literal["classes", "numbers"] | None, Flag("(default: by its cells)", heading="table")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Flag(". or , (default: by the numbers)", "MARK", "table")
    ] = None
    categorical: Annotated[Columns, _table("read these as categories, like those of text")] = ()
    encoding: Annotated[str | None, Flag("of a CSV file, such as cp1251", "NAME", "table")] = None
    holdout: Annotated[float, _learning("kept for scoring", "SHARE", minimum=0)] = 0.25
    seed: Seed = 0
    env: Env = None

    def run(self) -> Fitted:
        from treepolicy.commands.load import policy_path
        from treepolicy.datasets.scores import hold_out, score
        from treepolicy.datasets.sources import load_table
        from treepolicy.environments.loading import load_task
        from treepolicy.learners.policies import fit_policy
        from treepolicy.policy.printing.precision import narrow_ranges
        from treepolicy.resources import versions

        self._check()
        learner, path = self._learner(), policy_path(self.out, "fit")
        with reserving(self.out):
            table = load_table(self.data, holding=_names(self.target))
            with utf8_only():
                task = None if self.env is None else load_task(self.env, **self.env_options)
                schema, samples, groups = self._decisions(table, task)
            learned, held = hold_out(samples, groups, self.holdout, self.seed)
            result = fit_policy(self.policy, learned, schema, **learner)
            held_out = score(result, held, learned) if len(held.x) else None
            training = score(result, learned, learned)
            line = self.command_line(**environment_flags(task.environment) if task else {})
            result = result.with_provenance(
                method=self.policy,
                seed=self.seed,
                versions=versions(),
                commands=(line,),
                narrow_ranges=narrow_ranges(schema, learned.x),
                **task.environment.provenance() if task else {},
            ).played
            if path is not None:
                result.save(path)
        return Fitted(result, held_out, training, tuple(table.notes), path)

    def _check(self) -> None:
        from treepolicy.environments.seeds import check_seed

        check_seed(self.seed)
        if not _names(self.target) or self.holdout >= 1:
            raise InputError("fit needs a --target column, and a --holdout below 1.")
        for key, value in self.env_options.items():
            if value and self.env is None and key not in ("describe", "action_mask"):
                raise InputError(f"--{key.replace('_', '-')} needs --env.")
        if self.env is not None and (self.target_kind or _names(self.categorical)):
            flag = "--target-kind" if self.target_kind else "--categorical"
            raise InputError(f"The environment decides which columns are categories. Drop {flag}.")

    def _learner(self) -> dict[str, Any]:
        """Its arguments, checked before a long read."""
        from treepolicy.documents import validate
        from treepolicy.learners.registry import LEARNERS

        models = {name: learner.settings for name, learner in LEARNERS.items() if learner.settings}
        if self.policy not in models:
            *others, last = map(repr, models)
            raise InputError(
                f"fit: policy must be {', '.join(others)} or {last}, not '{self.policy}'."
            )
        settings = validate(models[self.policy], self.hyperparams, source="--hyperparams")
        is_unlimited = {self.max_splits, self.depth, getattr(settings, "split_cost", 0)} == {None}
        splits = TNT_SPLITS if is_unlimited else self.max_splits
        return {"settings": settings, "max_splits": splits, "depth": self.depth, "seed": self.seed}

    def _decisions(self, table: "Table", task: "Task | None") -> "Decisions":
        from treepolicy.datasets.decisions import DecisionReader

        table.categorical += table.all_named(_names(self.categorical))
        is_masked = self.action_mask if task and task.schema.masked else bool(self.action_mask)
        targets, features, ignored = map(_names, (self.target, self.features, self.ignore))
        reader = DecisionReader(
            table, targets, features, ignored, self.group, is_masked, self.decimal
        )
        if task is None:
            return reader.read(self.target_kind, self.describe)
        return reader.read_for(task.schema, task.environment.name)


def _names(columns: Any) -> list[str]:
    """A DataFrame's columns may be called 0, 1, 2."""
    return [str(name) for name in ([columns] if isinstance(columns, str | int) else columns)]


fit = command(FitRequest)
