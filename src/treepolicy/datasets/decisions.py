"""Which columns are the observation and which the decision, and the samples that they make."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.datasets.columns import (
    TargetKind,
    actions_in,
    mask_columns,
    masked_actions,
    read_actions,
    read_feature,
    read_features,
    read_masks,
)
from treepolicy.datasets.episodes import episode_column, number_episodes, rows_of_episodes
from treepolicy.datasets.numbers import decimal_mark
from treepolicy.datasets.table import DecimalMark, Table, column_names, listed
from treepolicy.environments.descriptions import DescriptionLike, named_schema
from treepolicy.errors import InputError
from treepolicy.learners.samples import Samples
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Actions, Feature, Floats, Ints, Schema, encode_episode


class Decisions(NamedTuple):
    """`groups` numbers the rows that are held out together."""

    schema: Schema
    samples: Samples
    groups: Ints


class DecisionReader:
    """Its lists name columns or arrays as the user did. `is_masked` is None to use any mask."""

    def __init__(
        self,
        table: Table,
        targets: Sequence[str],
        features: Sequence[str] = (),
        ignored: Sequence[str] = (),
        group: str | None = None,
        is_masked: bool | None = False,
        mark: DecimalMark | None = None,
    ) -> None:
        self.table, self.mark = table, mark
        self.targets, self.features = table.all_named(targets), table.all_named(features)
        self._is_grouped, self._is_ordered = bool(group), bool(features)
        # The keys of a recorded Dict have no order that the user chose.
        self._is_recorded_dict = bool(table.actions) and len(targets) < len(self.targets)
        roles = [*self.targets, *self.features, *table.all_named(ignored)]
        if twice := [column for column in roles if roles.count(column) > 1]:
            raise InputError(
                f"'{twice[0]}' is named twice among --target, --features and --ignore."
            )
        self._masks = [] if is_masked is False else mask_columns(table, required=bool(is_masked))
        self.group = table.all_named([group])[0] if group else episode_column(table, self.targets)
        if self.features:
            return
        taken = (*roles, *self._masks, *table.of_index, self.group)
        others = [column for column in table.columns if column not in taken]
        self.features = [c for c in others if c in table.observed] if table.observed else others
        if rest := [column for column in others if column not in self.features]:
            table.note(f"Left out what is not the observation: {listed(rest)}. See --features.")

    def read(self, kind: TargetKind | None, describe: DescriptionLike | None = None) -> Decisions:
        """With the table's own names, and the signals of the description."""
        table = self.table
        if not self.features:
            raise InputError(f"{table.source} has no column left to learn from.")
        table.mark = self.mark or decimal_mark(table, [*self.features, *self.targets])
        inputs: dict[Feature, Floats] = {}
        for column in self.features:
            inputs |= read_features(table, column)
        if table.actions and kind is None and (keyed := self._targets_by_key(table.actions)):
            actions, self.targets = table.actions, keyed
        else:
            actions = actions_in(table, self.targets, kind)
        if self._masks and actions.can_be_masked:
            actions = masked_actions(actions, self._masks)
        schema = Schema(tuple(inputs), actions, masked=bool(self._masks))
        if describe is not None:
            schema = _described(schema, describe)
        return self._decisions(schema, list(inputs.values()))

    def read_for(self, schema: Schema, env: str) -> Decisions:
        """With the names and bounds of an environment."""
        table, actions = self.table, schema.actions
        if self.group and self.group in (table.find(feature.name) for feature in schema.features):
            self.features = [*self.features, *{self.group} - set(self.features)]
        has_digits = all(table.find(f.name) for f in _needed(schema) if f.digit_of)
        if not has_digits and not schema.signals:  # A signal may read the digits.
            schema = schema.undecoded
        self.targets, columns = self._targets_of(actions, env), self._columns_of(schema, env)
        table.mark = self.mark or decimal_mark(table, [*columns.values(), *self.targets])
        inputs = [
            read_feature(table, columns[f.name], f)
            if f.name in columns
            else np.full(len(table.rows), float(f.start))
            for f in schema.features
        ]
        return self._decisions(replace(schema, masked=bool(self._masks)), inputs)

    def _targets_of(self, actions: Actions, env: str) -> list[str]:
        """Each actuator's column: by name, by its key in a Dict, or else in the order given."""
        if len(self.targets) != actions.size:
            raise InputError(
                f"{env} needs {actions.size} --target column{'s' * (actions.size > 1)}, for "
                f"{listed(actions.output_names)}, but {len(self.targets)} given."
            )
        by_name = [self.table.find(name) or "" for name in actions.output_names]
        if set(by_name) == set(self.targets):
            return by_name
        if by_key := self._targets_by_key(actions):
            return by_key
        is_moved = any(
            c in self.targets and c != at for c, at in zip(by_name, self.targets, strict=True)
        )
        if is_moved or self._is_recorded_dict:
            raise InputError(
                f"{env} has the actions {listed(actions.output_names)}, which are not those of "
                f"{self.table.source}. List the --target columns in that order."
            )
        return list(self.targets)

    def _targets_by_key(self, actions: Actions) -> list[str]:
        sizes = iter(head.size for head in actions.heads)
        keys = [(part.key, sum(next(sizes) for _ in range(part.n_heads))) for part in actions.parts]
        found = _by_key(self.table, keys, self.targets, ("", "action_", "action."))
        return found if len(found) == len(self.targets) else []

    def _columns_of(self, schema: Schema, env: str) -> dict[str, str]:
        """Each feature's column: by name, by key, or by place where no name speaks against that."""
        table, needed = self.table, [feature.name for feature in _needed(schema)]
        everything = [feature.name for feature in schema.features]
        by_name = {name: str(c) for name in needed if (c := table.find(name)) in self.features}
        keys = [(part.key, math.prod(part.shape)) for part in schema.parts]
        keyed = _by_key(table, keys, self.features, ("", "obs_", "observation_", "obs."))
        if len(by_name) < len(needed) and len(keyed) == len(everything):
            by_name = {name: c for name, c in zip(everything, keyed, strict=True) if name in needed}
        if len(by_name) == len(needed):
            if unused := [column for column in self.features if column not in by_name.values()]:
                table.note(f"Left out what the policy does not observe: {listed(unused)}.")
            return by_name
        for names in (needed, everything):
            by_place = dict(zip(names, self.features, strict=False))
            agrees = self._is_ordered or by_name.items() <= by_place.items()
            if len(names) == len(self.features) and agrees:
                pairs = ", ".join(f"'{by_place[name]}' as {name}" for name in needed[:12])
                table.note(f"Matched the columns by their order: {pairs}.")
                return {name: by_place[name] for name in needed}
        missing = next(name for name in needed if name not in by_name)
        raise InputError(
            f"{table.source} has no column for the feature '{missing}' of {env}."
            f"{did_you_mean(missing, self.features)} Name the columns {listed(needed)}, or give "
            f"{len(needed)} columns in that order with --features."
        )

    def _decisions(self, schema: Schema, columns: Sequence[Floats]) -> Decisions:
        table, actions, inputs = self.table, schema.actions, np.column_stack(columns)
        taken = read_actions(table, self.targets, actions)
        episodes = number_episodes(table, self.group)
        if schema.has_memory:  # Signals remember the rows before, and the actions logged there.
            x = np.empty((len(inputs), len(schema.columns)))
            for rows in rows_of_episodes(table, episodes):
                x[rows] = encode_episode(schema, inputs[rows], taken[rows])
        else:
            x = np.ascontiguousarray(schema.encode_inputs(inputs))
        heads = zip(actions.heads, actions.slices, strict=True)
        targets = np.hstack([head.encode(taken[:, at]) for head, at in heads])
        masks = read_masks(table, self._masks, actions) if self._masks else None
        if masks is not None:
            problem = "is not allowed by the mask in its row, which is the one before the step."
            table.refuse_first(self.targets[0], ~masks[targets > 0], problem)
        if episodes is None or not (episodes.any() or self._is_grouped):
            episodes = np.arange(len(x))
        elif self.group and not self._is_grouped:
            table.note(f"Told the episodes apart by '{self.group}'. To choose, give --group.")
        samples = Samples(x, targets, np.ones(len(x)), actions.is_regression, masks)
        return Decisions(schema, samples, episodes)


def _by_key(
    table: Table, keys: Iterable[tuple[Any, int]], among: Sequence[str], prefixes: Sequence[str]
) -> list[str]:
    """The columns of a Dict's members, each of which has this key and size; or none."""
    columns: list[str] = []
    for key, size in keys:
        options = (
            [table.find(name) or "" for name in column_names(f"{prefix}{key}", size)]
            for prefix in prefixes
        )
        found = next((one for one in options if set(one) <= set(among)), None)
        if key is None or not found:
            return []
        columns += found
    return columns


def _needed(schema: Schema) -> list[Feature]:
    """A signal may read a feature that is excluded."""
    read = {one.index for tree in schema.expressions for one in tree.walk() if one.op == "input"}
    return [f for place, f in enumerate(schema.features) if not f.excluded or place in read]


def _described(schema: Schema, describe: DescriptionLike) -> Schema:
    """A description names things by their place, and a table's columns may be in any order."""
    described = named_schema(schema, "", {}, describe)
    names, new_names = (
        ([(f.name, f.categories) for f in one.features], [head.names for head in one.actions.heads])
        for one in (schema, described)
    )
    if names != new_names:
        raise InputError(
            "The description gives the features or the actions other names than the table does. "
            "Give --env too, or keep only its `signals` and `exclude`."
        )
    return described
