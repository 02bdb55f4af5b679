"""Which columns are the observation and which the decision, and what their cells mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from treepolicy.datasets.array_cells import refuse_arrays
from treepolicy.datasets.features import read_features, twins
from treepolicy.datasets.numbers import BOOLEAN_WORDS, decimal_mark, numbers_or_nan, read_numbers
from treepolicy.datasets.table import DecimalMark, Table, folded, listed
from treepolicy.errors import InputError
from treepolicy.graph import Actions, ContinuousActions, DiscreteActions, Feature, Floats, Schema
from treepolicy.learners.samples import Samples
from treepolicy.phrasing import did_you_mean

TargetKind = Literal["classes", "numbers"]

# A column of whole numbers with more values than this is taken for a quantity.
MAX_NUMBERED_CLASSES = 30
MAX_CLASSES = 1_000


@dataclass(frozen=True)
class Decisions:
    schema: Schema
    samples: Samples
    notes: tuple[str, ...]


@dataclass
class DecisionReader:
    """`features` are the columns that may be read. `in_order` says that the user ordered them."""

    table: Table
    features: list[str]
    targets: list[str]
    in_order: bool = False
    mark: DecimalMark | None = None
    _notes: list[str] = field(default_factory=list)

    def read(self, kind: TargetKind | None) -> Decisions:
        """With the table's own names."""
        if not self.features:
            raise InputError(f"{self.table.source} has no column left to learn from.")
        mark = self.mark or decimal_mark(self.table, self.features + self.targets)
        inputs: dict[Feature, Floats] = {}
        for column in self.features:
            inputs |= read_features(self.table, column, mark, self._notes)
        for column in self.targets:
            refuse_arrays(self.table, column)
        units = tuple(self.table.units.get(column, "") for column in self.targets)
        actions: Actions = ContinuousActions(
            tuple(self.targets), units=units if any(units) else None
        )
        if len(self.targets) == 1 and kind != "numbers":
            actions = self._classes(mark, is_certain=kind == "classes") or actions
        elif kind == "classes":
            raise InputError("Classes come from one column, so give one --target.")
        return self._decisions(Schema(tuple(inputs), actions), list(inputs.values()), mark)

    def read_for(self, schema: Schema, env: str) -> Decisions:
        """With the names and bounds of an environment."""
        if not all(
            self.table.find(f.name) for f in schema.features if f.digit_of and not f.excluded
        ):
            schema = schema.undecoded
        actions, wanted = schema.actions, schema.actions.size
        if len(self.targets) != wanted:
            raise InputError(
                f"{env} needs {wanted} --target column{'s' * (wanted > 1)}, for "
                f"{listed(actions.names)}, but {len(self.targets)} given."
            )
        if {self.table.find(name) for name in actions.names} == set(self.targets):
            self.targets = [self.table.named(name) for name in actions.names]
        columns = self._columns_of(schema, env)
        mark = self.mark or decimal_mark(self.table, [*columns.values(), *self.targets])
        inputs = [
            np.zeros(len(self.table.rows)) if f.excluded else self._inputs(columns[f.name], f, mark)
            for f in schema.features
        ]
        return self._decisions(schema, inputs, mark)

    def _columns_of(self, schema: Schema, env: str) -> dict[str, str]:
        """Each feature's column: by name, or by place where no name speaks against that."""
        needed = [feature.name for feature in schema.features if not feature.excluded]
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

    def _classes(self, mark: DecimalMark, *, is_certain: bool) -> DiscreteActions | None:
        """None if the target is a quantity."""
        (column,) = self.targets
        values = numbers_or_nan(self.table, column, mark, {})
        # One "n/a" among numbers is a mistake, and must not turn every number into a class.
        if not is_certain and np.isfinite(values).mean() >= 0.5:
            remedy = "Correct it, or if it is a label, add --target-kind classes."
            read_numbers(self.table, column, mark, {}, remedy)
        distinct = np.unique(values)
        if (np.abs(distinct) < 2**53).all() and not (distinct % 1).any():
            if not is_certain and len(distinct) > MAX_NUMBERED_CLASSES:
                return None
            whole = tuple(map(int, distinct))
            classes = DiscreteActions(tuple(map(str, whole)), whole)
        elif not is_certain and np.isfinite(distinct).all():
            return None
        else:
            classes = self._labels(column)
        if len(classes.names) > MAX_CLASSES:
            raise InputError(
                f"The column '{column}' holds {len(classes.names):,} different labels, more than "
                f"the limit of {MAX_CLASSES:,}. Check that it is the --target."
            )
        return classes

    def _labels(self, column: str) -> DiscreteActions:
        cells = self.table.columns[column]
        if "" in cells:
            raise self.table.empty_cell(column, cells.index(""))
        names = tuple(sorted(set(cells)))
        self._notes += [f"Kept the labels {listed(pair)} as two classes." for pair in twins(names)]
        return DiscreteActions.named(names)

    def _decisions(self, schema: Schema, inputs: Sequence[Floats], mark: DecimalMark) -> Decisions:
        x, actions = schema.encode_inputs(np.column_stack(inputs)), schema.actions
        if isinstance(actions, DiscreteActions):
            samples = Samples.of_labels(x, self._choices(actions, mark), len(actions.names))
        else:
            remedy = "Correct it or remove the row."
            values = np.column_stack(
                [read_numbers(self.table, column, mark, {}, remedy) for column in self.targets]
            )
            samples = Samples.of_values(x, actions.apply_rule(values))
            # Bounds are often float32, and a log has fewer digits.
            if beyond := int((~np.isclose(values, samples.targets)).any(axis=1).sum()):
                self._notes.append(f"Clipped the actions of {beyond:,} rows to their bounds.")
        return Decisions(schema, samples, (*self.table.notes, *self._notes))

    def _choices(self, actions: DiscreteActions, mark: DecimalMark) -> list[int]:
        """Each row's class, which its cell gives by name or by value."""
        (column,) = self.targets
        cells = self.table.columns[column]
        classes: dict[object, int] = {folded(name): k for k, name in enumerate(actions.names)}
        classes |= {name: k for k, name in enumerate(actions.names)}
        classes |= {value: k for k, value in enumerate(actions.values)}
        values = numbers_or_nan(self.table, column, mark, BOOLEAN_WORDS).tolist()
        choices = []
        for place, (cell, value) in enumerate(zip(cells, values, strict=True)):
            key = cell if cell in classes else value if value in classes else folded(cell)
            if key not in classes:
                known = listed(map("{1} = {0}".format, actions.names, actions.values))
                raise self.table.bad_cell(column, place, f"is none of the actions {known}.")
            choices.append(classes[key])
        return choices
