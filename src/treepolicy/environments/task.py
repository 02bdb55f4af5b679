"""`Task`: what a policy is learned for and played in."""

import dataclasses

from treepolicy.environments.environment import Environment
from treepolicy.environments.masks import maskable_actions
from treepolicy.environments.members import Space
from treepolicy.policy import Schema


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment with its named schema. No episode can beat `best_return`."""

    environment: Environment
    schema: Schema
    action_space: Space
    time_limit: int | None = None
    best_return: float | None = None
    step_seconds: float | None = None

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
