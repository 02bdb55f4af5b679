"""A user's own code as a controller: a function, or an object that a class or a factory makes."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.controllers.networks import as_numpy, as_scores
from treepolicy.environments.masks import masked
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TeacherError
from treepolicy.policy import Actions, Controller, Floats

_MASK_KEYWORDS = ("mask", "action_mask", "action_masks")


class FunctionController(Controller):
    """An object acts through `__call__`, `predict` or `act`, and may have a `reset()`.
    If that takes a mask by one of the usual names, it gets it.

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
        self._mask_keyword, self.needs_mask = _mask_parameter(function)

    def reset(self, seed: int = 0) -> None:
        if self._reset is not None:
            call(self._reset, f"'{self.name}' failed in reset()")

    def act(self, observation: Any, mask: Any = None) -> Any:
        return self._answer(observation, mask)[0]

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        each = [None] * len(observations) if masks is None else masks
        answers = map(self._answer, observations, each)
        rows = np.vstack([self.actions.encode([a]) if s is None else s for a, s in answers])
        return masked(rows, masks)

    def _answer(self, observation: Any, mask: Any) -> tuple[Any, Floats | None]:
        """The action, and the scores that it was chosen by if there are any."""
        function = self._function
        if mask is not None and self._mask_keyword:
            function = functools.partial(function, **{self._mask_keyword: np.array(mask)})
        answer = call(function, f"'{self.name}' failed", observation)
        is_from_predict = isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None
        try:
            answer = as_numpy(answer[0] if is_from_predict else answer)
            if (scores := as_scores(answer, self.actions)) is not None:
                return self.actions.greedy(masked(scores[0], mask)), scores
            action = self.actions.checked(answer)
        except (TypeError, ValueError) as error:
            raise TeacherError(f"'{self.name}' gave no action: {error}") from error
        if mask is not None and not mask[self.actions.encode([action]).argmax()]:
            raise TeacherError(
                f"'{self.name}' chose {self.actions.describe(action, str)}, which the action mask "
                "forbids. Give it a parameter `mask`, or let it return a score for each action."
            )
        if self._clips:
            action = self.actions.greedy(self.actions.encode([action])[0])
        return action, None


def _mask_parameter(function: Callable[..., Any]) -> tuple[str | None, bool]:
    """Its name, and whether it is required."""
    with contextlib.suppress(TypeError, ValueError):  # A built-in has no signature.
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            if parameter.name in _MASK_KEYWORDS:
                return parameter.name, parameter.default is parameter.empty
    return None, False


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
