"""Phrases that messages and summaries share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(name: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest option; empty if none is close."""
    import difflib

    by_folded = {option.casefold(): option for option in options}
    closest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[closest[0]]}'?" if closest else ""
