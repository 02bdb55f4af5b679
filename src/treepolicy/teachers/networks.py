"""A neural network as a controller."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from treepolicy.graph import Controller, Floats


class NetworkController(Controller):
    """Its outputs are a score for each action, or actions before their output rule."""

    acts_in_batches = True

    @abstractmethod
    def outputs(self, observations: Sequence[Any]) -> Floats: ...

    def act(self, observation: Any) -> Any:
        return self.actions.greedy(self.outputs([observation])[0])

    def act_batch(self, observations: Any) -> Any:
        return self.actions.greedy(self.outputs(observations))
