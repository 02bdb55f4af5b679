"""The one paired test, and the race by it on shared episodes. No unit of reward matters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.evaluator import Evaluator, Player, as_controller
from treepolicy.verification.requirements.margins import Violation


class Gain(NamedTuple):
    mean: float
    error: float


def paired_gain(returns: Floats, others: Floats) -> Gain:
    """Over the episodes that both have played, with its standard error."""
    count = min(len(returns), len(others))
    gains = returns[:count] - others[:count]
    return Gain(float(gains.mean()), float(gains.std()) / math.sqrt(max(count - 1, 1)))


@dataclass(eq=False)
class Candidate:
    """`returns` has a place for each shared episode, and NaN where it has not played.

    `violation` is that of the limits on those that it has played.
    """

    player: Player
    returns: Floats
    played: list[Episodes] = field(default_factory=list)
    violation: Violation = field(default_factory=Violation)

    @property
    def policy(self) -> TreePolicy:
        policy = as_controller(self.player).policy
        assert policy is not None
        return policy

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.returns))

    def clearly_beats(self, other: "Candidate") -> bool:
        """Limits come before the return."""
        if self.violation.amount != other.violation.amount:
            return self.violation.amount < other.violation.amount
        gain = paired_gain(self.returns, other.returns)
        return gain.mean > gain.error


@dataclass(frozen=True)
class SharedEpisodes:
    """A candidate plays each at most once."""

    evaluator: Evaluator
    seeds: Sequence[int]
    recording: Recording = RETURNS_ONLY
    keeps_budget: bool = False

    def __len__(self) -> int:
        return len(self.seeds)

    def enter(self, player: Player) -> Candidate:
        return Candidate(player, np.full(len(self), np.nan))

    def complete(self, candidate: Candidate) -> Candidate:
        self.returns([candidate], np.arange(len(self)))
        return candidate

    def returns(self, candidates: Sequence[Candidate], places: Ints) -> Floats:
        """(candidates, places). With `keeps_budget`, those that it cannot pay for stay NaN."""
        evaluator = self.evaluator
        play = evaluator.play_within_budget if self.keeps_budget else evaluator.play
        for candidate in candidates:
            missing = places[np.isnan(candidate.returns[places])]
            if len(missing) and not (self.keeps_budget and evaluator.affordable_episodes < 1):
                episodes = play(candidate.player, [self.seeds[i] for i in missing], self.recording)
                candidate.returns[missing[: len(episodes.returns)]] = episodes.returns
                candidate.played.append(episodes)
                candidate.violation = evaluator.constraints.violation(candidate.played)
        return np.array([candidate.returns[places] for candidate in candidates])

    def stays_perfect(self, candidate: Candidate) -> bool:
        """On all of them. It stops playing at the first sign that it does not."""
        task = self.evaluator.task
        return task.best_return is not None and all(
            task.is_perfect(self.returns([candidate], np.arange(count)))
            and (count < len(self) or not candidate.violation.amount)
            for count in _growing_counts(len(self))
        )

    def race(
        self,
        incumbent: Candidate,
        challenger: Candidate,
        *,
        patience: float = 1.0,
        rng: np.random.Generator | None = None,
    ) -> Candidate:
        """The incumbent, or its challenger, which wins a tie.

        The challenger leaves as soon as it trails by `patience` standard errors, but wins only on
        all the episodes, since one crash could undo a lead. `rng` shuffles them, so that an
        incumbent that was lucky on the first ones does not beat everyone.
        """
        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        if self.evaluator.constraints.limits:  # A limit shows only on all the episodes.
            self.complete(incumbent)
        for count in _growing_counts(len(self)):
            theirs, ours = self.returns([incumbent, challenger], order[:count])
            if math.isnan((gain := paired_gain(ours, theirs)).mean):  # The budget ran out.
                return incumbent
            if gain.mean + patience * gain.error < 0 and not incumbent.violation.amount:
                return incumbent
        is_better = (challenger.violation.amount, -gain.mean) <= (incumbent.violation.amount, 0)
        return challenger if is_better else incumbent


def _growing_counts(total: int) -> Iterator[int]:
    """After how many episodes to compare: soon, then at growing intervals."""
    count = min(max(total // 6, 4), 10)
    while count < total:
        yield count
        count = math.ceil(1.5 * count)
    yield total
