"""The three kinds of teacher: a network, a `TreePolicy`, and any other function."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import TeacherError
from treepolicy.evaluation.players import function_player
from treepolicy.graph import Actions, DiscreteActions, Floats, OutputRule, TreePolicy
from treepolicy.teachers.sb3.inputs import Inputs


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
        self._checked = function_player(name, self._ask, actions).act

    def act(self, observation: Any) -> Any:
        try:
            action = self._checked(observation)
        except TeacherError:
            raise
        except (TypeError, ValueError) as error:
            raise TeacherError(f"The teacher {self.name} gave no action: {error}") from error
        if isinstance(self.actions, DiscreteActions):
            return action
        return self.actions.decode_one(action.ravel())

    def _ask(self, observation: Any) -> Any:
        try:
            answer = self._function(observation)
        except Exception as error:
            cause = describe_failure(error)
            raise TeacherError(f"The teacher {self.name} failed: {cause}") from error
        is_from_predict = isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None
        return answer[0] if is_from_predict else answer

    def outputs(self, observations: Sequence[Any]) -> Floats:
        chosen = np.array([self.act(observation) for observation in observations])
        if isinstance(self.actions, DiscreteActions):
            return _one_hot(chosen, self.actions)
        return chosen.reshape(len(chosen), -1).astype(np.float64)


def _one_hot(chosen: Any, actions: DiscreteActions) -> Floats:
    return np.asarray(chosen[:, None] == np.array(actions.values), dtype=np.float64)


def _with_rule(actions: Actions, rule: OutputRule) -> Actions:
    if isinstance(actions, DiscreteActions):
        return actions
    return dataclasses.replace(actions, rule=rule)
