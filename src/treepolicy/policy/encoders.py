"""From observations to rows of `x` through an episode, with the memory that signals need."""

import math
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy.arrays import Floats
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals.program import refuse_non_finite

_NOT_RECORDED = "A signal reads the action, so each action must be recorded before the next step."


class EpisodeEncoder:
    """For one episode at a time. `state` is its memory, or None while it awaits an action."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._program = schema, schema.program
        self.reset()

    def reset(self) -> None:
        self.state: list[float] | None = [0.0] * self._program.n_state
        self._places: list[float] = []

    def encode(self, observation: Any) -> list[float]:
        if not self._program.updates:
            return self._schema.encode(observation)
        inputs, x = self._schema.read(observation)
        return x + self.signals(inputs)

    def signals(self, inputs: list[float]) -> list[float]:
        """The signals of the next step, from its inputs."""
        if self.state is None:
            raise InputError(_NOT_RECORDED)
        places = inputs + self.state
        signals = self._program.compute_signals(places)
        self.state = None if self._program.reads_action else self._next_state(places)
        self._places = places
        return signals

    def record(self, action: Any) -> None:
        """The action that was taken on the last observation. A later call replaces it."""
        if self._program.reads_action and self._places:
            if type(action) is int:
                row = [action]
            else:
                is_array = type(action) is np.ndarray
                row = (
                    (action if is_array else self._schema.actions.as_rows(action)).ravel().tolist()
                )
            self.state = self._next_state(self._places + list(map(float, row)))

    def _next_state(self, places: list[float]) -> list[float]:
        state = self._program.on_numbers.next_state(places)
        if not math.isfinite(sum(state)):
            refuse_non_finite(self._program.updates, state)
        return state


class BatchEncoder:
    """For `n_copies` episodes side by side. `state` has a row for each.

    `copies` says which of them the rows given belong to, as indices or a mask. By default, all.
    """

    def __init__(self, schema: Schema, n_copies: int) -> None:
        self._schema, self._program = schema, schema.program
        self.state = np.zeros((n_copies, self._program.n_state))
        n_places = self._program.on_arrays.first_value + len(self._program.values)
        self._places = np.zeros((n_places if self._program.reads_action else 0, n_copies))
        self._has_started = np.zeros(n_copies, dtype=bool)
        self._awaits_action = np.zeros(n_copies, dtype=bool)

    def reset(self, copies: Any = None) -> None:
        chosen = _chosen(copies)
        self.state[chosen] = 0
        self._has_started[chosen] = self._awaits_action[chosen] = False

    def encode(self, observations: Any, copies: Any = None) -> Floats:
        return self.encode_inputs(self._schema.flatten_batch(observations), copies)

    def encode_inputs(self, inputs: Floats, copies: Any = None) -> Floats:
        schema, program, chosen = self._schema, self._program, _chosen(copies)
        if not program.updates:
            return schema.encode_inputs(inputs)
        state = self.state[chosen]
        if len(state) != len(inputs):
            raise InputError(f"There are {len(inputs)} observations for {len(state)} memories.")
        x = schema.feature_columns(inputs)
        places = program.compute_rows(inputs, state)
        if program.reads_action:
            if self._awaits_action[chosen].any():
                raise InputError(_NOT_RECORDED)
            self._places[:, chosen] = places
            self._has_started[chosen] = self._awaits_action[chosen] = True
        else:
            self.state[chosen] = program.next_rows(places)
        return np.hstack([x, places[program.on_arrays.signal_places].T])

    def record(self, actions: Any, copies: Any = None) -> None:
        """The actions that were taken on the last observations. A later call replaces them."""
        if not self._program.reads_action:
            return
        chosen, head = _chosen(copies), self._schema.actions
        rows = np.reshape(head.as_rows(actions), (-1, head.size))
        state = self._program.next_rows(np.vstack([self._places[:, chosen], rows.T]))
        # A copy that was reset since its last observation keeps its empty memory.
        self.state[chosen] = np.where(self._has_started[chosen, None], state, 0.0)
        self._awaits_action[chosen] = False


def encode_episode(schema: Schema, inputs: Floats, actions: Any = None) -> Floats:
    """`x` for each step of one episode, from its inputs and the actions that were taken."""
    if not schema.has_memory:
        return schema.encode_inputs(inputs)
    x, encoder = schema.feature_columns(inputs), EpisodeEncoder(schema)
    taken: Any = ()
    if schema.program.reads_action:
        taken = () if actions is None else schema.actions.as_rows(actions)
        if len(taken) < len(inputs) - 1:
            raise InputError("A signal reads the action, so the episode's actions are needed.")
    signals = np.empty((len(inputs), len(schema.signals)))
    for step, row in enumerate(np.asarray(inputs, np.float64).tolist()):
        signals[step] = encoder.signals(row)
        if step < len(taken):
            encoder.record(taken[step])
    return np.hstack([x, signals])


def _chosen(copies: Any) -> Any:
    return slice(None) if copies is None else copies
