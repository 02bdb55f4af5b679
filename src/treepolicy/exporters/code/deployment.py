"""What every program must do, whatever its language: a policy, its arithmetic and its fallback."""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.policy import Actions, DiscreteActions, EpisodeEncoder, Floats, Head, TreePolicy
from treepolicy.policy import single_precision as single


class Status(IntEnum):
    OK = 0
    NOT_FINITE = 1
    BAD_CATEGORY = 2
    OVERFLOW = 3
    FALLBACK = 4
    EMPTY_MASK = 5


MEANINGS = {
    Status.OK: "The rules chose the action.",
    Status.NOT_FINITE: "An input is NaN or infinite.",
    Status.BAD_CATEGORY: "An input is not one of its categories.",
    Status.OVERFLOW: "The inputs are so large that a signal or an action is not finite.",
    Status.FALLBACK: "An input is faulty, and the action is the fallback.",
    Status.EMPTY_MASK: "The mask allows no action.",
}


class Output(NamedTuple):
    """One number of the action: a head's choice, or the number at `place` of its vector."""

    name: str
    head: Head
    place: int

    @property
    def choices(self) -> dict[str, int]:
        """The environment's value of each; none for a number."""
        return self.head.places if isinstance(self.head, DiscreteActions) else {}

    @property
    def label(self) -> str:
        return self.name if isinstance(self.head, DiscreteActions) else self.head.labels[self.place]


class Step(NamedTuple):
    """`action` has the environment's value for each output, and `state` is the memory after it."""

    status: Status
    action: list[float]
    state: list[float]


class Deployment:
    """`policy` is what runs: `source` without unread signals, and rounded in float32.

    `fallback` is given as an action or as its text, and kept as a value for each output.
    """

    def __init__(self, source: TreePolicy, numbers: str = "float64", fallback: Any = None) -> None:
        self.source, self.numbers, self.is_single = source, numbers, single.is_single(numbers)
        self.number = np.dtype(numbers).type
        policy = source.with_provenance(requirements=()).without_unread_signals()
        self.policy = single.rounded(policy) if self.is_single else policy
        self.schema = self.policy.schema
        self.outputs = [
            Output(name, head, place)
            for head in self.schema.actions.heads
            for place, name in enumerate(head.output_names)
        ]
        self.fallback = None if fallback is None else self._fallback_row(fallback)
        self._encoder = (single.SinglePrecisionEncoder if self.is_single else EpisodeEncoder)(
            self.schema
        )
        self._decide = partial(single.action_at, self.policy) if self.is_single else policy.decide

    @property
    def statuses(self) -> dict[Status, str]:
        """Those that a program declares, with their meanings."""
        declared = list(Status)[:4] if self.fallback is None else [Status.OK, Status.FALLBACK]
        declared += [Status.EMPTY_MASK] * self.schema.masked
        return {status: MEANINGS[status] for status in declared}

    @property
    def uses_tanh(self) -> bool:
        return any(head.rule == "tanh" for head in self.schema.actions.heads)

    @property
    def uses_atan2(self) -> bool:
        program = self.schema.program
        trees = (tree for _, tree in program.values + program.updates)
        return any(node.op == "atan2" for tree in trees for node in tree.walk())

    @property
    def mask_places(self) -> list[int]:
        """Where each class stands in a mask, which has the order of the environment's values."""
        places: list[int] = np.argsort(np.argsort(list(self.outputs[0].choices.values()))).tolist()
        return places

    def step(self, inputs: Floats, state: list[float], mask: Any = None) -> Step:
        """Without a fallback, what a program refuses raises InputError."""
        if self.fallback is not None and not self._is_within_bounds(inputs):
            return Step(Status.FALLBACK, self._allowed_fallback(self.fallback, mask), state)
        action = self._decide(self._encode(inputs, state), mask)
        self._encoder.record(action)
        row = np.ravel(self.schema.actions.as_rows(action)).tolist()
        return Step(Status.OK, row, list(self._encoder.state or ()))

    def leaves(self, inputs: Floats, state: list[float]) -> tuple[int, ...]:
        """The leaf that each graph reaches."""
        x = self._encode(inputs, state)
        graphs = self.policy.graphs
        return tuple(single.leaf_of(g, x) if self.is_single else g.leaf_of(x) for g in graphs)

    def _encode(self, inputs: Floats, state: list[float]) -> list[float]:
        self._encoder.state = state
        return self._encoder.encode(inputs)

    def _is_within_bounds(self, inputs: Floats) -> bool:
        pairs = zip(self.schema.features, inputs.tolist(), strict=True)
        return all(feature.bounds[0] <= value <= feature.bounds[1] for feature, value in pairs)

    def _allowed_fallback(self, fallback: list[float], mask: Any) -> list[float]:
        if mask is None:
            return fallback
        values = zip(self.outputs[0].choices.values(), self.mask_places, strict=True)
        allowed = [value for value, place in values if mask[place]]
        return fallback if fallback[0] in allowed else [allowed[0]]

    def _fallback_row(self, fallback: Any) -> list[float]:
        actions = self.source.schema.actions
        row: list[float] = np.ravel(actions.as_rows(read_fallback(actions, fallback))).tolist()
        for index, (name, head, place) in enumerate(self.outputs):
            if isinstance(head, DiscreteActions):
                row[index] = int(row[index])
                continue
            row[index] = value = float(single.nearest(row[index])) if self.is_single else row[index]
            low, high = (bound[place] for bound in head.bounds)
            # A bound such as 0.1 must admit itself in the action's own type.
            least, most = np.array([low, high], head.dtype).tolist()
            if not (least <= value <= most and np.isfinite(value)):
                raise InputError(
                    f"The fallback's {name} is {value:g}, but must be from {low:g} to {high:g}."
                )
        return row


def read_fallback(actions: Actions, fallback: Any) -> Any:
    """The environment's action, from one or from its text."""
    try:
        return (actions.parse if isinstance(fallback, str) else actions.checked)(fallback)
    except (TypeError, ValueError) as error:
        raise InputError(f"The fallback: {error}") from error
