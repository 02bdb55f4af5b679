"""What the phases of a search share: the best policy so far, its objective, and the budget."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable

from treepolicy.policy import TreePolicy
from treepolicy.rollouts.candidates import Candidate
from treepolicy.rollouts.objective import Objective
from treepolicy.search import goals
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.settings import SimplificationSettings
from treepolicy.search.sizes import Sizes
from treepolicy.search.states import States

_ROUNDS, _LEAST_STEPS_A_ROUND = 36, 8_000
_STATES_PER_TERM, _MIN_STATES = 20, 3_000
_MAX_TABLE_ENTRIES = 20_000_000
_FAILURES_KEPT = 6
_MAX_TUNABLE_DIRECTIONS = 200
_HOPELESS = 0.4  # Of the return.
_EXTENSIONS_OF_VALIDATION = 2


class SearchState:
    """Begins by validating `given`, which sets the objective.

    `best` is the best policy that has been validated. Screening steers the search in between.
    """

    def __init__(
        self,
        given: TreePolicy,
        settings: SimplificationSettings,
        episodes: SearchEpisodes,
        on_best: Callable[[Candidate], None],
    ) -> None:
        self.given, self.settings, self.episodes = given, settings, episodes
        self.task, self.has_limits = episodes.evaluator.task, bool(episodes.constraints.limits)
        self.sizes = Sizes(settings, episodes.constraints, self.task.schema)
        self._on_best = on_best
        self._failure_states: deque[States] = deque(maxlen=_FAILURES_KEPT)
        self._extensions_left = 0 if settings.frontier else _EXTENSIONS_OF_VALIDATION
        # A perfect policy needs no polish, but many episodes to show that it never fails.
        seems_perfect = Objective(self.task.best_return).is_perfect(episodes.warm_up(given))
        share = 1 / 8 if seems_perfect and not settings.frontier else 1 / 120
        self.baseline = episodes.set_baseline(given, 1 / 16 if self.has_limits else share)
        self._follows_gains = self.baseline.violation.amount > 0
        self.restart_from(self.baseline)
        count = len(self.baseline.returns)
        episodes.draw_screening(
            max(count // 6, 4) if self.is_perfect else max(count // 3, min(count, 16))
        )
        self._visited: dict[TreePolicy, States] = {}

    @property
    def spent(self) -> int:
        return self.episodes.spent

    @property
    def spare(self) -> float:
        """The steps that are left, apart from those that tidying needs."""
        return self.settings.n_timesteps - self.spent - 2.5 * self.episodes.validation_steps

    @property
    def round_steps(self) -> float:
        """How long a policy is tuned before it is screened again."""
        budget = self.settings.n_timesteps
        return min(max(budget / _ROUNDS, min(budget / 12, _LEAST_STEPS_A_ROUND)), self.spare)

    @property
    def goal(self) -> Objective:
        """Of what tuning has gained, half is kept, unless a return was asked for."""
        goal = goals.objective_for(self.settings, self._standard, self.task.best_return)
        if self.settings.min_return is not None or self.settings.frontier:
            return goal
        gain = max(self._highest.mean - self._standard.mean, 0)
        return dataclasses.replace(goal, min_mean=goal.min_mean + gain / 2)

    @property
    def objective(self) -> Objective:
        """A policy that is short of the goal already has no more to lose."""
        return self.goal.lowered_to(self.best)

    @property
    def objective_to_beat(self) -> Objective:
        higher = math.nextafter(self.best.mean, math.inf)
        return dataclasses.replace(self.objective, min_mean=higher)

    @property
    def is_perfect(self) -> bool:
        return self.goal.is_perfect(self.best.returns) and not self.best.violation.amount

    @property
    def can_tune(self) -> bool:
        """In short runs. Under limits those seldom end within them."""
        return not (self.is_perfect or self.has_limits)

    @property
    def scale(self) -> float:
        """Of returns: gains and losses are large or small as a share of this."""
        return max(abs(self.best.mean), float(self.best.returns.std())) or 1.0

    def is_worth_tuning(self, trial: PolicyDistribution, shortfall: float) -> bool:
        if self.has_limits or trial.gaussian.n_directions > _MAX_TUNABLE_DIRECTIONS:
            return False
        if self.is_perfect:
            return 0 < shortfall < _HOPELESS * self.scale / 4
        return shortfall < _HOPELESS * self.scale

    def screened(self, policy: TreePolicy) -> float:
        return self.episodes.screen(policy).mean

    def shortfall(self, policy: TreePolicy) -> float:
        """How far below the goal it seems, from how it screens beside the best."""
        lead = self.screened(policy) - self.screened(self.best.policy)
        return self.goal.min_mean - (self.best.mean + lead)

    def visit(self, policy: TreePolicy) -> States:
        """Where the policy goes and no guard decides for it. The last visit is remembered."""
        if policy not in self._visited:
            wanted = max(_STATES_PER_TERM * policy.n_terms, _MIN_STATES)
            wanted = min(wanted, math.ceil(_MAX_TABLE_ENTRIES / (2 * policy.n_splits + 1)))
            count = min(wanted / self.episodes.episode_length, 1.5 * self.episodes.n_screening)
            states = self.episodes.free_states(policy, max(math.ceil(count), 3))
            self._visited = {policy: states.sample(2 * wanted, self.episodes.rng)}
        return self._visited[policy]

    def note_failure(self, policy: TreePolicy) -> None:
        count = math.ceil(self.episodes.n_screening / 4)
        self._failure_states.append(self.episodes.free_states(policy, count))

    def with_failures(self, states: States) -> States:
        """As in DAgger, the states where candidates went astray show what must stay."""
        astray = [one.sample(len(states) // 20, self.episodes.rng) for one in self._failure_states]
        return States.join([states, *astray])

    def around(self, policy: TreePolicy, states: States | None = None) -> PolicyDistribution:
        x = (states or self.visit(policy)).x
        return PolicyDistribution.around(policy, x, self.settings.polish_step)

    def has_gained_on(self, before: Candidate) -> bool:
        """Clearly, and on the same validation episodes."""
        is_comparable = len(before.returns) == len(self.best.returns)
        return is_comparable and self.goal.is_clear_gain(self.best, before)

    def propose(self, policy: TreePolicy) -> bool:
        """Validate it, and keep it if it is better. Whether it is the best now."""
        if policy == self.best.policy:
            return True
        if self.sizes.allows(self.best.policy) and not self.sizes.allows(policy):
            return False
        if (objective := self._objective_for(policy)) is None:
            self.keep(self.episodes.score(policy))
            return True
        is_smaller = objective == self.objective
        return self.accept(policy, objective) or (is_smaller and self._accept_on_more(policy))

    def consider(self, policy: TreePolicy) -> None:
        """As `propose`, but it plays all the validation episodes, for the frontier's sake."""
        candidate, objective = self.episodes.score(policy), self._objective_for(policy)
        if self.sizes.allows(policy) and (objective is None or objective.is_met_by(candidate)):
            self.keep(candidate)

    def _objective_for(self, policy: TreePolicy) -> Objective | None:
        """None if the best is too large, so that any return will do."""
        best, sizes = self.best.policy, self.sizes
        if not (self.settings.polish_only or sizes.allows(best)):
            return None
        if self.settings.max_terms is None and sizes.whole(policy) < sizes.whole(best):
            return self.objective
        return self.objective_to_beat

    def accept(self, policy: TreePolicy, objective: Objective) -> bool:
        """Keep the policy if it meets the objective on the validation episodes."""
        candidate = self.episodes.validate(policy, objective, self.best)
        if candidate is not None:
            self.keep(candidate)
        return candidate is not None

    def _accept_on_more(self, policy: TreePolicy) -> bool:
        """Screening and validation disagree, so the standard may rest on lucky episodes."""
        is_affordable = self.spare > 3 * self.episodes.validation_steps
        if self.is_perfect or self.has_limits or not (self._extensions_left and is_affordable):
            return False
        self._extensions_left -= 1
        self.episodes.extend_validation([self.baseline, self._standard, self._highest, self.best])
        return self.accept(policy, self.objective)

    def restart_from(self, candidate: Candidate) -> None:
        """Take it as the best, and its return as the standard, whatever came before."""
        self._standard = self._highest = candidate
        self.keep(candidate)

    def keep(self, candidate: Candidate) -> None:
        self.best, standard = candidate, self._standard
        self._highest = max(self._highest, candidate, key=lambda one: one.mean)
        # The return of a start that breaks a limit is no standard: the best that keeps them is.
        if self._follows_gains and (candidate.violation.amount, standard.mean) < (
            standard.violation.amount,
            candidate.mean,
        ):
            self._standard = self._highest = candidate
        self._on_best(candidate)
