"""An FMU, through FMPy: its variables, and one co-simulation of FMI 2 or 3."""

import contextlib
import copy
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

_FMI2_DISCARD, _FMI2_TERMINATED = 2, 3


class Variable(NamedTuple):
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


class Model(NamedTuple):
    """`is_single` if a process may hold only one instance. Arrays and clocks are left out."""

    folder: str
    version: int
    guid: str
    identifier: str
    is_single: bool
    variables: dict[str, Variable]


def unpack(path: Path) -> str:
    """The folder that holds its files until this process ends. None of its code is run."""
    if not path.is_file():
        raise EnvError(f"There is no file {path}.")
    check_not_output(path)
    return _unpacked(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size).name


@functools.cache
def _unpacked(path: Path, *_edition: int) -> tempfile.TemporaryDirectory[str]:
    fmpy = import_extra("fmpy", extra="fmu", purpose="An FMU")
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


@functools.cache
def read_model(folder: str) -> Model:
    fmpy = import_extra("fmpy", extra="fmu", purpose="An FMU")
    read = fmpy.read_model_description(folder, validate=False)
    version, solver = int(read.fmiVersion[0]), read.coSimulation
    variables = {
        one.name: _variable(one, version)
        for one in read.modelVariables
        if not one.dimensions and one.type not in ("Binary", "Clock")
    }
    is_single = bool(solver.canBeInstantiatedOnlyOncePerProcess)
    return Model(folder, version, read.guid, solver.modelIdentifier, is_single, variables)


def _variable(read: Any, version: int) -> Variable:
    def declared(key: str) -> Any:
        return getattr(read, key) or getattr(read.declaredType, key, None)

    kind, low, high = read.type, float(declared("min") or "-inf"), float(declared("max") or "inf")
    items = {0: "off", 1: "on"} if kind == "Boolean" else {}
    if kind == "Enumeration":
        kind = "Integer" if version == 2 else "Int64"
        items = {int(item.value): item.name for item in read.declaredType.items}
    if items:
        low, high = min(items), max(items)
    return Variable(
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


# For each FMU that allows only one instance, the function that frees the last.
_free_the_only: dict[str, Any] = {}


class Instance:
    """One simulation from time 0. It is never reset, since many FMUs fail or crash in that."""

    def __init__(
        self, model: Model, starts: Mapping[str, Any], read: Sequence[str], written: Sequence[str]
    ) -> None:
        """Each step writes and reads these variables, one call for each run of one type."""
        self._model, self._is_healthy = model, [False]
        if model.is_single and model.folder in _free_the_only:
            _free_the_only.pop(model.folder)()
        # Such an FMU keeps its state in its library, so only a new load gives a clean one.
        self._fmu = fmu = _load(model) if model.is_single else copy.copy(_loaded(model.folder))
        fmu.instantiate()
        self.close = weakref.finalize(self, _free, fmu, model, self._is_healthy)
        if model.is_single:
            _free_the_only[model.folder] = self.close
        self._getters, self._setters = self._calls("get", read), self._calls("set", written)
        if model.version == 2:
            fmu.setupExperiment()
        self.write(starts)
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        self._is_healthy[0] = True

    def _calls(self, verb: str, names: Sequence[str]) -> list[tuple[Any, list[int], slice]]:
        calls, start = [], 0
        variables = (self._model.variables[name] for name in names)
        for kind, run in itertools.groupby(variables, lambda variable: variable.type):
            references = [variable.reference for variable in run]
            places = slice(start, start := start + len(references))
            calls.append((getattr(self._fmu, verb + kind), references, places))
        return calls

    def write(self, values: Mapping[str, Any]) -> None:
        for setter, references, places in self._calls("set", list(values)):
            setter(references, list(values.values())[places])

    def read(self) -> list[Any]:
        values = []
        for getter, references, _ in self._getters:
            values += getter(references)
        return values

    def step(self, values: Sequence[Any], time: float, seconds: float) -> bool:
        """Whether the FMU itself has ended the simulation."""
        if not self.close.alive:
            raise InputError("The FMU was closed, or used for another episode, in this one.")
        self._is_healthy[0] = False
        for setter, references, places in self._setters:
            setter(references, values[places])
        try:
            flags = self._fmu.doStep(time, seconds)
            has_ended = self._model.version == 3 and flags[1]
        except Exception as error:
            is_discarded = self._model.version == 2 and getattr(error, "status", 0) == _FMI2_DISCARD
            if not (has_ended := is_discarded and self._fmu.getBooleanStatus(_FMI2_TERMINATED)):
                raise InputError(f"The FMU failed at {time:g} seconds: {error}") from error
        self._is_healthy[0] = True
        return bool(has_ended)


def _load(model: Model) -> Any:
    version = model.version
    slave = getattr(importlib.import_module(f"fmpy.fmi{version}"), f"FMU{version}Slave")
    with contextlib.chdir("."):  # After a failure, FMPy would stay in the library's folder.
        return slave(guid=model.guid, modelIdentifier=model.identifier, unzipDirectory=model.folder)


@functools.cache
def _loaded(folder: str) -> Any:
    """Loading takes longer than many an episode, so instances share the library."""
    return _load(read_model(folder))


def _free(fmu: Any, model: Model, is_healthy: list[bool]) -> None:
    if is_healthy[0]:  # After an error, the standard allows only freeing.
        with contextlib.suppress(Exception):
            fmu.terminate()
    getattr(fmu, f"fmi{model.version}FreeInstance")(fmu.component)
    if model.is_single:
        fmu.freeLibrary()
