"""Reading text as people save it, and writing files so that a crash loses nothing."""

import codecs
import contextlib
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TypeVar

import webencodings

from treepolicy.errors import InputError, OutputError, TreePolicyError
from treepolicy.resources import data_folder

PathLike = str | os.PathLike[str]
Value = TypeVar("Value")

MEGABYTE = 2**20

_output: ContextVar[PathLike | None] = ContextVar("output", default=None)
# None outside a command that takes --encoding.
_encoding: ContextVar[webencodings.Encoding | None] = ContextVar("encoding", default=None)


@contextlib.contextmanager
def _setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def reserving(out: PathLike | None) -> Iterator[None]:
    """Within this, `out` is known to be writable, and is refused as an input.

    Another command that would write it is refused at once.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_setting(_output, out))
        if out is not None:
            check_writable(out)
        if out is not None and not _is_stream(Path(out)):
            path = Path(out).resolve()
            for folder in reversed(path.parents):
                if not folder.exists():
                    stack.callback(_try, folder.rmdir)  # It is empty if the command failed.
            lock = hidden_beside(path, ".lock")
            stack.enter_context(holding(lock, f"Another command is writing {out}"))
            stack.callback(_try, lock.unlink)  # Windows keeps a file that is open.
        yield


def _try(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove()


def allow_reading_output() -> None:
    """Until `reserving` ends, for a command whose job it is to update a file in place."""
    _output.set(None)


def hidden_beside(path: Path, suffix: str) -> Path:
    """Named by a checksum, since the path's own name may be as long as a name can be."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}{suffix}")


def holding(lock: Path, refusal: str) -> contextlib.AbstractContextManager[object]:
    """The system frees the lock when the process ends, however it ends."""
    import filelock  # It imports asyncio, which loading and playing can do without.

    with writing(lock.parent):
        try:
            return filelock.FileLock(lock, blocking=False).acquire()
        except filelock.Timeout:
            raise OutputError(f"{refusal}. Wait for it to end, or choose another -o.") from None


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
    # JSON and the packaged files are UTF-8, whatever encoding the user's other files have.
    packaged = (Path(path).is_relative_to(data_folder(name)) for name in ("configs", "envs"))
    with utf8_only() if Path(path).suffix == ".json" or any(packaged) else contextlib.nullcontext():
        return decode_text(data, source=str(path))


def decoding(encoding: str | None) -> contextlib.AbstractContextManager[None]:
    """Within this, text without a byte-order mark is in `encoding`, by default UTF-8."""
    try:
        "".encode(name := "utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InputError(f"There is no encoding '{encoding}'. Try cp1252 or shift_jis.") from None
    return _setting(_encoding, webencodings.Encoding(name, codecs.lookup(name)))


def utf8_only() -> contextlib.AbstractContextManager[None]:
    """For files that --encoding is not about."""
    return _setting(_encoding, None)


@contextlib.contextmanager
def opening(
    path: PathLike, kind: str, refusal: type[TreePolicyError] = InputError
) -> Iterator[None]:
    """Report a library's failure to make sense of a file as damage to that file."""
    try:
        yield
    except TreePolicyError:
        raise
    except FileNotFoundError as error:
        raise refusal(f"Cannot read {path}: No such file or directory.") from error
    except OSError as error:
        raise refusal(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:
        with contextlib.suppress(OSError), Path(path).open("rb") as file:  # It may be a folder.
            if file.read(64).startswith(b"version https://git-lfs"):
                raise refusal(f"{path} is only a Git LFS pointer. Run git lfs pull.") from None
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
        raise refusal(
            f"{path} is damaged, or is not {kind} ({cause}). Download or save it again."
        ) from error


def decode_text(data: bytes, *, source: str) -> str:
    """The text, with LF to end each line."""
    return _decoded(data, source)[0].replace("\r\n", "\n").replace("\r", "\n")


def edited(data: bytes, edit: Callable[[str], str], *, source: str) -> bytes:
    """The bytes of a text after `edit`, in the same encoding and with the same line ends."""
    text, encoding = _decoded(data, source)
    byte_order_mark = data[: len(data) - len(webencodings.encode(text, encoding))]
    return byte_order_mark + bytes(webencodings.encode(edit(text), encoding))


def _decoded(data: bytes, source: str) -> tuple[str, webencodings.Encoding]:
    flag = ", or name its encoding, as in --encoding cp1252" if _encoding.get() else ""
    try:
        text, encoding = webencodings.decode(data, _encoding.get() or "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        name = getattr(_encoding.get(), "name", "utf-8").upper()
        raise InputError(
            f"{source} is not a text file in {name}: line {line} has the byte "
            f"0x{error.object[error.start]:02X}. Save it as UTF-8{flag}."
        ) from None
    if "\0" in text:
        raise InputError(
            f"{source} is not a text file: it has the byte 0x00. Save it as UTF-8{flag}."
        )
    return text, encoding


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
        draft = path.with_name(f".{os.urandom(6).hex()}.draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if path.exists():  # Before any content, which may be private.
                    shutil.copymode(path, draft)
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
    import tempfile

    with writing(path):
        if Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OutputError(f"Cannot write {path}: it is a folder. Name a file.")
        if not _is_stream(Path(path)):
            parents = Path(os.path.realpath(path)).parents
            tempfile.TemporaryFile(dir=next(filter(Path.exists, parents))).close()
