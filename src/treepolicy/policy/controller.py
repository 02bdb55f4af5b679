"""`Controller`: a policy in an episode. Trees, networks and users' functions all play as one."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy.arrays import Floats
from treepolicy.policy.encoders import BatchEncoder, EpisodeEncoder, encode_episode
from treepolicy.policy.heads import Actions

if TYPE_CHECKING:
    from treepolicy.policy.reference import Outcome
    from treepolicy.policy.tree_policy import TreePolicy

# A leaf's output from here on may overflow the action's type, so the reference takes that step.
_HUGE = 1e38


class Controller(ABC):
    """`actions` is its head, with its own output rule. Only a tree has a `policy`."""

    name: str
    actions: Actions
    policy: TreePolicy | None = None
    n_parameters: int | None = None
    acts_in_batches = False  # Whether it has no memory, and an `act_batch`.

    def reset(self, seed: int = 0) -> None:  # noqa: B027  # Most have nothing to forget.
        """Called before each episode with its seed, so that it does not depend on those before."""

    @abstractmethod
    def act(self, observation: Any, mask: Any = None) -> Any:
        """What the environment's `step` takes. `mask` says which actions are allowed."""

    def record(self, action: Any) -> None:  # noqa: B027  # Most do not remember actions.
        """Called if another action was taken in place of its last answer."""

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """An action for each copy of a vector environment."""
        raise NotImplementedError

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        """Its teacher outputs for the observations of one episode, in order, after `reset`.

        `actions` are those that were taken in that episode; by default, its own.
        """
        answers = []
        for step, observation in enumerate(observations):
            answers.append(self.act(observation, *(() if masks is None else (masks[step],))))
            if actions is not None:
                self.record(actions[step])
        return self.actions.encode(answers)


class TreeController(Controller):
    """Plays ordinary steps quickly, and leaves any other to the policy's `Reference`.

    With the environment's head as `actions`, its teacher outputs are in that head's order.
    """

    policy: TreePolicy

    def __init__(self, policy: TreePolicy, actions: Actions | None = None) -> None:
        self.name, self.policy = f"a tree with {policy.n_splits} splits", policy
        self.actions = own = policy.schema.actions
        if actions is not None:
            pairs = zip(actions.heads, own.heads, strict=True)
            self.actions = actions.with_heads([head.with_rule(its.rule) for head, its in pairs])
        self.n_parameters, self._played = policy.n_terms, policy.played
        self._schema = self._played.schema
        self.acts_in_batches = not self._schema.has_memory
        self._encoder, self._bounds = EpisodeEncoder(self._schema), _bounds_to_watch(self._played)
        self._output, self._decode = self._played.graph.output, own.decode_one
        self.reset()

    def __repr__(self) -> str:
        return f"{self.policy!r}.controller()"

    def reset(self, seed: int = 0) -> None:
        self._encoder.reset()
        self._inputs: list[float] = []
        self._x: list[float] = []
        self._unusual: tuple[Outcome, tuple[Any, ...]] | None = None

    def act(self, observation: Any, mask: Any = None) -> Any:
        schema, encoder = self._schema, self._encoder
        memory = encoder.state
        if mask is None and schema.masked:
            mask = schema.mask_in(observation)
        try:
            inputs, x = schema.read(observation)
            if not self._bounds or _is_within(inputs, self._bounds):
                x = x + encoder.signals(inputs) if schema.signals else x
                if mask is not None or schema.masked:
                    action = self._played.decide(x, mask)
                elif type(output := self._output(x)) is int or math.hypot(*output) < _HUGE:
                    action = self._decode(output)
                else:
                    raise InputError("The action may overflow.")
                if encoder.state is None:
                    encoder.record(action)
                self._inputs, self._x, self._unusual = inputs, x, None
                return action
        except InputError:
            pass  # The reference acts, or says what is wrong.
        self._encoder.state = memory  # A step that is refused must leave no trace.
        step = schema.entries_of(observation), memory, mask
        outcome = self._played.reference.step(*step)  # type: ignore[arg-type]
        self._encoder.state, self._x, self._unusual = outcome.state, outcome.x, (outcome, step)
        return schema.actions.from_row(outcome.action)

    @property
    def state(self) -> Any:
        """Its memory, as a list of numbers."""
        return self._encoder.state

    @state.setter
    def state(self, state: list[float]) -> None:
        self._encoder.state = state

    def record(self, action: Any) -> None:
        if not self._schema.program.reads_action:
            return
        action = self._schema.actions.checked(action)
        if self._unusual is None:
            self._encoder.record(action)
        else:
            taken = np.ravel(self._schema.actions.as_rows(action)).tolist()
            self._encoder.state = self._played.reference.step(*self._unusual[1], taken=taken).state

    @property
    def x(self) -> list[float]:
        """The row that the rules last read. A signal that nothing needs stands as 0."""
        if self._played is self.policy:
            return self._x
        computed = dict(zip(self._schema.column_names, self._x, strict=False))
        return [computed.get(name, 0.0) for name in self.policy.schema.column_names]

    @property
    def status(self) -> str:
        """Of the last step: "ok", "fallback" or "out_of_bounds", as an export reports it."""
        return self._verdict()[0]

    @property
    def faulty_input(self) -> str | None:
        """The name of the input that made the status other than "ok"."""
        entry = self._verdict()[1]
        return None if entry is None else self._schema.undecoded.features[entry].name

    def _verdict(self) -> tuple[str, int | None]:
        if self._unusual is not None:
            return self._unusual[0].status.name.lower(), self._unusual[0].faulty_input
        if self._inputs:
            entries = self._schema.entries_of(self._inputs).tolist()
            for allowed, status in self._played.reference.checks.statuses:
                if entries[allowed.entry] not in allowed:
                    return status.name.lower(), allowed.entry
        return "ok", None

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        return self.policy.act_batch(observations, masks)

    def outputs(
        self, observations: Sequence[Any], actions: Any = None, masks: Any = None
    ) -> Floats:
        policy, schema = self._played, self._schema
        if actions is None and schema.program.reads_action:
            given = [None] * len(observations) if masks is None else masks
            actions = [self.act(*step) for step in zip(observations, given, strict=True)]
        x = encode_episode(schema, schema.flatten_batch(observations), actions)
        if masks is not None or schema.masked:
            masks = schema.mask_in(list(observations)) if masks is None else masks
            return self.actions.encode(policy.decide_batch(x, masks))
        outputs = policy.graph.rows(x)
        heads = zip(self.actions.heads, schema.actions.heads, self.actions.slices, strict=True)
        return np.hstack(
            [
                head.encode(own.decode_rows(outputs[:, at])) if head.choices else outputs[:, at]
                for head, own, at in heads
            ]
        )


def act_side_by_side(
    policy: TreePolicy, observations: Any, masks: Any, state: Floats | None = None
) -> tuple[Any, Floats | None]:
    """One step of as many controllers as there are observations, each with its row of `state`.

    A policy without memory needs none.
    """
    schema = policy.schema
    if masks is None and schema.masked:
        masks = schema.mask_in(observations)
    with contextlib.suppress(InputError):  # One at a time, they act or say what is wrong.
        inputs = schema.flatten_batch(observations)
        if _is_within(inputs.T, _bounds_to_watch(policy), np.all):
            if state is None:
                return _decide_batch(policy, schema.encode_inputs(inputs), masks), None
            encoder = BatchEncoder(schema, len(inputs))
            encoder.state[:] = state
            encoder.record(actions := _decide_batch(policy, encoder.encode_inputs(inputs), masks))
            return actions, encoder.state

    entries = schema.entries_of(observations, is_batch=True)
    if masks is not None or schema.masked:
        policy.under_masks(masks, (len(entries),))
    controller, answers = TreeController(policy), []
    state = np.zeros((len(entries), schema.program.n_state)) if state is None else state.copy()
    for row, memory in enumerate(state):
        controller.state = memory.tolist()
        observation = schema.undecoded.unflatten(entries[row])
        answers.append(controller.act(observation, None if masks is None else masks[row]))
        memory[:] = controller.state
    rows = np.reshape(schema.actions.as_rows(answers), (len(entries), -1))
    return schema.actions.from_rows(rows), state


def _decide_batch(policy: TreePolicy, x: Floats, masks: Any) -> Any:
    if masks is not None or policy.schema.masked:
        return policy.decide_batch(x, masks)
    with np.errstate(over="ignore", invalid="ignore"):
        outputs = policy.graph.rows(x)
    if not np.abs(outputs).max(initial=0) < _HUGE:
        raise InputError("An action may overflow.")
    return policy.schema.actions.decode_rows(outputs)


def _is_within(inputs: Any, bounds: list[tuple[int, float, float]], holds: Any = bool) -> bool:
    return all(holds((low <= inputs[i]) & (inputs[i] <= high)) for i, low, high in bounds)


def _bounds_to_watch(policy: TreePolicy) -> list[tuple[int, float, float]]:
    """With a fallback, an input beyond its bounds is faulty. Reading checks a state's digits."""
    if policy.fallback is None:
        return []
    checks, schema = policy.reference.checks, policy.schema
    watched = checks.of_rules.union(*checks.of_slots)
    return [
        (source, checks.healthy[entry].low, checks.healthy[entry].high)
        for source, entry in enumerate(schema.entry_of)
        if entry in watched and source not in schema.digits
    ]
