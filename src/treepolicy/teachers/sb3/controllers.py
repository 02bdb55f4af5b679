"""The actor of an SB3 model as a controller."""

from collections.abc import Sequence
from typing import Any, Protocol

from treepolicy.graph import Actions, Floats
from treepolicy.teachers.networks import NetworkController
from treepolicy.teachers.sb3.inputs import Inputs


class Actor(Protocol):
    """A recurrent one reads its rows as the next steps of one episode."""

    @property
    def n_parameters(self) -> int: ...

    @property
    def is_recurrent(self) -> bool: ...

    def reset(self) -> None: ...

    def __call__(self, x: Floats) -> Floats: ...


class ActorController(NetworkController):
    def __init__(
        self, name: str, actor: Actor, inputs: Inputs, actions: Actions, *, squashes: bool
    ) -> None:
        self.name, self.n_parameters = name, actor.n_parameters
        self.actions = actions.with_rule("tanh") if squashes else actions
        self.acts_in_batches = not actor.is_recurrent
        self._actor, self._inputs = actor, inputs
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self._actor.reset()

    def act(self, observation: Any) -> Any:
        return self.actions.greedy(self._actor(self._inputs.of_one(observation)))

    def outputs(self, observations: Sequence[Any]) -> Floats:
        return self._actor(self._inputs.of_many(observations))
