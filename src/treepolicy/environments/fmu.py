"""An FMU, through FMPy: its variables, and one co-simulation of FMI 2 or 3."""

import contextlib
import copy
import ctypes
import functools
import importlib
import itertools
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from treepolicy.errors import EnvError, InputError, import_extra
from treepolicy.files import check_not_output

_WARNING, _DISCARD = 1, 2  # Statuses. All above them are failures.
_FMI2_TERMINATED = 3


class FmuVariable(NamedTuple):
    """`type` is as FMPy's getters and setters name it. `choices` name the values from `low`."""

    name: str
    reference: int
    type: str
    causality: str
    is_tunable: bool  # It may be set between steps.
    start: str | None  # Only one that has a start value may be set at all.
    low: float
    high: float
    unit: str
    choices: tuple[str, ...]

    @property
    def is_whole(self) -> bool:
        return not self.type.startswith(("Real", "Float"))


class FmuModel:
    """`is_single` if a process may hold only one instance. Arrays and clocks are left out."""

    def __init__(self, folder: str) -> None:
        read = _fmpy().read_model_description(folder, validate=False)
        self.version, solver = int(read.fmiVersion[0]), read.coSimulation
        self.is_single = bool(solver.canBeInstantiatedOnlyOncePerProcess)
        self.variables = {
            one.name: _variable(one, self.version)
            for one in read.modelVariables
            if not one.dimensions and one.type not in ("Binary", "Clock")
        }
        self.api = importlib.import_module(f"fmpy.fmi{self.version}")
        self.free_the_last: Any = lambda: None  # Of its instances.
        self._identity = {"guid": read.guid, "modelIdentifier": solver.modelIdentifier}
        self._folder, self._library = folder, None

    def library(self) -> Any:
        """Loading takes longer than many an episode, so instances share it. But a single one keeps
        its state there, and only a new load gives a clean one.
        """
        if self.is_single:
            self.free_the_last()
        if self.is_single or self._library is None:
            slave = getattr(self.api, f"FMU{self.version}Slave")
            with contextlib.chdir("."):  # After a failure, FMPy would stay in the library's folder.
                self._library = slave(**self._identity, unzipDirectory=self._folder)
        return copy.copy(self._library)


read_model = functools.cache(FmuModel)
_fmpy = functools.partial(import_extra, "fmpy", extra="fmu", purpose="An FMU")


def unpack(path: Path) -> str:
    """The folder that holds its files until this process ends. None of its code is run."""
    if not path.is_file():
        raise EnvError(f"There is no file {path}.")
    check_not_output(path)
    return _unpacked(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size).name


@functools.cache
def _unpacked(path: Path, *_edition: int) -> tempfile.TemporaryDirectory[str]:
    fmpy = _fmpy()
    folder = tempfile.TemporaryDirectory(prefix="treepolicy-fmu-", ignore_cleanup_errors=True)
    try:
        read = fmpy.read_model_description(fmpy.extract(path, folder.name), validate=False)
    except Exception as error:  # FMPy raises plain ones.
        folder.cleanup()
        cause = str(error).replace(folder.name, path.name)
        raise EnvError(f"{path.name} is damaged, or is not an FMU: {cause:.200}") from error
    platform = fmpy.platform if read.fmiVersion.startswith("2") else fmpy.platform_tuple
    built = sorted({file.parent.name for file in Path(folder.name).glob("binaries/*/*")})
    if read.fmiVersion.startswith("1"):
        problem = "is of FMI 1. Export it again, as FMI 2 or 3"
    elif read.coSimulation is None:
        problem = "has only model exchange, and so no solver. Export it again, for co-simulation"
    elif platform not in built:
        problem = (
            f"has no binary for this platform, {platform}. It has {', '.join(built) or 'none'}"
        )
    else:
        return folder
    folder.cleanup()
    raise EnvError(f"{path.name} {problem}.")


def _variable(read: Any, version: int) -> FmuVariable:
    def declared(key: str) -> Any:
        return getattr(read, key) or getattr(read.declaredType, key, None)

    kind, low, high = read.type, float(declared("min") or "-inf"), float(declared("max") or "inf")
    items = {0: "off", 1: "on"} if kind == "Boolean" else {}
    if kind == "Enumeration":
        kind = "Integer" if version == 2 else "Int64"
        items = {int(item.value): item.name for item in read.declaredType.items}
    if items:
        low, high = min(items), max(items)
    return FmuVariable(
        read.name,
        read.valueReference,
        kind,
        read.causality,
        read.causality == "input" or read.variability == "tunable",
        None if read.variability == "constant" else read.start,
        max(low, 0) if kind.startswith("UInt") else low,
        high,
        declared("unit") or "",
        tuple(items[value] for value in sorted(items)) if len(items) == high - low + 1 else (),
    )


class FmuInstance:
    """One simulation from time 0. It is never reset, since many FMUs fail or crash in that."""

    def __init__(
        self,
        model: FmuModel,
        starts: Mapping[str, Any],
        read: Sequence[str],
        written: Sequence[str],
    ) -> None:
        """Each step writes and reads these variables, one call for each run of one type."""
        self._model, self._is_healthy = model, [False]
        self._fmu = fmu = model.library()
        fmu.instantiate()
        self.close = weakref.finalize(self, _free, fmu, model, self._is_healthy)
        model.free_the_last = self.close
        self._getters, self._setters = self._calls("Get", read), self._calls("Set", written)
        # FMI 3 answers a step with an event, the wish to end, an early return and its time.
        self._answers: list[Any] = [*(ctypes.c_bool() for _ in range(3)), ctypes.c_double()]
        self._time, self._seconds = ctypes.c_double(), ctypes.c_double()
        answers = map(ctypes.byref, self._answers if model.version == 3 else ())
        self._do_step = self._function("DoStep", self._time, self._seconds, True, *answers)
        if model.version == 2:
            fmu.setupExperiment()
        self.write(starts)
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        self._is_healthy[0] = True

    def _function(self, name: str, *arguments: Any) -> Any:
        """Bound to arguments of C's own types, which need no conversion at each call."""
        function = self._fmu.dll[f"fmi{self._model.version}{name}"]
        return functools.partial(function, ctypes.c_void_p(self._fmu.component), *arguments)

    def _calls(self, verb: str, names: Sequence[str]) -> list[tuple[Any, Any, slice]]:
        """Each with its buffer, and its places among the names. FMPy would build both anew for
        each call, which takes longer than a small FMU's step.
        """
        calls, start, version = [], 0, self._model.version
        variables = (self._model.variables[name] for name in names)
        for kind, run in itertools.groupby(variables, lambda variable: variable.type):
            references = [variable.reference for variable in run]
            size, number = len(references), getattr(self._model.api, f"fmi{version}{kind}")
            buffer, count = (number * size)(), ctypes.c_size_t(size)
            arguments = [(ctypes.c_uint * size)(*references), count, buffer]
            arguments += [count] * (version == 3)
            places = slice(start, start := start + size)
            calls.append((self._function(verb + kind, *arguments), buffer, places))
        return calls

    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            variable = self._model.variables[name]
            getattr(self._fmu, f"set{variable.type}")([variable.reference], [value])

    def read(self) -> list[Any]:
        values = []
        for get, buffer, _ in self._getters:
            if get() > _WARNING:
                raise self._failure("to give its values")
            values += buffer[:]
        return values

    def step(self, values: Sequence[Any], time: float, seconds: float) -> bool:
        """Whether the FMU itself has ended the simulation."""
        if not self._is_healthy[0]:
            raise InputError("The FMU was closed, or used for another episode, in this one.")
        for set_, buffer, places in self._setters:
            buffer[:] = values[places]
            if set_() > _WARNING:
                raise self._failure(f"to take the inputs {values}")
        self._time.value, self._seconds.value = time, seconds
        status, has_ended = self._do_step(), bool(self._answers[1])
        if status == _DISCARD and self._model.version == 2:
            has_ended = self._fmu.getBooleanStatus(_FMI2_TERMINATED)
        if status > (_DISCARD if has_ended else _WARNING):
            raise self._failure(f"at {time:g} seconds")
        return has_ended

    def _failure(self, what: str) -> InputError:
        self._is_healthy[0] = False
        return InputError(f"The FMU failed {what}. Its own messages, if any, are printed above.")


def _free(fmu: Any, model: FmuModel, is_healthy: list[bool]) -> None:
    if is_healthy[0]:  # After an error, the standard allows only freeing.
        with contextlib.suppress(Exception):
            fmu.terminate()
    is_healthy[0] = False
    getattr(fmu, f"fmi{model.version}FreeInstance")(fmu.component)
    if model.is_single:
        fmu.freeLibrary()
