"""How often two policies act differently on the states that they visited, with an example."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Actions, ContinuousActions, DiscreteActions, Floats, TreePolicy
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.trace import Trace

# Continuous actions differ when one number does by more than this share of its range.
TOLERANCE = 0.01


@dataclass(frozen=True)
class Example:
    """A state that the policy `visited_by` reached, with each policy's action there.

    `signals` are those of both, the later one's where a name is in both. `allowed` is the mask.
    """

    visited_by: str
    seed: int
    step: int
    observation: dict[str, float]
    before: Any
    after: Any
    signals: dict[str, float]
    allowed: list[str] | None


@dataclass(frozen=True)
class Disagreement:
    """Over the `states` of both policies' episodes, and then over those of each.

    `tolerance` is the share of its range by which a continuous action may differ and still agree.
    """

    share: float
    states: int
    share_before: float
    share_after: float
    tolerance: float | None
    example: Example | None

    @classmethod
    def of(cls, before: Evaluation, after: Evaluation) -> "Disagreement":
        """The example is the largest gap. Among equals, it is the first in the episode whose
        return changed most, which is where the two part.
        """
        assert before.policy is not None and after.policy is not None
        traces, actions = (before.trace(), after.trace()), before.policy.schema.actions
        old, new = ([_in_place_of(t, p) for t in traces] for p in (before.policy, after.policy))
        taken = [np.concatenate([_decided(trace) for trace in both]) for both in (old, new)]
        gaps, n_before = _gaps(actions, *taken), len(traces[0].rewards)
        example = None
        if gaps.any():
            moved = np.abs(after.returns - before.returns)
            stakes = np.concatenate([trace.per_step(moved) for trace in traces])
            row = int(np.lexsort((-stakes, -gaps))[0])
            side = int(row >= n_before)
            visitor, answers = (before, after)[side].name, [own[row].tolist() for own in taken]
            example = _example(visitor, old[side], new[side], row - side * n_before, *answers)
        differs = gaps > TOLERANCE
        return cls(
            float(differs.mean()),
            len(gaps),
            float(differs[:n_before].mean()),
            float(differs[n_before:].mean()),
            None if actions.is_choice.all() else TOLERANCE,
            example,
        )


def _in_place_of(trace: Trace, policy: TreePolicy) -> Trace:
    """The same steps as `policy` reads them. Its signals remember the actions that were taken."""
    # As the environment gives them, since only one policy may read a state as digits.
    inputs = policy.schema.decode(trace.schema.to_entries(trace.inputs))
    return replace(trace, schema=policy.schema, policy=policy, inputs=inputs)


def _decided(trace: Trace) -> NDArray[Any]:
    assert trace.policy is not None
    return trace.schema.actions.as_rows(trace.policy.decide_batch(trace.x, trace.masks))


def _gaps(actions: Actions, ours: NDArray[Any], theirs: NDArray[Any]) -> Floats:
    """For each row, 1 if a choice differs, or else the largest gap as a share of a number's range.

    A number without bounds has the range that the two policies give it on these rows.
    """
    gaps = []
    for head, own, other in zip(actions.heads, *map(actions.split, (ours, theirs)), strict=True):
        first, second = head.encode(own), head.encode(other)
        spans = np.ones(1)
        if isinstance(head, ContinuousActions):
            low, high = head.bounds
            seen = np.ptp(np.vstack([first, second]), axis=0)
            spans = np.where(np.isfinite(high - low), high - low, seen)
        gaps.append(np.abs(first - second) / np.where(spans > 0, spans, 1))
    return np.asarray(np.hstack(gaps).max(axis=1))


def _example(visitor: str, old: Trace, new: Trace, row: int, before: Any, after: Any) -> Example:
    seeds, actions = new.per_step(new.episodes.seeds), new.schema.actions
    names = (feature.name for feature in new.schema.features)
    allowed = None
    if new.masks is not None and isinstance(actions, DiscreteActions):
        allowed = list(itertools.compress(actions.names, actions.allowed(new.masks[row])))
    return Example(
        visitor,
        int(seeds[row]),
        row - int(np.argmax(seeds == seeds[row])),
        dict(zip(names, new.inputs[row].tolist(), strict=True)),
        before,
        after,
        {name: float(values[row]) for name, values in (old.signals | new.signals).items()},
        allowed,
    )
