"""Spends the episodes: races and screens on fresh shared seeds, verdicts on validation seeds."""

import dataclasses
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.evaluation.play import Episodes
from treepolicy.evaluation.pool import EpisodePool
from treepolicy.graph import Floats, TreePolicy
from treepolicy.progress import Advance

MIN_VALIDATION_EPISODES, MAX_VALIDATION_EPISODES = 10, 400
_LEAST_TIME_LIMIT = 200
_MISHAPS_KEPT = 6

# How many standard errors short of the bar a candidate may be, and still be played further.
_DOUBT_IN_SCREENING, _DOUBT_IN_VALIDATION = 0.7, 2.0


@dataclass(frozen=True)
class Scored:
    """A policy with its returns on the validation episodes."""

    policy: TreePolicy
    returns: Floats

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def tail(self) -> float:
        """The mean of the lowest tenth of the episodes."""
        return _mean_of_lowest(self.returns, len(self.returns))


@dataclass(frozen=True)
class Bar:
    """The least that a policy's validation episodes must reach."""

    mean: float = -math.inf
    tail: float = -math.inf

    @classmethod
    def below(cls, scored: Scored, tolerance: float) -> "Bar":
        allowed = tolerance * abs(scored.mean)
        return cls(scored.mean - allowed, scored.tail - allowed)

    def lowered_to(self, scored: Scored) -> "Bar":
        return Bar(min(self.mean, scored.mean), min(self.tail, scored.tail))

    def is_cleared_by(self, scored: Scored) -> bool:
        return scored.mean >= self.mean and scored.tail >= self.tail


class Referee:
    """No candidate is fitted, tuned or raced on the validation episodes."""

    def __init__(self, pool: EpisodePool, seed: int, advance: Advance) -> None:
        self.pool = pool
        self.note = ""
        self.episode_length = 1.0
        self.validated: list[Scored] = []
        self.mishaps: deque[Floats] = deque(maxlen=_MISHAPS_KEPT)
        self._seed = seed
        self._advance = advance
        self._draws = 0

    @property
    def validation_steps(self) -> float:
        return len(self.validated[0].returns) * self.episode_length

    def fresh_seeds(self, count: int) -> list[int]:
        self._draws += 1
        return derived_seeds(self._seed, f"simplification race {self._draws}", count)

    def returns(self, policies: Sequence[TreePolicy], seeds: Sequence[int]) -> Floats:
        """(policies, seeds)."""
        played = self.pool.play(policies, seeds)
        self._advance(self.pool.steps, self.note)
        return np.array([episodes.returns for episodes in played])

    def visit(self, policy: TreePolicy, count: int) -> tuple[Episodes, Floats]:
        episodes, x = self.pool.visit(policy, self.fresh_seeds(count))
        self.episode_length = float(episodes.lengths.mean())
        return episodes, x

    def warm_up(self, policy: TreePolicy) -> float:
        """Learn how long episodes are, and return a first mean."""
        episodes, _ = self.visit(policy, 4)
        environment = self.pool.environment
        with environment.make() as env:
            if not env.has_wrapper_attr("_max_episode_steps"):  # A bad candidate might never end.
                limit = max(10 * int(episodes.lengths.max()), _LEAST_TIME_LIMIT)
                self.pool.environment = dataclasses.replace(environment, max_episode_steps=limit)
        return episodes.mean

    def set_baseline(self, policy: TreePolicy, steps: float) -> Scored:
        """Choose as many validation episodes as `steps` pays for, and play them."""
        count = round(steps / self.episode_length)
        count = min(max(count, MIN_VALIDATION_EPISODES), MAX_VALIDATION_EPISODES)
        self._validation_seeds = derived_seeds(self._seed, "simplification validation", count)
        self.validated = [Scored(policy, self.returns([policy], self._validation_seeds)[0])]
        return self.validated[0]

    def score(self, policy: TreePolicy) -> Scored:
        scored = self.validate(policy, Bar(), self.validated[0])
        assert scored is not None
        return scored

    def validate(self, policy: TreePolicy, bar: Bar, rival: Scored) -> Scored | None:
        """The policy's score if it clears the bar. `rival` shows how hard each episode is."""
        total = len(self._validation_seeds)
        returns = np.empty(0)
        for end in sorted({max(total // part, 8) for part in (total, 6, 3, 2, 1)}):
            seeds = self._validation_seeds[len(returns) : end]
            returns = np.append(returns, self.returns([policy], seeds))
            doubt = _DOUBT_IN_VALIDATION * math.sqrt(1 - end / total)
            hope = rival.mean + _hopeful_mean(returns - rival.returns[:end], doubt)
            if end < total and (hope < bar.mean or _mean_of_lowest(returns, total) < bar.tail):
                return None
        scored = Scored(policy, returns)
        self.validated.append(scored)
        return scored if bar.is_cleared_by(scored) else None

    def screen(self, policy: TreePolicy, rival: Episodes, slack: float) -> bool:
        """Whether the policy seems within `slack` of the rival. If not, its states are noted."""
        seeds, returns = rival.seeds.tolist(), np.empty(0)
        states: list[Floats] = []
        for end in sorted({min(4, len(seeds)), min(12, len(seeds)), len(seeds)}):
            episodes, x = self.pool.visit(policy, seeds[len(returns) : end])
            self._advance(self.pool.steps, self.note)
            returns, states = np.append(returns, episodes.returns), [*states, x]
            doubt = _DOUBT_IN_SCREENING * (1 if end == len(seeds) else 2)
            if _hopeful_mean(returns - rival.returns[:end], doubt) < -slack:
                self.mishaps.append(np.concatenate(states))
                return False
        return True

    def race(self, policies: Sequence[TreePolicy], steps: float) -> TreePolicy:
        """The best, by successive halving. Of equals, the earlier wins."""
        ranking = list(dict.fromkeys(policies))
        totals = dict.fromkeys(ranking, 0.0)
        rounds = math.ceil(math.log2(len(ranking)))
        left = len(ranking)
        while left > 1:
            # In parts, because a bad candidate's episodes can be far longer than expected.
            count = max(1, round(steps / self.episode_length / rounds / left / 4))
            end = self.pool.steps + max(0.9 * steps / rounds, 1)
            while self.pool.steps < end:
                returns = self.returns(ranking[:left], self.fresh_seeds(count))
                for policy, row in zip(ranking, returns, strict=False):
                    totals[policy] += row.sum()
            ranking[:left] = sorted(ranking[:left], key=lambda policy: -totals[policy])
            left = math.ceil(left / 2)
        return ranking[0]


def _hopeful_mean(values: Floats, doubt: float) -> float:
    return float(values.mean() + doubt * values.std() / math.sqrt(max(len(values) - 1, 1)))


def _mean_of_lowest(returns: Floats, total: int) -> float:
    """Of a tenth of `total` episodes. Playing the rest of them can only lower it."""
    return float(np.sort(returns)[: math.ceil(total / 10)].mean())
