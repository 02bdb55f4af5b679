"""The controllers that need no file: random actions, and one constant action."""

import copy
from typing import Any

import numpy as np

from treepolicy.environments.copies import batched
from treepolicy.environments.masks import masked
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.policy import Actions, Controller


class RandomController(Controller):
    acts_in_batches = True

    def __init__(self, task: Task) -> None:
        self.name, self.actions = "random", task.schema.actions
        self._schema = task.schema
        self._space = copy.deepcopy(task.action_space)

    def reset(self, seed: int = 0) -> None:
        # With the reset seed itself, the actions would repeat the environment's own draws.
        self._space.seed(derived_seeds(seed % 2**32, "random actions", 1)[0])

    def act(self, observation: Any, mask: Any = None) -> Any:
        return self._space.sample(None if mask is None else np.asarray(mask, np.int8))

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        if masks is None:
            masks = [None] * len(self._schema.flatten_batch(observations))
        return batched(self._space, [self.act(None, mask) for mask in masks])


class ConstantController(Controller):
    """Where a mask forbids its action, it takes the first that is allowed, as a leaf does."""

    def __init__(self, action: str, actions: Actions) -> None:
        self.name, self.actions = f"constant:{action}", actions
        self._action = actions.parse(action)

    def act(self, observation: Any, mask: Any = None) -> Any:
        if mask is None:
            return copy.deepcopy(self._action)
        return self.actions.greedy(masked(self.actions.encode([self._action]), [mask])[0])
