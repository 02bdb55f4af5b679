"""A policy that is being worked on, with the states that it visits."""

import math
from functools import cached_property

import numpy as np

from treepolicy.graph import Floats, Graph, TreePolicy
from treepolicy.simplification.imitation import Imitation
from treepolicy.simplification.referee import Referee
from treepolicy.simplification.rounding import rounded

# Every candidate is rounded this finely before it plays, so that any that is kept is readable.
WORKING_PRECISION = 0.02

_STATES_PER_TERM = 20
_MIN_STATES, _MAX_STATES = 4_000, 20_000
_MAX_TABLE_ENTRIES = 20_000_000


class Draft:
    """Plays `count` fresh episodes, on whose seeds smaller candidates are then screened."""

    def __init__(self, policy: TreePolicy, referee: Referee, count: int) -> None:
        self.policy = policy
        self.episodes, visited = referee.visit(policy, count)
        self._rng = np.random.default_rng(referee.fresh_seeds(1))
        wanted = min(max(_STATES_PER_TERM * policy.n_terms, _MIN_STATES), _MAX_STATES)
        self._n_states = min(wanted, math.ceil(_MAX_TABLE_ENTRIES / policy.graph.n_nodes))
        self.x = self._sample(visited, self._n_states)
        self._mishaps: list[Floats] = []

    @cached_property
    def imitation(self) -> Imitation:
        """Also on the states of failed candidates, as in DAgger: they show what must stay."""
        astray = self._sample(np.concatenate([self.x[:0], *self._mishaps]), len(self.x) // 2)
        return Imitation(self.policy, np.concatenate([self.x, astray]))

    def learn_from(self, mishaps: list[Floats]) -> None:
        self._mishaps += [self._sample(x, len(self.x) // 4) for x in mishaps]
        vars(self).pop("imitation", None)

    def candidate(self, graph: Graph) -> TreePolicy:
        """The policy for one of the imitation's graphs."""
        return self.rounded(self.imitation.policy_of(graph))

    def rounded(self, policy: TreePolicy, precision: float = WORKING_PRECISION) -> TreePolicy:
        return rounded(policy, self.x, precision)

    def _sample(self, x: Floats, count: int) -> Floats:
        return x[self._rng.permutation(len(x))[:count]]
