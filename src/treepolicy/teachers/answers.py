"""What a user's code or network answered: actions, or a score for each action."""

from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph import Actions, DiscreteActions, Floats


def as_numpy(answer: Any) -> Any:
    """Tensors become arrays, and a distribution its logits or its mode. Torch is not imported."""
    if hasattr(answer, "log_prob"):
        answer = answer.logits if type(answer).__name__ == "Categorical" else answer.mode
    if isinstance(answer, list):
        return list(map(as_numpy, answer))
    return answer.detach().cpu().numpy() if hasattr(answer, "detach") else answer


def as_scores(answer: Any, actions: Actions, rows: int = 1) -> Floats | None:
    """Rows of logits or Q-values; None unless the answer has a number for each action."""
    if not isinstance(actions, DiscreteActions) or isinstance(answer, str | tuple):
        return None  # A tuple is more likely (action, value) than two scores.
    count = len(actions.names)
    if count == 1 or np.shape(answer)[-1:] != (count,) or np.size(answer) != rows * count:
        return None
    scores = np.array(answer, np.float64).reshape(rows, count)
    if not np.isfinite(scores.max(axis=1)).all():
        raise InputError("its scores are NaN or infinite.")
    # An action ruled out by -inf must not make its state weigh more than all the others.
    worst = np.where(np.isfinite(scores), scores, np.inf).min(axis=1, keepdims=True)
    return np.where(np.isfinite(scores), scores, worst - 1)


def as_outputs(answer: Any, actions: Actions, rows: int) -> Floats:
    """Teacher outputs for a network's answer to a batch of `rows` observations."""
    if (scores := as_scores(answer, actions, rows)) is not None:
        return scores
    if np.size(answer) != rows * actions.size:
        found = np.shape(answer)
        raise InputError(f"its output for {rows} has shape {found}, and there are {actions}.")
    return actions.encode([actions.checked(row) for row in np.reshape(answer, (rows, -1))])
