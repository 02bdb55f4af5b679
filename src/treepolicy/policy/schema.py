"""Names, units and bounds, and how an observation becomes the vector `x` that rules read.

Each feature gives its *columns* of `x`: one, or one for each category, or none if it is excluded.
Each signal adds one more.
"""

import dataclasses
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.expression import NAMED_OPS
from treepolicy.policy.arrays import Flags, Floats
from treepolicy.policy.features import Feature, whole_entry
from treepolicy.policy.heads import Actions
from treepolicy.policy.names import check_names
from treepolicy.policy.observation import ObservationLayout, Part
from treepolicy.policy.signals import Expression, Program, Signal
from treepolicy.policy.signals.bounds import signal_features
from treepolicy.policy.signals.program import lower
from treepolicy.policy.signals.scope import parse_signals, signal_scope, spelled

MAX_COLUMNS = 100_000

_MAX_SUBSETS = 256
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
class Schema(ObservationLayout):
    """`parts` lists the observation's arrays in feature order; with none it is one flat vector.

    `masked` says that each step also has a mask of the actions that are allowed.
    `step_seconds` is how long a step lasts, if that is known.
    """

    features: tuple[Feature, ...]
    actions: Actions
    container: Literal["array", "tuple", "dict"] = "array"
    parts: tuple[Part, ...] = ()
    signals: tuple[Signal, ...] = ()
    masked: bool = False
    step_seconds: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.step_seconds is not None and not 0 < self.step_seconds < math.inf:
            raise InputError(f"A step must last more than 0 seconds, not {self.step_seconds}.")
        if not self.parts:
            object.__setattr__(self, "parts", (Part((len(self.entries),)),))
        states = [group for group in self.entries if group[0].digit_of is not None]
        names = [str(group[0].digit_of) for group in states]
        check_names([*(feature.name for feature in self.features), *names], "feature")
        if self.signals:
            names += [feature.name for feature in self.features if not feature.excluded]
            check_names([*names, *(signal.name for signal in self.signals)], "feature or signal")
            if (written := self._spelled_with(self.features, self.actions)) != self.signals:
                object.__setattr__(self, "signals", written)
                # It is this spelling that is saved, so it too must be within the limits.
                parse_signals(written, signal_scope(self.features, self.actions))
        if self.masked and not self.actions.can_be_masked:
            raise UnsupportedError(
                f"A mask chooses among the actions of one Discrete space, not among {self.actions}."
            )
        for group in states:
            if len(group) < 2 or math.prod(digit.n_values for digit in group) > MAX_COLUMNS:
                raise InputError(
                    f"The state '{group[0].digit_of}' needs two digits or more, and has at most "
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
    def undecoded(self) -> "Schema":
        """The same observation with each state as one category, so that entries are inputs.

        It has no signals, since they may read the digits.
        """
        if not self.digits:
            return self
        features = tuple(map(whole_entry, self.entries))
        return dataclasses.replace(self, features=features, signals=())

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        """Each signal's tree."""
        if not self.signals:
            return ()
        return parse_signals(self.signals, signal_scope(self.features, self.actions))

    def _spelled_with(self, features: Sequence[Feature], actions: Actions) -> tuple[Signal, ...]:
        return spelled(self.signals, self.expressions, signal_scope(features, actions))

    def renamed(
        self, *, features: Iterable[Feature] | None = None, actions: Actions | None = None
    ) -> "Schema":
        """With other names for the same features or actions, in the signals too."""
        features, actions = tuple(features or self.features), actions or self.actions
        signals = self._spelled_with(features, actions) if self.signals else ()
        return dataclasses.replace(self, features=features, actions=actions, signals=signals)

    @cached_property
    def program(self) -> Program:
        return lower([signal.name for signal in self.signals], self.expressions, self.features)

    @cached_property
    def has_memory(self) -> bool:
        return bool(self.signals) and self.program.n_state > 0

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
        flat = (*features, *self.signal_features)
        return Schema(flat, self.actions, masked=self.masked, step_seconds=self.step_seconds)

    def with_signals(self, signals: Iterable[Signal]) -> "Schema":
        """With these in place of its own. If it would then have no column, its first one stays."""
        signals = tuple(signals) or self.signals[: self.n_feature_columns == 0]
        return self if signals is self.signals else dataclasses.replace(self, signals=signals)

    def sources_read(self, is_read: Sequence[bool] | Flags, given: Container[int] = ()) -> set[int]:
        """The features and signals that these columns need. A signal that is `given` needs none."""
        read = {self.columns[column].source for column in np.flatnonzero(is_read).tolist()}
        for signal in reversed(self.operands):
            if signal in read and signal not in given:
                read |= self.operands[signal]
        return read

    def signals_read(self, is_read: Sequence[bool] | Flags) -> list[int]:
        """The signals among those, by their place in `signals`."""
        first = len(self.features)
        return sorted(source - first for source in self.sources_read(is_read) if source >= first)

    @cached_property
    def operands(self) -> dict[int, set[int]]:
        """The features and signals that each signal names. All go by their place in `sources`."""
        first = {"input": 0, "signal": len(self.features)}
        return {
            signal: {first[node.op] + node.index for node in tree.walk() if node.op in first}
            for signal, tree in enumerate(self.expressions, len(self.features))
        }

    def keeping(self, signals: Sequence[int]) -> "Schema":
        """With only these of its signals. A search asks for the same few again and again."""
        return self if len(signals) == len(self.signals) else self._subsets(*signals)

    @cached_property
    def _subsets(self) -> Callable[..., "Schema"]:
        remembered = lru_cache(_MAX_SUBSETS)
        return remembered(lambda *kept: self.with_signals(self.signals[k] for k in kept))

    def __getstate__(self) -> dict[str, Any]:
        """Without those, which would swell what is sent to a worker."""
        return {name: value for name, value in vars(self).items() if name != "_subsets"}

    @cached_property
    def operand_counts(self) -> list[int]:
        """How many times each signal names a feature, a signal or an action."""
        return [sum(node.op in NAMED_OPS for node in tree.walk()) for tree in self.expressions]

    @cached_property
    def has_float32(self) -> bool:
        return any(feature.dtype == "float32" for feature in self.features)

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
    def column_numbers(self) -> dict[str, int]:
        return {column.name: number for number, column in enumerate(self.columns)}

    @cached_property
    def is_plain(self) -> bool:
        """Whether `x` is simply the inputs."""
        return self._inputs_are_columns and not self.signals

    @cached_property
    def _inputs_are_columns(self) -> bool:
        return not any(f.clamp or f.categories or f.excluded for f in self.features)

    @cached_property
    def _fast_path(self) -> tuple[tuple[int, ...] | None, list[int] | None]:
        """The observation's shape, if it is a vector whose numbers need no change, and the inputs
        that are kept, unless all are. They are one tuple, since each look-up counts.
        """
        kept = {source: f for source, f in enumerate(self.features) if not f.excluded}
        shape = self.parts[0].shape
        is_vector = self.container == "array" and len(shape) == 1 and not self.digits
        if not is_vector or any(feature.clamp or feature.categories for feature in kept.values()):
            return None, None
        return shape, None if self._inputs_are_columns else list(kept)

    @cached_property
    def _states_read(self) -> dict[Any, tuple[list[float], list[float]]]:
        return {}

    def encode(self, observation: Any) -> list[float]:
        """`x` for one observation, if no signal has memory."""
        inputs, x = self.read(observation)
        self.refuse_memory()
        return x + self.program.compute_signals(list(inputs))

    def read(self, observation: Any) -> tuple[list[float], list[float]]:
        """The inputs of one observation, and the features' columns."""
        shape, kept = self._fast_path
        if type(observation) is np.ndarray and observation.shape == shape:
            inputs: list[float] = observation.tolist()
            try:
                is_usual = math.isfinite(sum(inputs))
            except TypeError:
                is_usual = False  # Not numbers: the general path below says so.
            if is_usual:
                if self.signals and observation.dtype.kind != "f":
                    inputs = list(map(float, inputs))  # Python's integers would not round.
                return inputs, inputs if kept is None else [inputs[i] for i in kept]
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

    def encode_inputs(self, inputs: Floats) -> Floats:
        """`x` for rows of inputs, if no signal has memory."""
        x = self.feature_columns(inputs)
        if not self.signals:
            return x
        self.refuse_memory()
        places = self.program.compute_rows(inputs, np.empty((len(inputs), 0)))
        return np.hstack([x, places[self.program.on_arrays.signal_places].T])

    def refuse_memory(self) -> None:
        if self.has_memory:
            raise InputError(
                "This policy has signals with memory, so one observation does not decide its "
                "action. Use policy.controller(): call its reset() before each episode, and its "
                "act(observation) at each step."
            )

    def feature_columns(self, inputs: Floats) -> Floats:
        """The columns before the signals', for rows of inputs."""
        self.check(inputs)
        if self._inputs_are_columns:
            return inputs
        sources, low_clamp, high_clamp, equals = self.column_arrays
        x = np.minimum(np.maximum(inputs[:, sources], low_clamp), high_clamp)
        return np.where(np.isnan(equals), x, x == equals)

    @cached_property
    def column_arrays(self) -> tuple[Any, Floats, Floats, Floats]:
        """For the features' columns: the source, the ends of the clamp, the category or NaN."""
        columns = self.columns[: self.n_feature_columns]
        clamps = [column.feature.clamp or (-np.inf, np.inf) for column in columns]
        low, high = np.reshape(clamps, (-1, 2)).T
        equals = np.array([column.equals for column in columns], dtype=np.float64)
        return np.array([column.source for column in columns], dtype=np.int64), low, high, equals
