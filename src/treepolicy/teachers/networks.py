"""A neural network as a controller."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from treepolicy.environments.masks import masked
from treepolicy.graph import Controller, Floats


class NetworkController(Controller):
    """Its outputs are a score for each action, or actions before their output rule."""

    acts_in_batches = True

    @abstractmethod
    def forward(self, observations: Sequence[Any], actions: Any = None) -> Floats:
        """Its outputs without a mask."""

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        return masked(self.forward(observations, actions), masks)

    def act(self, observation: Any, mask: Any = None) -> Any:
        return self.actions.greedy(masked(self.forward([observation])[0], mask))

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self.actions.greedy(self.outputs(observations, masks=masks))
