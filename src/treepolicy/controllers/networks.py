"""A neural network as a controller."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from treepolicy.environments.masks import masked
from treepolicy.policy import Controller, Floats


class NetworkController(Controller):
    """Its outputs are a score for each action, or actions before their output rule."""

    acts_in_batches = True

    @abstractmethod
    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        """As `outputs`, but it need not keep to the masks."""

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        return masked(self.forward(observations, actions, masks), masks)

    def act(self, observation: Any, mask: Any = None) -> Any:
        masks = None if mask is None else [mask]
        return self.actions.greedy(self.outputs([observation], masks=masks)[0])

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self.actions.greedy(self.outputs(observations, masks=masks))
