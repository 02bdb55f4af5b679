"""Chooses the cases that an export's self-test replays on its target."""

import math
from typing import Any, NamedTuple

import numpy as np

from treepolicy.exporters.code.deployment import Deployment, Status, Step
from treepolicy.policy import ContinuousActions, Floats, Schema

MAX_RECORDED = 32
MAX_BOUNDARIES = 16
MAX_FAULTS = 4

# Shares of 1 + the size of a number. Libraries round tanh and atan2 differently.
TOLERANCES = {"float64": 1e-6, "float32": 1e-5}

_MAX_STEPS = 5_000
_HALVINGS = 64
_DRAWS = 1_000


class Case(NamedTuple):
    """A step from the memory `state`, so that no case depends on another."""

    inputs: Floats
    state: list[float]
    mask: list[bool] | None
    expected: Step


class SelfTest:
    """`cases` has recorded steps that reach as many leaves as they can, and inputs that need the
    fallback. After these `n_ordinary` come pairs on the two sides of a boundary. Those are a
    rounding error apart, so that other arithmetic shows.

    For a program whose memory cannot be set, `in_order` gives consecutive steps from a reset.
    """

    def __init__(
        self,
        deployment: Deployment,
        recorded: Floats,
        *,
        in_order: bool = False,
        input_type: str | None = None,
    ) -> None:
        self._deployment, self._rng = deployment, np.random.default_rng(0)
        self._input_type = np.dtype(input_type or deployment.numbers).type
        deployment.schema.check(recorded := self._as_inputs(recorded))
        if in_order:
            chosen = self._played(recorded[: MAX_RECORDED + 2 * MAX_BOUNDARIES])
        else:
            spaced = recorded[:: math.ceil(len(recorded) / _MAX_STEPS)]
            chosen = self._covering(self._played(spaced))
        self.cases = chosen + self._faults(chosen[-1])
        self.n_ordinary = len(self.cases)
        # With atan2, where a boundary lies depends on the target's library.
        if not in_order and not deployment.uses_atan2:
            self.cases += self._boundaries(chosen)

    @property
    def entries(self) -> Any:
        """For each case the observation's numbers, as a program takes them."""
        return self._deployment.schema.to_entries(np.array([c.inputs for c in self.cases])).tolist()

    @property
    def margins(self) -> list[float]:
        """By how much each output, and then each number of the memory, may be off."""
        deployment = self._deployment
        rows = [case.expected.action + case.expected.state for case in self.cases]
        sizes = 1 + np.abs(np.array(rows, np.float64)).max(axis=0)
        if deployment.is_single and not (deployment.uses_tanh or deployment.uses_atan2):
            sizes[:] = 0
        for index, (_, head, place) in enumerate(deployment.outputs):
            if not isinstance(head, ContinuousActions):
                sizes[index] = 0
            elif head.rule == "tanh":
                sizes[index] = 1 + max(abs(bound[place]) for bound in head.bounds)
        return [float(f"{size * TOLERANCES[deployment.numbers]:.2g}") for size in sizes]

    def _as_inputs(self, values: Floats) -> Floats:
        return values.astype(self._input_type).astype(np.float64)

    def _case(self, inputs: Floats, state: list[float]) -> Case:
        mask = None
        if self._deployment.schema.masked:
            draws = self._rng.random(len(self._deployment.outputs[0].choices))
            mask = (draws >= min(0.4, draws.max())).tolist()
        return Case(inputs, state, mask, self._deployment.step(inputs, state, mask))

    def _played(self, recorded: Floats) -> list[Case]:
        cases, state = [], [0.0] * self._deployment.schema.program.n_state
        for inputs in recorded:
            cases.append(self._case(inputs, state))
            state = cases[-1].expected.state
        return cases

    def _covering(self, cases: list[Case]) -> list[Case]:
        first_at: dict[tuple[int, int], int] = {}
        for index, case in enumerate(cases):
            if case.expected.status == Status.OK:
                for graph_and_leaf in enumerate(self._deployment.leaves(case.inputs, case.state)):
                    first_at.setdefault(graph_and_leaf, index)
        spread = np.linspace(0, len(cases) - 1, MAX_RECORDED).astype(int).tolist()
        return [cases[i] for i in dict.fromkeys([*first_at.values(), *spread])][:MAX_RECORDED]

    def _faults(self, case: Case) -> list[Case]:
        """Steps after this one, each with an input just outside a bound."""
        deployment, faults = self._deployment, []
        for source, feature in enumerate(deployment.schema.features):
            if deployment.fallback is not None and feature.kind == "number":
                for bound, outwards in zip(feature.bounds, (-np.inf, np.inf), strict=True):
                    inputs = case.inputs.copy()
                    with np.errstate(over="ignore"):
                        inputs[source] = np.nextafter(self._input_type(bound), outwards)
                    faults += [inputs] if np.isfinite(inputs[source]) else []
        return [self._case(inputs, case.expected.state) for inputs in faults[:MAX_FAULTS]]

    def _boundaries(self, cases: list[Case]) -> list[Case]:
        deployment, pairs = self._deployment, list[Case]()
        is_number = [feature.kind == "number" for feature in deployment.schema.features]
        cases = [case for case in cases if case.expected.status == Status.OK]
        for case, other in zip(cases, cases[-1:] + cases[:-1], strict=True):
            inside, outside = case.inputs, np.where(is_number, other.inputs, case.inputs)
            home = deployment.leaves(inside, case.state)
            if len(pairs) == 2 * MAX_BOUNDARIES or deployment.leaves(outside, case.state) == home:
                continue
            for _ in range(_HALVINGS):
                middle = self._as_inputs(inside + (outside - inside) / 2)
                if deployment.leaves(middle, case.state) == home:
                    inside = middle
                else:
                    outside = middle
            pairs += [self._case(inputs, case.state) for inputs in (inside, outside)]
        return pairs


def random_inputs(schema: Schema) -> Floats:
    """Rows within the features' bounds, for a policy that has no environment to record from."""
    rng, columns = np.random.default_rng(0), []
    for feature in schema.features:
        low, high = feature.bounds
        if not feature.is_numeric:
            columns.append(rng.integers(int(low), int(high), _DRAWS, endpoint=True) * 1.0)
        elif np.isfinite(high - low):
            columns.append(rng.uniform(low, high, _DRAWS))
        else:
            sizes = 10 ** rng.uniform(-2, 3, _DRAWS)
            columns.append(np.clip(rng.normal(size=_DRAWS) * sizes, low, high))
    inputs = np.column_stack(columns)
    return np.where([f.kind == "integer" for f in schema.features], inputs.round(), inputs)
