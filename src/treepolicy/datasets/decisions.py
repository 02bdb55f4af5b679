"""Which columns are the observation and which the decision, and what their cells mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.features import read_features
from treepolicy.datasets.groups import episodes_of
from treepolicy.datasets.masks import masked_actions, read_masks
from treepolicy.datasets.numbers import BOOLEAN_WORDS, decimal_mark, numbers_or_nan, read_numbers
from treepolicy.datasets.table import DecimalMark, Table, listed
from treepolicy.datasets.targets import TargetKind, actions_of, read_targets
from treepolicy.environments.descriptions import DescriptionLike, named_schema
from treepolicy.errors import InputError
from treepolicy.learners.samples import Samples
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import (
    DiscreteActions,
    Feature,
    Floats,
    Schema,
    encode_episode,
)


@dataclass(frozen=True)
class Decisions:
    schema: Schema
    samples: Samples
    notes: tuple[str, ...]


@dataclass
class DecisionReader:
    """`features` are the columns that may be read. `in_order` says that the user ordered them.

    `masks` are the columns that say which actions were allowed, if the policy is to take a mask.
    """

    table: Table
    features: list[str]
    targets: list[str]
    masks: list[str]
    in_order: bool = False
    mark: DecimalMark | None = None
    _notes: list[str] = field(default_factory=list)

    def read(self, kind: TargetKind | None, describe: DescriptionLike | None = None) -> Decisions:
        """With the table's own names, and the signals of the description."""
        if not self.features:
            raise InputError(f"{self.table.source} has no column left to learn from.")
        mark = self.mark or decimal_mark(self.table, self.features + self.targets)
        inputs: dict[Feature, Floats] = {}
        for column in self.features:
            inputs |= read_features(self.table, column, mark, self._notes)
        actions = actions_of(self.table, self.targets, kind, mark, self._notes)
        if self.masks and isinstance(actions, DiscreteActions):
            actions = masked_actions(actions, self.masks)
        schema = Schema(tuple(inputs), actions, masked=bool(self.masks))
        if describe is not None:
            schema = _described(schema, describe)
        return self._decisions(schema, list(inputs.values()), mark)

    def read_for(self, schema: Schema, env: str) -> Decisions:
        """With the names and bounds of an environment."""
        has_digits = all(self.table.find(f.name) for f in _needed(schema) if f.digit_of)
        if not has_digits and not schema.signals:  # A signal may read the digits.
            schema = schema.undecoded
        actions, names, wanted = schema.actions, schema.actions.output_names, schema.actions.size
        if len(self.targets) != wanted:
            raise InputError(
                f"{env} needs {wanted} --target column{'s' * (wanted > 1)}, for "
                f"{listed(actions.names)}, but {len(self.targets)} given."
            )
        if {self.table.find(name) for name in names} == set(self.targets):
            self.targets = [self.table.named(name) for name in names]
        columns = self._columns_of(schema, env)
        mark = self.mark or decimal_mark(self.table, [*columns.values(), *self.targets])
        inputs = [
            self._inputs(columns[f.name], f, mark)
            if f.name in columns
            else np.zeros(len(self.table.rows))
            for f in schema.features
        ]
        return self._decisions(schema, inputs, mark)

    def _columns_of(self, schema: Schema, env: str) -> dict[str, str]:
        """Each feature's column: by name, or by place where no name speaks against that."""
        needed = [feature.name for feature in _needed(schema)]
        by_name = {name: c for name in needed if (c := self.table.find(name)) in self.features}
        if len(by_name) == len(needed):
            if unused := [column for column in self.features if column not in by_name.values()]:
                self._notes.append(f"Left out what the policy does not observe: {listed(unused)}.")
            return {name: str(column) for name, column in by_name.items()}
        for names in (needed, [feature.name for feature in schema.features]):
            by_place = dict(zip(names, self.features, strict=False))
            agrees = self.in_order or by_name.items() <= by_place.items()
            if len(names) == len(self.features) and agrees:
                pairs = ", ".join(f"'{by_place[name]}' as {name}" for name in needed[:12])
                self._notes.append(f"Matched the columns by their order: {pairs}.")
                return {name: by_place[name] for name in needed}
        missing = next(name for name in needed if name not in by_name)
        raise InputError(
            f"{self.table.source} has no column for the feature '{missing}' of {env}."
            f"{did_you_mean(missing, self.features)} Name the columns {listed(needed)}, or give "
            f"{len(needed)} columns in that order with --features."
        )

    def _inputs(self, column: str, feature: Feature, mark: DecimalMark) -> Floats:
        remedy = "Correct it, or leave the column out with --ignore."
        refuse_arrays(self.table, column)
        if feature.is_numeric:
            return read_numbers(self.table, column, mark, BOOLEAN_WORDS, remedy)
        labels = enumerate(feature.categories, feature.start)
        words = BOOLEAN_WORDS | {label.casefold(): value for value, label in labels}
        values, (low, high) = numbers_or_nan(self.table, column, mark, words), feature.bounds
        for place in np.flatnonzero(~np.isin(values, np.arange(low, high + 1)))[:1]:
            problem = f"is no value of {feature.name}, a whole number from {low:g} to {high:g}."
            raise self.table.bad_cell(column, place, problem)
        return values

    def _decisions(self, schema: Schema, inputs: Sequence[Floats], mark: DecimalMark) -> Decisions:
        actions = schema.actions
        targets = read_targets(self.table, self.targets, actions, mark, self._notes)
        x = self._encoded(schema, np.column_stack(inputs), targets, mark)
        samples = Samples(x, np.hstack(targets), np.ones(len(x)), actions.is_regression)
        if self.masks and isinstance(actions, DiscreteActions):
            masks = read_masks(self.table, self.masks, actions, mark)
            for place in np.flatnonzero(~masks[samples.targets > 0])[:1].tolist():
                problem = "is not allowed by the mask in its row, which is the one before the step."
                raise self.table.bad_cell(self.targets[0], place, problem)
            samples = replace(samples, masks=masks)
        return Decisions(schema, samples, (*self.table.notes, *self._notes))

    def _encoded(
        self, schema: Schema, inputs: Floats, targets: list[Floats], mark: DecimalMark
    ) -> Floats:
        """Signals remember the rows before, and the actions that the log took there."""
        if not schema.has_memory:
            return np.ascontiguousarray(schema.encode_inputs(inputs))
        heads = zip(schema.actions.heads, targets, strict=True)
        taken = np.column_stack([head.as_rows(head.greedy(own)) for head, own in heads])
        x = np.empty((len(inputs), len(schema.columns)))
        for rows in episodes_of(self.table, mark):
            x[rows] = encode_episode(schema, inputs[rows], taken[rows])
        return x


def _needed(schema: Schema) -> list[Feature]:
    """A signal may read a feature that is excluded."""
    read = {one.index for tree in schema.expressions for one in tree.walk() if one.op == "input"}
    return [f for place, f in enumerate(schema.features) if not f.excluded or place in read]


def _described(schema: Schema, describe: DescriptionLike) -> Schema:
    """A description names things by their place, and a table's columns may be in any order."""
    described, _ = named_schema(schema, "", {}, describe)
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
