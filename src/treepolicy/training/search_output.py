"""The file in which `simplify` or `tune` keeps its best policy, and what it resumes from."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

from treepolicy.checkpoints import CheckpointFile
from treepolicy.environments.loading import is_stored_in
from treepolicy.files import hidden_beside, write_file


class SearchOutput:
    """The file that is written, and a hidden folder beside it from which the search resumes.

    A search in place replaces its own input, so the folder keeps that too. `source` is what to
    start from: the kept original if the file still holds what that search wrote.
    """

    def __init__(self, path: Path | None, source: Any) -> None:
        self.source, self.checkpoint = source, None
        # A device such as /dev/null has nothing to resume.
        self._path = path if path and (path.is_file() or not path.exists()) else None
        self._stream = path
        if self._path is None:
            return
        self._folder = hidden_beside(self._path, ".search")
        self._original = self._folder / f"original{self._path.suffix}"
        self._written = CheckpointFile(self._folder / "written.npz")
        self.checkpoint = CheckpointFile(self._folder / "search.npz")
        self._is_in_place = is_stored_in(source, self._path)
        if self._is_in_place and self._holds_own_work():
            self.source = self._original

    def write(self, content: bytes) -> None:
        if self._path is not None and self._is_in_place:
            if not self._holds_own_work():
                write_file(self._original, self._path.read_bytes())
                shutil.copymode(self._path, self._original)
            # Both, since a kill may come before or after the file is replaced.
            self._written.save({"digests": [_digest(self._path.read_bytes()), _digest(content)]})
        if self._stream is not None:
            write_file(self._stream, content)

    def finish(self) -> None:
        if self._path is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _holds_own_work(self) -> bool:
        assert self._path is not None
        return _digest(self._path.read_bytes()) in (self._written.load() or {}).get("digests", ())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
