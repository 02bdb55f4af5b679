"""What a report carries so that it can be made again: its files, and commands that read them."""

import io
import itertools
import os
import re
import shlex
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from treepolicy.documents import format_yaml
from treepolicy.environments.user_code import names_a_file
from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, check_not_output, read_text
from treepolicy.policy import TreePolicy
from treepolicy.policy.storage import to_json
from treepolicy.privacy import SECRET, redact
from treepolicy.verification.requirements.reading import read_requirements

MAX_BYTES = 20 * MEGABYTE

_READS_A_FILE = ("--teacher", "--init", "--config", "--describe", "--requirements")
_MAY_NAME_CODE = ("--env", "--vector-env", "--env-wrapper")
_KEPT_IN_A_RUN = ("unsimplified.json", "model.zip")
_PRINTED_LINE = 96  # Characters on A4.


class Downloads:
    """`files` lie side by side in one folder, and a folder is a zip file among `archives`.

    Only what the author names to `include` is copied from the disk as it is. `left_out` has the
    files that the commands need and the page does not hold.
    """

    def __init__(self, include: Sequence[PathLike] | PathLike = ()) -> None:
        self.files: dict[str, bytes] = {}
        self.archives: list[str] = []
        self.left_out: dict[str, None] = {}
        self._names: dict[Path, str] = {}
        for path in [include] if isinstance(include, str | os.PathLike) else include:
            self._include(Path(path))

    @property
    def included(self) -> list[str]:
        return list(self._names.values())

    def add_policy(self, stem: str, policy: TreePolicy) -> str:
        return self._add(f"{stem}.json", to_json(policy).encode())

    def add_player(self, source: Any, policy: TreePolicy | None) -> Any:
        """What `evaluate` finds a baseline by. Only one that has rules is held."""
        if policy is None:
            return self.renamed(source)
        stem = Path(source).stem.lstrip("-.") if isinstance(source, str | os.PathLike) else ""
        return self.add_policy(stem or "baseline", policy)

    def add_description(self, source: PathLike | Mapping[str, Any] | None) -> str | None:
        if isinstance(source, Mapping):
            return self._add("describe.yaml", format_yaml(dict(source)).encode())
        if source is None:
            return None
        return self._add("describe.yaml", read_text(source, max_bytes=MAX_BYTES).encode())

    def add_claims(self, file: PathLike | None, policy: TreePolicy) -> str | None:
        """As a policy would store them, without secrets or paths."""
        lines = read_requirements(policy.schema, requirements=file).stored_lines
        return self._add("claims.txt", "\n".join([*lines, ""]).encode()) if lines else None

    def renamed(self, value: Any) -> Any:
        """An argument, with each file that it names called as it is here."""
        if isinstance(value, Mapping):
            hidden = {key for key, item in redact(value).items() if item == SECRET}
            return {k: SECRET if k in hidden else self.renamed(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.renamed, value))
        if not isinstance(value, str | os.PathLike):
            return value
        word, separator, arguments = os.fspath(value).partition(": ")  # As after a wrapper.
        if held := self.name_of(word):
            return held + separator + arguments
        file = word.rpartition(":")[0] if names_a_file(word) else word
        if os.path.exists(file):  # noqa: PTH110  # It is false for text that can be no path.
            self.left_out[redact(file)] = None
        return value

    def name_of(self, word: str) -> str | None:
        """What a path or a `file.py:name` is called here, if it is among these."""
        file, colon, name = word.rpartition(":") if names_a_file(word) else (word, "", "")
        if not file or "\0" in file:
            return None
        path = Path(os.path.realpath(file))
        for original, held in self._names.items():
            if path.is_relative_to(original):
                return PurePath(held, path.relative_to(original)).as_posix() + colon + name
        return None

    def _add(self, name: str, content: bytes) -> str:
        """The name that it got, which is numbered if another file has taken it."""
        stem, suffix = Path(name).stem, Path(name).suffix
        names = itertools.chain([name], (f"{stem}_{n}{suffix}" for n in itertools.count(2)))
        others = {key.casefold() for key, held in self.files.items() if held != content}
        free = next(one for one in names if one.casefold() not in others)
        self.files[free] = content
        return free

    def _include(self, given: Path) -> None:
        """Of a folder, no hidden file and no link is held: nobody may have thought of those."""
        path = given.resolve()
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"--include names {given}, which is no file or folder.")
        check_not_output(path)
        files = [path] if path.is_file() else sorted(path.rglob("*"))
        files = [file for file in files if _is_plain(file, path)]
        size = sum(map(len, self.files.values())) + sum(file.stat().st_size for file in files)
        if size > MAX_BYTES:
            raise InputError(f"With {given}, --include comes to over {MAX_BYTES // MEGABYTE} MB.")
        name = path.name.lstrip("-")
        if path.is_file():
            self._names[path] = self._add(name, path.read_bytes())
            return
        if f"{name}.zip" in self.files:
            raise InputError(f"--include names two folders called {name}.")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file in files:
                undated = zipfile.ZipInfo(f"{name}/{file.relative_to(path).as_posix()}")
                archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)
        self.archives.append(self._add(f"{name}.zip", buffer.getvalue()))
        self._names[path] = name


def _is_plain(file: Path, folder: Path) -> bool:
    names = file.relative_to(folder).parts
    is_hidden = any(name.startswith(".") or name == "__pycache__" for name in names)
    return file.is_file() and not (file.is_symlink() or is_hidden)


class History(NamedTuple):
    """`missing` are the files that the commands read and the page does not hold. `result` is
    where the last command leaves the policy.
    """

    commands: list[str]
    missing: list[str]
    result: str | None


def linked_history(commands: Sequence[str], name_of: Callable[[str], str | None]) -> History:
    """`name_of` gives a file's name among the page's downloads, if it is one of them.

    No file is opened: a policy may come from anyone, and must not choose what a page gives away.
    """
    linked, missing, written = [], dict[str, None](), None
    for number, command in enumerate(commands, 1):
        if not command.startswith("treepolicy ") or not (groups := _flag_groups(command)):
            linked.append(command)
            written = None
            continue
        is_learning = groups[0][1:2] in (["train"], ["fit"])
        for group, place in _inputs(groups):
            given = PurePath(word := group[place])
            is_start = group[0] == "--init" if is_learning else group is groups[0] and place == 2
            # Rule text was written by a person, and so is no command's output.
            if is_start and written and given.suffix.lower() != ".txt":
                is_part = given.name in _KEPT_IN_A_RUN and not written.endswith(".json")
                group[place] = f"{written}/{given.name}" if is_part else written
            elif carried := name_of(word):
                group[place] = carried
            else:
                missing[word] = None
        if not (out := next((group for group in groups if group[0] in ("-o", "--out")), [])):
            groups.append(out)
        suffix = ".txt" if "".join(out[1:2]).lower().endswith(".txt") else ".json"
        out[:2] = "-o", (written := f"step-{number}" + suffix * (groups[0][1:2] != ["train"]))
        linked.append(shlex.join(itertools.chain(*groups)))
    return History(linked, list(missing), written)


def _inputs(groups: list[list[str]]) -> Iterator[tuple[list[str], int]]:
    """Where a command names a file that it reads."""
    yield from ((groups[0], place) for place in range(2, len(groups[0])))
    for group in groups[1:]:
        for place, word in enumerate(group[1:], 1):
            is_file = group[0] in _READS_A_FILE and not word.startswith("{")  # Or else YAML.
            if is_file or (group[0] in _MAY_NAME_CODE and names_a_file(word)):
                yield group, place


def phrases(command: str) -> Iterator[tuple[str, bool]]:
    """The parts that a line should not break, and whether a printed line ends before each."""
    parts, length = list(map(shlex.join, _flag_groups(command))), 0
    for phrase in parts if " ".join(parts) == command else [command]:
        breaks = length > 0 and length + len(phrase) > _PRINTED_LINE
        length = (4 if breaks else length) + len(phrase) + 1
        yield phrase, breaks


def _flag_groups(command: str) -> list[list[str]]:
    """Its first words, and then each flag with its values. Empty if a shell would not read it."""
    try:
        words = shlex.split(command)
    except ValueError:
        return []
    starts = [i for i, word in enumerate(words) if i == 0 or re.match("-+[A-Za-z]", word)]
    return [words[start:end] for start, end in itertools.pairwise([*starts, len(words)])]
