"""Names, units and bounds, and how an observation becomes the vector `x` that rules read.

An observation is first flattened to *inputs*, one number for each `Feature`. Each feature then
gives its *columns* of `x`: one, or one for each category, or none if it is excluded.
An *entry* is one number of the observation as the environment gives it. It is an input as it
stands, unless it is a numbered state whose digits are the inputs.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph.arrays import Floats
from treepolicy.graph.features import Digit, Feature, whole_entry
from treepolicy.graph.heads import Actions
from treepolicy.graph.names import check_names

MAX_COLUMNS = 100_000


_MAX_REMEMBERED = 300_000
_WHOLE_TYPES = (int, np.integer)


class Column(NamedTuple):
    """One entry of `x`: input number `source`, or 1 if that input equals `equals` and else 0."""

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
    """`parts` lists the observation's arrays in feature order; with none it is one flat vector."""

    features: tuple[Feature, ...]
    actions: Actions
    container: Literal["array", "tuple", "dict"] = "array"
    parts: tuple[Part, ...] = ()

    def __post_init__(self) -> None:
        if not self.parts:
            object.__setattr__(self, "parts", (Part((len(self.entries),)),))
        states = {group[0].digit_of: group for group in self.entries if group[0].digit_of}
        names = [group[0].digit_of for group in self.entries if group[0].digit_of is not None]
        check_names([*(feature.name for feature in self.features), *names], "feature")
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
        """The same observation with each state as one category, so that entries are inputs."""
        if not self.digits:
            return self
        features = tuple(map(whole_entry, self.entries))
        return Schema(features, self.actions, self.container, self.parts)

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
    def columns(self) -> tuple[Column, ...]:
        columns = []
        for source, feature in enumerate(self.features):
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
        return not any(f.excluded or f.clamp or f.categories for f in self.features)

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        shape = self.parts[0].shape
        is_vector = self.container == "array" and len(shape) == 1
        return shape if self.is_plain and is_vector and not self.digits else None

    @cached_property
    def _x_of_states(self) -> dict[Any, list[float]]:
        return {}

    def encode(self, observation: Any) -> list[float]:
        """`x` for one observation."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            x: list[float] = observation.tolist()
            try:
                if math.isfinite(sum(x)) and (
                    not self.categories or all(x[flag] in (0, 1) for flag, _ in self.categories)
                ):
                    return x
            except TypeError:
                pass  # Not numbers: the general path below says so.
        # Encoding takes longer than a step of the small worlds whose states are whole numbers.
        values = observation if type(observation) is tuple else (observation,)
        is_state = all(isinstance(value, _WHOLE_TYPES) for value in values)
        if is_state and observation in self._x_of_states:
            return list(self._x_of_states[observation])
        x = self.encode_inputs(self.flatten(observation)[None])[0].tolist()
        if is_state and len(self._x_of_states) * len(x) < _MAX_REMEMBERED:
            self._x_of_states[observation] = x
        return list(x)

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
        """`x` for rows of inputs."""
        self.check(inputs)
        if self.is_plain:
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
        """Each column's source, the two ends of its clamp, and its category or else NaN."""
        low, high = np.array([c.feature.clamp or (-np.inf, np.inf) for c in self.columns]).T
        equals = np.array([column.equals for column in self.columns], dtype=np.float64)
        return np.array([column.source for column in self.columns]), low, high, equals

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
