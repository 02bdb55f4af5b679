"""What a user's code or network answered: actions, or a score for each action."""

from typing import Any

import numpy as np

from treepolicy.environments.masks import masked
from treepolicy.errors import InputError
from treepolicy.policy import Actions, Floats, MultiActions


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
    if isinstance(actions, MultiActions):
        for head, own in zip(actions.heads, actions.slices, strict=True):
            for value in each[:, own]:
                head.checked(value)
        return actions.encode(each)
    return actions.encode([actions.checked(row) for row in each])
