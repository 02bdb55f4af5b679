"""Noise on a student's actions, so that the teacher also labels the states beside its path."""

from typing import Any

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.policy import Controller


class Exploring(Controller):
    def __init__(self, controller: Controller, amount: float) -> None:
        self.name, self.actions = controller.name, controller.actions
        self._controller, self._amount = controller, amount
        self.acts_in_batches = controller.acts_in_batches

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._rng = np.random.default_rng(derived_seeds(seed, "exploration", 1))

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._perturbed(self._controller.act(observation, mask), mask)
        self.record(action)
        return action

    def record(self, action: Any) -> None:
        self._controller.record(action)

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self._perturbed(self._controller.act_batch(observations, masks), masks)

    def _perturbed(self, actions: Any, masks: Any) -> Any:
        """A drawn action that is masked gives way to the student's own."""
        drawn = self.actions.perturbed(actions, self._amount, self._rng)
        if masks is None:
            return drawn
        is_allowed = (self.actions.encode(drawn) * self.actions.allowed(masks)).any(axis=1)
        chosen = np.where(is_allowed.reshape(np.shape(drawn)), drawn, actions)
        return chosen if chosen.ndim else int(chosen)
