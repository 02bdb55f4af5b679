"""What the phases of a simplification share: the best policy so far, its bar, and the budget."""

from collections.abc import Callable

from treepolicy.environments.descriptions import Task
from treepolicy.graph import TreePolicy
from treepolicy.search import goals
from treepolicy.search.draft import Draft
from treepolicy.search.referee import Bar, Referee, Scored
from treepolicy.search.settings import SimplificationSettings

_MAX_SCREENING_EPISODES = 40


class Search:
    """Begins by validating `policy`, which sets the bar."""

    def __init__(
        self,
        policy: TreePolicy,
        task: Task,
        settings: SimplificationSettings,
        referee: Referee,
        on_best: Callable[[Scored], None],
    ) -> None:
        self.task = task
        self.settings = settings
        self.referee = referee
        self._on_best = on_best
        self._draft: Draft | None = None
        # A perfect policy needs no polish, but many episodes to show that it never fails.
        seems_perfect = self.is_perfect(referee.warm_up(policy))
        share = 1 / 40 if settings.frontier else 1 / 7 if seems_perfect else 1 / 16
        baseline = referee.set_baseline(policy, share * settings.n_timesteps)
        screening = len(baseline.returns) // (10 if seems_perfect else 4)
        self._screening_episodes = min(max(screening, 4), _MAX_SCREENING_EPISODES)
        self.goal = goals.bar_for(settings, baseline, task.best_return)
        self.keep(baseline)

    @property
    def spent(self) -> int:
        return self.referee.pool.steps

    @property
    def spare(self) -> float:
        """The steps that are left, apart from those that rounding needs."""
        return self.settings.n_timesteps - self.spent - 1.5 * self.referee.validation_steps

    @property
    def bar(self) -> Bar:
        """A policy that is short of the goal already has no more to lose."""
        return self.goal.lowered_to(self.best)

    @property
    def draft(self) -> Draft:
        """Of the best policy."""
        self._draft = self._draft or self.draft_of(self.best.policy)
        return self._draft

    @property
    def is_short(self) -> bool:
        return not self.goal.is_cleared_by(self.best)

    def draft_of(self, policy: TreePolicy, model: Draft | None = None) -> Draft:
        return Draft(policy, self.referee, self._screening_episodes, model)

    def is_perfect(self, mean: float) -> bool:
        return goals.is_perfect(mean, self.task.best_return)

    def accept(self, policy: TreePolicy, bar: Bar) -> bool:
        """Keep the policy if it clears the bar on the validation episodes."""
        scored = self.referee.validate(policy, bar, self.best)
        if scored is not None:
            self.keep(scored)
        return scored is not None

    def keep(self, scored: Scored) -> None:
        self.best = scored
        self._draft = None
        policy = scored.policy
        self.referee.note = (
            f"splits {policy.n_splits}, terms {policy.n_terms}, return {scored.mean:.4g}"
        )
        self._on_best(scored)
