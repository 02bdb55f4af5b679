"""How one name or number is written, so that it reads back as itself."""

import datetime
import json
import re

import numpy as np

# With the accents and voicing marks that macOS stores apart from their letters, and the `[-1]` of
# an earlier frame.
WORD = r"[^\W\d][\w\u0300-\u036f\u3099\u309a]*(?:\[-[0-9]+\])?"
KEYWORDS = frozenset(
    {"action", "and", "elif", "else", "false", "if", "in", "is", "not", "or", "return", "true"}
)
# The unit of a timestamp.
UNIX_TIME = "s since 1970"


def format_time(seconds: float) -> str:
    """In UTC, and as a number if it lies beyond the calendar."""
    try:
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    except OverflowError:
        return format_number(seconds)
    return f"{moment} UTC"


def format_number(value: float, digits: int | None = None) -> str:
    """The shortest text that gives `value` again, or `value` to `digits` significant digits.

    Whole digits are kept, since zeros in their place would be no shorter.
    """
    if digits is not None:
        digits = max(digits, len(f"{abs(value):.0f}")) if abs(value) < 1e16 else digits
        value = float(f"{value:.{digits}g}")
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(float(value) + 0.0).removesuffix(".0"))


def format_apart(first: float, second: float, digits: int) -> list[str]:
    """With as many more digits as it takes to tell the two apart."""
    pairs = ([format_number(first, d), format_number(second, d)] for d in range(digits, 18))
    return next(pair for pair in pairs if pair[0] != pair[1])


def roundings(value: float) -> list[float]:
    """To one significant digit, to two, and so on."""
    return [float(f"{value:.{digits}g}") for digits in range(1, 16)]


def format_bound(value: float) -> str:
    """Environments declare bounds in float32, so 4.800000190734863 is written as in C: 4.8f."""
    text = format_number(value)
    with np.errstate(over="ignore"):
        single = np.float32(value)
    short = format_number(float(str(single))) + "f"
    return short if float(single) == value and len(short) < len(text) else text


def format_range(low: float | None, high: float | None) -> list[str]:
    """`from LOW` and `to HIGH`, for each end that is finite."""
    ends = {"from": low, "to": high}.items()
    return [f"{w} {format_bound(end)}" for w, end in ends if end is not None and np.isfinite(end)]


def format_name(name: str) -> str:
    is_bare = re.fullmatch(WORD, name) and name.lower() not in KEYWORDS
    return name if is_bare else quote(name)


def format_label(label: str) -> str:
    """A category, which may also be a bare whole number."""
    return label if re.fullmatch(r"-?[0-9]{1,15}", label) else format_name(label)


def quote(text: str) -> str:
    """Quotes hold their text verbatim. What no quote can hold is written e"...", as in JSON."""
    for mark in "\"'":
        if mark not in text and text.isprintable():
            return mark + text + mark
    return "e" + json.dumps(text, ensure_ascii=not text.isprintable())
