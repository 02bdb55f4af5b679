"""Tells when reinforcement learning has stopped gaining."""

import math
from dataclasses import dataclass, field

import numpy as np

from treepolicy.policy import Floats
from treepolicy.training.curve import moments

# A rise counts if it is more than this share of what has been gained since the first rise. Counted
# from the start, nothing would after a disastrous one.
_SHARE = 0.04
_ERRORS = 2.0


@dataclass
class Trend:
    """Follows one series of mean returns. `since_gain` stays 0 until it has first clearly risen.

    If it `is_paired`, its means are of the same episodes, so later rises need not beat the noise.
    """

    is_paired: bool
    first_rise: float = math.nan
    level: float = math.nan
    error: float = 0.0
    since_gain: int = 0

    @property
    def has_risen(self) -> bool:
        return not math.isnan(self.first_rise)

    @property
    def worthwhile(self) -> float:
        return _SHARE * (self.level - self.first_rise) if self.has_risen else 0.0

    def add(self, returns: Floats) -> None:
        mean, std, episodes = moments(returns)
        error = std / math.sqrt(episodes)
        if math.isnan(self.level):
            self.level, self.error = mean, error
        noise = 0 if self.is_paired and self.has_risen else _ERRORS * math.hypot(error, self.error)
        if mean - self.level > max(noise, self.worthwhile):
            self.first_rise = self.first_rise if self.has_risen else mean
            self.level, self.error, self.since_gain = mean, error, 0
        else:
            self.since_gain += self.has_risen


@dataclass
class Plateau:
    """The validation episodes show what the deterministic policy earns. Where they are too noisy
    to show a slow rise, the many training episodes count too. A run that has learned nothing yet is
    still exploring, and goes on.
    """

    patience: int | None
    _training: Trend = field(default_factory=lambda: Trend(is_paired=False))
    _validation: Trend = field(default_factory=lambda: Trend(is_paired=True))
    _returns: list[float] = field(default_factory=list)

    def add_training_episode(self, episode_return: float) -> None:
        self._returns.append(episode_return)

    def add_validation(self, best_returns: Floats) -> None:
        self._validation.add(best_returns)
        if len(self._returns) >= 4:
            self._training.add(np.array(self._returns))
            self._returns = []

    @property
    def is_reached(self) -> bool:
        validation = self._validation
        is_precise = _ERRORS * validation.error < validation.worthwhile
        trends = [validation] if is_precise else [self._training, validation]
        risen = [one for one in trends if one.has_risen]
        return bool(
            self.patience and risen and all(one.since_gain >= self.patience for one in risen)
        )
