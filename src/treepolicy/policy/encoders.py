"""From observations to rows of `x` through an episode, with the memory that signals need."""

from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy.arithmetic import FLOAT64, Arithmetic
from treepolicy.policy.arrays import Floats
from treepolicy.policy.schema import Schema

_NOT_RECORDED = "A signal reads the action, so each action must be recorded before the next step."
_ALL = slice(None)


class EpisodeEncoder:
    """For one episode at a time. `state` is its memory, or None while it awaits an action.

    The schema, the observations and the actions must have numbers of the `arithmetic`.
    """

    def __init__(self, schema: Schema, arithmetic: Arithmetic = FLOAT64) -> None:
        self._schema, self._program = schema, arithmetic.program(schema.program)
        self.reset()

    def reset(self) -> None:
        self.state: list[float] | None = [0.0] * self._program.n_state
        self._places: list[float] = []

    def encode(self, observation: Any) -> list[float]:
        inputs, x = self._schema.read(observation)
        return x + self.signals(inputs) if self._program.values else x

    def signals(self, inputs: list[float]) -> list[float]:
        """The signals of the next step, from its inputs."""
        if self.state is None:
            raise InputError(_NOT_RECORDED)
        signals = self._program.compute_signals(places := inputs + self.state)
        self.state = None if self._program.reads_action else self._program.next_state(places)
        self._places = places
        return signals

    def record(self, action: Any) -> None:
        """The action that was taken on the last observation. A later call replaces it."""
        if self._program.reads_action and self._places:
            row = self._schema.actions.as_row(action)
            self.state = self._program.next_state(self._places + row)


class BatchEncoder:
    """For `n_copies` episodes side by side. `state` has a row for each.

    `copies` says which of them the rows given belong to, as indices or a mask. Where a signal reads
    the action, `record` completes each step.
    """

    def __init__(self, schema: Schema, n_copies: int) -> None:
        self._schema, self._program = schema, schema.program
        self.state = np.zeros((n_copies, self._program.n_state))
        n_places = self._program.on_arrays.first_value + len(self._program.values)
        self._places = np.zeros((n_places, n_copies))

    def reset(self, copies: Any = _ALL) -> None:
        self.state[copies] = 0

    def encode(self, observations: Any, copies: Any = _ALL) -> Floats:
        return self.encode_inputs(self._schema.flatten_batch(observations), copies)

    def encode_inputs(self, inputs: Floats, copies: Any = _ALL) -> Floats:
        schema, program = self._schema, self._program
        if not program.updates:
            return schema.encode_inputs(inputs)
        x, places = schema.feature_columns(inputs), program.compute_rows(inputs, self.state[copies])
        if program.reads_action:
            self._places[:, copies] = places
        else:
            self.state[copies] = program.next_rows(places)
        return np.hstack([x, places[program.on_arrays.signal_places].T])

    def record(self, actions: Any, copies: Any = _ALL) -> None:
        """The actions that were taken on the last observations. A later call replaces them."""
        head, program = self._schema.actions, self._program
        if program.reads_action:
            rows = np.reshape(head.as_rows(actions), (-1, head.size))
            self.state[copies] = program.next_rows(np.vstack([self._places[:, copies], rows.T]))


def encode_episode(schema: Schema, inputs: Floats, actions: Any = None) -> Floats:
    """`x` for each step of one episode, from its inputs and the actions that were taken."""
    if not schema.has_memory:
        return schema.encode_inputs(inputs)
    x, encoder = schema.feature_columns(inputs), EpisodeEncoder(schema)
    is_read = schema.program.reads_action
    taken = schema.actions.as_rows(actions) if is_read and actions is not None else ()
    if is_read and len(taken) < len(inputs) - 1:
        raise InputError("A signal reads the action, so the episode's actions are needed.")
    signals = np.empty((len(inputs), len(schema.signals)))
    for step, row in enumerate(np.asarray(inputs, np.float64).tolist()):
        signals[step] = encoder.signals(row)
        if step < len(taken):
            encoder.record(taken[step])
    return np.hstack([x, signals])
