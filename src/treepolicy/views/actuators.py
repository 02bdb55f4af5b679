"""Each output of the action over the steps of a trace."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import DiscreteActions, Floats
from treepolicy.rollouts.trace import Trace


class Actuator(NamedTuple):
    """The `values` of a choice are places in `choices`, and `allowed` is its (steps, choices)."""

    head: int
    name: str
    unit: str
    values: Floats
    choices: Sequence[str] = ()
    allowed: NDArray[np.bool_] | None = None


def actuators(trace: Trace) -> list[Actuator]:
    actions, found = trace.schema.actions, []
    for place, (head, taken) in enumerate(
        zip(actions.heads, actions.split(trace.actions), strict=True)
    ):
        values = head.encode(taken)
        if isinstance(head, DiscreteActions):
            allowed = None if trace.masks is None else head.allowed(trace.masks)
            chosen = values.argmax(axis=1).astype(np.float64)
            found.append(Actuator(place, head.name, "", chosen, head.names, allowed))
        else:
            outputs = zip(head.names, head.units or [""] * head.size, values.T, strict=True)
            found += [Actuator(place, *output) for output in outputs]
    return found
