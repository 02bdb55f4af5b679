"""The kinds of round: each takes a parent from the archive and gives one tuned child."""

import math
from collections import Counter

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.archive import NEGLIGIBLE, Archive, Entry
from treepolicy.search.coefficients import reach
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import COST_OF_A_RACE, SearchEpisodes, States
from treepolicy.search.gaussian import Gaussian
from treepolicy.search.grafting import clipped
from treepolicy.search.growth import Growth
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.pruning import pruned
from treepolicy.search.signals import Candidates
from treepolicy.search.tuning import tune

_FIRST_STEP = 0.1
_SPARSITY = 0.4
_LEAST_PROPOSALS, _MOST_PROPOSALS, _MOST_RACES = 12, 90, 4
_SHARE_OF_RACES, _EXPLORERS = 0.65, 24


class Rounds:
    """The moves of one round, which has about `steps` to spend.

    After a round that failed, the next one starts `afresh`: with a new covariance and step size.
    """

    def __init__(
        self,
        parent: Entry,
        archive: Archive,
        episodes: SearchEpisodes,
        candidates: Candidates,
        *,
        steps: float,
        afresh: bool,
    ) -> None:
        self._parent, self._archive, self._episodes = parent, archive, episodes
        self._candidates, self._afresh, self._lead = candidates, afresh, archive.lead
        self._steps, self._end = steps, episodes.spent + steps
        tuned, first = parent.tuned, archive.settings.polish_step or _FIRST_STEP
        self._step = tuned.step if tuned else first
        if afresh:
            self._step = min(self._step * 10 ** episodes.rng.uniform(-0.7, 0.5), 3 * _FIRST_STEP)

    @property
    def _left(self) -> float:
        return self._end - self._episodes.spent

    def _price_of_a_term(self, policy: TreePolicy) -> float:
        share = max(self._archive.settings.tolerance, NEGLIGIBLE)
        return share * self._lead * math.log2(1 + 1 / (1 + policy.n_terms))

    def _visit(self, policy: TreePolicy) -> States:
        return self._episodes.visit(policy, self._steps / 25)

    def _growth(self, policy: TreePolicy, states: States) -> Growth:
        return Growth(
            policy, states, self._candidates, self._archive.sizes, self._episodes.rng, self._step
        )

    def _around_parent(self, x: Floats) -> PolicyDistribution:
        tuned = self._parent.tuned
        around = PolicyDistribution.around(
            tuned.centre if tuned else self._parent.policy, x, self._step
        )
        if (
            self._afresh
            or not tuned
            or tuned.factor is None
            or len(tuned.mean) != len(around.gaussian.mean)
        ):
            return around
        return around.with_gaussian(Gaussian(tuned.mean, tuned.factor, tuned.step))

    def _tuned_sparse(self, distribution: PolicyDistribution) -> PolicyDistribution:
        """Halfway, the terms that have come to nothing go."""
        halfway = tune(distribution, self._episodes, self._left / 2, _SPARSITY / 3, settles=False)
        is_measured = halfway.gaussian is not distribution.gaussian
        return tune(
            halfway.without_idle_terms() if is_measured else halfway, self._episodes, self._left
        )

    def polish(self) -> PolicyDistribution:
        around = self._around_parent(self._visit(self._parent.policy).x)
        return tune(around, self._episodes, self._left)

    def polish_within(self, space: ParameterSpace) -> PolicyDistribution:
        tuned, size = self._parent.tuned, len(space.parameters)
        factor = np.eye(size) if self._afresh or not tuned else tuned.factor
        gaussian = Gaussian(tuned.mean if tuned else np.zeros(size), factor, self._step)
        return tune(PolicyDistribution(space, gaussian), self._episodes, self._left)

    def clip(self) -> PolicyDistribution:
        x = self._visit(self._parent.policy).x
        around = PolicyDistribution.around(clipped(self._parent.policy, x), x, self._step)
        return tune(around, self._episodes, self._left)

    def widen(self, kinds: tuple[str, ...] = (), count: int = 0) -> PolicyDistribution:
        """Some terms pay only together, which no race of single changes shows."""
        policy = self._parent.policy
        states = self._visit(policy)
        wider = self._growth(policy, states).widened(count or max(policy.n_terms // 2, 3), kinds)
        step = min(2 * self._step, _FIRST_STEP)
        return self._tuned_sparse(PolicyDistribution.around(wider, states.x, step))

    def prune(self, n_terms: int, skipped: int) -> PolicyDistribution | None:
        policy, episodes = self._parent.policy, self._episodes
        states = self._visit(policy)
        smaller = pruned(
            self._around_parent(states.x),
            states,
            episodes,
            self._growth(policy, states).without_signals(),
            n_terms=n_terms,
            steps=0.35 * self._steps,
            price=self._price_of_a_term(policy),
            skipped=skipped,
        )
        return smaller and tune(smaller, episodes, self._left, _SPARSITY)

    def grow(self) -> PolicyDistribution | None:
        """Races of proposals, each for a change to the last winner."""
        policy, episodes, steps = self._parent.policy, self._episodes, _SHARE_OF_RACES * self._steps
        states, affordable = self._visit(policy), steps / episodes.length / COST_OF_A_RACE
        count = int(np.clip(affordable, _LEAST_PROPOSALS, _MOST_PROPOSALS))
        races = round(np.clip((affordable / _MOST_PROPOSALS) ** 0.7, 1, _MOST_RACES))
        for _ in range(2 * races):
            # A parent that tuning has stopped improving is not worth keeping steps for.
            is_stalled = self._afresh and policy is self._parent.policy and policy.n_terms
            kept = steps / races / 2 if is_stalled else self._steps - steps + steps / races / 2
            if self._left < kept or not (changed := self._growth(policy, states).proposals(count)):
                break
            added = np.array([one.n_terms - policy.n_terms for one in changed])
            costs = self._price_of_a_term(policy) * added
            place, gain = episodes.race(policy, changed, steps / races, costs)[0]
            if gain > 0:
                policy, states = changed[place], self._visit(changed[place])
        if policy is self._parent.policy and not policy.n_terms:
            states = self._visit(policy := self._explored(policy, states))
        if policy is self._parent.policy:
            return (
                None if self._afresh else tune(self._around_parent(states.x), episodes, self._left)
            )
        around = PolicyDistribution.around(policy, states.x, self._step)
        return tune(around, episodes, max(self._left, self._steps - steps))

    def _explored(self, constant: TreePolicy, states: States) -> TreePolicy:
        """Where returns tie, go on from the change that reaches the most new states, until one
        earns more.
        """
        policy, episodes, n_features = constant, self._episodes, constant.schema.n_feature_columns
        visits, widths, end = Counter[bytes](), None, self._end + 2 * self._steps
        while episodes.spent < end and (
            changed := self._growth(policy, states).proposals(_EXPLORERS)
        ):
            own, *others = episodes.record([policy, *changed], 1)
            gains = [one.mean - own.mean for one in others]
            if policy is constant and max(gains) != 0:
                break  # This is no plateau.
            if max(gains) > 0:
                return changed[int(np.argmax(gains))]
            if max(gains) < 0:
                continue
            ties = {
                changed[i]: episodes.states(others[i], policy.schema)
                for i, gain in enumerate(gains)
                if not gain
            }
            if widths is None:
                widths = reach(np.vstack([one.x for one in ties.values()]))[:n_features] / 3
            cells = {
                one: set(map(bytes, seen.x[:, :n_features] // widths + 0.0))
                for one, seen in ties.items()
            }
            policy = max(
                cells, key=lambda one: sum((1 + visits[cell]) ** -2 for cell in cells[one])
            )
            visits.update(cell for one in cells.values() for cell in one)
            states = ties[policy]
        return constant
