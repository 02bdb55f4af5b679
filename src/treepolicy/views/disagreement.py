"""How often two policies act differently on the states that they visited, with an example."""

import itertools
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Actions, Floats, TreePolicy
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.trace import Trace
from treepolicy.views.steps import is_faulty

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
    scenario: str


@dataclass(frozen=True)
class Disagreement:
    """Over the `states` of both policies' episodes in all scenarios, and then over those of each.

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
        actions = before.policy.schema.actions
        names = list(after.scenarios) or [""]
        visits = [(e.name, n, e.scenarios.get(n, e)) for e in (before, after) for n in names]
        traces = [played.trace() for *_, played in visits]
        old, new = ([_in_place_of(t, p) for t in traces] for p in (before.policy, after.policy))
        taken = [np.concatenate([_decided(trace) for trace in both]) for both in (old, new)]
        gaps, ends = _gaps(actions, *taken), np.cumsum([len(trace.rewards) for trace in traces])
        example = None
        if gaps.any():
            returns = np.array([played.returns for *_, played in visits])
            moved = np.abs(returns - np.roll(returns, len(names), axis=0))
            stakes = np.concatenate(list(map(Trace.per_step, traces, moved)))
            row = int(np.lexsort((-stakes, -gaps))[0])
            at = int(np.searchsorted(ends, row, side="right"))
            step = int(row - ends[at] + len(traces[at].rewards))
            answers = (each[row].tolist() for each in taken)
            example = _example(*visits[at][:2], old[at], new[at], step, *answers)
        differs, n_before = gaps > TOLERANCE, ends[len(names) - 1]
        return cls(
            float(differs.mean()),
            len(gaps),
            float(differs[:n_before].mean()),
            float(differs[n_before:].mean()),
            None if actions.is_choice.all() else TOLERANCE,
            example,
        )

    def to_dict(self) -> dict[str, Any]:
        """An example has a `scenario` only if it is in one, and a lost reading is None."""
        data = asdict(self)
        if example := data["example"]:
            for key in ("observation", "signals"):
                example[key] = {n: v if np.isfinite(v) else None for n, v in example[key].items()}
            if not example["scenario"]:
                del example["scenario"]
        return data


def _in_place_of(trace: Trace, policy: TreePolicy) -> Trace:
    """The same steps as `policy` reads them. Its signals remember the actions that were taken."""
    inputs = trace.inputs
    if trace.schema.digits != policy.schema.digits:  # Only one reads a state as digits.
        inputs = policy.schema.decode(trace.schema.to_entries(inputs))
    return replace(trace, schema=policy.schema, policy=policy, inputs=inputs)


def _decided(trace: Trace) -> NDArray[Any]:
    assert trace.policy is not None
    policy = trace.policy
    schema, lengths = trace.schema, trace.episodes.lengths
    if not is_faulty(trace).any():
        return schema.actions.as_rows(policy.decide_batch(trace.x, trace.masks))
    controller, starts, answers = policy.controller(), set(lengths.cumsum() - lengths), []
    taken = np.reshape(trace.actions, (len(trace.inputs), -1))
    for step, inputs in enumerate(trace.inputs):
        if step in starts:
            controller.reset()
        mask = None if trace.masks is None else trace.masks[step]
        answers.append(controller.act(schema.unflatten(inputs), mask))
        controller.record(schema.actions.from_row(taken[step]))
    return schema.actions.as_rows(answers)


def _gaps(actions: Actions, ours: NDArray[Any], theirs: NDArray[Any]) -> Floats:
    """For each row, 1 if a choice differs, or else the largest gap as a share of a number's range.

    A number without bounds has the range that the two policies give it on these rows.
    """
    both = np.array([ours, theirs], dtype=np.float64).reshape(2, -1, actions.size)
    low, high = actions.bounds
    spans = np.where(np.isfinite(high - low), high - low, np.ptp(both, axis=(0, 1)))
    gaps = np.abs(both[0] - both[1]) / np.where(spans > 0, spans, 1)
    return np.asarray(np.where(actions.is_choice, gaps > 0, gaps).max(axis=1))


def _example(
    visitor: str, scenario: str, old: Trace, new: Trace, row: int, before: Any, after: Any
) -> Example:
    seeds, actions = new.per_step(new.episodes.seeds), new.schema.actions
    names = (feature.name for feature in new.schema.features)
    allowed = None
    if new.masks is not None:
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
        scenario,
    )
