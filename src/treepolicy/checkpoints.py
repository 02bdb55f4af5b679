"""State for resuming: arrays and JSON in one file, so that it is replaced in one step."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.files import replacing

_JSON = "__json__"


class CheckpointFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, state: dict[str, Any]) -> None:
        arrays: dict[str, Any] = {k: v for k, v in state.items() if isinstance(v, np.ndarray)}
        values = {key: value for key, value in state.items() if key not in arrays}
        arrays[_JSON] = np.frombuffer(
            json.dumps(values, default=np.generic.item).encode(), np.uint8
        )
        with replacing(self.path) as file:
            np.savez(file, **arrays)

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                state = dict(archive)
            values: dict[str, Any] = json.loads(state.pop(_JSON).tobytes())
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"The checkpoint {self.path} is damaged. Delete it to repeat that stage."
            ) from error
        return state | values
