"""The kinds of round: each takes a parent from the archive and gives one tuned child."""

import math
from collections import Counter

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.archive import NEGLIGIBLE, Archive, Entry
from treepolicy.search.coefficients import reach
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import COST_OF_A_RACE, SearchEpisodes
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
            self._step = float(
                self._step ** (share := episodes.rng.random()) * first ** (1 - share)
            )

    @property
    def _left(self) -> float:
        return self._end - self._episodes.spent

    def _price_of_a_term(self, policy: TreePolicy) -> float:
        share = max(self._archive.settings.tolerance, NEGLIGIBLE)
        return share * self._lead * math.log2(1 + 1 / (1 + policy.n_terms))

    def _visit(self, policy: TreePolicy) -> Floats:
        return self._episodes.visit(policy, self._steps / 25).x

    def _growth(self, policy: TreePolicy, x: Floats) -> Growth:
        return Growth(
            policy, x, self._candidates, self._archive.sizes, self._episodes.rng, self._step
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
        return tune(
            self._around_parent(self._visit(self._parent.policy)), self._episodes, self._left
        )

    def polish_within(self, space: ParameterSpace) -> PolicyDistribution:
        tuned, size = self._parent.tuned, len(space.parameters)
        factor = np.eye(size) if self._afresh or not tuned else tuned.factor
        gaussian = Gaussian(tuned.mean if tuned else np.zeros(size), factor, self._step)
        return tune(PolicyDistribution(space, gaussian), self._episodes, self._left)

    def clip(self) -> PolicyDistribution:
        x = self._visit(self._parent.policy)
        around = PolicyDistribution.around(clipped(self._parent.policy, x), x, self._step)
        return tune(around, self._episodes, self._left)

    def widen(self, kinds: tuple[str, ...] = (), count: int = 0) -> PolicyDistribution:
        """Some terms pay only together, which no race of single changes shows."""
        policy = self._parent.policy
        x = self._visit(policy)
        wider = self._growth(policy, x).widened(count or max(policy.n_terms // 2, 3), kinds)
        step = min(2 * self._step, _FIRST_STEP)
        return self._tuned_sparse(PolicyDistribution.around(wider, x, step))

    def prune(self, n_terms: int, skipped: int) -> PolicyDistribution | None:
        policy, episodes = self._parent.policy, self._episodes
        states = episodes.visit(policy, self._steps / 25)
        smaller = pruned(
            self._around_parent(states.x),
            states,
            episodes,
            self._growth(policy, states.x).without_signals(),
            n_terms=n_terms,
            steps=0.35 * self._steps,
            price=self._price_of_a_term(policy),
            skipped=skipped,
        )
        return smaller and tune(smaller, episodes, self._left, _SPARSITY)

    def grow(self) -> PolicyDistribution:
        """Races of proposals, each for a change to the last winner."""
        policy, episodes = self._parent.policy, self._episodes
        x, affordable = (
            self._visit(policy),
            _SHARE_OF_RACES * self._steps / episodes.length / COST_OF_A_RACE,
        )
        count = int(np.clip(affordable, _LEAST_PROPOSALS, _MOST_PROPOSALS))
        races = int(np.clip(math.sqrt(affordable / _MOST_PROPOSALS), 1, _MOST_RACES))
        for _ in range(races):
            if self._left < (1 - _SHARE_OF_RACES) * self._steps or not (
                changed := self._growth(policy, x).proposals(count)
            ):
                break
            added = np.array([one.n_terms - policy.n_terms for one in changed])
            costs = self._price_of_a_term(policy) * added
            place, gain = episodes.race(
                policy, changed, _SHARE_OF_RACES * self._steps / races, costs
            )[0]
            if gain > 0:
                policy, x = changed[place], self._visit(changed[place])
        if policy is self._parent.policy and not policy.n_terms:
            policy = self._explored(policy)
            x = self._visit(policy)
        if policy is self._parent.policy:
            return tune(self._around_parent(x), episodes, self._left)
        return tune(PolicyDistribution.around(policy, x, self._step), episodes, self._left)

    def _explored(self, policy: TreePolicy) -> TreePolicy:
        """Where returns tie, go on from the change that reaches the most new states, until one
        earns more.
        """
        episodes, given = self._episodes, policy
        x, n_features = self._visit(policy), max(policy.schema.n_feature_columns, 1)
        visits, widths = Counter[bytes](), None
        end = self._end + 2 * self._steps
        while episodes.spent < end and (changed := self._growth(policy, x).proposals(_EXPLORERS)):
            own, *others = episodes.record([policy, *changed], 1)
            if max(one.mean for one in others) > own.mean:
                return (
                    given
                    if policy is given
                    else changed[int(np.argmax([one.mean for one in others]))]
                )
            ties = {
                one: played.encoded(one.schema)
                for one, played in zip(changed, others, strict=True)
                if played.mean == own.mean
            }
            if not ties:
                continue
            if widths is None:
                widths = reach(np.vstack([x, *ties.values()]))[:n_features] / 3
            cells = {
                one: set(map(bytes, np.floor(seen[:, :n_features] / widths) + 0.0))
                for one, seen in ties.items()
            }
            policy = max(
                cells, key=lambda one: sum(1 / (1 + visits[cell]) ** 2 for cell in cells[one])
            )
            visits.update(cell for one in cells.values() for cell in one)
            x = ties[policy]
        return given
