"""`Task`: what a policy is learned for and played in."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.environments.environment import Environment
from treepolicy.environments.masks import MASK_KEY, maskable_actions
from treepolicy.environments.seeds import own_generators
from treepolicy.environments.spaces import Space
from treepolicy.policy import Schema


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment with its named schema. No episode can beat `best_return`.

    `undescribed` has the names that the environment had before the user's description.
    """

    environment: Environment
    schema: Schema
    observation_space: Space
    action_space: Space
    time_limit: int | None
    best_return: float | None
    undescribed: Schema

    def is_perfect(self, returns: ArrayLike) -> bool:
        return self.best_return is not None and bool(np.min(returns) >= self.best_return)

    def first_step(self) -> tuple[Any, Any]:
        """A real observation and its mask or None, to try a controller on."""
        with own_generators(), self.environment.make() as env:
            observation, info = env.reset(seed=2**31)
        return observation, info[MASK_KEY] if self.environment.action_mask else None

    def with_time_limit(self, steps: int) -> "Task":
        environment = dataclasses.replace(self.environment, max_episode_steps=steps)
        return dataclasses.replace(self, environment=environment, time_limit=steps)

    def with_masks(self) -> "Task":
        """As `--action-mask` makes it."""
        if self.environment.action_mask:
            return self
        maskable_actions(self.action_space)
        return dataclasses.replace(
            self,
            environment=dataclasses.replace(self.environment, action_mask=True),
            schema=dataclasses.replace(self.schema, masked=True),
        )
