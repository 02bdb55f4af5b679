"""The decorator of every compiled function: numba's `njit`, with a cache that may fail."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError)


class _OptionalCache(FunctionCache):
    """A full disk or a damaged file costs a compilation, and does not stop the call."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(*_CACHE_FAULTS):
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*_CACHE_FAULTS):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def jit(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # numba found no folder that it can write to.
            compiled._cache = _OptionalCache(function)  # type: ignore[no-untyped-call]
        return cast(Function, compiled)

    return decorate
