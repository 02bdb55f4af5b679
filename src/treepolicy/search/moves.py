"""The moves of a round: each takes a parent from the archive and gives one tuned child."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from treepolicy.policy import Floats, TreePolicy
from treepolicy.rollouts.stress import worst_seeds
from treepolicy.search.archive import NEGLIGIBLE
from treepolicy.search.coefficients import reach, scales_of
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import COST_OF_A_RACE, States
from treepolicy.search.fitness import Fitness
from treepolicy.search.grafting import clipped
from treepolicy.search.growth import Growth
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.removals import smaller_imitations
from treepolicy.search.schedule import FIRST_TERMS, MOST_TERMS_TO_GROW, Job, Schedule
from treepolicy.search.signals import Candidates
from treepolicy.search.tuning import FIRST_STEP, tune

_SPARSITY, _SHARE_OF_A_FIRST_TERM = 0.4, 0.4
_LEAST_PROPOSALS, _MOST_PROPOSALS, _MOST_RACES = 12, 90, 4
_SHARE_OF_RACES, _EXPLORERS = 0.65, 24
_TERMS_PLAYED, _MOST_STATES = (8, 20), 3_000
# Of the lead. Shrinking wears away a policy's distance from failure, and wide steps restore it.
_HARMLESS = 0.01


class Moves:
    """Those of one round. After one that failed, tuning starts afresh: with a new covariance."""

    def __init__(self, job: Job, schedule: Schedule, candidates: Candidates) -> None:
        archive, episodes = schedule.archive, schedule.archive.episodes
        self._job, self._parent, self._start = job, job.parent, schedule.starts[job.parent.start]
        self._archive, self._episodes, self._candidates = archive, episodes, candidates
        self._steps, self._lead, parent = schedule.steps_of(job), archive.lead, job.parent
        self._end = episodes.spent + self._steps
        limits, scenarios = episodes.constraints.limits, archive.scenarios(len(parent.returns))
        self._has_a_size = archive.settings.max_terms is not None
        episodes.length, episodes.is_growing = parent.length, job.is_growing
        episodes.step_cap = schedule.step_cap_of(job)
        episodes.harmless_loss = _HARMLESS * self._lead if archive.given else 0.0
        episodes.fitness = Fitness(
            limits, parent.policy, parent.measures, scenarios, self._lead, schedule.strictness
        )
        whole, seed = episodes.complete(parent.policy), int(episodes.rng.integers(2**32))
        episodes.worst_seeds = worst_seeds(whole, episodes.evaluator, self._steps / 5, seed)
        if parent.violation.amount and episodes.fitness.breaches(parent.measures).any():
            episodes.worst_seeds += episodes.breaching_seeds(parent.policy, self._steps / 5)
        self._afresh = not (job.is_shrinking or job.n_terms) and self._start.failed_to_improve > 0
        first_step = archive.settings.polish_step or FIRST_STEP
        self._step = parent.tuned.step if parent.tuned else first_step
        if self._afresh and not parent.is_grown:
            self._step = min(self._step * 10 ** episodes.rng.uniform(-0.6, 0.6), 3 * FIRST_STEP)

    def make(self, space: ParameterSpace | None) -> PolicyDistribution | None:
        """The job's move, and then tuning. None if it has nothing to offer."""
        if space is not None:
            return self._polish_within(space)
        if (move := self._job.move) in FIRST_TERMS:
            return self._widen(FIRST_TERMS[move], MOST_TERMS_TO_GROW)
        moves = {
            "grow": self._grow,
            "ratio": lambda: self._best_of(Growth.ratios),
            "gain": lambda: self._best_of(Growth.gains),
            "switch": lambda: self._best_of(Growth.switches),
            "widen": self._widen,
            "polish": self._polish,
            "clip": self._clip,
        }
        return moves.get(move, self._prune)()

    @property
    def _left(self) -> float:
        return self._end - self._episodes.spent

    def _price_of_a_term(self, policy: TreePolicy) -> float:
        share = max(self._archive.settings.tolerance, NEGLIGIBLE)
        return share * self._lead * math.log2(1 + 1 / (1 + policy.n_terms))

    def _visit(self, policy: TreePolicy) -> States:
        return self._episodes.visit(policy, self._steps / 25)

    def _growth(self, policy: TreePolicy, states: States) -> Growth:
        return Growth(policy, states, self._candidates, self._archive.sizes, self._step)

    def _around_parent(self, x: Floats) -> PolicyDistribution:
        if (tuned := self._parent.tuned) is None:
            return PolicyDistribution.around(self._parent.policy, x, self._step)
        around = PolicyDistribution.around(tuned.centre, x, self._step)
        if self._afresh or tuned.factor is None or len(tuned.mean) != len(around.mean):
            return around
        return PolicyDistribution(around.space, tuned.mean, tuned.factor, tuned.step)

    def _polish(self) -> PolicyDistribution:
        around = self._around_parent(self._visit(self._parent.policy).x)
        return tune(around, self._episodes, self._left)

    def _polish_within(self, space: ParameterSpace) -> PolicyDistribution:
        tuned, size = self._parent.tuned, len(space.parameters)
        factor = np.eye(size) if self._afresh or not tuned else tuned.factor
        mean = tuned.mean if tuned else np.zeros(size)
        return tune(PolicyDistribution(space, mean, factor, self._step), self._episodes, self._left)

    def _clip(self) -> PolicyDistribution:
        x = self._visit(self._parent.policy).x
        around = PolicyDistribution.around(clipped(self._parent.policy, x), x, self._step)
        return tune(around, self._episodes, self._left)

    def _widen(self, kinds: tuple[str, ...] = (), count: int = 0) -> PolicyDistribution:
        """Some terms pay only together, which no race of single changes shows."""
        policy = self._parent.policy
        states = self._visit(policy)
        wider = self._growth(policy, states).widened(count or max(policy.n_terms // 2, 3), kinds)
        around = PolicyDistribution.around(wider, states.x, min(2 * self._step, FIRST_STEP))
        left = self._left
        halfway = tune(around, self._episodes, left / 2, settles=False)
        if self._left < left:  # Now that they are measured, the terms that came to nothing go.
            halfway = halfway.without_idle_terms()
        return tune(halfway, self._episodes, self._left)

    def _best_of(self, scan: Callable[[Growth], Iterator[TreePolicy]]) -> PolicyDistribution | None:
        """A first term pays within a narrow band of scales, which random proposals seldom hit."""
        policy, episodes, steps = self._parent.policy, self._episodes, _SHARE_OF_RACES * self._steps
        found = list(scan(self._growth(policy, self._visit(policy))))
        count = max(int(steps / episodes.length / 2), _LEAST_PROPOSALS)
        if not (tried := [found[i] for i in episodes.rng.permutation(len(found))[:count]]):
            return None
        best = episodes.winner(policy, tried, steps)
        return self._tuned_winner(best, self._visit(best).x)

    def _tuned_winner(self, policy: TreePolicy, x: Floats) -> PolicyDistribution:
        """A constant's step says little about a first term, and a wide one would wipe that out."""
        step = self._step
        if not self._parent.policy.n_terms:
            spreads = [one.spread / one.size for one in scales_of(policy, x) if one.number]
            step = min(step, _SHARE_OF_A_FIRST_TERM * (max(spreads, default=0) or math.inf))
        steps = max(self._left, (1 - _SHARE_OF_RACES) * self._steps)
        return tune(PolicyDistribution.around(policy, x, step), self._episodes, steps)

    def _prune(self) -> PolicyDistribution | None:
        """Cheap estimates propose removals, and real episodes choose among them."""
        episodes, n_terms = self._episodes, self._job.n_terms
        states = self._visit(self._parent.policy)
        is_retry = self._job.is_shrinking and n_terms == 1
        n_tried = min(self._start.failed_to_shrink * is_retry, int(episodes.rng.integers(3)))
        current = self._around_parent(states.x)
        others = self._growth(self._parent.policy, states).without_signals()
        policy, states = current.unrounded, states.sample(_MOST_STATES, episodes.rng)
        # The covariance makes up for these, and goes on to the smaller policy.
        places = current.weakest_terms()[: np.clip(2 * n_terms, *_TERMS_PLAYED)]
        smaller = [current.without_term(place).unrounded for place in places]
        proposed = (*smaller_imitations(policy, states, n_terms), *others)
        found = [one for one in proposed if _saving(policy, one) > 0]
        # In a cut to a given size, a removal that saves too little is a last resort.
        least = n_terms * (self._has_a_size and not self._job.is_shrinking)
        enough = [one for one in found if _saving(policy, one) >= least]
        smaller += enough if enough or smaller else found
        if not smaller:
            return None
        ranked = self._ranked_removals(policy, smaller)
        ranked = ranked[n_tried % len(ranked) :]
        if ranked[0] >= len(places):
            current = PolicyDistribution.around(smaller[ranked[0]], states.x, current.step)
        else:
            for place in [places[one] for one in ranked if one < len(places)][:n_terms]:
                if place in current.weakest_terms():
                    current = current.without_term(place)
        return tune(current, episodes, self._left, _SPARSITY)

    def _ranked_removals(self, policy: TreePolicy, smaller: list[TreePolicy]) -> list[int]:
        saved, n_terms = np.array([_saving(policy, one) for one in smaller]), self._job.n_terms
        if steps := (0.15 if self._has_a_size else 0.35) * self._steps:
            costs = -self._price_of_a_term(self._parent.policy) * saved
            return [place for place, _ in self._episodes.race(policy, smaller, steps, costs)]
        # The last of those that save just enough is imitation's own path.
        misses = np.abs(saved - n_terms) + n_terms * (saved < n_terms)
        return list(np.argsort(misses, kind="stable"))

    def _grow(self) -> PolicyDistribution | None:
        """Races of proposals, each for a change to the last winner."""
        policy, episodes, steps = self._parent.policy, self._episodes, _SHARE_OF_RACES * self._steps
        states, affordable = self._visit(policy), steps / episodes.length / COST_OF_A_RACE
        count = int(np.clip(affordable, _LEAST_PROPOSALS, _MOST_PROPOSALS))
        most = _MOST_RACES if self._archive.is_batched else 1  # Batched rounds are far longer.
        races = round(np.clip((affordable / _MOST_PROPOSALS) ** 0.7, 1, most))
        for _ in range(2 * races):
            # A parent that tuning has stopped improving is not worth keeping steps for.
            is_stalled = self._afresh and policy is self._parent.policy and policy.n_terms
            kept = steps / races / 2 if is_stalled else self._steps - steps + steps / races / 2
            if self._left < kept:
                break
            growth = self._growth(policy, states)
            if not (changed := growth.proposals(count, screened=episodes.is_growing)):
                break
            added = np.array([one.n_terms - policy.n_terms for one in changed])
            costs = self._price_of_a_term(policy) * added
            place, gain = episodes.race(policy, changed, steps / races, costs)[0]
            if gain > 0:
                policy, states = changed[place], self._visit(changed[place])
        if policy is self._parent.policy and not policy.n_terms:
            states = self._visit(policy := self._explored(policy, states))
        if policy is self._parent.policy:
            around = self._around_parent(states.x)
            return None if self._afresh else tune(around, episodes, self._left)
        return self._tuned_winner(policy, states.x)

    def _explored(self, constant: TreePolicy, states: States) -> TreePolicy:
        """Where returns tie, go on from the change that reaches the most new states, until one
        earns more.
        """
        policy, episodes, n_features = constant, self._episodes, constant.schema.n_feature_columns
        visits, widths, end = Counter[bytes](), None, self._end + 2 * self._steps
        while episodes.spent < end:
            if not (changed := self._growth(policy, states).proposals(_EXPLORERS)):
                break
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
            seen = (one.x[:, :n_features] // widths + 0.0 for one in ties.values())
            cells = [set(map(bytes, rows)) for rows in seen]
            # Summed exactly, since the order of a set differs from process to process.
            novelties = [math.fsum((1 + visits[cell]) ** -2 for cell in own) for own in cells]
            policy, states = list(ties.items())[np.argmax(novelties)]
            visits.update(cell for own in cells for cell in own)
        return constant


def _saving(policy: TreePolicy, smaller: TreePolicy) -> float:
    return policy.n_terms - smaller.n_terms + (policy.n_splits - smaller.n_splits) / 2
