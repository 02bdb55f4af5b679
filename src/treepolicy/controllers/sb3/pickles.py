"""Reads a pickle without running it: what it would import or call is only written down."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBER_TYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}


class Inert:
    """Stands for an object: the `name` that would have made it, its arguments and its state."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, {}
        return self

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: Any) -> None:
        """A deque is filled this way. Nothing that a teacher needs is in one."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"name": name})


def read_pickle(data: bytes) -> Any:
    """Plain values as they are, and an `Inert` for everything else."""
    # The unpickler allocates whatever a length or an index asks for; this pass does not.
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
            raise pickle.UnpicklingError("an index lies beyond the end of the data")
    return _InertUnpickler(io.BytesIO(data)).load()


def attribute(value: Any, name: str) -> Any:
    """This and the readers below take an `Inert`, or the live object that it would stand for."""
    return value.state[name] if isinstance(value, Inert) else getattr(value, name)


def as_dict(value: Any) -> dict[Any, Any]:
    """A dict or an OrderedDict. Any other object has no entries."""
    return value if isinstance(value, dict) else getattr(value, "entries", {})


def as_array(value: Any) -> NDArray[Any]:
    """A number or a numeric array. A pickled one is rebuilt from its bytes."""
    if isinstance(value, int | float | np.number | np.ndarray):
        return np.asarray(value)
    if value.name == "scalar":
        (dtype, data), shape, order = value.arguments, (), "C"
    elif value.name == "_frombuffer":
        data, dtype, shape, order = value.arguments[:4]
    else:
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    if isinstance(data, Inert):  # Protocol 2 writes bytes as text to be encoded.
        data = data.arguments[0].encode("latin-1")
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code not in _NUMBER_TYPES or byte_order not in ("<", ">", "|"):
        raise pickle.UnpicklingError("an array does not hold numbers")
    return np.frombuffer(data, byte_order + code).reshape(shape, order="F" if order == "F" else "C")
