"""From DATA, as a user names it, to a `Table`. What has types of its own keeps them."""

import contextlib
import datetime
import decimal
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from treepolicy.datasets.layout import named_among_numbers
from treepolicy.datasets.reading import read_csv, read_workbook
from treepolicy.datasets.table import Table, column_names, listed
from treepolicy.environments.spaces import actions_of
from treepolicy.errors import InputError, UnsupportedError, import_extra
from treepolicy.files import PathLike, check_not_output, opening

_OBSERVATION_NAMES = ("observations", "observation", "obs", "states", "state")
_MINARI_ID = re.compile(r"[\w/-]+-v\d+")
_DURATION = re.compile(r"-?\d{1,4} days( \+?\d\d:\d\d:\d\d(\.\d+)?)?")  # As pandas writes it.

# A printed array, as a log written with `str(observation)` has.
_ARRAY = re.compile(r"((array|tensor)\()?\[.*|\(.*,.*\)", re.DOTALL)
_NOT_VALUES = re.compile(
    r"\w+=(<.*?>|\(.*?\)|[^,)]+)|(array|tensor|np\.\w+)(?=\()|[][(),]", re.DOTALL
)
_WORDS = {"True": True, "False": False, "...": ...}


def load_table(data: Any, *, holding: Sequence[str]) -> Table:
    """`holding` are names that the header must have."""
    table = _read(data, holding)
    table.frame = pd.DataFrame({name: _plain(cells) for name, cells in _spread_arrays(table)})
    return table


def _read(data: Any, holding: Sequence[str]) -> Table:
    if isinstance(data, pd.DataFrame):
        return _table_of_frame(data, "The DataFrame")
    if hasattr(data, "iterate_episodes"):
        return _table_of_minari(data)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            "fit reads a file, a pandas DataFrame or a Minari dataset, not a "
            f"{type(data).__name__}. For arrays, use treepolicy.estimators."
        )
    path = Path(data)
    if _minari_folder(path) or (not path.exists() and _MINARI_ID.fullmatch(path.as_posix())):
        return _table_of_minari(_open_minari(str(data)))
    check_not_output(data)
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return _read_parquet(data)
        case ".xlsx" | ".xlsm":
            return read_workbook(data, holding=holding)
        case ".npz":
            return _read_npz(data)
        case ".xls" | ".ods":
            raise InputError(f"{data} is a kind of workbook that is not read. Save it as .xlsx.")
    return read_csv(data, holding=holding)


def _read_parquet(path: PathLike) -> Table:
    files = import_extra("pyarrow.fs", extra="parquet", purpose="Reading Parquet")
    with opening(path, "a Parquet file"):
        # Left to itself, pyarrow takes a path with a colon for an address.
        frame = pd.read_parquet(str(path), filesystem=files.LocalFileSystem())
    return _table_of_frame(frame, str(path))


def _table_of_frame(frame: pd.DataFrame, source: str) -> Table:
    """The index names the rows. Its named levels may tell the episodes too."""
    if frame.empty:
        raise InputError(f"{source} is empty.")
    table = Table(source, frame.set_axis(list(map(str, frame.columns)), axis=1))
    table.categorical = list(table.frame.select_dtypes("category"))
    for place, level in enumerate(frame.index.names):
        if level is not None and str(level) not in table.frame:
            table.frame[str(level)] = frame.index.get_level_values(place)
            table.of_index.append(str(level))
    if frame.index.dtype == object and frame.index.nlevels == 1:  # As after `loc["mean"] = ...`.
        table.drop_totals(named_among_numbers(frame.index.to_series()))
    return table


def _plain(cells: pd.Series) -> pd.Series:
    """Numbers, booleans or timestamps; else objects that are text or numbers. A duration is its
    seconds.
    """
    if cells.dtype.kind not in "biufmM" and not pd.api.types.is_string_dtype(cells):
        cells = cells.astype(object).infer_objects()
    if _DURATION.fullmatch(str(cells.iloc[0])) and cells.astype(str).str.fullmatch(_DURATION).all():
        cells = pd.to_timedelta(cells)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds()
    if cells.dtype.kind in "biufM":
        return cells
    values = cells.astype(object).where(cells.notna(), "").tolist()
    plain = [cell.strip() if type(cell) is str else _plain_cell(cell) for cell in values]
    return pd.Series(plain, cells.index, dtype=object)


def _plain_cell(cell: Any) -> str | float:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, decimal.Decimal):
        return float(cell)
    if type(cell) in (int, float):
        return cell  # type: ignore[no-any-return]
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


def _read_npz(path: PathLike) -> Table:
    """Arrays with a row for each step. If one is the observation, rules read only that."""
    with opening(path, "an .npz file of plain arrays"), np.load(path, allow_pickle=False) as file:
        arrays = {name: file[name] for name in file.files}
    observed = [name for name in _OBSERVATION_NAMES if name in arrays][:1]
    lengths = [len(array) for array in arrays.values() if array.ndim]
    if not any(lengths):
        raise InputError(f"{path} holds no array with rows.")
    length = len(arrays[observed[0]]) if observed and arrays[observed[0]].ndim else max(lengths)
    steps = {name: array for name, array in arrays.items() if array.shape[:1] == (length,)}
    if len(steps) < 2:
        shapes = ", ".join(f"'{name}' is {array.shape}" for name, array in arrays.items())
        raise InputError(f"{path} needs two or more arrays with a row for each step, but {shapes}.")
    table = Table.of_arrays(str(path), steps)
    table.observed = table.all_named(observed)
    if others := [name for name in arrays if name not in steps]:
        table.note(f"Left out the arrays that do not have {length:,} rows: {listed(others)}.")
    return table


def _table_of_minari(dataset: Any) -> Table:
    source, episodes = str(dataset.id), []
    with opening(source, "a Minari dataset"):
        for number, episode in enumerate(dataset.iterate_episodes()):
            seen = dict(_parts("observation", episode.observations))
            taken = dict(_parts("action", episode.actions))
            masks = {key: v for key, v in (episode.infos or {}).items() if key == "action_mask"}
            steps = len(episode)  # The last observation has no action.
            arrays = seen | taken | masks | {"episode": np.full(steps, number)}
            episodes.append({name: array[:steps] for name, array in arrays.items()})
    if not episodes:
        raise InputError(f"{source} holds no episodes.")
    arrays = {name: np.concatenate([one[name] for one in episodes]) for name in episodes[0]}
    table = Table.of_arrays(source, arrays)
    table.observed = table.all_named(seen)
    table.arrays |= dict.fromkeys(("observation", "observations"), table.observed)
    table.arrays |= dict.fromkeys(("action", "actions"), table.all_named(taken))
    members = _parts("observation", dataset.observation_space)
    for name, space in (*members, *_parts("action", dataset.action_space)):
        is_choice = isinstance(space, spaces.MultiBinary) and name in taken
        if is_choice or isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            table.categorical += table.all_named([name])
    if isinstance(dataset.action_space, spaces.Dict):  # A policy must answer by the same keys.
        with contextlib.suppress(UnsupportedError):
            table.actions = actions_of(dataset.action_space)
    return table


def _open_minari(name: str) -> Any:
    minari = import_extra("minari", extra="minari", purpose="Reading a Minari dataset")
    folder = _minari_folder(Path(name)) or _minari_folder(minari.storage.get_dataset_path(name))
    if folder is None:
        raise InputError(
            f"There is no file, folder or local Minari dataset '{name}'. To fetch a published "
            f"dataset, run: minari download {name}"
        )
    with opening(name, "a Minari dataset"):
        recorded = json.loads((folder / "metadata.json").read_bytes())
        # To learn the spaces, Minari would import whatever code the dataset names.
        if not {"observation_space", "action_space"} <= recorded.keys():
            raise InputError(
                f"{name} does not record its spaces, so opening it runs code that it names. If you "
                "trust it, pass minari.load_dataset(...) to fit in Python."
            )
        return minari.MinariDataset(folder)


def _minari_folder(path: Path) -> Path | None:
    return next((f for f in (path / "data", path) if (f / "metadata.json").is_file()), None)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The members of a nested observation or action, or of its space. A key names its member."""
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield from _parts(key if name == "observation" else f"{name}_{key}", value[key])
    elif isinstance(value, tuple | spaces.Tuple):
        for place, member in enumerate(value):
            yield from _parts(f"{name}{place}", member)
    else:
        yield name, value


def _spread_arrays(table: Table) -> Iterator[tuple[str, pd.Series]]:
    """The table's columns, with one for each place of an array, also of a printed one."""
    for name, cells in table.frame.items():
        size = len(_values_in(cells.iloc[0]))
        rows, names = list(map(_values_in, cells)) if size else [], column_names(name, size)
        if cut := [place for place, row in enumerate(rows) if len(row) != size or ... in row]:
            problem = "is not a whole array of the same length as the first. Log array.tolist()."
            table.bad_arrays[name] = cut[0], problem
        elif size > 1 and any(column in table.frame for column in names):
            problem = f"is an array, and another column has a name like '{name}_0'. Rename one."
            table.bad_arrays[name] = 0, problem
        elif size:
            table.units |= dict.fromkeys(names, table.units.get(name, ""))
            table.arrays[name] = names
            yield from pd.DataFrame(rows, cells.index, names).items()
            continue
        yield name, cells


def _values_in(cell: Any) -> list[Any]:
    """The numbers of a list, a tuple, a NumPy array or a tensor; none for anything else."""
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(cell, str):
            words = _NOT_VALUES.sub(" ", cell).split() if _ARRAY.fullmatch(cell.strip()) else []
            return [_WORDS[word] if word in _WORDS else float(word) for word in words]
        if np.ndim(cell) and (array := np.array(np.asarray(cell).tolist())).dtype.kind in "biuf":
            return list(array.ravel().tolist())
    return []
