"""Someone else's network, function or object as a controller, and what its answers mean."""

import contextlib
import functools
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.environments.masks import masked
from treepolicy.environments.spaces import schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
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


_MASK_KEYWORDS = ("mask", "action_mask", "action_masks")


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
        except (NotImplementedError, TypeError, ValueError) as error:  # As from a missing mode.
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
