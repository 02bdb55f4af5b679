"""One number that rules read: its kind and bounds, and its place in a state or a stack."""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.language.scope import Digit
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.names import with_unit

Kind = Literal["number", "integer", "flag", "category"]
_FLOAT32_RANGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_FLAG_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_EARLIER_FRAME = re.compile(r"(.+)\[-([1-9][0-9]{0,8})\]", re.DOTALL)


@dataclass(frozen=True)
class Feature:
    """One number of the observation.

    `low` and `high` are what the environment declares; nothing enforces them. `clamp` is applied
    before any rule. A category takes the whole numbers from `start`, one for each of `categories`.
    An integer is a number that is declared to be whole.

    Neighbours with the same `digit_of` are the digits of the state of that name, the most
    significant first. Format 2 could hold a flag or category that was `inferred` from the states
    seen. Another value is then no fault: it is none of the categories.

    `dtype` is the precision in which the environment gives it, if that is known.
    """

    name: str
    unit: str = ""
    kind: Kind = "number"
    low: float | None = None
    high: float | None = None
    clamp: tuple[float, float] | None = None
    categories: tuple[str, ...] = ()
    start: int = 0
    excluded: bool = False
    digit_of: str | None = None
    inferred: bool = False
    dtype: Literal["float32", "float64"] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if (self.kind == "category") != bool(self.categories) or (self.categories and self.clamp):
            raise InputError(
                f"Feature '{self.name}': only a category has categories, and no clamp."
            )
        if not (operator.le(*self.bounds) and operator.le(*self.clamp or (0, 0))):
            raise InputError(f"Feature '{self.name}': the lower bound is above the upper bound.")
        if not all(map(math.isfinite, self.clamp or ())):
            raise InputError(f"Feature '{self.name}': both ends of a clamp must be finite.")
        if self.digit_of is not None and (
            self.kind == "number" or self.clamp or any(end % 1 != 0 for end in self.bounds)
        ):
            raise InputError(
                f"Feature '{self.name}': a digit is a flag, a category, or an integer with both "
                "its bounds, and has no clamp."
            )
        if self.inferred and (self.is_numeric or self.digit_of is not None):
            raise InputError(f"Feature '{self.name}': only a flag or a category is inferred.")

    @classmethod
    def numbered(cls, name: str, size: int, start: int = 0) -> "Feature":
        """A category whose values have no names."""
        labels = tuple(map(str, range(start, start + size)))
        return cls(name, kind="category", categories=labels, start=start)

    def threshold(self, literal: float) -> float:
        """The `t` of `x > t` where a person wrote `x > literal`. For `x < c`, use `-threshold(-c)`.

        A float32 sensor gives 0.3 as 0.30000001192. Both are 0.3, so neither is above it. A number
        of over 15 digits was computed and not written, and stays as it is.
        """
        if self.dtype != "float32" or not _FLOAT32_RANGE[0] < abs(literal) < _FLOAT32_RANGE[1]:
            return literal
        is_written = float(f"{literal:.15g}") == literal
        return max(literal, float(np.float32(literal))) if is_written else literal

    def literal(self, threshold: float) -> float:
        """What to write for that threshold."""
        if self.dtype != "float32" or not abs(threshold) < _FLOAT32_RANGE[1]:
            return threshold
        shortest = float(str(np.float32(threshold)))
        return shortest if self.threshold(shortest) == threshold else threshold

    def parse(self, given: Any) -> float:
        """A value as a person gives it: a number, a category's name, or yes or no."""
        if isinstance(given, str):
            if given in self.categories:
                return self.start + self.categories.index(given)
            if self.kind == "flag" and given.lower() in _FLAG_WORDS:
                return _FLAG_WORDS[given.lower()]
            given = given.replace("−", "-")
        try:
            return float(given)
        except (TypeError, ValueError):
            kind = "one of its categories" if self.categories else "a number"
            hint = did_you_mean(str(given), self.categories)
            raise InputError(f"'{self.name}' must be {kind}, not '{given}'.{hint}") from None

    def given(self, value: float, write: Callable[[float], str] = format_number) -> str:
        """As `explain --obs` takes it: a category by name, and a number by `write`."""
        names: dict[float, str] = dict(enumerate(self.categories, self.start))
        return f"{self.name}={names[value] if value in names else write(value)}"

    def refusal(self, value: float) -> InputError:
        """For a value that is not finite, or else is none of a category's or a digit's."""
        wanted = "a whole number from {:.0f} to {:.0f}".format(*self.bounds)
        return InputError(
            f"The observation's '{self.name}' is {value:g}; "
            f"it must be {wanted if math.isfinite(value) else 'finite'}."
        )

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a quantity, whole or not, rather than a flag or a category."""
        return self.kind in ("number", "integer")

    @property
    def bounds(self) -> tuple[float, float]:
        if self.kind == "flag":
            return 0.0, 1.0
        if self.kind == "category":
            return self.start, self.start + len(self.categories) - 1
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high

    @property
    def tested_bounds(self) -> tuple[float, float]:
        """As a step compares with them, so that a float32 at its written bound is within."""
        return -self.threshold(-self.bounds[0]), self.threshold(self.bounds[1])

    @property
    def n_values(self) -> int:
        """Of a flag, a category or a digit."""
        low, high = self.bounds
        return int(high) - int(low) + 1


def entries_in(features: Iterable[Feature]) -> tuple[tuple[Feature, ...], ...]:
    """For each entry of the observation its one feature, or its digits."""
    groups: list[tuple[Feature, ...]] = []
    for state, run in itertools.groupby(features, key=operator.attrgetter("digit_of")):
        members = tuple(run)
        groups += [(one,) for one in members] if state is None else [members]
    return tuple(groups)


def digits_in(features: Iterable[Feature]) -> dict[int, Digit]:
    """The inputs that are digits, by their place."""
    digits, sources = {}, itertools.count()
    for entry, group in enumerate(entries_in(features)):
        for index, (feature, source) in enumerate(zip(group, sources, strict=False)):
            if feature.digit_of is not None:
                place = math.prod(later.n_values for later in group[index + 1 :])
                digits[source] = Digit(entry, place, feature.n_values, int(feature.bounds[0]))
    return digits


def frame_name(name: str, age: int) -> str:
    """Among stacked frames, `angle` is the latest and `angle[-1]` the one before it."""
    latest, earlier = split_frame_name(name)
    return f"{latest}[-{earlier + age}]" if age else name


def split_frame_name(name: str) -> tuple[str, int]:
    found = _EARLIER_FRAME.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 0)


def whole_entry(group: tuple[Feature, ...]) -> Feature:
    """One of `Schema.entries` as a single feature."""
    if group[0].digit_of is None:
        return group[0]
    return Feature.numbered(group[0].digit_of, math.prod(digit.n_values for digit in group))
