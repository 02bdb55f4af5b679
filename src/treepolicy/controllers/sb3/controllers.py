"""The actor of an SB3 model as a controller."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from treepolicy.controllers.networks import NetworkController
from treepolicy.controllers.sb3.inputs import Inputs
from treepolicy.environments.masks import masked
from treepolicy.policy import Actions, Floats


class Actor(Protocol):
    """A recurrent one reads its rows as the next steps of one episode."""

    @property
    def n_parameters(self) -> int: ...

    @property
    def is_recurrent(self) -> bool: ...

    def reset(self) -> None: ...

    def __call__(self, x: Floats) -> Floats: ...


class ActorController(NetworkController):
    """With `has_unit_range`, the actor's -1 and 1 stand for the bounds of a number."""

    def __init__(
        self,
        name: str,
        actor: Actor,
        inputs: Inputs,
        actions: Actions,
        *,
        squashes: bool,
        needs_mask: bool = False,
        has_unit_range: bool = False,
    ) -> None:
        self.name, self.n_parameters, self.needs_mask = name, actor.n_parameters, needs_mask
        self.actions = actions.with_rule("tanh") if squashes else actions
        self.acts_in_batches = not (actor.is_recurrent or inputs.has_memory)
        self._actor, self._inputs = actor, inputs
        any_x = [column.equals == column.feature.start for column in inputs.schema.columns]
        n_given = len(actor(np.array(any_x, np.float64)))
        self._mapping = output_mapping(actions, n_given, has_unit_range=has_unit_range)
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self._actor.reset()
        self._inputs.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        outputs = self._outputs(self._inputs.of_one(observation))
        action = self.actions.greedy(masked(outputs, mask))
        self.record(action)
        return action

    def record(self, action: Any) -> None:
        self._inputs.encoder.record(action)

    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        return self._outputs(self._inputs.of_many(observations, actions))

    def _outputs(self, x: Floats) -> Floats:
        values = self._actor(x)
        return values if self._mapping is None else values @ self._mapping[0] + self._mapping[1]


def output_mapping(
    actions: Actions, n_given: int, *, has_unit_range: bool
) -> tuple[Floats, Floats] | None:
    """The matrix and offset from an actor's numbers to teacher outputs; None if they are those."""
    n_outputs = sum(len(head.names) for head in actions.heads)
    matrix, offset = np.eye(n_outputs), np.zeros(n_outputs)
    if actions.is_composite and n_outputs == 2 * n_given == 2 * sum(actions.is_choice):
        return matrix[1::2], offset  # For MultiBinary, the logit of "on" alone.
    if n_given != n_outputs:
        raise ValueError("its weights do not fit its actions")
    if not has_unit_range:
        return None
    for head, own in zip(actions.heads, actions.output_slices, strict=True):
        if not head.choices:
            offset[own], half = head.unit_scales
            matrix[:, own] *= half
    return matrix, offset
