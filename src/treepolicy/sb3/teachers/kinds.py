"""The three kinds of teacher: a network, a `TreePolicy`, and any other function."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from treepolicy.errors import TeacherError
from treepolicy.graph import Actions, DiscreteActions, Floats, OutputRule, TreePolicy
from treepolicy.rollouts.user_code import describe_failure
from treepolicy.sb3.teachers.inputs import Inputs


class Network(Protocol):
    @property
    def n_parameters(self) -> int: ...

    def __call__(self, x: Floats) -> Floats: ...


class NetworkTeacher:
    def __init__(
        self, name: str, network: Network, inputs: Inputs, actions: Actions, *, squashes: bool
    ) -> None:
        self.name = name
        self.n_parameters = network.n_parameters
        self.actions = _with_rule(actions, "tanh") if squashes else actions
        self._network, self._inputs = network, inputs

    def act(self, observation: Any) -> Any:
        outputs = self._network(self._inputs.of_one(observation))
        is_discrete = isinstance(self.actions, DiscreteActions)
        return self.actions.decode_one(outputs.argmax() if is_discrete else outputs)

    def outputs(self, observations: Sequence[Any]) -> Floats:
        return self._network(self._inputs.of_many(observations))


class TreeTeacher:
    def __init__(self, name: str, policy: TreePolicy, actions: Actions) -> None:
        own = policy.schema.actions
        self.name = name
        self.n_parameters = policy.n_terms
        self.actions = actions if isinstance(own, DiscreteActions) else own
        self.act = policy.act
        self._policy = policy

    def outputs(self, observations: Sequence[Any]) -> Floats:
        policy = self._policy
        if isinstance(self.actions, DiscreteActions):
            return _one_hot(policy.act_batch(observations), self.actions)
        return np.asarray(policy.graph.outputs(policy.schema.encode_batch(observations)), float)


class FunctionTeacher:
    n_parameters = None

    def __init__(self, name: str, function: Callable[[Any], Any], actions: Actions) -> None:
        self.name = name
        self.actions = actions
        self._function = function

    def act(self, observation: Any) -> Any:
        actions = self.actions
        try:
            answer = self._function(observation)
        except Exception as error:
            cause = describe_failure(error)
            raise TeacherError(f"The teacher {self.name} failed: {cause}") from error
        numbers = _numbers(answer)
        if isinstance(actions, DiscreteActions):
            if numbers.size == 1 and numbers[0] in actions.values:
                return int(numbers[0])
            needed = f"one of {list(actions.values)}"
        else:
            if numbers.size == len(actions.names) and np.isfinite(numbers).all():
                return actions.decode_one(numbers)
            needed = f"{len(actions.names)} finite numbers"
        raise TeacherError(f"The teacher {self.name} gave {answer!r:.80}; an action is {needed}.")

    def outputs(self, observations: Sequence[Any]) -> Floats:
        chosen = np.array([self.act(observation) for observation in observations])
        if isinstance(self.actions, DiscreteActions):
            return _one_hot(chosen, self.actions)
        return chosen.reshape(len(chosen), -1).astype(np.float64)


def _numbers(answer: Any) -> Floats:
    if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None:
        answer = answer[0]  # The (action, state) that `predict` gives.
    try:
        return np.asarray(answer, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        return np.empty(0)


def _one_hot(chosen: Any, actions: DiscreteActions) -> Floats:
    return np.asarray(chosen[:, None] == np.array(actions.values), dtype=np.float64)


def _with_rule(actions: Actions, rule: OutputRule) -> Actions:
    if isinstance(actions, DiscreteActions):
        return actions
    return dataclasses.replace(actions, rule=rule)
