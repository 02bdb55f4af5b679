"""The policies that a rules text gives as its `param` numbers move within their ranges."""

import functools
import math
from collections.abc import Callable

import numpy as np

from treepolicy.language.parameters import parameters_of, with_values
from treepolicy.policy import Floats, TreePolicy


class ParameterSpace:
    """A step of 1 spans a range, at whose ends a point is reflected.

    `read` gives None for a text that is not allowed. Such a point is moved back towards the start.
    """

    def __init__(
        self, text: str, start: TreePolicy, read: Callable[[str], TreePolicy | None]
    ) -> None:
        self._text, self.start, self._read = text, start, functools.lru_cache(1_024)(read)
        self.parameters = [one for one in parameters_of(text) if one.high > one.low]
        self.importance = np.zeros(len(self.parameters))
        self._values_by_rules: dict[str, dict[str, float]] = {start.rules_hash: {}}

    def on_bounds(self, policy: TreePolicy) -> list[str]:
        """The names of the numbers that lie at an end of their range."""
        values = self.values_of(policy)
        return [
            one.name
            for one in self.parameters
            if values.get(one.name, one.value) in (one.low, one.high)
        ]

    def readable(self, policy: TreePolicy, precision: float) -> TreePolicy:
        return policy

    def values_of(self, policy: TreePolicy) -> dict[str, float]:
        return self._values_by_rules[policy.rules_hash]

    def policy_with(self, values: dict[str, float]) -> TreePolicy | None:
        if (policy := self._read(with_values(self._text, values))) is not None:
            self._values_by_rules.setdefault(policy.rules_hash, values)
        return policy

    def policy_at(self, point: Floats) -> TreePolicy:
        for share in (1, 0.75, 0.5, 0.25):
            if (policy := self.policy_with(self._values(share * point))) is not None:
                return policy
        return self.start

    def _values(self, point: Floats) -> dict[str, float]:
        values = {}
        for (name, value, low, high), step in zip(self.parameters, point, strict=True):
            place = 1 - abs(((value - low) / (high - low) + step) % 2 - 1)
            # A small gain needs digits.
            size = max(abs(low + place * (high - low)), (high - low) / 30)
            digits = 2 - math.floor(math.log10(3 * min(size, high - low)))
            moved = float(np.clip(round(low + place * (high - low), digits), low, high))
            values[name] = moved if step else value
        return values
