"""`fit`: from logged decisions to a policy, scored on rows that it has not seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import numpy as np
from pydantic import Field, NonNegativeInt

from treepolicy.commands.load import policy_path
from treepolicy.commands.show import describe_size, show_rules
from treepolicy.datasets.decisions import DecisionReader
from treepolicy.datasets.groups import number_groups
from treepolicy.datasets.masks import mask_columns
from treepolicy.datasets.scores import Scores, describe_scores, hold_out, score
from treepolicy.datasets.sources import load_table
from treepolicy.datasets.table import DecimalMark, Table, listed
from treepolicy.datasets.targets import TargetKind
from treepolicy.documents import Document, validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, load_task
from treepolicy.environments.seeds import check_seed
from treepolicy.errors import InputError
from treepolicy.files import PathLike, reserving
from treepolicy.language.precision import narrow_ranges
from treepolicy.learners.policies import fit_policy
from treepolicy.learners.registry import LEARNERS
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.policy import Ints, Schema, TreePolicy
from treepolicy.resources import versions
from treepolicy.rollouts.summaries import size_of
from treepolicy.training.commands import command_line, env_flags

if TYPE_CHECKING:
    import pandas as pd

# As many as the other two learners have by default.
TNT_SPLITS = 15

Columns = str | Sequence[str]


class _Request(Document):
    target: Annotated[tuple[str, ...], Field(min_length=1)]
    policy: str
    depth: NonNegativeInt | None
    max_splits: NonNegativeInt | None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    encoding: str | None = None
    group: str | None = None
    target_kind: TargetKind | None = None
    decimal: DecimalMark | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    seed: int = 0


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
        kind = {"discrete": "classes", "continuous": "numbers", "multi": "heads"}[actions.kind]
        lines = [
            show_rules(self.policy),
            f"Target: the {kind} {listed(actions.names)}",
            f"Held out: {describe_scores(self.held_out) if self.held_out else 'no rows'}",
            f"Training: {describe_scores(self.training)}",
            f"Size: {describe_size(size_of(self.policy))}",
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


def fit(
    data: PathLike | pd.DataFrame,
    target: Columns,
    policy: str = "em",
    out: PathLike | None = None,
    *,
    depth: int | None = None,
    max_splits: int | None = None,
    hyperparams: Mapping[str, Any] | None = None,
    features: Columns = (),
    ignore: Columns = (),
    group: str | None = None,
    target_kind: TargetKind | None = None,
    decimal: DecimalMark | None = None,
    categorical: Columns = (),
    encoding: str | None = None,
    holdout: float = 0.25,
    seed: int = 0,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Fitted:
    """Learn the `target` columns of a table with "em", "tnt" or "dtsemnet".

    `data` is a CSV, Parquet, .xlsx or .npz file, a DataFrame, or a Minari dataset or its id. Text
    and the columns in `categorical` are read as categories. `encoding` is that of a CSV file.

    The rules read `features`, or else every other column but those in `ignore`. The share
    `holdout` of the rows is kept for scoring; rows that agree in the column `group`, an episode's
    number for example, stay together. With `env` the policy gets its names, units and bounds.

    The signals of `describe` are computed within each `group`, in the order of the rows. With
    `action_mask`, the table also says which actions were allowed.
    """
    columns = {"target": target, "features": features, "ignore": ignore, "categorical": categorical}
    asked: dict[str, Any] = {key: _as_names(names) for key, names in columns.items()}
    sizes = {"policy": policy, "depth": depth, "max_splits": max_splits}
    reading = {"group": group, "target_kind": target_kind, "decimal": decimal, "holdout": holdout}
    request = validate(
        _Request, asked | sizes | reading | {"seed": seed, "encoding": encoding}, source="fit"
    )
    learners = {name: learner.settings for name, learner in LEARNERS.items() if learner.settings}
    if policy not in learners:
        *others, last = map(repr, learners)
        raise InputError(f"fit: policy must be {', '.join(others)} or {last}, not '{policy}'.")
    settings = validate(learners[policy], hyperparams, source="--hyperparams")
    check_seed(request.seed)
    path = policy_path(out, "fit")
    _check_env_arguments(env, options, target_kind)
    is_masked, describe = bool(options.get("action_mask")), options.get("describe")
    with reserving(out):
        table = load_table(data, holding=request.target, encoding=encoding)
        task = None if env is None else load_task(env, **options)
        reader = _reader(table, request, has_env=task is not None, is_masked=is_masked)
        if task is None:
            decisions = reader.read(target_kind, describe)
        else:
            decisions = reader.read_for(task.schema, task.environment.name)
    flags = request.model_dump(exclude_defaults=True) | {"hyperparams": hyperparams, "out": out}
    flags |= {"action_mask": is_masked, "describe": describe}
    origin: dict[str, Any] = {"method": policy, "seed": request.seed, "versions": versions()}
    if task is not None:
        flags |= env_flags(task.environment)
        origin |= task.environment.provenance()

    groups = _groups(reader.table, is_named=group is not None)
    learned, held = hold_out(decisions.samples, groups, holdout, request.seed)
    result = _learn(learned, decisions.schema, request, settings)
    held_out = score(result, held, learned) if len(held.x) else None
    training = score(result, learned, learned)
    result = result.with_provenance(
        commands=(command_line("fit", data, **flags),),
        narrow_ranges=narrow_ranges(decisions.schema, learned.x),
        **origin,
    ).without_unread_signals()
    if path is not None:
        result.save(path)
    return Fitted(result, held_out, training, decisions.notes, path)


def _check_env_arguments(env: EnvLike | None, options: EnvOptions, kind: str | None) -> None:
    for key, value in options.items():
        if key not in EnvOptions.__annotations__:
            raise TypeError(f"Unexpected keyword argument '{key}'.")
        if value and env is None and key not in ("describe", "action_mask"):
            raise InputError(f"--{key.replace('_', '-')} needs --env.")
    if env is not None and kind is not None:
        raise InputError("The environment's actions decide the kind of target. Drop --target-kind.")


def _as_names(names: Any) -> Any:
    """A DataFrame's columns may be called 0, 1, 2."""
    if isinstance(names, str | int):
        return [str(names)]
    return (
        [str(n) if isinstance(n, int) else n for n in names]
        if isinstance(names, Sequence)
        else names
    )


def _reader(table: Table, request: _Request, *, has_env: bool, is_masked: bool) -> DecisionReader:
    if has_env and request.categorical:
        raise InputError(
            "The environment decides which features are categories. Drop --categorical."
        )
    targets, features, ignored, categorical = map(
        table.all_named, (request.target, request.features, request.ignore, request.categorical)
    )
    roles = targets + features + ignored
    for column in roles:
        if roles.count(column) > 1:
            raise InputError(f"'{column}' is named twice among --target, --features and --ignore.")
    masks = mask_columns(table) if is_masked else []
    group = table.group if request.group is None else table.named(request.group)
    taken = [*roles, *masks, group]
    others = [column for column in table.columns if column not in taken]
    notes = table.notes
    if table.observed and not features:
        if rest := [c for c in others if c not in (*table.observed, table.group)]:
            notes += (f"Left out what is not the observation: {listed(rest)}. See --features.",)
        others = [column for column in others if column in table.observed]
    table = dataclasses.replace(
        table, categorical=(*table.categorical, *categorical), notes=notes, group=group
    )
    return DecisionReader(
        table, features or others, targets, masks, bool(features), request.decimal
    )


def _groups(table: Table, *, is_named: bool) -> Ints:
    """Without a column or several known episodes, each row is a group of its own."""
    groups = None if table.group is None else number_groups(table, table.group)
    return (
        groups if groups is not None and (is_named or groups.any()) else np.arange(len(table.rows))
    )


def _learn(samples: Samples, schema: Schema, request: _Request, settings: Document) -> TreePolicy:
    max_splits = request.max_splits
    if isinstance(settings, TnTSettings) and {max_splits, request.depth, settings.split_cost} == {
        None
    }:
        max_splits = TNT_SPLITS
    return fit_policy(
        request.policy,
        samples,
        schema,
        settings,
        max_splits=max_splits,
        depth=request.depth,
        seed=request.seed,
    )
