"""Limits on the return and on metrics: `require [mean | 95%] MEASURE <= NUMBER`."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.language.literals import format_number
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats

REDUCTIONS = ("sum", "mean", "max", "min", "last")

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_OVER = re.compile(rf"(?:(?P<mean>mean)\s+(?![:<>=])|(?P<share>{_NUMBER})\s*%\s*)?", re.IGNORECASE)
_RELATION = re.compile(r"""([<>=!]=|[<>=])(?=(?:[^"]*"[^"]*")*[^"]*$)""")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_EXAMPLES = "as in 'require trip:sum == 0' or 'require mean return >= -4'"


@dataclass(frozen=True)
class Limit:
    """`measure` lies from `low` to `high`: in every episode, on average, or in a `share` of them.

    `measure` is "return" or a metric's "KEY:HOW". An end that is not limited is infinite.
    """

    text: str
    measure: str
    over: Literal["every", "mean", "share"] = "every"
    share: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False

    @property
    def is_on_every_episode(self) -> bool:
        return self.over != "mean" and self.share == 1

    def shortfall(self, values: ArrayLike) -> Floats:
        """How far each value is beyond the limit: above 0 if it breaks it, and infinite for NaN.

        A value within the limit gives minus its margin.
        """
        values = np.asarray(values, dtype=np.float64)
        low, high = self.allowed
        with np.errstate(invalid="ignore"):
            beyond = np.fmax(low - values, values - high)
        return np.where(np.isnan(beyond), np.inf, beyond)

    def written(self, value: float) -> str:
        """With enough digits to show on which side of the limit it lies."""
        is_broken = self.shortfall(value) > 0
        texts = (format_number(value, digits) for digits in range(4, 18))
        return next(t for t in texts if (self.shortfall(float(t)) > 0) == is_broken)

    @property
    def allowed(self) -> tuple[float, float]:
        low = math.nextafter(self.low, math.inf) if self.excludes_low else self.low
        return low, math.nextafter(self.high, -math.inf) if self.excludes_high else self.high


def parse_limit(body: str, *, text: str) -> Limit:
    """`body` is what follows `require` in the line `text`."""
    prefix = _OVER.match(body)
    assert prefix is not None
    over: Literal["every", "mean", "share"] = "mean" if prefix["mean"] else "every"
    share = 1.0
    if prefix["share"]:
        over, share = "share", float(prefix["share"]) / 100
        if not 0 < share <= 1:
            raise InputError(f"a share is above 0% and at most 100%, not {prefix['share']}%.")

    measure, comparisons = _comparisons(body[prefix.end() :])
    lows = [(number, relation == ">") for relation, number in comparisons if "<" not in relation]
    highs = [(number, relation == "<") for relation, number in comparisons if ">" not in relation]
    if len(lows) > 1 or len(highs) > 1:
        raise InputError("a range is written LOW <= MEASURE <= HIGH.")
    low, excludes_low = lows[0] if lows else (-math.inf, False)
    high, excludes_high = highs[0] if highs else (math.inf, False)
    if low > high or (low == high and (excludes_low or excludes_high)):
        raise InputError("no value lies in this range.")
    return Limit(text, measure, over, share, low, high, excludes_low, excludes_high)


def _comparisons(text: str) -> tuple[str, list[tuple[str, float]]]:
    """The measure, and each relation with its number as if the measure stood on the left."""
    pieces = [piece.strip() for piece in _RELATION.split(text)]
    sides, relations = pieces[::2], pieces[1::2]
    if "=" in relations:
        raise InputError("to compare, write == instead of =.")
    if "!=" in relations:
        raise InputError("a limit takes <, <=, >, >= or ==, and not !=.")
    if not 1 <= len(relations) <= 2 or re.search(r"\s(and|or)\s", " ".join(sides[1:])):
        raise InputError(f"a limit compares one measure with a number, {_EXAMPLES}.")
    place = 1 if len(sides) == 3 or re.fullmatch(_NUMBER, sides[0]) else 0
    measure = _measure(sides[place])
    before = [(_MIRRORED[relations[0]], _number(sides[0]))] if place else []
    after = [(relations[-1], _number(sides[-1]))] if place < len(relations) else []
    return measure, before + after


def _measure(text: str) -> str:
    if text.lower() == "return":
        return "return"
    written, colon, how = (piece.strip() for piece in text.rpartition(":"))
    if not colon or not re.fullmatch(r""""[^"]+"|'[^']+'|[^\s"']+""", written):
        example = f"{text}:sum" if re.fullmatch(r"\w+", text) else "trip:sum"
        raise InputError(
            f"a limit is on 'return', or on KEY:HOW for a key of the environment's info, as in "
            f"'{example}', and not on '{text:.60}'. 'mean' or a share such as 95% may stand before "
            "it. A claim about features or actions starts with 'when' or 'always'."
        )
    if how.lower() not in REDUCTIONS:
        raise InputError(
            f"after the colon comes one of {', '.join(REDUCTIONS)}, and not '{how:.40}'."
            f"{did_you_mean(how, REDUCTIONS)}"
        )
    key = written.strip("\"'")
    return f"{key}:{how.lower()}"


def _number(text: str) -> float:
    compact = re.sub(r"^([-+])\s+", r"\1", text)
    if not re.fullmatch(_NUMBER, compact) or not math.isfinite(float(compact)):
        found = f"found '{text:.40}'" if text else "there is none"
        raise InputError(f"expected a number with a decimal point and no unit, but {found}.")
    return float(compact)
