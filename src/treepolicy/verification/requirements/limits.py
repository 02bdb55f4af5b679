"""Limits on the return and on metrics: `require [mean | 95%] MEASURE <= NUMBER`."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.language import Scope, Statement, format_number, read_number
from treepolicy.language.parser import MIRRORED
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats

REDUCTIONS = ("sum", "mean", "max", "min", "last")

_ONE_MEASURE = (
    "a limit compares one measure with a number, as in 'require trip:sum == 0' or "
    "'require mean return >= -4'."
)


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


def read_limit(statement: Statement, constants: Scope) -> Limit:
    """From what follows `require`."""
    over: Literal["every", "mean", "share"] = "every"
    share, first = 1.0, statement.peek()
    if first.kind == "word" and first.value.lower() == "mean":
        over, _ = "mean", statement.take()
    elif statement.peek(1).matches("%"):
        over, share = "share", read_number(statement, constants) / 100
        if not 0 < share <= 1:
            raise statement.error("a share is above 0% and at most 100%.", first)
        statement.take()

    # Each relation and its number, as if the measure stood on the left.
    comparisons = []
    if _starts_with_a_number(statement, constants):
        number = read_number(statement, constants)
        comparisons.append((MIRRORED[_read_relation(statement)], number))
    measure = _read_measure(statement)
    if not (comparisons and statement.is_finished):
        comparisons.append((_read_relation(statement), read_number(statement, constants)))
    if statement.peek().matches("and", "or", *MIRRORED):
        raise statement.error(_ONE_MEASURE)
    statement.finish()

    lows = [(number, relation == ">") for relation, number in comparisons if "<" not in relation]
    highs = [(number, relation == "<") for relation, number in comparisons if ">" not in relation]
    if len(lows) > 1 or len(highs) > 1:
        raise statement.error("a range is written LOW <= MEASURE <= HIGH.", first)
    low, excludes_low = lows[0] if lows else (-math.inf, False)
    high, excludes_high = highs[0] if highs else (math.inf, False)
    if low > high or (low == high and (excludes_low or excludes_high)):
        raise statement.error("no value lies in this range.", first)
    return Limit(
        statement.as_one_line(), measure, over, share, low, high, excludes_low, excludes_high
    )


def _starts_with_a_number(statement: Statement, constants: Scope) -> bool:
    token = statement.peek()
    is_named = token.is_name and (token.value in constants.names or statement.peek(1).matches("("))
    return token.kind == "number" or token.matches("(", "+", "-") or is_named


def _read_relation(statement: Statement) -> str:
    token = statement.peek()
    if token.matches("="):
        raise statement.error("to compare, write == instead of =.")
    if token.matches("!="):
        raise statement.error("a limit takes <, <=, >, >= or ==, and not !=.")
    if not token.matches(*MIRRORED):
        raise statement.error(f"{_ONE_MEASURE} 'mean' or a share such as 95% may stand before it.")
    return str(statement.take().value)


def _read_measure(statement: Statement) -> str:
    if statement.is_finished:
        raise statement.error(_ONE_MEASURE)
    token = statement.take()
    if token.matches("return"):
        return "return"
    if token.kind != "metric":
        example = f"{token.value if token.kind == 'word' else 'trip'}:sum"
        raise statement.error(
            f"a limit is on 'return', or on KEY:HOW for a key of the environment's info, as in "
            f"'{example}', and not on '{statement.text_of(token):.60}'. A claim about features or "
            "actions starts with 'when' or 'always'.",
            token,
        )
    key, how = token.value
    if how.lower() not in REDUCTIONS:
        raise statement.error(
            f"after the colon comes one of {', '.join(REDUCTIONS)}, and not '{how:.40}'."
            f"{did_you_mean(how, REDUCTIONS)}",
            token,
        )
    return f"{key}:{how.lower()}"
