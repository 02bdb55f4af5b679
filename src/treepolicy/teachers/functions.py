"""A user's own code as a controller: a function, an object, or its class."""

from collections.abc import Callable
from typing import Any

from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TeacherError
from treepolicy.graph import Actions, Controller


class FunctionController(Controller):
    """An object acts through `__call__`, `predict` or `act`, and may have a `reset()`.

    With `clips`, a continuous action is held within its bounds, as its student's will be.
    """

    def __init__(self, source: Any, actions: Actions, *, name: str, clips: bool = False) -> None:
        self.name, self.actions, self._clips = name, actions, clips
        if isinstance(source, type):
            source = self._call(source, "cannot be made without arguments")
        methods = (source, getattr(source, "predict", None), getattr(source, "act", None))
        if (function := next(filter(callable, methods), None)) is None:
            raise TeacherError(
                f"'{name}' is not a teacher or a policy. It needs a __call__ method, from an "
                "observation to an action; or pass a path, an SB3 model or a TreePolicy."
            )
        self._function, self._reset = function, getattr(source, "reset", None)

    def reset(self, seed: int = 0) -> None:
        if self._reset is not None:
            self._call(self._reset, "failed in reset()")

    def act(self, observation: Any) -> Any:
        answer = self._call(self._function, "failed", observation)
        is_from_predict = isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None
        try:
            action = self.actions.checked(answer[0] if is_from_predict else answer)
        except (TypeError, ValueError) as error:
            raise TeacherError(f"'{self.name}' gave no action: {error}") from error
        return self.actions.greedy(self.actions.encode(action)[0]) if self._clips else action

    def _call(self, function: Callable[..., Any], failure: str, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise TeacherError(f"'{self.name}' {failure}: {describe_failure(error)}") from error
