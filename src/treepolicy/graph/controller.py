"""`Controller`: a policy in an episode. Trees, networks and users' functions all play as one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.graph.arrays import Floats
from treepolicy.graph.heads import Actions
from treepolicy.graph.policy import TreePolicy


class Controller(ABC):
    """`actions` is its head, with its own output rule. Only a tree has a `policy`."""

    name: str
    actions: Actions
    policy: TreePolicy | None = None
    n_parameters: int | None = None

    def reset(self, seed: int = 0) -> None:  # noqa: B027  # Most have nothing to forget.
        """Called before each episode with its seed, so that it does not depend on those before."""

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """What the environment's `step` takes."""

    def outputs(self, observations: Sequence[Any]) -> Floats:
        """Its teacher outputs for the observations of one episode, in order, after `reset`."""
        return self.actions.encode([self.act(observation) for observation in observations])


class TreeController(Controller):
    """Counts in `visits` how often each split's (no, yes) edges were taken since `reset`."""

    policy: TreePolicy

    def __init__(self, policy: TreePolicy, name: str = "policy") -> None:
        self.name, self.policy, self.actions = name, policy, policy.schema.actions
        self.n_parameters = policy.n_terms
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self.visits = [[0, 0] for _ in range(self.policy.n_splits)]

    def act(self, observation: Any) -> Any:
        graph, x = self.policy.graph, self.policy.schema.encode(observation)
        path: list[tuple[int, float]] = []
        leaf = graph.leaf_of(x, path)
        for split, total in path:
            self.visits[split][total > graph.splits[split][1]] += 1
        return self.actions.decode_one(graph.leaves.output(leaf, x))

    def outputs(self, observations: Sequence[Any]) -> Floats:
        outputs = self.policy.graph.outputs(self.policy.schema.encode_batch(observations))
        if self.actions.is_regression:
            return np.asarray(outputs, dtype=np.float64)
        return self.actions.encode(self.actions.decode(outputs))
