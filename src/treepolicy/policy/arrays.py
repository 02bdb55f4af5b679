"""Array types, and the read-only copies that keep a graph immutable."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treepolicy.errors import PolicyError
from treepolicy.language.conditions import Terms as Terms

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
_Number = TypeVar("_Number", np.float64, np.int64)


def frozen(array: NDArray[_Number]) -> NDArray[_Number]:
    array.flags.writeable = False
    return array


def frozen_floats(values: ArrayLike) -> Floats:
    array = np.array(values, dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        raise PolicyError("The numbers of a policy must be finite, but one is NaN or infinite.")
    array += 0.0  # Turns -0.0 into 0.0, so that equal rules have equal bytes.
    return frozen(array)


def plain_floats(values: tuple[float, ...] | None) -> list[float] | None:
    """Such that equal numbers print alike."""
    return None if values is None else [float(value) + 0.0 for value in values]


def plain(value: Any) -> Any:
    """An action, whatever holds its parts, as JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    return list(map(plain, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


def frozen_ints(values: ArrayLike) -> Ints:
    return frozen(np.array(values, dtype=np.int64, order="C"))


def terms_of(weights: Floats) -> Terms:
    """The (column, weight) pairs of a row's non-zero weights, in the order they are added."""
    columns = np.flatnonzero(weights)
    return tuple(zip(columns.tolist(), weights[columns].tolist(), strict=True))
