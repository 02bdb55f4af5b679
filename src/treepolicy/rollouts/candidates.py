"""Candidates that are compared on shared episodes, each of which they play at most once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.evaluator import Evaluator, Player, as_controller
from treepolicy.verification.requirements.margins import Violation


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


@dataclass(frozen=True)
class SharedEpisodes:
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
        """(candidates, places). Those that lack the same episodes play them together."""
        constraints = self.evaluator.constraints
        lacking: dict[tuple[int, ...], list[Candidate]] = {}
        for candidate in candidates:
            if missing := tuple(places[np.isnan(candidate.returns[places])].tolist()):
                lacking.setdefault(missing, []).append(candidate)
        for missing, group in lacking.items():
            played = self._play([c.player for c in group], [self.seeds[i] for i in missing])
            for candidate, episodes in zip(group, played, strict=False):
                candidate.returns[list(missing[: len(episodes.returns)])] = episodes.returns
                candidate.played.append(episodes)
                candidate.violation = constraints.violation(candidate.played)
        return np.array([candidate.returns[places] for candidate in candidates])

    def _play(self, players: list[Player], seeds: list[int]) -> list[Episodes]:
        evaluator = self.evaluator
        if not self.keeps_budget:
            return evaluator.play_all(players, seeds, self.recording)
        return [
            evaluator.play_within_budget(player, seeds, self.recording)
            for player in players
            if evaluator.affordable_episodes >= 1
        ]
