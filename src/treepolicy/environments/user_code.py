"""Imports code that the user has named, and reports its failures in one line."""

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from treepolicy.errors import InputError, TreePolicyError
from treepolicy.files import check_not_output
from treepolicy.phrasing import did_you_mean


def names_a_file(reference: str) -> bool:
    return ".py:" in reference or reference.endswith(".py")


def names_an_fmu(reference: str) -> bool:
    return reference.lower().endswith(".fmu")


def names_code(reference: str) -> bool:
    """Whether an ENV is a file that runs when it is loaded."""
    return names_a_file(reference) or names_an_fmu(reference)


def load_object(reference: str) -> Any:
    """Whatever `file.py:name` refers to."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise InputError(f"Say what to take from the file, as in {reference}:Name.")
    module = _import_file(Path(file))
    if not hasattr(module, name):
        hint = did_you_mean(name, [key for key, value in vars(module).items() if callable(value)])
        raise InputError(f"{file} has no class or function '{name}'.{hint}")
    return getattr(module, name)


def load_callable(reference: str) -> Any:
    if not callable(found := load_object(reference)):
        raise InputError(f"{reference} is a {type(found).__name__}, not a class or a function.")
    return found


def import_packages(*names: str) -> None:
    """From the current folder too: a console script does not look there."""
    for name in names:
        _add_to_path(Path.cwd())
        with failing_as(InputError, f"Cannot import '{name}'"):
            importlib.import_module(name)


@contextlib.contextmanager
def failing_as(kind: type[TreePolicyError], what: str) -> Iterator[None]:
    """For the user's code. One of our own errors, which already names its cause, passes."""
    try:
        yield
    except (TreePolicyError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{what}: {describe_failure(error)}") from error


def describe_failure(error: BaseException) -> str:
    """The error with the place where it was raised, to stand in for a traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if "<" not in frame.filename and Path(frame.filename).parent != Path(__file__).parent
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({'' if error.code is None else repr(error.code)}){place}"
    return f"{type(error).__name__}: {error}{place}"


def takes(function: Callable[..., Any], *keywords: str, alone: bool = False) -> bool:
    """Whether it takes these arguments, and with `alone` whether it needs no others."""
    try:
        signature = inspect.signature(function)
        (signature.bind if alone else signature.bind_partial)(**dict.fromkeys(keywords))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # A built-in has no signature, and answers for itself.
    return True


def comes_from(thing: object, module: str) -> bool:
    """Whether one of its classes is defined in that module or package, which is not imported."""
    return any(f"{base.__module__}.".startswith(f"{module}.") for base in type(thing).__mro__)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    check_not_output(path)
    path = path.resolve()
    _add_to_path(path.parent)
    # Named by content, so that a file edited during a notebook session is read again.
    name = "_treepolicy_user_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise InputError(f"Cannot import {path.name}: {describe_failure(error)}") from error
        cloudpickle.register_pickle_by_value(module)  # Workers need not see the file.
    return sys.modules[name]


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
