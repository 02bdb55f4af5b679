"""Limits on the return and on metrics: `require [mean | 95%] MEASURE <= NUMBER`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.language import Expression, Scope, Statement, format_number, read_number
from treepolicy.language.expression import MEMORY_OPS, apply, number
from treepolicy.language.parser import MIRRORED, check_size, read_arithmetic
from treepolicy.language.tokens import Token
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Feature, Floats
from treepolicy.policy.signals.program import Program, lower

REDUCTIONS = ("sum", "mean", "max", "min", "last")

_ONE_MEASURE = (
    "a limit compares one measure with a number, as in 'require trip:sum == 0' or "
    "'require mean return >= -4'."
)
_RANGE = "a range is written LOW <= MEASURE <= HIGH."


@dataclass(frozen=True)
class Limit:
    """`measure` lies from `low` to `high`: in every episode, on average, or in a `share` of them.

    `measure` is "return", a metric's "KEY:HOW", or the text of a `formula` of such `operands`.
    An end that is not limited is infinite.
    """

    text: str
    measure: str
    over: Literal["every", "mean", "share"] = "every"
    share: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False
    operands: tuple[str, ...] = ()
    formula: Program | None = field(default=None, repr=False)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.operands or (self.measure,)

    def values(self, measures: Mapping[str, Floats]) -> Floats:
        """Its measure in each episode, from those that it `reads`."""
        if self.formula is None:
            return measures[self.measure]
        rows = np.column_stack([measures[name] for name in self.operands])
        try:
            return np.asarray(self.formula.compute_rows(rows, np.empty((len(rows), 0)))[-1])
        except InputError as error:
            raise InputError(
                f"'{self.text}' cannot be judged: in some episode '{self.measure}' has no finite "
                "value. Keep any divisor from 0, as in a:sum / max(b:sum, 1)."
            ) from error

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


class _Side(NamedTuple):
    tree: Expression
    text: str


def read_limit(statement: Statement, constants: Mapping[str, float]) -> Limit:
    """From what follows `require`."""
    text, scope = statement.as_one_line(), Scope.of_constants(constants)
    over: Literal["every", "mean", "share"] = "every"
    share, first = 1.0, statement.peek()
    if first.kind == "word" and first.value.lower() == "mean":
        over, _ = "mean", statement.take()
    elif statement.peek(1).matches("%"):
        over, share = "share", read_number(statement, scope) / 100
        if not 0 < share <= 1:
            raise statement.error("a share is above 0% and at most 100%.", first)
        statement.take()

    statement, operands = _with_named_measures(statement, scope)
    measure, comparisons = _read_comparisons(statement, scope)
    lows = [(end, relation == ">") for relation, end in comparisons if "<" not in relation]
    highs = [(end, relation == "<") for relation, end in comparisons if ">" not in relation]
    if len(lows) > 1 or len(highs) > 1:
        raise statement.error(_RANGE, first)
    low, excludes_low = lows[0] if lows else (-math.inf, False)
    high, excludes_high = highs[0] if highs else (math.inf, False)
    if low > high or (low == high and (excludes_low or excludes_high)):
        raise statement.error("no value lies in this range.", first)
    limit = Limit(text, operands[0], over, share, low, high, excludes_low, excludes_high)
    if not measure.tree.operands:
        return limit
    formula = lower([measure.text], [measure.tree], list(map(Feature, operands)))
    return replace(limit, measure=measure.text, operands=operands, formula=formula)


def _with_named_measures(statement: Statement, scope: Scope) -> tuple[Statement, tuple[str, ...]]:
    """What is left of it, with each measure as a name that `scope` then holds; and those names."""
    tokens, names = statement.tokens[statement.position :], dict[str, None]()
    for place, token in enumerate(tokens):
        if token.kind == "metric" or token.matches("return"):
            names[name := _measure_name(token, statement)] = None
            tokens[place] = token._replace(kind="quoted", value=name)
    if not names:
        stray = next((one for one in tokens if one.is_name and one.value not in scope.names), None)
        if stray is None:
            raise statement.error(_ONE_MEASURE)
        example = f"{stray.value if stray.kind == 'word' else 'trip'}:sum"
        raise statement.error(
            f"a limit is on 'return', or on KEY:HOW for a key of the environment's info, as in "
            f"'{example}', and not on '{statement.text_of(stray):.60}'. A claim about features or "
            "actions starts with 'when' or 'always'.",
            stray,
        )
    scope.names |= {name: Expression("input", index=index) for index, name in enumerate(names)}
    return replace(statement, tokens=tokens, position=0), tuple(names)


def _read_comparisons(statement: Statement, scope: Scope) -> tuple[_Side, list[tuple[str, float]]]:
    """The measure, and each relation with its number, as if the measure stood on the left."""
    measure, comparisons = _read_side(statement, scope), []
    if measure.tree.is_constant:
        comparisons.append((MIRRORED[_read_relation(statement)], measure.tree.value))
        measure = _read_side(statement, scope)
    if not (comparisons and statement.is_finished):
        relation, other = _read_relation(statement), _read_side(statement, scope)
        if not (comparisons or other.tree.is_constant):  # Their difference is compared with 0.
            subtracted = f"({other.text})" if other.tree.operands else other.text
            measure = _Side(apply("-", measure.tree, other.tree), f"{measure.text} - {subtracted}")
            other = _Side(number(0), "0")
        if measure.tree.is_constant or not other.tree.is_constant:
            raise statement.error(_RANGE, statement.tokens[0])
        comparisons.append((relation, other.tree.value))
    if statement.peek().matches("and", "or", *MIRRORED):
        raise statement.error(_ONE_MEASURE)
    statement.finish()
    return measure, comparisons


def _read_side(statement: Statement, scope: Scope) -> _Side:
    """A constant is worked out."""
    position, first = statement.position, statement.peek()
    tree = read_arithmetic(statement, scope)
    check_size(tree.size, statement, scope, first.start)
    if any(node.op in MEMORY_OPS for node in tree.walk()):
        raise statement.error("a limit is on whole episodes, which have no earlier step.", first)
    if tree.is_constant:
        statement.position = position
        tree = number(read_number(statement, scope))
    own = replace(statement, tokens=statement.tokens[position : statement.position])
    return _Side(tree, own.as_one_line())


def _read_relation(statement: Statement) -> str:
    token = statement.peek()
    if token.matches("="):
        raise statement.error("to compare, write == instead of =.")
    if token.matches("!="):
        raise statement.error("a limit takes <, <=, >, >= or ==, and not !=.")
    if not token.matches(*MIRRORED):
        raise statement.error(f"{_ONE_MEASURE} 'mean' or a share such as 95% may stand before it.")
    return str(statement.take().value)


def _measure_name(token: Token, statement: Statement) -> str:
    if token.kind != "metric":
        return "return"
    key, how = token.value
    if how.lower() not in REDUCTIONS:
        raise statement.error(
            f"after the colon comes one of {', '.join(REDUCTIONS)}, and not '{how:.40}'."
            f"{did_you_mean(how, REDUCTIONS)}",
            token,
        )
    return f"{key}:{how.lower()}"
