"""Chooses the best checkpoint, on shared validation episodes and with as few as will do."""

from dataclasses import dataclass, field

import numpy as np

from treepolicy.environments.environment import Env
from treepolicy.environments.seeds import derived_seeds
from treepolicy.evaluation.play import Actor, play
from treepolicy.graph import Floats

_BLOCK = 10
# A gap below this share of the return could be undone by one crash in a few dozen episodes.
_CLOSE = 0.1
# If all of these reach the best return, fewer than 1 episode in 100 will miss it (95% confidence).
_EPISODES_TO_CONVINCE = 300


@dataclass
class Candidate:
    actor: Actor
    returns: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))


class Selector:
    def __init__(self, env: Env, *, seed: int, episodes: int, best_return: float | None) -> None:
        self._env, self._episodes, self._best_return = env, episodes, best_return
        self.seeds = derived_seeds(seed, "validation", max(episodes, _EPISODES_TO_CONVINCE))
        self.best: Candidate | None = None
        self.env_steps = 0

    def consider(self, candidate: Candidate) -> bool:
        """Whether the candidate is the new best. They race until one is clearly ahead."""
        if self.best is None:
            self.returns(candidate, min(_BLOCK, self._episodes))
        elif not self.is_perfect(candidate):
            for count in range(_BLOCK, self._episodes + _BLOCK, _BLOCK):
                count = min(count, self._episodes)
                gains = self.returns(candidate, count) - self.returns(self.best, count)
                if self._is_decided(gains, self.best):
                    break
            if gains.mean() < 0:
                return False
        self.best = candidate
        return True

    def _is_decided(self, gains: Floats, best: Candidate) -> bool:
        if not gains.any():
            return True
        if len(gains) < self._episodes / 2 and abs(gains.mean()) < _CLOSE * abs(best.mean):
            return False
        error = gains.std() / np.sqrt(len(gains))
        # Quicker to refuse than to accept: a later checkpoint gets another chance.
        return bool(gains.mean() < -error or gains.mean() > 2.5 * error)

    def is_perfect(self, candidate: Candidate) -> bool:
        """Whether it convincingly earns the best return that the task allows."""
        best = self._best_return
        counts = range(1, _EPISODES_TO_CONVINCE + 1)
        return best is not None and all(self.returns(candidate, n)[-1] >= best for n in counts)

    def full_mean(self, candidate: Candidate) -> float:
        return float(self.returns(candidate, self._episodes).mean())

    def returns(self, candidate: Candidate, count: int) -> Floats:
        """Its returns on the first `count` episodes, each played only once."""
        played = play(candidate.actor, self._env, self.seeds[len(candidate.returns) : count])
        candidate.returns += played.returns.tolist()
        self.env_steps += played.steps
        return np.array(candidate.returns[:count])
