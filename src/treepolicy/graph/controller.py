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
    acts_in_batches = False  # Whether it has no memory, and an `act_batch`.

    def reset(self, seed: int = 0) -> None:  # noqa: B027  # Most have nothing to forget.
        """Called before each episode with its seed, so that it does not depend on those before."""

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """What the environment's `step` takes."""

    def act_batch(self, observations: Any) -> Any:
        """An action for each copy of a vector environment."""
        raise NotImplementedError

    def outputs(self, observations: Sequence[Any]) -> Floats:
        """Its teacher outputs for the observations of one episode, in order, after `reset`."""
        return self.actions.encode([self.act(observation) for observation in observations])


class TreeController(Controller):
    """With the environment's head as `actions`, its teacher outputs are in that head's order."""

    policy: TreePolicy
    acts_in_batches = True

    def __init__(self, policy: TreePolicy, actions: Actions | None = None) -> None:
        own = policy.schema.actions
        self.name, self.policy = f"a tree with {policy.n_splits} splits", policy
        self.actions = own if actions is None else actions.with_rule(own.rule)
        self.n_parameters = policy.n_terms

    def act(self, observation: Any) -> Any:
        return self.policy.act(observation)

    def act_batch(self, observations: Any) -> Any:
        return self.policy.act_batch(observations)

    def outputs(self, observations: Sequence[Any]) -> Floats:
        policy = self.policy
        if self.actions.is_regression:
            return np.asarray(policy.graph.outputs(policy.schema.encode_batch(observations)), float)
        return self.actions.encode(policy.act_batch(observations))
