"""`fit`: from logged decisions to a policy, scored on rows that it has not seen."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

import numpy as np
from pydantic import Field, NonNegativeInt

from treepolicy.api.fitted import Fitted
from treepolicy.datasets.decisions import DecisionReader, TargetKind
from treepolicy.datasets.reading import read_csv
from treepolicy.datasets.scores import hold_out, score
from treepolicy.datasets.table import DecimalMark, Table
from treepolicy.distillation.saturation import refit_leaves
from treepolicy.documents import Document, validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, load_task
from treepolicy.environments.seeds import check_seed
from treepolicy.errors import InputError
from treepolicy.files import PathLike, check_writable
from treepolicy.graph import ContinuousActions, Graph, Ints, Provenance, Schema, TreePolicy
from treepolicy.graph.editing import merge_duplicates, with_plain_flags
from treepolicy.learners.dtsemnet.settings import DTSemNetSettings
from treepolicy.learners.em.settings import EMSettings
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.resources import versions
from treepolicy.training.commands import command_line, env_flags

if TYPE_CHECKING:
    import pandas as pd

# Each function is imported when it is asked for, so that no learner waits for another's library.
LEARNERS: dict[str, tuple[type[Document], str]] = {
    "em": (EMSettings, "treepolicy.learners.em:fit_em"),
    "tnt": (TnTSettings, "treepolicy.learners.tnt:fit_tnt"),
    "dtsemnet": (DTSemNetSettings, "treepolicy.learners.dtsemnet.supervised:fit_dtsemnet"),
}
# As many as the other two learners have by default.
TNT_SPLITS = 15

Columns = str | Sequence[str]


class _Request(Document):
    target: Annotated[tuple[str, ...], Field(min_length=1)]
    policy: Literal["em", "tnt", "dtsemnet"]
    depth: NonNegativeInt | None
    max_splits: NonNegativeInt | None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    group: str | None = None
    target_kind: TargetKind | None = None
    decimal: DecimalMark | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    seed: int = 0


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
    holdout: float = 0.25,
    seed: int = 0,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Fitted:
    """Learn the `target` columns of a CSV file or a DataFrame with "em", "tnt" or "dtsemnet".

    The rules read `features`, or else every other column but those in `ignore`. The share
    `holdout` of the rows is kept for scoring; rows that agree in the column `group`, an episode's
    number for example, stay together. With `env` the policy gets its names, units and bounds.
    """
    columns = {"target": target, "features": features, "ignore": ignore}
    asked = {key: [names] if isinstance(names, str) else names for key, names in columns.items()}
    sizes = {"policy": policy, "depth": depth, "max_splits": max_splits}
    reading = {"group": group, "target_kind": target_kind, "decimal": decimal, "holdout": holdout}
    request = validate(_Request, asked | sizes | reading | {"seed": seed}, source="fit")
    settings = validate(LEARNERS[policy][0], hyperparams, source="--hyperparams")
    check_seed(request.seed)
    path = _checked_path(out)
    _check_env_arguments(env, options, target_kind)

    table = _load_table(data, request.target)
    reader = _reader(table, request)
    flags = request.model_dump(exclude_defaults=True) | {"hyperparams": hyperparams, "out": out}
    origin: dict[str, Any] = {"method": policy, "seed": request.seed, "versions": versions()}
    if env is None:
        decisions = reader.read(target_kind)
    else:
        task = load_task(env, **options)
        decisions = reader.read_for(task.schema, task.environment.name)
        flags |= env_flags(task.environment) | {"describe": options.get("describe")}
        origin |= task.environment.provenance()

    learned, held = hold_out(decisions.samples, _groups(table, group), holdout, request.seed)
    graph = _learn(learned, decisions.schema, request, settings)
    provenance = Provenance(commands=(command_line("fit", data, **flags),), **origin)
    result = TreePolicy(graph, decisions.schema, provenance)
    if path is not None:
        result.save(path)
    held_out = score(result, held, learned) if len(held.x) else None
    return Fitted(result, held_out, score(result, learned, learned), decisions.notes, path)


def _checked_path(out: PathLike | None) -> Path | None:
    if out is None:
        return None
    check_writable(out)
    if Path(out).suffix.lower() != ".json":
        raise InputError(
            f"fit writes a policy file, so name one that ends in .json, not {out}. "
            "`treepolicy export` turns it into other formats."
        )
    return Path(out)


def _check_env_arguments(env: EnvLike | None, options: EnvOptions, kind: str | None) -> None:
    for key, value in options.items():
        if key not in EnvOptions.__annotations__:
            raise TypeError(f"Unexpected keyword argument '{key}'.")
        if value and env is None:
            raise InputError(f"--{key.replace('_', '-')} needs --env.")
    if env is not None and kind is not None:
        raise InputError("The environment's actions decide the kind of target. Drop --target-kind.")


def _load_table(data: Any, targets: Sequence[str]) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_csv(data, holding=targets)
    if not hasattr(data, "notna") or not hasattr(data, "columns"):
        raise InputError(
            f"fit reads a CSV file or a pandas DataFrame, not a {type(data).__name__}. "
            "For arrays, use treepolicy.estimators."
        )
    return Table.of_frame(data)


def _reader(table: Table, request: _Request) -> DecisionReader:
    targets, features, ignored = (
        [table.named(name) for name in names]
        for names in (request.target, request.features, request.ignore)
    )
    roles = targets + features + ignored
    for column in roles:
        if roles.count(column) > 1:
            raise InputError(f"'{column}' is named twice among --target, --features and --ignore.")
    taken = roles + ([] if request.group is None else [table.named(request.group)])
    others = [column for column in table.columns if column not in taken]
    return DecisionReader(table, features or others, targets, bool(features), request.decimal)


def _groups(table: Table, column: str | None) -> Ints:
    """Without a column, each row is a group of its own."""
    if column is None:
        return np.arange(len(table.rows))
    cells = table.columns[table.named(column)]
    if "" in cells:
        raise table.empty_cell(table.named(column), cells.index(""))
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])


def _learn(samples: Samples, schema: Schema, request: _Request, settings: Document) -> Graph:
    max_splits = request.max_splits
    if isinstance(settings, TnTSettings) and {max_splits, request.depth, settings.split_cost} == {
        None
    }:
        max_splits = TNT_SPLITS
    learn = pkgutil.resolve_name(LEARNERS[request.policy][1])
    graph = learn(
        samples, max_splits=max_splits, depth=request.depth, seed=request.seed, settings=settings
    )
    if isinstance(schema.actions, ContinuousActions):
        graph = refit_leaves(graph, samples.x, samples.targets, schema.actions)
    return merge_duplicates(with_plain_flags(graph, schema))
