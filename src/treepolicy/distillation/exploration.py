"""Noise on a student's actions, so that the teacher also labels the states beside its path."""

from typing import Any

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.graph import Controller


class Exploring(Controller):
    def __init__(self, controller: Controller, amount: float) -> None:
        self.name, self.actions = controller.name, controller.actions
        self._controller, self._amount = controller, amount
        self.acts_in_batches = controller.acts_in_batches

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._rng = np.random.default_rng(derived_seeds(seed, "exploration", 1))

    def act(self, observation: Any) -> Any:
        return self.actions.perturbed(self._controller.act(observation), self._amount, self._rng)

    def act_batch(self, observations: Any) -> Any:
        actions = self._controller.act_batch(observations)
        return self.actions.perturbed(actions, self._amount, self._rng)
