"""From an observation to its *inputs*, one number for each `Feature`, and back.

An *entry* is one number of the observation as the environment gives it. It is an input as it
stands, unless it is a numbered state whose digits are the inputs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language.scope import Digit
from treepolicy.policy.arrays import Floats
from treepolicy.policy.features import Feature, digits_in, entries_in

# Where a Dict observation holds the mask, as in PettingZoo and RLlib.
MASK_KEY = "action_mask"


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


class ObservationLayout:
    """The half of a `Schema` that knows how the observation is laid out."""

    features: tuple[Feature, ...]
    container: Literal["array", "tuple", "dict"]
    parts: tuple[Part, ...]

    @cached_property
    def undecoded(self) -> "ObservationLayout":
        raise NotImplementedError

    @cached_property
    def entries(self) -> tuple[tuple[Feature, ...], ...]:
        return entries_in(self.features)

    @cached_property
    def entry_of(self) -> list[int]:
        """The entry that each input comes from."""
        return [entry for entry, group in enumerate(self.entries) for _ in group]

    @cached_property
    def digits(self) -> dict[int, Digit]:
        return digits_in(self.features) if len(self.entries) < len(self.features) else {}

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

    def mask_in(self, observations: Any) -> Any:
        """The mask that one observation holds, or the masks that a batch does, or None."""
        if isinstance(observations, Mapping):
            return observations.get(MASK_KEY)
        if self.container == "dict" and isinstance(observations, list):
            masks = [
                one.get(MASK_KEY) if isinstance(one, Mapping) else None for one in observations
            ]
            return None if any(mask is None for mask in masks) else masks
        return None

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
            return np.reshape(list(map(self.flatten, observations)), (-1, len(self.features)))
        inputs = _numbers(observations)
        shapes = (self.parts[0].shape if self.container == "array" else None, (len(self.features),))
        if inputs.ndim == 0 or (inputs.shape[1:] not in shapes and len(inputs)):
            raise self._wrong_shape(inputs.shape[1:], "Each observation of a batch")
        return inputs.reshape(len(inputs), len(self.features))

    def entries_of(self, observations: Any, *, is_batch: bool = False) -> Floats:
        """The entries of an observation or a batch, whatever their values."""
        if self.digits and _has_shape(observations, (-1,) * is_batch + (len(self.features),)):
            entries = self.to_entries(np.atleast_2d(observations))
            return entries if is_batch else entries[0]
        return (self.undecoded.flatten_batch if is_batch else self.undecoded.flatten)(observations)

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
                raise self.features[source].refusal(wrong[0])
            values[:, source] = (values[:, source] - low) * place
        firsts = np.searchsorted(self.entry_of, np.arange(len(self.entries)))
        return np.add.reduceat(values, firsts, axis=1)

    def check(self, inputs: Floats) -> None:
        """Refuse rows of inputs that no rule can read."""
        if not np.isfinite(inputs).all():
            row, source = np.argwhere(~np.isfinite(inputs))[0]
            raise self.features[source].refusal(inputs[row, source])
        if not self.categories:
            return
        sources, low, high = self._category_arrays
        values = inputs[:, sources]
        is_wrong = values != np.minimum(np.maximum(np.floor(values), low), high)
        for index in is_wrong.any(axis=0).nonzero()[0]:
            raise self.categories[index][1].refusal(values[is_wrong[:, index], index][0])

    @cached_property
    def categories(self) -> list[tuple[int, Feature]]:
        """The inputs that must be whole numbers, each with its place."""
        return [
            (source, feature)
            for source, feature in enumerate(self.features)
            if feature.categories and not (feature.inferred or feature.excluded)
        ]

    @cached_property
    def _category_arrays(self) -> tuple[Any, Floats, Floats]:
        low, high = np.array([feature.bounds for _, feature in self.categories], np.float64).T
        return np.array([source for source, _ in self.categories]), low, high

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
        rows, blocks = len(batches[0]) if batches[0].ndim else 1, []
        for index, (batch, part) in enumerate(zip(batches, self.parts, strict=True)):
            if batch.size != rows * (size := math.prod(part.shape)):
                raise InputError(
                    f"Part '{index if part.key is None else part.key}' of the observation has "
                    f"shape {batch.shape[1:]}, but the policy takes {part.shape}."
                )
            blocks.append(batch.reshape(rows, size))
        return np.hstack(blocks)

    def _wrong_shape(self, shape: tuple[int, ...], what: str = "The observation") -> InputError:
        names = ", ".join(feature.name for feature in self.features[:12])
        more = ", ..." if len(self.features) > 12 else ""
        found = f"{shape[0]} values" if len(shape) == 1 else f"shape {shape}"
        return InputError(
            f"{what} has {found}, but the policy takes {len(self.features)}: {names}{more}."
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
