"""A neural network as a controller: the forms in which it takes a batch, and what it answers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from treepolicy.environments.masks import masked
from treepolicy.environments.spaces import Space
from treepolicy.errors import InputError
from treepolicy.policy import Actions, Controller, Floats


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


def parts(space: Space, observations: Any) -> dict[Any, NDArray[Any]]:
    """A batched array for each key of a Dict or place of a Tuple, or else for the key None."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {None: np.asarray(observations)}
    keys: Any = space.spaces if isinstance(space, spaces.Dict) else range(len(space))
    if isinstance(observations, Mapping | tuple):  # As a vector environment gives them.
        return {key: np.asarray(observations[key]) for key in keys}
    return {key: np.array([one[key] for one in observations]) for key in keys}


def joined(space: Space, observations: Sequence[Any]) -> NDArray[Any]:
    """Each observation's numbers in one row."""
    return np.hstack([part.reshape(len(part), -1) for part in parts(space, observations).values()])


def one_hot(space: Space, observations: Sequence[Any]) -> NDArray[Any]:
    """As `joined`, with the discrete parts encoded as Gymnasium's `flatten` does."""
    members: Any = space
    return np.hstack(
        [
            np.array([spaces.flatten(space if key is None else members[key], one) for one in part])
            for key, part in parts(space, observations).items()
        ]
    )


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
    if (
        count == actions.size
        or np.shape(answer)[-1:] != (count,)
        or np.size(answer) != rows * count
    ):
        return None
    scores = np.array(answer, np.float64).reshape(rows, count)
    if not np.isfinite(scores.max(axis=1)).all():
        raise InputError("its scores are NaN or infinite.")
    return masked(scores, np.isfinite(scores))


def as_outputs(answer: Any, actions: Actions, rows: int) -> Floats:
    """Teacher outputs for a network's answer to a batch of `rows` observations."""
    if (scores := as_scores(answer, actions, rows)) is not None:
        return scores
    if np.size(answer) != rows * actions.size:
        found = np.shape(answer)
        raise InputError(f"its output for {rows} has shape {found}, and there are {actions}.")
    each = np.reshape(answer, (rows, -1))
    for head, own in zip(actions.heads, actions.slices, strict=True):
        for value in each[:, own]:
            head.checked(value)
    return actions.encode(actions.from_rows(each))
