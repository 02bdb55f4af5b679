"""Recorded steps as arrays: NumPy's .npz files, and Minari datasets."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import NDArray

from treepolicy.datasets.array_cells import column_names
from treepolicy.datasets.table import Table, check_cell_count, check_distinct, listed, opening
from treepolicy.environments.spaces import actions_of
from treepolicy.errors import InputError, UnsupportedError, import_extra
from treepolicy.files import PathLike

_OBSERVATION_NAMES = ("observations", "observation", "obs", "states", "state")
_MINARI_ID = re.compile(r"[\w/-]+-v\d+")


def read_npz(path: PathLike) -> Table:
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
    table = _table_of_arrays(steps, str(path))
    table.observed = table.all_named(observed)
    if others := [name for name in arrays if name not in steps]:
        table.note(f"Left out the arrays that do not have {length:,} rows: {listed(others)}.")
    return table


def is_minari(data: Any) -> bool:
    """A dataset, its folder, or its id."""
    if not isinstance(data, str | os.PathLike):
        return hasattr(data, "iterate_episodes")
    path = Path(data)
    return _data_folder(path) is not None or bool(
        not path.exists() and _MINARI_ID.fullmatch(path.as_posix())
    )


def read_minari(data: Any) -> Table:
    dataset = _open_minari(data) if isinstance(data, str | os.PathLike) else data
    source, space = str(dataset.id), dataset.observation_space
    episodes = []
    with opening(source, "a Minari dataset"):
        for number, episode in enumerate(dataset.iterate_episodes()):
            steps = len(episode)  # The last observation has no action.
            seen = {
                name: part[:steps] for name, part in _parts("observation", episode.observations)
            }
            taken = dict(_parts("action", episode.actions))
            infos = episode.infos or {}
            masks = {key: infos[key][:steps] for key in ("action_mask",) if key in infos}
            episodes.append(seen | taken | masks | {"episode": np.full(steps, number)})
    if not episodes:
        raise InputError(f"{source} holds no episodes.")
    arrays = {name: np.concatenate([one[name] for one in episodes]) for name in episodes[0]}
    table = _table_of_arrays(arrays, source)
    observed, actions = table.all_named(seen), table.all_named(taken)
    discrete = (spaces.Discrete, spaces.MultiDiscrete)
    categorical = [
        name for name, part in _parts("observation", space) if isinstance(part, discrete)
    ]
    categorical += [
        name
        for name, part in _parts("action", dataset.action_space)
        if isinstance(part, (*discrete, spaces.MultiBinary))
    ]
    table.arrays |= dict.fromkeys(("observation", "observations"), observed)
    table.arrays |= dict.fromkeys(("action", "actions"), actions)
    table.observed, table.categorical = observed, table.all_named(categorical)
    if isinstance(dataset.action_space, spaces.Dict):  # A policy must answer by the same keys.
        with contextlib.suppress(UnsupportedError):
            table.actions = actions_of(dataset.action_space)
    return table


def _open_minari(name: PathLike) -> Any:
    minari = import_extra("minari", extra="minari", purpose="Reading a Minari dataset")
    folder = _data_folder(Path(name)) or _data_folder(minari.storage.get_dataset_path(str(name)))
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


def _data_folder(path: Path) -> Path | None:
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


def _table_of_arrays(arrays: Mapping[str, NDArray[Any]], source: str) -> Table:
    check_cell_count(sum(array.size for array in arrays.values()), source)
    flat = {name: array.reshape(len(array), -1).T for name, array in arrays.items()}
    names = {name: column_names(name, len(columns)) for name, columns in flat.items()}
    check_distinct([column for group in names.values() for column in group], source)
    columns = {c: cells for name in flat for c, cells in zip(names[name], flat[name], strict=True)}
    return Table(source, pd.DataFrame(columns), arrays=names)
