"""The controllers that need no file: random actions, and one constant action."""

import copy
from typing import Any

import numpy as np

from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.graph import Actions, Controller


class RandomController(Controller):
    acts_in_batches = True

    def __init__(self, task: Task) -> None:
        self.name, self.actions = "random", task.schema.actions
        self._schema = task.schema
        self._space = copy.deepcopy(task.action_space)

    def reset(self, seed: int = 0) -> None:
        # With the reset seed itself, the actions would repeat the environment's own draws.
        self._space.seed(derived_seeds(seed % 2**32, "random actions", 1)[0])

    def act(self, observation: Any) -> Any:
        return self._space.sample()

    def act_batch(self, observations: Any) -> Any:
        return np.array([self._space.sample() for _ in self._schema.flatten_batch(observations)])


class ConstantController(Controller):
    def __init__(self, action: str, actions: Actions) -> None:
        self.name, self.actions = f"constant:{action}", actions
        self._action = actions.parse(action)

    def act(self, observation: Any) -> Any:
        return copy.copy(self._action)
