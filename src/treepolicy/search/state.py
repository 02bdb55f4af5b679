"""What the phases of a search share: the best policy so far, its objective, and the budget."""

import dataclasses
import math
from collections.abc import Callable

from treepolicy.evaluation.candidates import Candidate
from treepolicy.evaluation.objective import Objective
from treepolicy.graph import TreePolicy
from treepolicy.search import goals
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.rollout import Rollout
from treepolicy.search.settings import SimplificationSettings

_MAX_SCREENING_EPISODES = 40


class SearchState:
    """Begins by validating `policy`, which sets the objective."""

    def __init__(
        self,
        policy: TreePolicy,
        settings: SimplificationSettings,
        episodes: SearchEpisodes,
        on_best: Callable[[Candidate], None],
    ) -> None:
        self.task = episodes.evaluator.task
        self.settings = settings
        self.episodes = episodes
        self._on_best = on_best
        self._rollout: Rollout | None = None
        # A perfect policy needs no polish, but many episodes to show that it never fails.
        seems_perfect = Objective(self.task.best_return).is_perfect(episodes.warm_up(policy))
        share = 1 / 40 if settings.frontier else 1 / 7 if seems_perfect else 1 / 16
        baseline = episodes.set_baseline(policy, share * settings.n_timesteps)
        screening = len(baseline.returns) // (10 if seems_perfect else 4)
        self._screening_episodes = min(max(screening, 4), _MAX_SCREENING_EPISODES)
        self.goal = goals.objective_for(settings, baseline, self.task.best_return)
        self._anchor, self._follows_gains = baseline, baseline.violation.amount > 0
        self.keep(baseline)

    @property
    def spent(self) -> int:
        return self.episodes.evaluator.steps

    @property
    def spare(self) -> float:
        """The steps that are left, apart from those that rounding needs."""
        return self.settings.n_timesteps - self.spent - 1.5 * self.episodes.validation_steps

    @property
    def objective(self) -> Objective:
        """A policy that is short of the goal already has no more to lose."""
        return self.goal.lowered_to(self.best)

    @property
    def objective_to_beat(self) -> Objective:
        higher = math.nextafter(self.best.mean, math.inf)
        return dataclasses.replace(self.objective, min_mean=higher)

    @property
    def rollout(self) -> Rollout:
        """Of the best policy."""
        self._rollout = self._rollout or self.rollout_of(self.best.policy)
        return self._rollout

    @property
    def is_short(self) -> bool:
        return not self.goal.is_met_by(self.best)

    def rollout_of(self, policy: TreePolicy, model: Rollout | None = None) -> Rollout:
        return Rollout(policy, self.episodes, self._screening_episodes, model)

    @property
    def is_perfect(self) -> bool:
        return self.goal.is_perfect(self.best.returns) and not self.best.violation.amount

    def accept(self, policy: TreePolicy, objective: Objective) -> bool:
        """Keep the policy if it meets the objective on the validation episodes."""
        candidate = self.episodes.validate(policy, objective, self.best)
        if candidate is not None:
            self.keep(candidate)
        return candidate is not None

    def restart_from(self, candidate: Candidate) -> None:
        """Take it as the best, and its return as the standard, whatever came before."""
        self._anchor = candidate
        self.goal = goals.objective_for(self.settings, candidate, self.task.best_return)
        self.keep(candidate)

    def keep(self, candidate: Candidate) -> None:
        self.best, anchor = candidate, self._anchor
        # The return of a start that breaks a limit is no standard: the best that keeps them is.
        if self._follows_gains and (candidate.violation.amount, anchor.mean) < (
            anchor.violation.amount,
            candidate.mean,
        ):
            self._anchor = candidate
            self.goal = goals.objective_for(self.settings, candidate, self.task.best_return)
        self._rollout = None
        self._on_best(candidate)
