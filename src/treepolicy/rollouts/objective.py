"""`Objective`: whether returns are good enough, and which of several candidates is the best."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from treepolicy.policy import Floats
from treepolicy.rollouts.candidates import Candidate, SharedEpisodes, lowest_tenth

# A gap below this share of the return could be undone by one crash in a few dozen episodes.
_CLOSE = 0.1
_WORTHWHILE = 0.002
_EPISODES_TO_FORGIVE_ONE = 60  # One in ten would hardly ever show as a single failure.
# Quicker to refuse than to accept: a later challenger gets another chance.
_ERRORS_TO_DROP_THE_INCUMBENT = 2.5


class Gain(NamedTuple):
    mean: float
    error: float


def paired_gain(returns: Floats, others: Floats) -> Gain:
    """The one paired test: over the episodes that both have played, with its standard error."""
    count = min(len(returns), len(others))
    gains = returns[:count] - others[:count]
    return Gain(float(gains.mean()), float(gains.std()) / math.sqrt(max(count - 1, 1)))


@dataclass(frozen=True)
class Objective:
    """No episode can beat `best_return`. The floors are for the mean and the lowest tenth.

    For every 60 episodes, one of the worst does not count against the lowest tenth's floor, since
    whoever set that floor may have been spared rare failures by luck. They do count in the mean.

    Limits come before the return: of two candidates, the one that violates them less is better.
    """

    best_return: float | None = None
    min_mean: float = -math.inf
    min_tail: float = -math.inf
    max_violation: float = 0.0

    def is_perfect(self, returns: Floats) -> bool:
        return self.best_return is not None and bool(returns.min() >= self.best_return)

    def is_met_by(self, candidate: Candidate) -> bool:
        if (violation := candidate.violation.amount) != self.max_violation:
            return violation < self.max_violation
        returns = candidate.returns
        return candidate.mean >= self.min_mean and self._keeps_tail(returns, len(returns))

    def _keeps_tail(self, returns: Floats, total: int) -> bool:
        must_be_perfect = self.is_perfect(np.array(self.min_tail))
        forgiven = 0 if must_be_perfect else total // _EPISODES_TO_FORGIVE_ONE
        return lowest_tenth(np.sort(returns)[forgiven:], total) >= self.min_tail

    def is_clear_gain(self, candidate: Candidate, before: Candidate) -> bool:
        """On the same episodes: beyond their noise, and large enough to be worth more steps."""
        if candidate.violation.amount != before.violation.amount:
            return candidate.violation.amount < before.violation.amount
        gains = candidate.returns - before.returns
        noise = gains.std() / math.sqrt(len(gains))
        return bool(gains.mean() > max(noise, _WORTHWHILE * abs(before.mean)))

    def within(self, tolerance: float, of: Candidate) -> Self:
        """With floors that share below a candidate's return. A perfect one may lose nothing."""
        allowed = 0 if self.is_perfect(of.returns) else tolerance * abs(of.mean)
        return dataclasses.replace(self, min_mean=of.mean - allowed, min_tail=of.tail - allowed)

    def lowered_to(self, candidate: Candidate) -> Self:
        mean, tail = min(self.min_mean, candidate.mean), min(self.min_tail, candidate.tail)
        violation = candidate.violation.amount
        return dataclasses.replace(self, min_mean=mean, min_tail=tail, max_violation=violation)

    def stays_perfect(self, candidate: Candidate, episodes: SharedEpisodes) -> bool:
        """On all of `episodes`. It stops playing at the first sign that it does not."""
        return self.best_return is not None and all(
            self.is_perfect(episodes.returns([candidate], np.arange(count)))
            and (count < len(episodes) or not candidate.violation.amount)
            for count in _looks(len(episodes))
        )

    def race(
        self,
        candidates: Sequence[Candidate],
        episodes: SharedEpisodes,
        *,
        margin: float = 0.0,
        patience: float = 1.0,
        rng: np.random.Generator | None = None,
        until_steps: float = math.inf,
    ) -> Candidate:
        """The sequential test: all play the same episodes, and whoever is clearly behind leaves.

        The first candidate is the incumbent: it concedes `margin` in each episode, and loses a tie.
        A challenger leaves when it trails by `patience` standard errors. `rng` shuffles the
        episodes, so that an incumbent that was lucky on the first ones does not drop everyone.
        """
        options = (episodes, margin, patience, rng, until_steps)
        if episodes.fast or not episodes.evaluator.constraints.limits:
            return self._race_on_return(candidates, *options)
        # A limit shows only on all the episodes, so a race on return can only rule out.
        best = episodes.complete(candidates[0])
        for challenger in candidates[1:]:
            if (
                not best.violation.amount
                and self._race_on_return([best, challenger], *options) is best
            ):
                continue
            ours = (
                episodes.complete(challenger).violation.amount,
                -challenger.returns[: len(episodes)].mean(),
            )
            if ours <= (best.violation.amount, margin - best.mean) and not math.isnan(ours[1]):
                best = challenger
        return best

    def _race_on_return(
        self,
        candidates: Sequence[Candidate],
        episodes: SharedEpisodes,
        margin: float,
        patience: float,
        rng: np.random.Generator | None,
        until_steps: float,
    ) -> Candidate:
        total, incumbent, left = len(episodes), candidates[0], list(candidates)
        order = np.arange(total) if rng is None else rng.permutation(total)
        leader = incumbent
        for count in _looks(total):
            if len(left) == 1:
                break
            returns = episodes.returns(left, order[:count])
            if np.isnan(returns).any():  # The budget ran out.
                break
            if not margin and left[0] is incumbent and _is_all_alike(incumbent, returns, total):
                return incumbent
            is_incumbent = np.array([candidate is incumbent for candidate in left])
            can_pass = is_incumbent | [self._keeps_tail(r, total) for r in returns]
            returns = returns - margin * is_incumbent[:, None]
            means = np.where(can_pass, returns.mean(axis=1), -np.inf)
            best = np.lexsort((is_incumbent, -means))[0]
            leader, gaps = left[best], returns[best] - returns
            errors = gaps.std(axis=1) / math.sqrt(max(count - 1, 1))
            allowed = np.where(is_incumbent, _ERRORS_TO_DROP_THE_INCUMBENT, patience) * errors
            if count < total / 2 and not np.isfinite(leader.returns[:total]).all():
                allowed = np.maximum(allowed, _CLOSE * abs(means[best]))
            stays = can_pass & gaps.any(axis=1) & (gaps.mean(axis=1) <= allowed)
            left = [c for c, does in zip(left, stays, strict=True) if does or c is leader]
            if episodes.evaluator.steps >= until_steps:
                break
        return leader


def _is_all_alike(incumbent: Candidate, returns: Floats, total: int) -> bool:
    """Whether the incumbent earns the same in every episode, and the others about that too."""
    seen = np.append(incumbent.returns[:total], returns)
    return bool(0 < np.ptp(seen) < 2 * _WORTHWHILE * abs(seen.mean()))


def _looks(total: int) -> Iterator[int]:
    """After how many episodes to compare: soon, then at growing intervals."""
    count = min(max(total // 6, 4), 10)
    while count < total:
        yield count
        count = math.ceil(1.5 * count)
    yield total
