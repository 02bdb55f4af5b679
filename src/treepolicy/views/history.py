"""The commands that made a policy, joined up so that each reads what the one before it writes."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from treepolicy.environments.user_code import names_a_file

_READS_A_FILE = ("--teacher", "--init", "--config", "--describe", "--requirements")
_MAY_NAME_CODE = ("--env", "--vector-env", "--env-wrapper")
_KEPT_IN_A_RUN = ("unsimplified.json", "model.zip")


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
    linked, missing, written = [], [], None
    for number, command in enumerate(commands, 1):
        words = _words(command)
        if len(words) < 3 or words[0] != "treepolicy":
            linked.append(command)
            written = None
            continue
        start = _start(words)
        for place in _inputs(words):
            given = PurePath(words[place])
            # Rule text was written by a person, and so is no command's output.
            if place == start and written and given.suffix.lower() != ".txt":
                is_part = given.name in _KEPT_IN_A_RUN and not written.endswith(".json")
                words[place] = f"{written}/{given.name}" if is_part else written
            elif carried := name_of(words[place]):
                words[place] = carried
            else:
                missing.append(words[place])
        out = next((i for i, word in enumerate(words[:-1]) if word in ("-o", "--out")), len(words))
        is_text = "".join(words[out + 1 : out + 2]).lower().endswith(".txt")
        suffix = "" if words[1] == "train" else ".txt" if is_text else ".json"
        written = f"step-{number}{suffix}"
        words[out : out + 2] = ["-o", written]
        linked.append(shlex.join(words))
    return History(linked, list(dict.fromkeys(missing)), written)


def phrases(command: str) -> list[str]:
    """The command in pieces that a line should not break: each flag with its values."""
    words = _words(command)
    if shlex.join(words) != command:
        return [command]
    starts = [i for i, word in enumerate(words) if i == 0 or _is_flag(word)]
    return [shlex.join(words[a:b]) for a, b in itertools.pairwise([*starts, len(words)])]


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def _start(words: list[str]) -> int | None:
    """Where the command names the policy that it starts from."""
    if words[1] in ("train", "fit"):
        return words.index("--init") + 1 if "--init" in words else None
    return 2


def _inputs(words: list[str]) -> list[int]:
    places, flag = [], None
    for place, word in enumerate(words[2:], 2):
        if _is_flag(word):
            flag = word
        elif (
            flag is None or flag in _READS_A_FILE or (flag in _MAY_NAME_CODE and names_a_file(word))
        ):
            places.append(place)
    return places
