"""Prices that let reinforcement learning, and the search's screening, feel the limits.

Each limit has one for each scenario. It rises while the latest policy breaks the limit there, and
falls while it keeps it, within a narrow band: a policy follows its price slowly, and a price that
has run away drowns the return. Whether a policy is good enough is never judged by them.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from treepolicy.policy import Floats, Ints
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.margins import excess, scale_of

_WINDOW = 30  # The latest episodes of a scenario that an update rests on.
_RATE = 0.15
# A price is that of one spread of its measure, in spreads of the return.
_FIRST_PRICE, _LEAST_PRICE, _MOST_PRICE = 0.08, 0.02, 0.25


@dataclass
class Price:
    """A limit on single episodes charges those beyond `threshold`: breaches, or the worst few."""

    limit: Limit
    per_unit: float = 0.0
    threshold: float = 0.0
    relative_price: float = _FIRST_PRICE
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_WINDOW))

    def cost(self, value: float) -> float:
        shortfall = float(self.limit.shortfall(value))
        if self.limit.over != "mean":
            shortfall = max(shortfall - self.threshold, 0)
        return self.per_unit * shortfall if math.isfinite(shortfall) else 0.0

    def update(self, values: Floats, return_spread: float) -> None:
        self.latest.extend(values[np.isfinite(values)])
        if not self.latest:
            return
        limit, latest = self.limit, np.array(self.latest)
        # A measure that has hardly moved yet says nothing of how far it can.
        spread = max(float(latest.std()), 0.3 * scale_of(limit))
        if limit.over != "mean":
            self.threshold = min(0.0, float(np.quantile(limit.shortfall(latest), 0.8)))
        moved = self.relative_price * math.exp(_RATE * np.sign(excess(limit, latest)))
        self.relative_price = min(max(moved, _LEAST_PRICE), _MOST_PRICE)
        self.per_unit = self.relative_price * return_spread / spread


class Penalties:
    def __init__(self, limits: Sequence[Limit], n_scenarios: int) -> None:
        self.by_scenario = [[Price(limit) for limit in limits] for _ in range(n_scenarios)]
        self._returns: deque[float] = deque(maxlen=3 * _WINDOW)

    def update(self, measures: Mapping[str, Floats], seeds: Ints) -> None:
        """From episodes of the latest deterministic policy."""
        self._returns.extend(measures["return"])
        returns = np.array(self._returns)
        spread = float(returns.std()) or 0.1 * abs(float(returns.mean())) or 1.0
        for scenario, prices in enumerate(self.by_scenario):
            if (here := seeds % len(self.by_scenario) == scenario).any():
                for price in prices:
                    price.update(price.limit.values(measures)[here], spread)
