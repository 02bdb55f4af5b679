"""The row that a policy reads for one observation, given its past or its signals' values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from treepolicy.errors import InputError
from treepolicy.language.expression import number
from treepolicy.policy import EpisodeEncoder, TreePolicy
from treepolicy.policy.signals import Expression


class Situation(NamedTuple):
    """`given` has the value of some signals, by number. The others are computed.

    `past` has the episode's earlier observations, on which the policy took its own actions.
    """

    observation: Any
    given: Mapping[int, float] = {}
    past: Sequence[Any] = ()
    mask: Any = None

    def x(self, policy: TreePolicy) -> list[float]:
        schema, encoder = policy.schema, EpisodeEncoder(policy.schema)
        if self.past and schema.masked and schema.program.reads_action:
            raise InputError(
                "Past actions depend on past masks. Give the signals' values instead, by name."
            )
        for observation in self.past:
            x = encoder.encode(observation)
            if schema.program.reads_action:
                encoder.record(policy.decide(x))
        values = list(schema.program.values)
        for signal, value in self.given.items():
            place = schema.program.signals[signal]
            values[place] = (values[place][0], number(value))
        inputs, x = schema.read(self.observation)
        program = replace(schema.program, values=tuple(values))
        return x + program.compute_signals(inputs + (encoder.state or []))


def parts_needed(policy: TreePolicy, given: Mapping[int, float]) -> list[Expression]:
    """Every part of the signals that must be computed for the rules, where these are given."""
    schema = policy.schema
    is_read = policy.read_columns[schema.n_feature_columns :].tolist()
    parts: list[Expression] = []
    for signal, tree in reversed(list(enumerate(schema.expressions))):
        is_needed = is_read[signal] or Expression("signal", index=signal) in parts
        if is_needed and signal not in given:
            parts += tree.walk()
    return parts
