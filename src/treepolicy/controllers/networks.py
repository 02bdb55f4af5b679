"""A neural network as a controller: the forms in which it takes a batch, and what it answers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.masks import masked
from treepolicy.environments.spaces import schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.errors import InputError, TeacherError
from treepolicy.policy import Actions, Controller, Floats, Schema


class NetworkController(Controller):
    """Its outputs are a score for each action, or actions before their output rule."""

    acts_in_batches, needs_mask = True, False

    @abstractmethod
    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        """As `outputs`, but it need not keep to the masks."""

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        return masked(self.forward(observations, actions, masks), masks)

    def checked(self, answer: Any, rows: int) -> Floats:
        """Teacher outputs for a user's network's answer to a batch of `rows` observations."""
        actions = self.actions
        try:
            if (scores := as_scores(answer, actions, rows)) is not None:
                return scores
            if np.size(answer) != rows * actions.size:
                found = f"its output for {rows} has shape {np.shape(answer)}"
                raise InputError(f"{found}, and there are {actions}.")
            each = np.reshape(answer, (rows, -1))
            for head, own in zip(actions.heads, actions.slices, strict=True):
                for value in each[:, own]:
                    head.checked(value)
        except (TypeError, ValueError) as error:
            raise TeacherError(f"'{self.name}' gave no action: {error}") from error
        return actions.encode(actions.from_rows(each))

    def act(self, observation: Any, mask: Any = None) -> Any:
        masks = None if mask is None else [mask]
        return self.actions.greedy(self.outputs([observation], masks=masks)[0])

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self.actions.greedy(self.outputs(observations, masks=masks))


def plain_schema(task: Task) -> Schema:
    """A network saw the environment's own observation, whatever a description makes of it."""
    return schema_of_spaces(task.observation_space, task.action_space, is_symbolic=True)


def parts(schema: Schema, observations: Any) -> dict[Any, Floats]:
    """A batched array for each key of a Dict, or else for each place."""
    ends = np.cumsum([math.prod(part.shape) for part in schema.parts])
    arrays = np.split(schema.flatten_batch(observations), ends[:-1], axis=1)
    return {
        place if part.key is None else part.key: array.reshape(-1, *part.shape)
        for place, (part, array) in enumerate(zip(schema.parts, arrays, strict=True))
    }


def as_numpy(answer: Any) -> Any:
    """Tensors become arrays, and a distribution its logits or its mode. Torch is not imported."""
    if hasattr(answer, "log_prob"):
        answer = answer.logits if type(answer).__name__ == "Categorical" else answer.mode
    if type(answer) in (list, tuple):
        return type(answer)(map(as_numpy, answer))
    if isinstance(answer, dict):
        return {key: as_numpy(part) for key, part in answer.items()}
    return answer.detach().cpu().numpy() if hasattr(answer, "detach") else answer


def as_scores(answer: Any, actions: Actions, rows: int = 1) -> Floats | None:
    """Rows of logits or Q-values, head after head; None unless there is one for each choice."""
    if not all(actions.is_choice) or isinstance(answer, str | tuple | dict):
        return None  # A tuple is more likely (action, value) than two scores.
    count = sum(len(head.names) for head in actions.heads)
    is_shaped = np.shape(answer)[-1:] == (count,) and np.size(answer) == rows * count
    if count == actions.size or not is_shaped:
        return None
    scores = np.array(answer, np.float64).reshape(rows, count)
    if not np.isfinite(scores.max(axis=1)).all():
        raise InputError("its scores are NaN or infinite.")
    return masked(scores, np.isfinite(scores))
