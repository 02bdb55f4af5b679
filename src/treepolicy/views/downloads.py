"""The files that a report carries, under the names that its commands give them."""

import io
import itertools
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from treepolicy.controllers.source_files import files_used_by
from treepolicy.environments.user_code import names_a_file
from treepolicy.files import MEGABYTE, PathLike

MAX_BYTES = 20 * MEGABYTE


class Downloads:
    """`files` lie side by side in one folder. Whatever needs a folder of its own is a zip file,
    listed in `archives`. `left_out` names what the commands need and the page does not hold.
    """

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.left_out: list[str] = []
        self._names: dict[Path, str] = {}
        self._folders: dict[Path, tuple[str, dict[Path, Path]]] = {}

    @property
    def archives(self) -> list[str]:
        return [f"{name}.zip" for name, _ in self._folders.values()]

    def add(self, name: str, content: bytes) -> str:
        """The name that it got, which is numbered if another file has taken it."""
        stem, suffix = Path(name).stem, Path(name).suffix
        names = itertools.chain([name], (f"{stem}_{n}{suffix}" for n in itertools.count(2)))
        others = {key.casefold() for key, held in self.files.items() if held != content}
        free = next(one for one in names if one.casefold() not in others)
        self.files[free] = content
        return free

    def add_file(self, file: PathLike) -> str:
        path = Path(file).resolve()
        if path not in self._names:
            if not self._has_room([path], os.fspath(file)):
                return os.fspath(file)
            self._names[path] = self.add(Path(file).name.lstrip("-"), path.read_bytes())
        return self._names[path]

    def add_folder(self, folder: Path, files: Mapping[Path, Path]) -> str | None:
        """`files` gives each one's place in it. Gives its name, or None if there is no room."""
        if not self._has_room(list(files), str(folder)):
            return None
        if (key := folder.resolve()) not in self._folders:
            stem = key.name.lstrip("-.") if key.is_dir() else key.stem.lstrip("-.")
            names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            name = next(one for one in names if not {one, f"{one}.zip"} & self.files.keys())
            self._folders[key] = name, {}
        name, held = self._folders[key]
        held.update(files)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file, place in sorted(held.items()):
                undated = zipfile.ZipInfo(f"{name}/{place.as_posix()}")
                archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)
        self.files[f"{name}.zip"] = buffer.getvalue()
        return name

    def add_code(self, reference: str) -> str:
        """`file.py:name`, with the modules and the data beside the file that it names."""
        file, _, name = reference.rpartition(":")
        carried, script = self.add_file(file), Path(file).resolve()
        self._add_used(files_used_by(script)[1:], script.parent)
        return f"{carried}:{name}"

    def add_module(self, module: str) -> None:
        """If it lies in the current folder. An installed one is the reader's to install."""
        package = Path.cwd() / module.partition(".")[0]
        if module.partition(".")[0].isidentifier():
            sources = filter(Path.is_file, [package.with_suffix(".py"), *package.rglob("*.py")])
            self._add_used(sorted({used for s in sources for used in files_used_by(s)}), Path.cwd())

    def name_of(self, word: str) -> str | None:
        """What a path or a `file.py:name` is called here, if its file is among these."""
        file, colon, name = word.rpartition(":") if names_a_file(word) else (word, "", "")
        names = self._names | {path: held[0] for path, held in self._folders.items()}
        carried = names.get(Path(os.path.realpath(file))) if "\0" not in file else None
        return carried and carried + colon + name

    def _add_used(self, files: Iterable[Path], folder: Path) -> None:
        """Code finds these by name, so one that cannot keep its name counts as left out."""
        by_top: dict[str, list[Path]] = {}
        for file in files:
            by_top.setdefault(file.relative_to(folder).parts[0], []).append(file)
        for name, below in by_top.items():
            top = folder / name
            places = {file: file.relative_to(top) for file in below}
            carried = self.add_folder(top, places) if top.is_dir() else self.add_file(top)
            if carried != name and str(top) not in self.left_out:
                self.left_out.append(str(top))

    def _has_room(self, files: list[Path], name: str) -> bool:
        """A pipe has been read, and cannot be read again."""
        room = MAX_BYTES - sum(map(len, self.files.values()))
        fits = all(map(Path.is_file, files)) and sum(f.stat().st_size for f in files) <= room
        if not fits and name not in self.left_out:
            self.left_out.append(name)
        return fits
