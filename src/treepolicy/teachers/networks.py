"""A neural network as a controller."""

from collections.abc import Sequence
from typing import Any, Protocol

from treepolicy.graph import Actions, Controller, Floats
from treepolicy.teachers.sb3.inputs import Inputs


class Network(Protocol):
    @property
    def n_parameters(self) -> int: ...

    def __call__(self, x: Floats) -> Floats: ...


class NetworkController(Controller):
    def __init__(
        self, name: str, network: Network, inputs: Inputs, actions: Actions, *, squashes: bool
    ) -> None:
        self.name, self.n_parameters = name, network.n_parameters
        self.actions = actions.with_rule("tanh") if squashes else actions
        self._network, self._inputs = network, inputs

    def act(self, observation: Any) -> Any:
        return self.actions.greedy(self._network(self._inputs.of_one(observation)))

    def outputs(self, observations: Sequence[Any]) -> Floats:
        return self._network(self._inputs.of_many(observations))
