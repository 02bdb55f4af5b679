"""`Player`: anything that can be evaluated, and the baselines that need no file."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.environments.descriptions import Task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import InputError
from treepolicy.evaluation.play import Actor
from treepolicy.graph import Actions, ContinuousActions, DiscreteActions, TreePolicy
from treepolicy.phrasing import did_you_mean


@dataclass(frozen=True)
class Player:
    """`begin` is told each episode's seed, so that an episode does not depend on those before."""

    name: str
    act: Actor
    policy: TreePolicy | None = None
    n_parameters: int | None = None
    begin: Callable[[int], object] = lambda seed: None

    def announced(self, seeds: Iterable[int]) -> Iterator[int]:
        """The seeds to hand to `play`, which asks for each just before its episode."""
        for seed in seeds:
            self.begin(int(seed))
            yield seed


def random_player(name: str, task: Task) -> Player:
    with task.environment.make() as env:
        space = copy.deepcopy(env.action_space)

    def begin(seed: int) -> None:
        # With the reset seed itself, the actions would repeat the environment's own draws.
        space.seed(derived_seeds(seed % 2**32, "random actions", 1)[0])

    return Player(name, lambda _: space.sample(), begin=begin)


def constant_player(name: str, action: str, actions: Actions) -> Player:
    """`action` is a name or a number; for continuous actions, numbers between commas."""
    if isinstance(actions, DiscreteActions):
        choice = _discrete_action(action, actions)
        return Player(name, lambda _: choice)
    low, high = actions.bounds
    try:
        values = np.broadcast_to(np.array(action.strip("[]").split(","), float), low.shape)
    except ValueError:
        values = np.full_like(low, np.nan)
    if not (np.isfinite(values) & (low <= values) & (values <= high)).all():
        ranges = zip(actions.names, low, high, strict=True)
        wanted = ", ".join(f"{label} from {least:g} to {most:g}" for label, least, most in ranges)
        raise InputError(f"'constant:{action}' must give, with commas between them: {wanted}.")
    return Player(name, lambda _: _continuous_action(values, actions))


def function_player(name: str, function: Callable[..., Any], actions: Actions) -> Player:
    """A user's controller, or its class. A `reset()` method is called before each episode."""

    def call(user_code: Callable[[], Any], failure: str) -> Any:
        try:
            return user_code()
        except Exception as error:
            raise InputError(f"'{name}' {failure}: {describe_failure(error)}") from error

    is_class = isinstance(function, type)
    controller = call(function, "cannot be made without arguments") if is_class else function
    if not callable(controller):
        raise InputError(f"'{name}' needs a __call__ method, from an observation to an action.")
    reset = getattr(controller, "reset", lambda: None)

    def act(observation: Any) -> Any:
        action = controller(observation)
        if isinstance(actions, DiscreteActions):
            return _discrete_action(action, actions)
        return _continuous_action(action, actions)

    return Player(name, act, begin=lambda _: call(reset, "failed in reset()"))


def _discrete_action(action: Any, actions: DiscreteActions) -> int:
    if isinstance(action, str):
        for labels in (actions.names, tuple(map(str, actions.values))):
            if action in labels:
                return actions.values[labels.index(action)]
    elif np.size(action) == 1 and (value := np.asarray(action).item()) in actions.values:
        return int(value)
    known = ", ".join(f"{n} ({v})" for n, v in zip(actions.names, actions.values, strict=True))
    hint = did_you_mean(action, actions.names) if isinstance(action, str) else ""
    raise InputError(f"{action!r:.60} is not an action. The actions are {known}.{hint}")


def _continuous_action(action: Any, actions: ContinuousActions) -> Any:
    values = np.array(action, dtype=actions.dtype)
    if values.size != len(actions.names) or not np.isfinite(values).all():
        raise InputError(
            f"{action!r:.60} is not an action. "
            f"An action has one finite number for each of: {', '.join(actions.names)}."
        )
    return values.reshape(-1 if actions.shape is None else actions.shape)
