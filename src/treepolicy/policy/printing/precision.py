"""How many digits a rounded rule needs: more, where a feature varies little beside its size."""

import math
from collections import defaultdict

import numpy as np

from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.schema import Schema
from treepolicy.policy.tree_policy import TreePolicy

# Where nothing shows a feature's spread, it is taken to be this, so that no whole digit is lost.
_ASSUMED_SPREAD = 1.0


def narrow_ranges(schema: Schema, x: Floats) -> dict[str, tuple[float, float]]:
    """For a policy's provenance: the range of each column that starts far from zero."""
    low, high = x.min(axis=0), x.max(axis=0)
    is_narrow = (low < high) & (np.maximum(high, -low) >= 10 * (high - low))
    return {
        schema.columns[column].name: (float(low[column]), float(high[column]))
        for column in np.flatnonzero(is_narrow)
    }


class Precision:
    def __init__(self, policy: TreePolicy) -> None:
        self._policy = policy
        self._cuts: dict[int, set[float]] = defaultdict(set)
        for ((column, weight), *others), threshold, _, _ in policy.graph.splits:
            if not others:
                self._cuts[column].add(threshold / weight)

    def extra_digits(self, terms: Terms, constant: float) -> int:
        """The leading digits of this sum that are the same for every observation."""
        if not terms:
            return 0
        weights = np.abs([weight for _, weight in terms])
        sizes, spreads = np.transpose([self._scale(column) for column, _ in terms])
        with np.errstate(all="ignore"):
            ratio = max(abs(constant), (weights * sizes).max()) / (weights * spreads).max()
        return int(math.log10(ratio)) if 1 < ratio < math.inf else 0

    def _scale(self, index: int) -> tuple[float, float]:
        """How far from zero a column is known to lie, and its spread."""
        column = self._policy.schema.columns[index]
        if column.is_binary:
            return 1.0, 1.0
        seen = self._policy.provenance.narrow_ranges.get(column.name)
        if seen and seen[0] < seen[1]:
            return min(map(abs, seen)), seen[1] - seen[0]
        low, high = column.feature.clamp or column.feature.bounds
        cuts = self._cuts[index]
        # Bounds may be loose, so they only ever narrow it.
        spreads = (_ASSUMED_SPREAD, high - low, max(cuts, default=0) - min(cuts, default=0))
        return max(low, -high, 0), min(spread for spread in spreads if spread > 0)
