"""Reading text as people save it, and writing files so that a crash loses nothing."""

import codecs
import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from treepolicy.errors import InputError, OutputError

PathLike = str | os.PathLike[str]

MEGABYTE = 2**20


_output: ContextVar[PathLike | None] = ContextVar("output", default=None)


@contextlib.contextmanager
def reserving(out: PathLike | None) -> Iterator[None]:
    """Within this, `out` is known to be writable, and is refused as an input."""
    if out is not None:
        check_writable(out)
    token = _output.set(out)
    try:
        yield
    finally:
        _output.reset(token)


def check_not_output(path: PathLike) -> None:
    """Every reader of a user's file calls this, so that no command replaces what it reads."""
    out = _output.get()
    with contextlib.suppress(OSError):
        if out is not None and Path(path).is_file() and Path(path).samefile(out):
            raise OutputError(f"The result is made from {out}, and would replace it. Change -o.")


def read_text(path: PathLike, *, max_bytes: int) -> str:
    check_not_output(path)
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // MEGABYTE} MB.")
    return decode_text(data, source=str(path))[0]


def decode_text(data: bytes, *, source: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, with LF to end each line, and its encoding: by default UTF-8, UTF-16 with a BOM
    or Windows-1252.
    """
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for tried in (encoding,) if encoding else ("utf-16",) if is_wide else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(tried)
        except UnicodeError:
            continue
        except LookupError:
            raise InputError(f"There is no encoding '{tried}'. Try cp1251 or shift_jis.") from None
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n"), tried
    if encoding:
        raise InputError(f"{source} is not text in the encoding {encoding}.")
    raise InputError(f"{source} is not a text file. Save it as UTF-8.")


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report a failure of the file system, a full disk for one, as an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is unchanged."
        ) from error


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step: a reader finds the old content or the new, whole."""
    with writing(path):
        if _is_stream(Path(path)):
            with Path(path).open("wb") as file:
                yield file
            return
        path = Path(os.path.realpath(path))  # A link stays a link.
        draft = path.with_name(f".{secrets.token_hex(6)}.draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/null, is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def write_file(path: PathLike, content: str | bytes) -> Path:
    with replacing(path) as file:
        file.write(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )
    return Path(path)


def check_writable(path: PathLike) -> None:
    """Refuse now, before any long work, a file that could not be written later."""
    with writing(path):
        if Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OutputError(f"Cannot write {path}: it is a folder. Name a file.")
        if not _is_stream(Path(path)):
            parents = Path(os.path.realpath(path)).parents
            tempfile.TemporaryFile(dir=next(filter(Path.exists, parents))).close()
