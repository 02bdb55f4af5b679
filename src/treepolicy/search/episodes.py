"""The search's episodes: fresh ones to tune on, shared ones to screen on, and validation."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.rollouts.candidates import Candidate, SharedEpisodes
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.objective import Objective
from treepolicy.search.journal import JournalledEvaluator
from treepolicy.search.states import States

_MIN_VALIDATION_EPISODES, _MAX_VALIDATION_EPISODES = 10, 400
# Among so many, a policy that falls once in ten escapes notice once in a hundred searches.
_EPISODES_THAT_SHOW_A_FALL = 44
# Where episodes are so short that those hold fewer steps than this, and a mean is mostly noise.
_LEAST_VALIDATION_STEPS = 4_000
_LEAST_TIME_LIMIT = 200
_COMPARED = 30  # Episodes, between the vector environment and the user's own.
_MAX_STATES = 20_000
_FAILED_SEEDS_KEPT = 8
_SHARE_THAT_FAILS = 0.3
_MAX_SCOUTING_INTERVAL = 8  # Generations.
_PATIENCE_IN_VALIDATION = 1.7  # How many standard errors short a candidate may be, and play on.


class SearchEpisodes:
    """No candidate is fitted, tuned or raced on the validation episodes, and those are always
    played in the user's own environment.
    """

    def __init__(self, evaluator: JournalledEvaluator, seed: int, budget: float) -> None:
        self.evaluator, self.constraints, self.budget = evaluator, evaluator.constraints, budget
        self.episode_length = 1.0
        self.validated: list[Candidate] = []
        self._seed, self._draws = seed, 0
        self.rng = np.random.default_rng(self.fresh_seeds(1))
        self._screened: dict[TreePolicy, Candidate] = {}
        self._failed_seeds: deque[int] = deque(maxlen=_FAILED_SEEDS_KEPT)
        self._failure_below = -math.inf
        self._until_scouting = self._vain_scouting = 0

    @property
    def spent(self) -> int:
        return self.evaluator.steps

    @property
    def affordable(self) -> float:
        """The whole budget, in episodes."""
        return self.budget / self.episode_length

    @property
    def validation_steps(self) -> float:
        return len(self._validation) * self.episode_length

    @property
    def n_screening(self) -> int:
        return len(self._screening)

    def fresh_seeds(self, count: int) -> list[int]:
        self._draws += 1
        return self.constraints.seeds(self._seed, f"simplification race {self._draws}", count)

    def returns(self, policies: Sequence[TreePolicy], seeds: Sequence[int]) -> Floats:
        """(policies, seeds), less the price of any limits."""
        played = self.evaluator.play_all(policies, seeds, fast=True)
        return np.array([self.constraints.scores(episodes) for episodes in played])

    def visit(self, policy: TreePolicy, count: int) -> tuple[Floats, States]:
        """The returns of fresh episodes, and their states."""
        seeds = self.fresh_seeds(count)

        def play() -> dict[str, Any]:
            played = self.evaluator.play(policy, seeds, STEPS, fast=True)
            rows = np.random.default_rng(seeds[0]).permutation(played.steps)[:_MAX_STATES]
            seen: dict[str, Any] = {"x": played.encoded(policy.schema)[rows]}
            if played.masks is not None:
                seen["allowed"] = policy.schema.actions.allowed(played.masks[rows])
            return seen | {"returns": played.returns, "lengths": played.lengths}

        seen = self.evaluator.remembered(["visit", policy.rules_hash, seeds], play)
        return seen["returns"], States(seen["x"], seen.get("allowed"))

    def free_states(self, policy: TreePolicy, count: int) -> States:
        """Those at which no guard decides, so that the policy spends its terms on them."""
        states = self.visit(policy, count)[1]
        return states.take(self.constraints.free_rows(states.x))

    def warm_up(self, policy: TreePolicy) -> Floats:
        """Learn how long episodes are, and give the first returns."""
        self.evaluator.isolate_if_needed()
        played = self.evaluator.begin(policy, self.fresh_seeds(4))
        self.episode_length = float(played.lengths.mean())
        if self.evaluator.task.time_limit is None:  # A bad candidate might never end.
            self.evaluator.limit_episodes(max(10 * int(played.lengths.max()), _LEAST_TIME_LIMIT))
        return played.returns

    def set_baseline(self, policy: TreePolicy, share: float) -> Candidate:
        """Choose as many validation episodes as this share of the budget pays for, and play."""
        least = np.clip(self.affordable / 12, _MIN_VALIDATION_EPISODES, _EPISODES_THAT_SHOW_A_FALL)
        short = min(_LEAST_VALIDATION_STEPS / self.episode_length, self.affordable / 30)
        count = max(min(share * self.affordable, _MAX_VALIDATION_EPISODES), least, short)
        self._draw_validation(self.constraints.enough_episodes(round(count)))
        baseline = self.score(policy)
        self.episode_length = baseline.played[0].steps / len(self._validation)
        self.constraints.check_reported(baseline.played[0], self.evaluator.task)
        self.constraints.update_prices(baseline.played[0])
        self.evaluator.trust_vector_env(policy, self._seed, baseline.returns[:_COMPARED])
        return baseline

    def _draw_validation(self, count: int) -> None:
        seeds = self.constraints.seeds(self._seed, "simplification validation", count)
        self._validation = SharedEpisodes(self.evaluator, seeds)

    def extend_validation(self, candidates: Sequence[Candidate]) -> None:
        """By half as many episodes again, which these candidates then play."""
        self._draw_validation(math.ceil(1.5 * len(self._validation)))
        for candidate in candidates:
            missing = len(self._validation) - len(candidate.returns)
            candidate.returns = np.append(candidate.returns, np.full(missing, np.nan))
            self._validation.complete(candidate)

    def score(self, policy: TreePolicy) -> Candidate:
        self.validated.append(self._validation.complete(self._validation.enter(policy)))
        return self.validated[-1]

    def validate(
        self, policy: TreePolicy, objective: Objective, best: Candidate
    ) -> Candidate | None:
        """Its score, if it meets the objective. `best` shows how hard each episode is."""
        candidate, margin = self._validation.enter(policy), best.mean - objective.min_mean
        winner = objective.race(
            [best, candidate], self._validation, margin=margin, patience=_PATIENCE_IN_VALIDATION
        )
        if winner is candidate:
            self._validation.complete(candidate)
        if np.isnan(candidate.returns).any():
            return None
        self.validated.append(candidate)
        return candidate if objective.is_met_by(candidate) else None

    def draw_screening(self, count: int | None = None) -> None:
        """Other episodes, on which nobody's luck holds."""
        seeds = self.fresh_seeds(count or self.n_screening)
        self._screening = SharedEpisodes(self.evaluator, seeds, fast=True)
        self._screened.clear()

    def screen(self, policy: TreePolicy) -> Candidate:
        """Its returns on the screening episodes."""
        if policy not in self._screened:
            candidate = self._screening.complete(self._screening.enter(policy))
            self._screened[policy], returns = candidate, candidate.returns
            median, good = np.quantile(returns, [0.5, 0.85])
            gap = max(5 * (good - median), abs(median) / 4)
            self._failure_below = max(self._failure_below, median - gap)
            self.note_failures(self._screening.seeds, returns[None])
        return self._screened[policy]

    def note_failures(self, seeds: Sequence[int], returns: Floats) -> None:
        """Keep the seeds on which many of the policies fall far below the usual return."""
        shares = (returns < self._failure_below).mean(axis=0)
        if shares.min() < _SHARE_THAT_FAILS:  # Or the fault is the policies', on any seed.
            # No policy may succeed on some, so a seed that a whole generation has seen may go.
            is_kept = (len(returns) == 1) | (self.rng.random(len(seeds)) < 1 / 2)
            self._failed_seeds += compress(seeds, is_kept & (shares > _SHARE_THAT_FAILS))

    def failed_seeds(self, policy: TreePolicy, most: int, *, scouts: int) -> list[int]:
        """If none is kept the policy looks for some, and less often the longer it finds none."""
        self._until_scouting -= 1
        if not self._failed_seeds and self._until_scouting <= 0:
            seeds = self.fresh_seeds(scouts)
            self.note_failures(seeds, self.returns([policy], seeds))
            self._vain_scouting = 0 if self._failed_seeds else self._vain_scouting + 1
            self._until_scouting = min(self._vain_scouting, _MAX_SCOUTING_INTERVAL)
        return [self._failed_seeds.popleft() for _ in range(min(most, len(self._failed_seeds)))]

    def best_of(self, policies: Sequence[TreePolicy], steps: float) -> TreePolicy:
        """On fresh episodes, for about `steps`. Of equals, the earlier wins."""
        policies = list(dict.fromkeys(policies))
        count = max(1, round(min(2 / len(policies), 1 / 2) * steps / self.episode_length))
        shared = SharedEpisodes(self.evaluator, self.fresh_seeds(count), fast=True)
        candidates = list(map(shared.enter, policies))
        # The last is the incumbent, since that one loses a tie.
        candidates.insert(0, candidates.pop())
        return Objective().race(candidates, shared, until_steps=self.spent + 0.7 * steps).policy
