"""Keeps secrets and absolute paths out of every file that is stored or shared."""

import functools
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

SECRET = "<secret>"
FOLDER = "<folder>"

# Matched against a name in snake case. `max_tokens` and `key_colour` are ordinary arguments.
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|api_?key|access_?key|private_?key|token$"
    r"|(^|_)(auth|authorization|bearer|cookie|dsn|pass|pwd|sig|signature)$"
    r"|(account|app|auth|client|licen[cs]e|service|signing|ssh|subscription|wandb)_?key$"
)
# Any other key may be one on a keyboard or in a maze, so its value decides.
_LONG_KEY = re.compile(r"""["']?(?=.*\d)[\w+/=-]{16,}["']?""")
_SECRET_VALUE = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # A URL's user and password.
    r"|\bBearer [\w.~+/=-]+|\bAKIA[0-9A-Z]{16}|\beyJ[\w-]+\.[\w-]+\.[\w-]+"
    r"|\b(sk|gh[opsu]|github_pat|glpat|hf|xox[abp])[-_][\w-]{16,}"
)
# A name before its value, but neither `token == 1` nor the module in `plants.auth:Factory`.
_NAME = re.compile(r"""(?<![\w.-])([\w-]+)["']?\s*[:=](?!=)\s*""")
_ITEM = r""""(?:\\.|[^"\\])*"|'[^']*'|\[[^][]*\]|\{[^{}]*\}|[^,;&}]+"""
# A list of values, as `vary` takes, goes on up to the next name.
_VALUES = re.compile(rf"""({_ITEM})(?:,(?!\s*([\w-]+|"[^"]*"|'[^']*')\s*[:=])\s*(?:{_ITEM}))*""")
_ROOT = r"(?:/(?![/\s])|[A-Za-z]:[\\/](?!/)|\\\\|file:///)"
_INNER_PATH = re.compile(
    rf"""(?:(?<=[:=,\["'])|(?<=[:,] )){_ROOT}[^,;"'\]}}]+"""  # A value.
    r"""|(?<=[\s(])/[\w.-]+/[^\s,;"')]+"""  # In a sentence.
)


def redact(value: Any, *, keep_paths: bool = False) -> Any:
    """A copy of an argument, however deeply nested, that is fit to store.

    What looks like a secret, by its name or its form, becomes `SECRET`. An absolute path becomes
    relative if it lies in the working folder, and else keeps only its last part, after `FOLDER`.
    """
    inner = functools.partial(redact, keep_paths=keep_paths)
    if isinstance(value, Mapping):
        return {inner(k): SECRET if _is_secret(k, v) else inner(v) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if not isinstance(value, str | os.PathLike):
        return value
    text = _without_named_secrets(_SECRET_VALUE.sub(SECRET, os.fspath(value)))
    if keep_paths:
        return text
    if re.match(_ROOT + ".", text):
        path, separator, arguments = text.partition(": ")  # A wrapper's file, with its arguments.
        return _relative(path) + separator + redact(arguments)
    return _INNER_PATH.sub(lambda found: _relative(found[0]), text)


def redact_command(command: str) -> str:
    """As `redact`, for a recorded command. One with nothing to hide keeps its spelling."""
    try:
        words = shlex.split(command)
    except ValueError:  # Anyone may have written the file that it comes from.
        words = command.split()
    return command if redact(words) == words else shlex.join(redact(words))


def is_withheld(value: Any) -> bool:
    """Whether `redact` took something from this value, so that it must be given again."""
    return SECRET in repr(value) or FOLDER in repr(value)


def _is_secret(name: object, value: object) -> bool:
    snake = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", str(name)).lower()
    if value is None or isinstance(value, bool) or str(value) == "":
        return False
    return bool(
        _SECRET_NAME.search(snake) or (snake[-3:] == "key" and _LONG_KEY.fullmatch(str(value)))
    )


def _without_named_secrets(text: str) -> str:
    """As in `token:abc`, `{"token": "abc"}` and `?token=abc`."""
    for name in reversed(list(_NAME.finditer(text))):
        value = _VALUES.match(text, name.end())
        if value and _is_secret(name[1], value[1]):
            quote = value[1][0] if value[1][0] in "\"'" else ""
            text = f"{text[: value.start()]}{quote}{SECRET}{quote}{text[value.end() :]}"
    return text


def _relative(path: str) -> str:
    here = Path.cwd()
    if Path(path).is_relative_to(here) and here != here.parent:
        return Path(path).relative_to(here).as_posix()
    return f"{FOLDER}/{PureWindowsPath(path).name}"
