"""What distillation needs from a teacher."""

from collections.abc import Sequence
from typing import Any, Protocol

from treepolicy.graph import Actions, Floats


class Teacher(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def n_parameters(self) -> int | None:
        """The size of what computes its action; None if that is unknown."""

    @property
    def actions(self) -> Actions:
        """The task's actions, with the teacher's own output rule."""

    def act(self, observation: Any) -> Any: ...

    def outputs(self, observations: Sequence[Any]) -> Floats:
        """A row for each observation: a score for each discrete action (a logit or a Q-value),
        or the continuous actions before the output rule.
        """
