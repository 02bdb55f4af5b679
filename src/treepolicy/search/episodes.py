"""The fresh episodes on which the search races and tunes its candidates."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treepolicy.environments.seeds import derived_seeds
from treepolicy.policy import Floats, Schema, TreePolicy
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.racing import paired_gain
from treepolicy.search.fitness import Fitness
from treepolicy.search.protection import Protection

_MAX_STATES = 10_000
_FAILED_SEEDS_KEPT, _STEPS_BEFORE_A_SETBACK = 8, 4
_SHARE_THAT_FAILS = 0.3
# A race keeps a third of its candidates at each stage, and doubles their episodes.
_KEPT, COST_OF_A_RACE = 1 / 3, 2.8


@dataclass(frozen=True)
class States:
    """Rows of `x`, and under an action mask the classes that each row allows. `setbacks` holds
    rows from just before the worst steps, and `first` the median of those that begin an episode.
    """

    x: Floats
    allowed: NDArray[np.bool_] | None = None
    setbacks: Floats | None = None
    first: Floats = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Any) -> Self:
        allowed = None if self.allowed is None else self.allowed[rows]
        return type(self)(self.x[rows], allowed, self.setbacks, self.first)

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        return self.take(rng.permutation(len(self))[:count])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        masks = [part.allowed for part in parts if part.allowed is not None]
        x = np.concatenate([part.x for part in parts])
        return cls(x, np.concatenate(masks) if masks else None)


class SearchEpisodes:
    """All the chance of a round comes from the seed and the round's name, so that a search can
    resume between any two. Policies play as `complete` makes them, and behind their guards.
    """

    fitness: Fitness

    def __init__(self, evaluator: Evaluator, seed: int) -> None:
        self.evaluator, self.constraints, self.seed = evaluator, evaluator.constraints, seed
        self.protection: Protection | None = None
        self.length, self.harmless_loss, self.step_cap, self.is_growing = 1.0, 0.0, 1.0, False
        self.begin("preparing")

    def begin(self, name: str) -> None:
        self._name, self._draws = name, 0
        self.rng = np.random.default_rng(derived_seeds(self.seed, f"search {name}", 1))
        self.failed_seeds: deque[int] = deque(maxlen=_FAILED_SEEDS_KEPT)
        self.worst_seeds: list[int] = []  # Those that break a limit, or come nearest to it.

    @property
    def spent(self) -> int:
        return self.evaluator.steps

    def complete(self, policy: TreePolicy) -> TreePolicy:
        """With the protected branches of a person's rules."""
        return policy if self.protection is None else self.protection.complete(policy)

    def fresh_seeds(self, count: int) -> list[int]:
        self._draws += 1
        return self.constraints.seeds(self.seed, f"search {self._name} {self._draws}", count)

    def some_worst_seeds(self, count: int) -> list[int]:
        """To play beside `count` fresh ones, which seldom show a rare breach."""
        order = self.rng.permutation(len(self.worst_seeds))
        return [self.worst_seeds[place] for place in order[: math.ceil(count / 2)]]

    def breaching_seeds(self, policy: TreePolicy, steps: float) -> list[int]:
        """Of fresh ones, those whose episode breaks a limit by itself."""
        seeds = self.fresh_seeds(math.ceil(steps / self.length))
        played = self.evaluator.play(self.complete(policy), seeds, fast=True)
        return list(compress(seeds, self.fitness.breaches(played.by_measure)))

    def record(self, policies: Sequence[TreePolicy], count: int) -> list[Episodes]:
        """With every step."""
        players = list(map(self.complete, policies))
        return self.evaluator.play_all(players, self._with_worst(count), STEPS, fast=True)

    def _with_worst(self, count: int) -> list[int]:
        return self.fresh_seeds(count) + self.some_worst_seeds(count)

    def states(self, played: Episodes, schema: Schema) -> States:
        """Those at which no guard decides, so that a policy spends its terms on the others."""
        allowed = None if played.masks is None else schema.actions.allowed(played.masks)
        x, costs = played.encoded(schema), self.fitness.step_costs(played, self.rng)
        worst = np.flatnonzero(costs > np.median(costs))
        worst = worst[np.argsort(-costs[worst])[: len(x) // 50 + 1]]
        before = x[(worst - self.rng.integers(_STEPS_BEFORE_A_SETBACK, size=len(worst))).clip(0)]
        first = np.median(x[played.lengths.cumsum() - played.lengths], axis=0)
        states = States(x, allowed, before[np.isfinite(before).all(axis=1)], first)
        states = states.take(np.isfinite(states.x).all(axis=1)).sample(_MAX_STATES, self.rng)
        return states.take(self.constraints.free_rows(states.x))

    def visit(self, policy: TreePolicy, steps: float) -> States:
        count = int(np.clip(min(steps, _MAX_STATES) / self.length, 2, 100))
        return self.states(self.record([policy], count)[0], policy.schema)

    def values(self, policies: Sequence[TreePolicy], seeds: Sequence[int]) -> Floats:
        """As `Fitness.values`. The seeds on which some of them fail are kept, to play again."""
        players = list(map(self.complete, [*self.fitness.anchors, *policies]))
        played = self.evaluator.play_all(players, seeds, fast=True)
        self.length = float(np.mean([episodes.steps for episodes in played])) / len(seeds)
        if self.fitness.parent_fails:
            shares = np.mean([self.fitness.failures(one.by_measure) for one in played], axis=0)
            # No policy may succeed on some seeds, so each is let go in time.
            is_kept = (len(policies) == 1) | (self.rng.random(len(seeds)) < 1 / 2)
            if shares.min() < _SHARE_THAT_FAILS:  # Or the fault is the policies', on any seed.
                self.failed_seeds += compress(seeds, is_kept & (shares > _SHARE_THAT_FAILS))
        return self.fitness.values(played)

    def winner(self, parent: TreePolicy, changed: Sequence[TreePolicy], steps: float) -> TreePolicy:
        return changed[self.race(parent, changed, steps, np.zeros(len(changed)))[0][0]]

    def race(
        self, parent: TreePolicy, changed: Sequence[TreePolicy], steps: float, costs: Floats
    ) -> list[tuple[int, float]]:
        """Successive halving on shared episodes, which the parent plays to the end.

        Gives each change's place with its gain, the best first. A gain is less the change's entry
        in `costs`, and at the end less its standard error too.
        """
        policies, costs = [parent, *changed], np.append(0, costs)
        alive, ranked, end = np.arange(len(policies)), list[tuple[int, float]](), self.spent + steps
        count = max(round(steps / self.length / COST_OF_A_RACE / len(policies)), 1)
        values = self.values(policies, self._with_worst(count))
        while True:
            scores = self.fitness.scores(values.mean(axis=2))
            gains = scores - scores[0] - costs[alive]
            if is_over := len(alive) <= 4 or self.spent > end + steps / 2:
                gains -= [paired_gain(own, values[0, 0]).error for own in values[:, 0]]
            order = 1 + np.argsort(-gains[1:], kind="stable")
            n_kept = 0 if is_over else max(math.ceil(_KEPT * len(order)), 3)
            ranked[:0] = [(int(alive[i]) - 1, float(gains[i])) for i in order[n_kept:]]
            if is_over:
                return ranked
            kept = np.append(0, order[:n_kept])
            alive = alive[kept]
            count = int(np.clip((end - self.spent) / self.length / len(alive), 1, 2 * count + 1))
            more = self.values([policies[i] for i in alive], self._with_worst(count))
            values = np.concatenate([values[kept], more], axis=2)
