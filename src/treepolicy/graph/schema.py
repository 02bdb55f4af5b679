"""Names, units and bounds, and how an observation becomes the vector `x` that rules read.

An observation is first flattened to *inputs*, one number for each `Feature`. Each feature then
gives its *columns* of `x`: one, or one for each category, or none if it is excluded.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph.arrays import Floats
from treepolicy.graph.heads import Actions
from treepolicy.graph.names import check_names, with_unit

MAX_COLUMNS = 100_000

Kind = Literal["number", "integer", "flag", "category"]


@dataclass(frozen=True)
class Feature:
    """One number of the observation.

    `low` and `high` are what the environment declares; nothing enforces them. `clamp` is applied
    before any rule. A category takes the whole numbers from `start`, one for each of `categories`.
    An integer is a number that is declared to be whole.
    """

    name: str
    unit: str = ""
    kind: Kind = "number"
    low: float | None = None
    high: float | None = None
    clamp: tuple[float, float] | None = None
    categories: tuple[str, ...] = ()
    start: int = 0
    excluded: bool = False

    def __post_init__(self) -> None:
        if (self.kind == "category") != bool(self.categories) or (self.categories and self.clamp):
            raise InputError(
                f"Feature '{self.name}': only a category has categories, and no clamp."
            )
        if any(not low <= high for low, high in (self.bounds, self.clamp or (0, 0))):
            raise InputError(f"Feature '{self.name}': the lower bound is above the upper bound.")
        if not all(map(math.isfinite, self.clamp or ())):
            raise InputError(f"Feature '{self.name}': both ends of a clamp must be finite.")

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a quantity, whole or not, rather than a flag or a category."""
        return self.kind in ("number", "integer")

    @property
    def bounds(self) -> tuple[float, float]:
        if self.kind == "flag":
            return 0.0, 1.0
        if self.kind == "category":
            return self.start, self.start + len(self.categories) - 1
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high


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
    key: str | None = None


@dataclass(frozen=True)
class Schema:
    """`parts` lists the observation's arrays in feature order; with none it is one flat vector."""

    features: tuple[Feature, ...]
    actions: Actions
    container: Literal["array", "tuple", "dict"] = "array"
    parts: tuple[Part, ...] = ()

    def __post_init__(self) -> None:
        if not self.parts:
            object.__setattr__(self, "parts", (Part((len(self.features),)),))
        check_names((feature.name for feature in self.features), "feature")
        check_names(self.column_names, "feature")
        if not 0 < len(self.columns) <= MAX_COLUMNS:
            raise InputError(
                f"A policy reads 1 to {MAX_COLUMNS:,} features, counting each category, "
                f"but this one would read {len(self.columns):,}."
            )
        sizes = [math.prod(max(length, 0) for length in part.shape) for part in self.parts]
        if sum(sizes) != len(self.features) or (self.container == "array" and len(sizes) > 1):
            raise InputError(f"The observation's parts do not hold {len(self.features)} features.")
        if any((part.key is None) == (self.container == "dict") for part in self.parts):
            raise InputError("The parts of a Dict observation need keys, and no others do.")

    @classmethod
    def of_numbers(cls, names: Iterable[str], actions: Actions) -> "Schema":
        """The schema of a plain table."""
        return cls(tuple(Feature(name) for name in names), actions)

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
        return shape if self.is_plain and self.container == "array" and len(shape) == 1 else None

    def encode(self, observation: Any) -> list[float]:
        """`x` for one observation."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            x: list[float] = observation.tolist()
            try:
                if math.isfinite(sum(x)):
                    return x
            except TypeError:
                pass  # Not numbers: the general path below says so.
        return list(self.encode_inputs(self.flatten(observation)[None])[0].tolist())

    def encode_batch(self, observations: Any) -> Floats:
        """`x` for each observation, as rows."""
        return self.encode_inputs(self.flatten_batch(observations))

    def flatten(self, observation: Any) -> Floats:
        """The inputs of one observation. A flat vector of the inputs is accepted as it is."""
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
        ends = np.cumsum([math.prod(part.shape) for part in self.parts])
        pieces = zip(np.split(np.asarray(inputs), ends[:-1]), self.parts, strict=True)
        values = [piece.reshape(part.shape) for piece, part in pieces]
        if self.container == "dict":
            return {part.key: value for part, value in zip(self.parts, values, strict=True)}
        return tuple(values) if self.container == "tuple" else values[0]

    def encode_inputs(self, inputs: Floats) -> Floats:
        """`x` for rows of inputs."""
        if not np.isfinite(inputs).all():
            row, source = np.argwhere(~np.isfinite(inputs))[0]
            name = self.features[source].name
            raise InputError(
                f"The observation's '{name}' is {inputs[row, source]}; it must be finite."
            )
        if self.is_plain:
            return inputs
        for source, feature in self.categories:
            values, (low, high) = inputs[:, source], feature.bounds
            wrong = values[(values < low) | (values > high) | (values != np.floor(values))]
            if wrong.size:
                raise InputError(
                    f"The observation's '{feature.name}' is {wrong[0]:g}; "
                    f"it must be a whole number from {low} to {high}."
                )
        sources, low_clamp, high_clamp, equals = self.column_arrays
        x = np.minimum(np.maximum(inputs[:, sources], low_clamp), high_clamp)
        return np.where(np.isnan(equals), x, x == equals)

    @cached_property
    def categories(self) -> list[tuple[int, Feature]]:
        """The inputs that must be whole numbers, each with its place."""
        return [(i, f) for i, f in enumerate(self.features) if f.categories and not f.excluded]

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
                raise InputError(
                    f"Part '{part.key or index}' of the observation has shape {batch.shape[1:]}, "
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


def _numbers(values: Any) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"An observation must be an array of numbers: {error}.") from error
