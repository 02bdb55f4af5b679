"""Tells when reinforcement learning has stopped gaining."""

import math
from dataclasses import dataclass, field

import numpy as np

from treepolicy.graph import Floats

# A rise counts if it is beyond its noise, and more than this share of all that has been gained.
_SHARE_OF_THE_GAIN = 0.04
_ERRORS = 2.0


@dataclass
class Trend:
    """Follows one series of mean returns. `since_gain` stays 0 until it has first risen."""

    first: float = math.nan
    level: float = math.nan
    error: float = 0.0
    since_gain: int = 0

    def add(self, mean: float, error: float) -> None:
        if math.isnan(self.first):
            self.first, self.level, self.error = mean, mean, error
        needed = max(
            _ERRORS * math.hypot(error, self.error), _SHARE_OF_THE_GAIN * (mean - self.first)
        )
        if mean - self.level > needed:
            self.level, self.error, self.since_gain = mean, error, 0
        else:
            self.since_gain += self.level > self.first


@dataclass
class Plateau:
    """The training episodes are many and show a slow rise; the validation episodes show what the
    deterministic policy earns. A run that has learned nothing yet is still exploring, and goes on.
    """

    patience: int | None
    _training: Trend = field(default_factory=Trend)
    _validation: Trend = field(default_factory=Trend)
    _returns: list[float] = field(default_factory=list)

    def add_training_episode(self, episode_return: float) -> None:
        self._returns.append(episode_return)

    def add_validation(self, best_returns: Floats) -> None:
        self._validation.add(*_mean_and_error(best_returns[np.isfinite(best_returns)]))
        if len(self._returns) >= 4:
            self._training.add(*_mean_and_error(np.array(self._returns)))
            self._returns = []

    @property
    def is_reached(self) -> bool:
        risen = [one for one in (self._training, self._validation) if one.level > one.first]
        return bool(
            self.patience and risen and all(one.since_gain >= self.patience for one in risen)
        )


def _mean_and_error(returns: Floats) -> tuple[float, float]:
    return float(returns.mean()), float(returns.std() / math.sqrt(len(returns)))
