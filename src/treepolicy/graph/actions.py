"""What a leaf's output means: a named choice, or numbers that pass through an output rule."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.graph.arrays import Floats, Ints

OutputRule = Literal["identity", "clip", "tanh"]


def check_names(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if not name.strip():
            raise InputError(f"Every {what} needs a name, but one is empty.")
        if count > 1:
            raise InputError(f"The {what} name '{name}' is used {count} times.")


@dataclass(frozen=True)
class DiscreteActions:
    """Class `k` is called `names[k]`, and the environment knows it as `values[k]`."""

    names: tuple[str, ...]
    values: tuple[int, ...]
    kind: Literal["discrete"] = "discrete"

    def __post_init__(self) -> None:
        check_names(self.names, "action")
        if not 0 < len(self.names) == len(self.values) == len(set(self.values)):
            raise InputError("Every action needs one name and one value of its own.")
        if max(map(abs, self.values)) >= 2**63:
            raise InputError("An action's value must fit in 64 bits.")

    @classmethod
    def named(cls, names: Iterable[str], start: int = 0) -> "DiscreteActions":
        names = tuple(names)
        return cls(names, tuple(range(start, start + len(names))))

    def decode(self, classes: Any) -> Ints:
        """The environment's actions for a batch of classes."""
        return np.array(self.values, dtype=np.int64)[np.asarray(classes, dtype=np.int64)]

    def decode_one(self, index: Any) -> int:
        value: int = self.values[index]
        return value


@dataclass(frozen=True)
class ContinuousActions:
    """A leaf's output `y` becomes `y`, `clip(y, low, high)` or `low + (tanh(y) + 1) * half`,
    where `half = (high - low) / 2`. The result is cast to `dtype` and laid out as `shape`.
    """

    names: tuple[str, ...]
    rule: OutputRule = "identity"
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    units: tuple[str, ...] | None = None
    shape: tuple[int, ...] | None = None
    dtype: Literal["float32", "float64"] = "float64"
    kind: Literal["continuous"] = "continuous"

    def __post_init__(self) -> None:
        check_names(self.names, "action")
        size = len(self.names)
        given = [field for field in (self.low, self.high, self.units) if field is not None]
        if size == 0 or any(len(field) != size for field in given):
            raise InputError("Every action needs one name, and one of each bound and unit.")
        if self.shape is not None and (
            math.prod(self.shape) != size or min(self.shape, default=1) < 1
        ):
            raise InputError(f"The shape {self.shape} does not hold {size} actions.")
        low, high = self.bounds
        if self.rule != "identity" and not np.isfinite([low, high]).all():
            raise InputError(f"The output rule '{self.rule}' needs finite action bounds.")
        if not (low <= high).all():
            raise InputError("An action's lower bound is above its upper bound.")

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        unbounded = np.full(len(self.names), np.inf)
        low = -unbounded if self.low is None else np.array(self.low, dtype=np.float64)
        return low, unbounded if self.high is None else np.array(self.high, dtype=np.float64)

    def apply_rule(self, outputs: Floats) -> Floats:
        low, high = self.bounds
        if self.rule == "tanh":
            outputs = low + (np.tanh(outputs) + 1) * ((high - low) / 2)
        # After tanh too, because rescaling can overshoot a bound by a rounding error.
        return outputs if self.rule == "identity" else np.minimum(np.maximum(outputs, low), high)

    def decode(self, outputs: Any) -> NDArray[np.floating]:
        """The environment's actions for leaf outputs along the last axis."""
        actions = self.apply_rule(np.asarray(outputs)).astype(self.dtype)
        return actions if self.shape is None else actions.reshape(actions.shape[:-1] + self.shape)

    decode_one = decode


Actions = DiscreteActions | ContinuousActions
