"""Names, units and bounds, and how an observation becomes the vector `x` that rules read.

An observation is first flattened to *inputs*, one number for each `Feature`. Each feature then
gives its *columns* of `x`: one, or one for each category, or none if it is excluded.
An *entry* is one number of the observation as the environment gives it. It is an input as it
stands, unless it is a numbered state whose digits are the inputs. Each signal adds one more column.
"""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.graph.arrays import Floats
from treepolicy.graph.features import Digit, Feature, whole_entry
from treepolicy.graph.heads import Actions, DiscreteActions
from treepolicy.graph.names import check_names
from treepolicy.graph.signals import Expression, Program, Signal
from treepolicy.graph.signals.bounds import signal_features
from treepolicy.graph.signals.expression import NAMED_OPS
from treepolicy.graph.signals.program import lower
from treepolicy.graph.signals.scope import Scope

MAX_COLUMNS = 100_000


_MAX_REMEMBERED = 300_000
_WHOLE_TYPES = (int, np.integer)


class Column(NamedTuple):
    """One entry of `x`: `Schema.sources[source]`, or 1 if that equals `equals` and else 0."""

    name: str
    feature: Feature
    source: int
    equals: int | None = None

    @property
    def is_binary(self) -> bool:
        return not self.feature.is_numeric


@dataclass(frozen=True)
class Part:
    """One array of the observation, flattened in row-major order. `key` is its key in a Dict."""

    shape: tuple[int, ...]
    key: str | int | None = None

    def default_names(self, stem: str) -> list[str]:
        """`stem` stands in for a key that is no text."""
        stem = self.key if isinstance(self.key, str) else stem
        names = ["_".join([stem, *map(str, index)]) for index in np.ndindex(self.shape)]
        return [stem] if len(names) == 1 else names


@dataclass(frozen=True)
class Schema:
    """`parts` lists the observation's arrays in feature order; with none it is one flat vector.

    `masked` says that each step also has a mask of the actions that are allowed.
    """

    features: tuple[Feature, ...]
    actions: Actions
    container: Literal["array", "tuple", "dict"] = "array"
    parts: tuple[Part, ...] = ()
    signals: tuple[Signal, ...] = ()
    masked: bool = False

    def __post_init__(self) -> None:
        if not self.parts:
            object.__setattr__(self, "parts", (Part((len(self.entries),)),))
        states = {group[0].digit_of: group for group in self.entries if group[0].digit_of}
        names = [group[0].digit_of for group in self.entries if group[0].digit_of is not None]
        check_names([*(feature.name for feature in self.features), *names], "feature")
        if self.signals:
            names += [feature.name for feature in self.features if not feature.excluded]
            check_names([*names, *(signal.name for signal in self.signals)], "feature or signal")
            object.__setattr__(
                self, "signals", self._written(self.expressions, self.features, self.actions)
            )
        if self.masked and not isinstance(self.actions, DiscreteActions):
            raise UnsupportedError(
                f"A mask chooses among the actions of one Discrete space, not among {self.actions}."
            )
        for name, group in states.items():
            if len(group) < 2 or math.prod(digit.n_values for digit in group) > MAX_COLUMNS:
                raise InputError(
                    f"The state '{name}' needs two digits or more, and has at most "
                    f"{MAX_COLUMNS:,} values."
                )
        check_names(self.column_names, "feature")
        if not 0 < len(self.columns) <= MAX_COLUMNS:
            raise InputError(
                f"A policy reads 1 to {MAX_COLUMNS:,} features, counting each category, "
                f"but this one would read {len(self.columns):,}."
            )
        sizes = [math.prod(max(length, 0) for length in part.shape) for part in self.parts]
        if sum(sizes) != len(self.entries) or (self.container == "array" and len(sizes) > 1):
            raise InputError(f"The observation's parts do not hold {len(self.entries)} features.")
        if any((part.key is None) == (self.container == "dict") for part in self.parts):
            raise InputError("The parts of a Dict observation need keys, and no others do.")

    @classmethod
    def of_numbers(cls, names: Iterable[str], actions: Actions) -> "Schema":
        """The schema of a plain table."""
        return cls(tuple(Feature(name) for name in names), actions)

    @cached_property
    def entries(self) -> tuple[tuple[Feature, ...], ...]:
        """For each entry of the observation its one feature, or its digits."""
        groups: list[list[Feature]] = []
        for feature in self.features:
            if (
                feature.digit_of is not None
                and groups
                and groups[-1][0].digit_of == feature.digit_of
            ):
                groups[-1].append(feature)
            else:
                groups.append([feature])
        return tuple(map(tuple, groups))

    @cached_property
    def entry_of(self) -> list[int]:
        """The entry that each input comes from."""
        return [entry for entry, group in enumerate(self.entries) for _ in group]

    @cached_property
    def digits(self) -> dict[int, Digit]:
        """The inputs that are digits, by their place."""
        digits, sources = {}, itertools.count()
        for entry, group in enumerate(self.entries):
            for index, (feature, source) in enumerate(zip(group, sources, strict=False)):
                if feature.digit_of is not None:
                    place = math.prod(later.n_values for later in group[index + 1 :])
                    digits[source] = Digit(entry, place, feature.n_values, int(feature.bounds[0]))
        return digits

    @cached_property
    def undecoded(self) -> "Schema":
        """The same observation with each state as one category, so that entries are inputs.

        It has no signals, since they may read the digits.
        """
        if not self.digits:
            return self
        features = tuple(map(whole_entry, self.entries))
        return dataclasses.replace(self, features=features, signals=())

    @cached_property
    def default_names(self) -> list[str]:
        """What each entry is called where nothing describes it."""
        if self.container == "array":
            is_state = self.parts[0].shape == () and bool(self.undecoded.features[0].categories)
            return self.parts[0].default_names("state" if is_state else "obs")
        return [
            name
            for index, part in enumerate(self.parts)
            for name in part.default_names(f"obs{index if part.key is None else part.key}")
        ]

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        """Each signal's tree."""
        if not self.signals:
            return ()
        from treepolicy.graph.signals.parsing import read_texts  # The rule syntax needs a schema.

        read_texts(self.signals, scope := Scope(self.features, self.actions))
        return tuple(scope.expressions)

    def _written(
        self, expressions: Iterable[Expression], features: Iterable[Feature], actions: Actions
    ) -> tuple[Signal, ...]:
        """The signals in their standard spelling, with the names of these features and actions."""
        from treepolicy.graph.signals.printing import format_expression

        scope, signals = Scope(tuple(features), actions), []
        for signal, tree in zip(self.signals, expressions, strict=True):
            signals.append(dataclasses.replace(signal, expression=format_expression(tree, scope)))
            scope.add_signal(signal.name, tree)
        return tuple(signals)

    def renamed(
        self, *, features: Iterable[Feature] | None = None, actions: Actions | None = None
    ) -> "Schema":
        """With other names for the same features or actions, in the signals too."""
        features, actions = tuple(features or self.features), actions or self.actions
        signals = self._written(self.expressions, features, actions) if self.signals else ()
        return dataclasses.replace(self, features=features, actions=actions, signals=signals)

    @cached_property
    def program(self) -> Program:
        return lower([signal.name for signal in self.signals], self.expressions, self.features)

    @cached_property
    def has_memory(self) -> bool:
        return self.program.n_state > 0

    @cached_property
    def signal_features(self) -> tuple[Feature, ...]:
        if not self.signals:
            return ()
        return signal_features(self.signals, self.expressions, self.features, self.actions)

    @cached_property
    def sources(self) -> tuple[Feature, ...]:
        """What columns come from: the features, and then the signals."""
        return self.features + self.signal_features

    @cached_property
    def signals_as_inputs(self) -> "Schema":
        """The same columns, from a flat observation that holds the inputs and then the signals."""
        if not self.signals:
            return self
        taken = {signal.name for signal in self.signals}
        features = (
            dataclasses.replace(f, name=f"observed {f.name}") if f.name in taken else f
            for f in self.features
        )
        return Schema((*features, *self.signal_features), self.actions, masked=self.masked)

    def with_signals(self, signals: Iterable[Signal]) -> "Schema":
        """With these in place of its own. If it would then have no column, its first one stays."""
        signals = tuple(signals) or self.signals[: self.n_feature_columns == 0]
        return self if signals is self.signals else dataclasses.replace(self, signals=signals)

    def signals_read(self, is_read: Sequence[bool] | NDArray[np.bool_]) -> list[int]:
        """The signals that these columns need, directly or through other signals."""
        needed = {k for k in range(len(self.signals)) if is_read[self.n_feature_columns + k]}
        for k, tree in reversed(list(enumerate(self.expressions))):
            if k in needed:
                needed.update(node.index for node in tree.walk() if node.op == "signal")
        return sorted(needed)

    def n_operands(self, is_read: Sequence[bool] | NDArray[np.bool_]) -> int:
        """How many times those signals name a feature, a signal or an action."""
        trees = (self.expressions[k] for k in self.signals_read(is_read))
        return sum(node.op in NAMED_OPS for tree in trees for node in tree.walk())

    @property
    def n_feature_columns(self) -> int:
        """The signals' columns come after these."""
        return len(self.columns) - len(self.signals)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        columns = []
        for source, feature in enumerate(self.sources):
            if feature.excluded:
                continue
            if feature.kind != "category":
                columns.append(Column(feature.name, feature, source))
            for value, label in enumerate(feature.categories, feature.start):
                columns.append(Column(f"{feature.name} is {label}", feature, source, value))
        return tuple(columns)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def is_plain(self) -> bool:
        """Whether `x` is simply the inputs."""
        return self._kept_inputs is None and self._has_only_numbers and not self.signals

    @cached_property
    def _has_only_numbers(self) -> bool:
        """Whether every feature that rules read is a column as it stands."""
        return not any((f.clamp or f.categories) and not f.excluded for f in self.features)

    @cached_property
    def _vector_shape(self) -> tuple[int, ...] | None:
        """The observation's shape, if it is a vector whose numbers need no change."""
        shape = self.parts[0].shape
        is_vector = self.container == "array" and len(shape) == 1 and not self.digits
        return shape if is_vector and self._has_only_numbers else None

    @cached_property
    def _kept_inputs(self) -> list[int] | None:
        """None if that is all of them."""
        kept = [source for source, feature in enumerate(self.features) if not feature.excluded]
        return kept if len(kept) < len(self.features) else None

    @cached_property
    def _states_read(self) -> dict[Any, tuple[list[float], list[float]]]:
        return {}

    def encode(self, observation: Any) -> list[float]:
        """`x` for one observation, if no signal has memory."""
        inputs, x = self.read(observation)
        if not self.signals:
            return x
        self._refuse_memory()
        return x + self.program.compute_signals(list(inputs))

    def read(self, observation: Any) -> tuple[list[float], list[float]]:
        """The inputs of one observation, and the features' columns."""
        if type(observation) is np.ndarray and observation.shape == self._vector_shape:
            inputs: list[float] = observation.tolist()
            try:
                if math.isfinite(sum(inputs)) and (
                    not self.categories
                    or all(inputs[flag] in (0, 1) for flag, _ in self.categories)
                ):
                    if self.signals and observation.dtype.kind != "f":
                        inputs = list(map(float, inputs))  # Python's integers would not round.
                    kept = self._kept_inputs
                    return inputs, inputs if kept is None else [inputs[i] for i in kept]
            except TypeError:
                pass  # Not numbers: the general path below says so.
        # Encoding takes longer than a step of the small worlds whose states are whole numbers.
        values = observation if type(observation) is tuple else (observation,)
        is_state = all(isinstance(value, _WHOLE_TYPES) for value in values)
        if is_state and observation in self._states_read:
            inputs, x = self._states_read[observation]
        else:
            row = self.flatten(observation)
            inputs, x = row.tolist(), self.feature_columns(row[None])[0].tolist()
            if is_state and len(self._states_read) * len(x) < _MAX_REMEMBERED:
                self._states_read[observation] = inputs, x
        return list(inputs), list(x)

    def encode_batch(self, observations: Any) -> Floats:
        """`x` for each observation, as rows."""
        return self.encode_inputs(self.flatten_batch(observations))

    def flatten(self, observation: Any) -> Floats:
        """The inputs of one observation. A flat vector of the inputs is accepted as it is."""
        if self.digits:
            if _has_shape(observation, (len(self.features),)):
                return _numbers(observation)
            return self.decode(self.undecoded.flatten(observation)[None]).ravel()
        if self.container == "array" or isinstance(observation, np.ndarray | list):
            try:
                inputs = _numbers(observation)
                if self.container == "array" or inputs.ndim == 1:
                    shapes = (self.parts[0].shape, (len(self.features),))
                    if inputs.shape in shapes or inputs.size == len(self.features) == 1:
                        return inputs.ravel()
                    raise self._wrong_shape(inputs.shape)
            except InputError:
                if self.container != "tuple":
                    raise
        return self._join([_numbers(value)[None] for value in self._values(observation)]).ravel()

    def flatten_batch(self, observations: Any) -> Floats:
        """The inputs of a sequence of observations, or of a Dict or Tuple of batched arrays."""
        if self.digits:
            if _has_shape(observations, (-1, len(self.features))):
                return _numbers(observations)
            return self.decode(self.undecoded.flatten_batch(observations))
        if self.container != "array" and not isinstance(observations, np.ndarray):
            if isinstance(observations, Mapping | tuple):
                return self._join([_numbers(value) for value in self._values(observations)])
            return np.array([self.flatten(one) for one in observations]).reshape(
                -1, len(self.features)
            )
        inputs = _numbers(observations)
        shapes = (self.parts[0].shape if self.container == "array" else None, (len(self.features),))
        if inputs.ndim == 0 or (inputs.shape[1:] not in shapes and len(inputs)):
            raise self._wrong_shape(inputs.shape[1:], "Each observation of a batch")
        return inputs.reshape(len(inputs), len(self.features))

    def unflatten(self, inputs: Floats) -> Any:
        """The observation that has these inputs."""
        if self.digits:
            return self.undecoded.unflatten(self.to_entries(np.asarray(inputs)[None])[0])
        ends = np.cumsum([math.prod(part.shape) for part in self.parts])
        pieces = zip(np.split(np.asarray(inputs), ends[:-1]), self.parts, strict=True)
        values = [piece.reshape(part.shape) for piece, part in pieces]
        if self.container == "dict":
            return {part.key: value for part, value in zip(self.parts, values, strict=True)}
        return tuple(values) if self.container == "tuple" else values[0]

    def decode(self, entries: Floats) -> Floats:
        """The inputs for rows of entries."""
        self.undecoded.check(entries)
        inputs = entries[:, self.entry_of]
        for source, (_, place, size, low) in self.digits.items():
            inputs[:, source] = low + inputs[:, source] // place % size
        return inputs

    def to_entries(self, inputs: Floats) -> Floats:
        """The entries for rows of inputs."""
        values = np.array(inputs, dtype=np.float64)
        for source, (_, place, size, low) in self.digits.items():
            if (wrong := values[~np.isin(values[:, source], low + np.arange(size)), source]).size:
                raise _not_one_of(self.features[source], wrong[0])
            values[:, source] = (values[:, source] - low) * place
        firsts = np.searchsorted(self.entry_of, np.arange(len(self.entries)))
        return np.add.reduceat(values, firsts, axis=1)

    def check(self, inputs: Floats) -> None:
        """Refuse rows of inputs that no rule can read."""
        if not np.isfinite(inputs).all():
            row, source = np.argwhere(~np.isfinite(inputs))[0]
            name = self.features[source].name
            raise InputError(
                f"The observation's '{name}' is {inputs[row, source]}; it must be finite."
            )
        if not self.categories:
            return
        sources, low, high = self._category_arrays
        values = inputs[:, sources]
        is_wrong = values != np.minimum(np.maximum(np.floor(values), low), high)
        for index in is_wrong.any(axis=0).nonzero()[0]:
            feature = self.categories[index][1]
            first, last = map(int, feature.bounds)
            if not feature.inferred:
                raise _not_one_of(feature, values[is_wrong[:, index], index][0])
            # Without the value, so that Python shows it once and not at every step.
            warnings.warn(
                f"'{feature.name}' was taken for a {feature.kind} from the states seen, but now "
                f"has a value other than the whole numbers from {first} to {last}. "
                "Proofs do not cover that, and exported programs refuse it. Give the feature "
                "`kind: number` in a description, and train again.",
                stacklevel=1,
            )

    def encode_inputs(self, inputs: Floats) -> Floats:
        """`x` for rows of inputs, if no signal has memory."""
        x = self.feature_columns(inputs)
        if not self.signals:
            return x
        self._refuse_memory()
        places = self.program.compute_rows(inputs, np.empty((len(inputs), 0)))
        return np.hstack([x, places[self.program.on_arrays.signal_places].T])

    def _refuse_memory(self) -> None:
        if self.has_memory:
            raise InputError(
                "This policy has signals with memory, so one observation does not decide its "
                "action. Use policy.controller(): call its reset() before each episode, and its "
                "act(observation) at each step."
            )

    def feature_columns(self, inputs: Floats) -> Floats:
        """The columns before the signals', for rows of inputs."""
        self.check(inputs)
        if self._kept_inputs is None and self._has_only_numbers:
            return inputs
        sources, low_clamp, high_clamp, equals = self.column_arrays
        x = np.minimum(np.maximum(inputs[:, sources], low_clamp), high_clamp)
        return np.where(np.isnan(equals), x, x == equals)

    @cached_property
    def categories(self) -> list[tuple[int, Feature]]:
        """The inputs that must be whole numbers, each with its place."""
        return [
            (source, feature)
            for source, feature in enumerate(self.features)
            if (feature.categories or feature.inferred) and not feature.excluded
        ]

    @cached_property
    def _category_arrays(self) -> tuple[Any, Floats, Floats]:
        low, high = np.array([feature.bounds for _, feature in self.categories], np.float64).T
        return np.array([source for source, _ in self.categories]), low, high

    @cached_property
    def column_arrays(self) -> tuple[Any, Floats, Floats, Floats]:
        """For the features' columns: the source, the ends of the clamp, the category or NaN."""
        columns = self.columns[: self.n_feature_columns]
        clamps = [column.feature.clamp or (-np.inf, np.inf) for column in columns]
        low, high = np.reshape(clamps, (-1, 2)).T
        equals = np.array([column.equals for column in columns], dtype=np.float64)
        return np.array([column.source for column in columns], dtype=np.int64), low, high, equals

    def _values(self, observation: Any) -> list[Any]:
        if self.container == "dict":
            keys = [part.key for part in self.parts]
            if not isinstance(observation, Mapping) or any(key not in observation for key in keys):
                raise InputError(f"The observation must be a dict with the keys {keys}.")
            return [observation[key] for key in keys]
        if not hasattr(observation, "__len__") or len(observation) != len(self.parts):
            raise InputError(f"The observation must be a tuple of {len(self.parts)} parts.")
        return list(observation)

    def _join(self, batches: list[Floats]) -> Floats:
        rows = batches[0].shape[0] if batches[0].ndim else 1
        for index, (batch, part) in enumerate(zip(batches, self.parts, strict=True)):
            if batch.size != rows * math.prod(part.shape):
                key = index if part.key is None else part.key
                raise InputError(
                    f"Part '{key}' of the observation has shape {batch.shape[1:]}, "
                    f"but the policy takes {part.shape}."
                )
        sizes = [math.prod(part.shape) for part in self.parts]
        return np.hstack([b.reshape(rows, size) for b, size in zip(batches, sizes, strict=True)])

    def _wrong_shape(self, shape: tuple[int, ...], what: str = "The observation") -> InputError:
        names = ", ".join(feature.name for feature in self.features[:12])
        more = ", ..." if len(self.features) > 12 else ""
        found = f"{shape[0]} values" if len(shape) == 1 else f"shape {shape}"
        return InputError(
            f"{what} has {found}, but the policy takes {len(self.features)}: {names}{more}."
        )


def _not_one_of(feature: Feature, value: float) -> InputError:
    low, high = map(int, feature.bounds)
    return InputError(
        f"The observation's '{feature.name}' is {value:g}; "
        f"it must be a whole number from {low} to {high}."
    )


def _has_shape(values: Any, shape: tuple[int, ...]) -> bool:
    """Whether it is an array or a list of numbers of this shape, in which -1 is any length."""
    try:
        found = _numbers(values).shape if isinstance(values, np.ndarray | list) else ()
    except InputError:
        return False
    return len(found) == len(shape) and all(b in (a, -1) for a, b in zip(found, shape, strict=True))


def _numbers(values: Any) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"An observation must be an array of numbers: {error}.") from error
