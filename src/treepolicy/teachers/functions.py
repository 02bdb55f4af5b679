"""A user's own code as a controller: a function, or an object that a class or a factory makes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TeacherError
from treepolicy.graph import Actions, Controller, Floats
from treepolicy.teachers.answers import as_numpy, as_scores


class FunctionController(Controller):
    """An object acts through `__call__`, `predict` or `act`, and may have a `reset()`.

    With `clips`, a continuous action is held within its bounds, as its student's will be.
    """

    def __init__(self, source: Any, actions: Actions, *, name: str, clips: bool = False) -> None:
        self.name, self.actions, self._clips = name, actions, clips
        if (function := _acting_method(source)) is None:
            raise TeacherError(
                f"'{name}' is not a teacher or a policy. It needs a __call__ method, from an "
                "observation to an action; or pass a path, an SB3 model or a TreePolicy."
            )
        self._function, self._reset = function, getattr(source, "reset", None)

    def reset(self, seed: int = 0) -> None:
        if self._reset is not None:
            call(self._reset, f"'{self.name}' failed in reset()")

    def act(self, observation: Any) -> Any:
        return self._answer(observation)[0]

    def outputs(self, observations: Sequence[Any]) -> Floats:
        answers = map(self._answer, observations)
        return np.vstack([self.actions.encode([a]) if s is None else s for a, s in answers])

    def _answer(self, observation: Any) -> tuple[Any, Floats | None]:
        """The action, and the scores that it was chosen by if there are any."""
        answer = call(self._function, f"'{self.name}' failed", observation)
        is_from_predict = isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None
        try:
            answer = as_numpy(answer[0] if is_from_predict else answer)
            if (scores := as_scores(answer, self.actions)) is not None:
                return self.actions.greedy(scores[0]), scores
            action = self.actions.checked(answer)
        except (TypeError, ValueError) as error:
            raise TeacherError(f"'{self.name}' gave no action: {error}") from error
        return self.actions.greedy(self.actions.encode(action)[0]) if self._clips else action, None


def instance_of(source: Any, name: str) -> Any:
    """What a class or a factory makes. Anything else is the teacher itself."""
    if isinstance(source, type):
        return call(source, f"'{name}' cannot be made without arguments")
    if not inspect.isfunction(source):
        return source
    parameters = inspect.signature(source).parameters.values()
    if any(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in parameters):
        return source
    made = call(source, f"'{name}' failed")
    return source if parameters and _acting_method(made) is None else made


def call(function: Callable[..., Any], failure: str, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise TeacherError(f"{failure}: {describe_failure(error)}") from error


def _acting_method(source: Any) -> Callable[[Any], Any] | None:
    methods = (source, getattr(source, "predict", None), getattr(source, "act", None))
    return next(filter(callable, methods), None)
