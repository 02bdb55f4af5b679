"""`Controller`: a policy in an episode. Trees, networks and users' functions all play as one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy.arrays import Floats
from treepolicy.policy.encoders import EpisodeEncoder, encode_episode
from treepolicy.policy.heads import Actions
from treepolicy.policy.tree_policy import TreePolicy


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
    def act(self, observation: Any, mask: Any = None) -> Any:
        """What the environment's `step` takes. `mask` says which actions are allowed."""

    def record(self, action: Any) -> None:  # noqa: B027  # Most do not remember actions.
        """Called if another action was taken in place of its last answer."""

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """An action for each copy of a vector environment."""
        raise NotImplementedError

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        """Its teacher outputs for the observations of one episode, in order, after `reset`.

        `actions` are those that were taken in that episode; by default, its own.
        """
        answers = []
        for step, observation in enumerate(observations):
            answers.append(self.act(observation, *(() if masks is None else (masks[step],))))
            if actions is not None:
                self.record(actions[step])
        return self.actions.encode(answers)


class TreeController(Controller):
    """With the environment's head as `actions`, its teacher outputs are in that head's order.

    `x` is the row that the rules last read.
    """

    policy: TreePolicy

    def __init__(self, policy: TreePolicy, actions: Actions | None = None) -> None:
        own = policy.schema.actions
        self.name, self.policy = f"a tree with {policy.n_splits} splits", policy
        pairs = zip((actions or own).heads, own.heads, strict=True)
        self.actions = (actions or own).with_heads([h.with_rule(its.rule) for h, its in pairs])
        self.n_parameters = policy.n_terms
        self.acts_in_batches = not policy.schema.has_memory
        self.x: list[float] = []
        self._encoder = EpisodeEncoder(policy.schema)

    def __repr__(self) -> str:
        return f"{self.policy!r}.controller()"

    def reset(self, seed: int = 0) -> None:
        self._encoder.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        if mask is None and self.policy.schema.masked:
            mask = self.policy.schema.mask_in(observation)
        if self.acts_in_batches:
            self.x = self.policy.schema.encode(observation)
            return self.policy.decide(self.x, mask)
        memory = self._encoder.state
        try:
            self.x = self._encoder.encode(observation)
            self._encoder.record(action := self.policy.decide(self.x, mask))
        except InputError:
            self._encoder.state = memory  # A step that is refused must leave no trace.
            raise
        return action

    def record(self, action: Any) -> None:
        if self.policy.schema.program.reads_action:
            self._encoder.record(self.policy.schema.actions.checked(action))

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self.policy.act_batch(observations, masks)

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        policy, schema = self.policy, self.policy.schema
        if actions is None and schema.program.reads_action:
            given = [None] * len(observations) if masks is None else masks
            actions = [self.act(*step) for step in zip(observations, given, strict=True)]
        x = encode_episode(schema, schema.flatten_batch(observations), actions)
        if not self.actions.is_regression:
            return self.actions.encode(policy.decide_batch(x, masks))
        outputs = np.asarray(policy.graph.outputs(x), float)
        heads = zip(self.actions.heads, schema.actions.heads, self.actions.slices, strict=True)
        return np.hstack(
            [
                outputs[:, at] if head.is_regression else head.encode(own.decode(outputs[:, at]))
                for head, own, at in heads
            ]
        )
