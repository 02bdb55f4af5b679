"""A policy that is being worked on, with the states that it visits."""

import math
from functools import cached_property

import numpy as np

from treepolicy.graph import Floats, Graph, TreePolicy
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.imitation import Imitation
from treepolicy.search.rounding import rounded

# Every candidate is rounded this finely before it plays, so that any that is kept is readable.
WORKING_PRECISION = 0.02

_STATES_PER_TERM = 20
_MIN_STATES, _MAX_STATES = 4_000, 20_000
_MAX_TABLE_ENTRIES = 20_000_000


class Rollout:
    """Plays `count` fresh episodes, on whose seeds smaller candidates are then screened.

    With a `model`, candidates imitate that rollout instead, so that errors do not add up.
    """

    def __init__(
        self,
        policy: TreePolicy,
        episodes: SearchEpisodes,
        count: int,
        model: "Rollout | None" = None,
    ) -> None:
        self.policy = policy
        self.model: Rollout = model or self
        self.played, self.all_states = episodes.visit(policy, count)
        visited = episodes.constraints.free_states(self.all_states)
        self._rng = np.random.default_rng(episodes.fresh_seeds(1))
        wanted = min(max(_STATES_PER_TERM * policy.n_terms, _MIN_STATES), _MAX_STATES)
        affordable = math.ceil(_MAX_TABLE_ENTRIES / policy.graph.n_nodes)
        self.x = self._sample(visited, min(wanted, affordable))
        self._failure_states = episodes.failure_states

    @cached_property
    def imitation(self) -> Imitation:
        """Also on the states of failed candidates, as in DAgger: they show what must stay."""
        astray = [self._sample(x, len(self.x) // 20) for x in self._failure_states]
        if self.model is not self:
            astray.append(self.model.x)
        return Imitation(self.model.policy, np.concatenate([self.x, *astray]))

    def relearn(self) -> None:
        """Let `imitation` take in the latest failures."""
        vars(self).pop("imitation", None)

    def candidate(self, graph: Graph) -> TreePolicy:
        """The policy for one of the imitation's graphs."""
        return self.rounded(self.imitation.policy_of(graph))

    def rounded(self, policy: TreePolicy, precision: float = WORKING_PRECISION) -> TreePolicy:
        return rounded(policy, self.x, precision)

    def _sample(self, x: Floats, count: int) -> Floats:
        return x[self._rng.permutation(len(x))[:count]]
