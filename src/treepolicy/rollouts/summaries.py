"""Results as a reader sees them: a mean with its interval, and tables of text."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.printing import text_table
from treepolicy.rollouts.statistics import mean_interval, welch_interval


@dataclass(frozen=True)
class Estimate:
    """A mean over episodes, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "Estimate":
        """Episodes that have no value are left out."""
        known = values[np.isfinite(values)]
        return cls(float(known.mean()) if known.size else math.nan, *mean_interval(known))

    @classmethod
    def of_difference(cls, first: Floats, second: Floats, *, paired: bool) -> "Estimate":
        """The first mean minus the second. If `paired`, they hold the same episodes."""
        if paired:
            return cls.of(first - second)
        known = [values[np.isfinite(values)] for values in (first, second)]
        return cls(cls.of(first).mean - cls.of(second).mean, *welch_interval(*known))

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def texts(self, sign: str = "") -> tuple[str, str]:
        """The mean and the interval, with as many decimals as the interval's width warrants."""
        scale = self.high - self.low if self.high > self.low else abs(self.mean)
        if math.isnan(self.mean):
            return "n/a", ""
        if scale <= 1e-9 * abs(self.mean):
            scale = abs(self.mean)  # The width is rounding error.
        style = f"{sign}.{max(1, 1 - math.floor(math.log10(scale or 1)))}f"
        interval = "" if math.isnan(self.low) else f"[{self.low:{style}}, {self.high:{style}}]"
        return f"{self.mean:{style}}", interval

    def in_words(self, sign: str = "") -> str:
        """The mean, with its interval named."""
        mean, interval = self.texts(sign)
        ends = interval.strip("[]").replace(", ", " to ")
        return f"{mean} (95% interval {ends})" if ends else mean

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean": None if math.isnan(self.mean) else self.mean,
            "interval": None if math.isnan(self.low) else [self.low, self.high],
        }


@dataclass(frozen=True)
class Cell:
    """`note` stands beside the text, in a lighter voice."""

    text: str
    note: str = ""
    is_notable: bool = False

    @property
    def notes(self) -> list[str]:
        """A page may put a remark in brackets on a line of its own."""
        return self.note.replace(" (", "\n(").splitlines()

    def __str__(self) -> str:
        return f"{self.text} {self.note}".rstrip()


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]

    def __str__(self) -> str:
        # A cell holds spaces of its own, so the columns stand further apart.
        rows: list[Any] = [self.header, *self.rows]
        lines = [[f"{cell} " for cell in row] for row in rows]
        table = text_table(lines, left=range(len(self.header)))
        return f"{self.title}\n{textwrap.indent(table, '  ')}"


def size_of(policy: TreePolicy) -> dict[str, Any]:
    names = ("n_splits", "n_terms", "depth", "mean_path_length")
    return {name: getattr(policy, name) for name in names}
