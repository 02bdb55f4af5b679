"""The search's episodes: fresh shared seeds to screen and race on, and validation seeds."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from treepolicy.evaluation.candidates import Candidate, SharedEpisodes
from treepolicy.evaluation.episodes import STEPS, Episodes
from treepolicy.evaluation.evaluator import Evaluator
from treepolicy.evaluation.objective import Objective
from treepolicy.graph import Floats, TreePolicy

MIN_VALIDATION_EPISODES, MAX_VALIDATION_EPISODES = 10, 400
# Where episodes are so short that those hold fewer steps than this, and a mean is mostly noise.
_LEAST_VALIDATION_STEPS = 4_000
_LEAST_TIME_LIMIT = 200
_FAILURES_KEPT = 6
# How many standard errors short a candidate may be, and still be played further.
_PATIENCE_IN_SCREENING, _PATIENCE_IN_VALIDATION = 1.4, 1.7
_ERRORS_FORGIVEN_IN_SCREENING = 0.7


class SearchEpisodes:
    """No candidate is fitted, tuned or raced on the validation episodes, and those are always
    played in the user's own environment.
    """

    def __init__(self, evaluator: Evaluator, seed: int) -> None:
        self.evaluator, self.constraints = evaluator, evaluator.constraints
        self.episode_length = 1.0
        self.validated: list[Candidate] = []
        self.failure_states: deque[Floats] = deque(maxlen=_FAILURES_KEPT)
        self._seed = seed
        self._draws = 0

    @property
    def validation_steps(self) -> float:
        return len(self._validation) * self.episode_length

    def fresh_seeds(self, count: int) -> list[int]:
        self._draws += 1
        return self.constraints.seeds(self._seed, f"simplification race {self._draws}", count)

    def returns(self, policies: Sequence[TreePolicy], seeds: Sequence[int]) -> Floats:
        """(policies, seeds)."""
        played = self.evaluator.play_all(policies, seeds, fast=True)
        return np.array([episodes.returns for episodes in played])

    def visit(self, policy: TreePolicy, count: int) -> tuple[Episodes, Floats]:
        """Fresh episodes, and `x` at each of their steps."""
        played = self.evaluator.play(policy, self.fresh_seeds(count), STEPS, fast=True)
        self.episode_length = float(played.lengths.mean())
        x = policy.schema.encode_batch(played.observations)
        return Episodes(played.seeds, self.constraints.scores(played), played.lengths), x

    def warm_up(self, policy: TreePolicy) -> Floats:
        """Learn how long episodes are, and give the first returns."""
        self.evaluator.isolate_if_needed()
        played, _ = self.visit(policy, 4)
        if self.evaluator.task.time_limit is None:  # A bad candidate might never end.
            self.evaluator.limit_episodes(max(10 * int(played.lengths.max()), _LEAST_TIME_LIMIT))
        return played.returns

    def set_baseline(self, policy: TreePolicy, steps: float) -> Candidate:
        """Choose as many validation episodes as `steps` pays for, and play them."""
        count = round(steps / self.episode_length)
        most = max(MAX_VALIDATION_EPISODES, round(_LEAST_VALIDATION_STEPS / self.episode_length))
        count = self.constraints.enough_episodes(min(max(count, MIN_VALIDATION_EPISODES), most))
        seeds = self.constraints.seeds(self._seed, "simplification validation", count)
        self._validation = SharedEpisodes(self.evaluator, seeds)
        baseline = self.score(policy)
        self.constraints.check_reported(baseline.played[0], self.evaluator.task)
        self.constraints.update_prices(baseline.played[0])
        self.evaluator.trust_vector_env(policy, self._seed, baseline.returns)
        return baseline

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

    def screen(self, policy: TreePolicy, rival: TreePolicy, played: Episodes, slack: float) -> bool:
        """Whether the policy seems within `slack` of the rival. If not, its states are noted."""
        shared = SharedEpisodes(self.evaluator, played.seeds.tolist(), STEPS, fast=True)
        candidate, incumbent = shared.enter(policy), Candidate(rival, played.returns)
        winner = Objective().race(
            [incumbent, candidate], shared, margin=slack, patience=_PATIENCE_IN_SCREENING
        )
        gains = candidate.returns - played.returns + slack
        error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
        if winner is candidate or gains.mean() >= -_ERRORS_FORGIVEN_IN_SCREENING * error:
            return True
        observations = Episodes.join(candidate.played).observations
        self.failure_states.append(
            self.constraints.free_states(policy.schema.encode_batch(observations))
        )
        return False

    def best_of(self, policies: Sequence[TreePolicy], steps: float) -> TreePolicy:
        """On fresh episodes, for about `steps`. Of equals, the earlier wins."""
        policies = list(dict.fromkeys(policies))
        count = max(1, round(min(2 / len(policies), 1 / 2) * steps / self.episode_length))
        shared = SharedEpisodes(self.evaluator, self.fresh_seeds(count), fast=True)
        candidates = list(map(shared.enter, policies))
        # The last is the incumbent, since that one loses a tie.
        candidates.insert(0, candidates.pop())
        end = self.evaluator.steps + 0.7 * steps
        return Objective().race(candidates, shared, until_steps=end).policy
