"""Turns users' names, which may be any text, into identifiers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

# C99 tells identifiers apart by 63 characters, and a prefix and a suffix must fit too.
_MAX_LENGTH = 40


class Namespace:
    """Hands out ASCII identifiers that differ from each other and from the reserved words."""

    def __init__(self, reserved: Iterable[str], *, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.upper if ignore_case else str
        self._taken = set(map(self._key, reserved))
        self._clashes: Counter[str] = Counter()

    def add(self, name: str, fallback: str) -> str:
        """`fallback` stands in for a name without a letter, and leads one that begins with none."""
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        words = re.findall(r"[A-Za-z0-9]+", plain)
        if not words or words[0][0].isdigit():
            words.insert(0, fallback)
        identifier = stem = "_".join(words)[:_MAX_LENGTH].rstrip("_")
        while self._key(identifier) in self._taken:
            self._clashes[stem] += 1
            identifier = f"{stem}_{self._clashes[stem] + 1}"
        self._taken.add(self._key(identifier))
        return identifier
