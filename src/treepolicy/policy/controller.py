"""`Controller`: a policy in an episode. Trees, networks and users' functions all play as one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy.arrays import Floats
from treepolicy.policy.encoders import BatchEncoder, encode_episode
from treepolicy.policy.faults import Status
from treepolicy.policy.heads import Actions

if TYPE_CHECKING:
    from treepolicy.policy.reference import Outcome, Reference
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


class ReferenceController(Controller):
    """Leaves every step to a `Reference`. `state` is its memory, as a list of numbers."""

    policy: TreePolicy

    def __init__(self, policy: TreePolicy) -> None:
        self.name, self.policy = f"a tree with {policy.n_splits} splits", policy
        self.actions, self.n_parameters = policy.schema.actions, policy.n_terms
        self._played, self._schema = policy.played, policy.played.schema
        self.reset()

    @cached_property
    def _reference(self) -> Reference:
        return self._played.reference

    def reset(self, seed: int = 0) -> None:
        self.state = [0.0] * self._schema.program.n_state
        self._x: list[float] = []
        # What the last step came to, and its arguments, if the reference took it.
        self._referred: tuple[Outcome, tuple[Any, ...]] | None = None
        self._places: list[float] = []  # Or else its places, which start with its inputs.

    def act(self, observation: Any, mask: Any = None) -> Any:
        if mask is None and self._schema.masked:
            mask = self._schema.mask_in(observation)
        step = self._schema.entries_of(observation), self.state, mask
        outcome = self._reference.step(*step)
        self.state, self._x, self._referred = outcome.state, outcome.x, (outcome, step)
        return self._schema.actions.from_row(outcome.action)

    def record(self, action: Any) -> None:
        if not self._schema.program.reads_action:
            return
        taken = self._schema.actions.as_row(self._schema.actions.checked(action))
        if self._referred:
            self.state = self._reference.step(*self._referred[1], taken=taken).state
        elif self._places:  # As there, memory passes over an action that gives it no value.
            before = self._places[len(self._schema.features) :]
            updated = self._schema.program.on_numbers.next_state(self._places + taken)
            pairs = zip(before, updated, strict=False)
            self.state = [new if math.isfinite(new) else old for old, new in pairs]

    @property
    def x(self) -> list[float]:
        """The row that the rules last read. A signal that nothing needs stands as 0."""
        if self._played is self.policy:
            return self._x
        computed = dict(zip(self._schema.column_names, self._x, strict=False))
        return [computed.get(name, 0.0) for name in self.policy.schema.column_names]

    @property
    def inputs(self) -> list[float]:
        """Those of the last step, or none if it was no ordinary one."""
        return [] if self._referred else self._places[: len(self._schema.features)]

    @property
    def status(self) -> str:
        """Of the last step: "ok", "fallback" or "out_of_bounds", as an export reports it."""
        return self._verdict()[0].name.lower()

    @property
    def faulty_input(self) -> str | None:
        """The name of the input that made the status other than "ok"."""
        entry = self._verdict()[1]
        return None if entry is None else self._schema.undecoded.features[entry].name

    def _verdict(self) -> tuple[Status, int | None]:
        if self._referred:
            return self._referred[0].status, self._referred[0].faulty_input
        if not self._places:
            return Status.OK, None
        entries = self._schema.entries_of(self._places[: len(self._schema.features)])
        return self._reference.checks.verdict(entries.tolist())


class TreeController(ReferenceController):
    """Plays ordinary steps quickly, and leaves only the others to the reference.

    With the environment's head as `actions`, its teacher outputs are in that head's order.
    """

    def __init__(self, policy: TreePolicy, actions: Actions | None = None) -> None:
        super().__init__(policy)
        own, self._bounds = policy.schema.actions, _bounds_to_watch(self._played)
        if actions is not None:
            pairs = zip(actions.heads, own.heads, strict=True)
            self.actions = actions.with_heads([head.with_rule(its.rule) for head, its in pairs])
        self.acts_in_batches = not self._schema.has_memory
        self._output, self._decode = self._played.graph.output, own.decode_one

    def __repr__(self) -> str:
        return f"{self.policy!r}.controller()"

    def act(self, observation: Any, mask: Any = None) -> Any:
        schema = self._schema
        if mask is None and schema.masked:
            mask = schema.mask_in(observation)
        try:
            places, x = schema.read(observation)
            if not self._bounds or _is_within(places, self._bounds):
                if schema.signals:
                    x = x + schema.program.compute_signals(places := places + self.state)
                if mask is not None or schema.masked:
                    action = self._played.decide(x, mask)
                elif type(output := self._output(x)) is int or math.hypot(*output) < _HUGE:
                    action = self._decode(output)
                else:
                    raise InputError("The action may overflow.")
                if self.state:
                    taken = schema.actions.as_row(action) if schema.program.reads_action else []
                    self.state = schema.program.next_state(places + taken)
                self._places, self._x, self._referred = places, x, None
                return action
        except InputError:
            pass  # The reference acts, or says what is wrong.
        return super().act(observation, mask)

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
    try:
        inputs = schema.flatten_batch(observations)
        if not (bounds := _bounds_to_watch(policy)) or _is_within(inputs.T, bounds, np.all):
            if state is None:
                return _decide_batch(policy, schema.encode_inputs(inputs), masks), None
            encoder = BatchEncoder(schema, len(inputs))
            encoder.state[:] = state
            encoder.record(actions := _decide_batch(policy, encoder.encode_inputs(inputs), masks))
            return actions, encoder.state
    except InputError:
        pass  # One at a time, they act or say what is wrong.

    entries = schema.entries_of(observations, is_batch=True)
    if masks is not None or schema.masked:
        policy.allowed(masks, (len(entries),))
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
    if masks is not None or not policy.schema.actions.is_regression:
        return policy.decide_batch(x, masks)
    with np.errstate(over="ignore", invalid="ignore"):
        outputs = policy.graph.outputs(x)
    if not np.abs(outputs).max(initial=0) < _HUGE:
        raise InputError("An action may overflow.")
    return policy.schema.actions.decode(outputs)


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
