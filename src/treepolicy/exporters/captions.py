"""Words that a picture's caption and a program's heading share."""

import unicodedata
from collections.abc import Iterator

from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy

_MAX_NAMED = 12
_JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling in Persian and Indic scripts.


def printable(text: str) -> str:
    """The text as it is, but with escapes for line breaks and other characters without a glyph."""
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


def size_phrase(policy: TreePolicy) -> str:
    splits, terms = counted(policy.n_splits, "split"), counted(policy.n_terms, "term")
    return f"{splits}, {terms}, depth {policy.depth}"


def return_phrase(policy: TreePolicy) -> str:
    """The stored evaluation, or nothing if there is none."""
    result = policy.provenance.result
    if result is None:
        return ""
    style = ".1f" if abs(result.mean_return) >= 10 else ".3g"
    if result.episodes == 1:
        return f"Return {result.mean_return:{style}} in the episode with seed {result.first_seed}"
    return (
        f"Return {result.mean_return:{style}} ± {result.std_return:{style}} "
        f"(mean ± s.d. of {counted(result.episodes, 'episode')})"
    )


def conditions_of_use(policy: TreePolicy) -> Iterator[str]:
    """What goes with the rules wherever they are shown: their mask, step, fallback and claims."""
    if policy.schema.masked:
        names = policy.schema.actions.names
        order = ", ".join(names[:_MAX_NAMED]) + ", …" * (len(names) > _MAX_NAMED)
        yield (
            "A leaf takes the first of its actions that the mask allows. "
            f"If none is, it takes the first allowed of: {order}."
        )
    if policy.step_seconds is not None:
        yield f"A step lasts {policy.step_seconds:g} s."
    if action := fallback_phrase(policy):
        guards = ", as far as the guards of the claims allow" * bool(policy.provenance.requirements)
        yield f"While an input is faulty, it takes the fallback{guards}: {action}."
    for line in policy.provenance.requirements:
        yield f"Requirement: {line}"


def fallback_phrase(policy: TreePolicy) -> str:
    actions, row = policy.schema.actions, policy.fallback
    return "" if row is None else actions.describe(actions.from_row(row), "{:.7g}".format)
