"""Chooses the cases that an export's self-test replays on its target."""

import math
from typing import NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment
from treepolicy.policy import Floats, Schema
from treepolicy.policy.faults import Status
from treepolicy.policy.reference import Outcome

MAX_RECORDED = 32
MAX_BOUNDARIES = 16
MAX_FAULTS = 4

# Shares of 1 + the size of a number. Libraries round tanh and atan2 differently.
TOLERANCES = {"float64": 1e-6, "float32": 1e-5}

_MAX_STEPS = 5_000
_HALVINGS = 64
_DRAWS = 1_000
_LEAST_STEP = 1e-30  # The float next to 0 is one that some targets take for 0.


class SelfTestCase(NamedTuple):
    """A step from the memory `state`, so that no case depends on another."""

    entries: Floats
    state: list[float]
    mask: list[bool] | None
    expected: Outcome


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
        schema = deployment.source.schema
        schema.check(recorded := self._as_inputs(recorded))
        recorded = schema.to_entries(recorded)
        if in_order:
            chosen = self._played(recorded[: MAX_RECORDED + 2 * MAX_BOUNDARIES])
        else:
            spaced = recorded[:: math.ceil(len(recorded) / _MAX_STEPS)]
            chosen = self._covering(self._played(spaced))
        self.cases = chosen + self._faults(chosen[-1], in_order)
        self.n_ordinary = len(self.cases)
        # With atan2 or tanh in a signal, where a boundary lies depends on the target's library.
        if not in_order and not deployment.has_inexact_signals:
            self.cases += self._boundaries(chosen)

    @property
    def entries(self) -> list[list[float]]:
        return [case.entries.tolist() for case in self.cases]

    @property
    def margins(self) -> list[float]:
        """By how much each output, and then each number of the memory, may be off."""
        deployment, outputs = self._deployment, self._deployment.outputs
        rows = [case.expected.action + case.expected.state for case in self.cases]
        sizes = 1 + np.abs(np.array(rows, np.float64)).max(axis=0)
        is_inexact = deployment.has_inexact_signals or any(o.curve for o in outputs)
        if deployment.is_single and not is_inexact:
            sizes[:] = 0
        for output in outputs:
            if output.choices or output.is_whole:
                sizes[output.index] = 0
            elif output.curve:
                sizes[output.index] = 1 + max(abs(output.low), abs(output.high))
        return [float(f"{size * TOLERANCES[deployment.numbers]:.2g}") for size in sizes]

    def _as_inputs(self, values: Floats) -> Floats:
        return values.astype(self._input_type).astype(np.float64)

    def _case(self, entries: Floats, state: list[float]) -> SelfTestCase | None:
        """None if the step is refused, as where a signal divides by zero."""
        mask = None
        if self._deployment.schema.masked:
            draws = self._rng.random(len(self._deployment.outputs[0].choices))
            mask = (draws >= min(0.4, draws.max())).tolist()
        try:
            return SelfTestCase(entries, state, mask, self._deployment.step(entries, state, mask))
        except InputError:
            return None

    def _leaves(self, case: SelfTestCase | None) -> tuple[int, ...]:
        if case is None or case.expected.status == Status.FALLBACK:
            return ()
        return self._deployment.leaves(case.expected.x)

    def _played(self, recorded: Floats) -> list[SelfTestCase]:
        cases, state = [], [0.0] * self._deployment.schema.program.n_state
        for entries in recorded:
            if case := self._case(entries, state):
                cases.append(case)
                state = case.expected.state
        if not cases:
            raise InputError("The policy has no action for any observation of the self-test.")
        return cases

    def _covering(self, cases: list[SelfTestCase]) -> list[SelfTestCase]:
        first_at: dict[tuple[int, int], int] = {}
        for index, case in enumerate(cases):
            for graph_and_leaf in enumerate(self._leaves(case)):
                first_at.setdefault(graph_and_leaf, index)
        spread = np.linspace(0, len(cases) - 1, MAX_RECORDED).astype(int).tolist()
        return [cases[i] for i in dict.fromkeys([*first_at.values(), *spread])][:MAX_RECORDED]

    def _faults(self, last: SelfTestCase, in_order: bool) -> list[SelfTestCase]:
        """Steps after this one, each with an input just outside a bound."""
        faults, features = list[SelfTestCase](), self._deployment.observed.features
        for (entry, low, high, _), status in self._deployment.checks.statuses:
            for bound, outwards in ((low, -1), (high, 1)):
                is_testable = features[entry].kind == "number" and abs(bound) < 1 / _LEAST_STEP
                if status == Status.FALLBACK and is_testable and len(faults) < MAX_FAULTS:
                    near, entries = self._input_type(bound), last.entries.copy()
                    entries[entry] = near + outwards * max(abs(np.spacing(near)), _LEAST_STEP)
                    before = faults[-1] if faults and in_order else last
                    case = self._case(self._as_inputs(entries), before.expected.state)
                    faults += [case] if case else []
        return faults

    def _boundaries(self, cases: list[SelfTestCase]) -> list[SelfTestCase]:
        is_number = [feature.kind == "number" for feature in self._deployment.observed.features]
        cases, pairs = [case for case in cases if self._leaves(case)], list[SelfTestCase]()
        for inside, other in zip(cases, cases[-1:] + cases[:-1], strict=True):
            home, state = self._leaves(inside), inside.state
            outside = self._case(np.where(is_number, other.entries, inside.entries), state)
            if len(pairs) == 2 * MAX_BOUNDARIES or not outside or self._leaves(outside) == home:
                continue
            for _ in range(_HALVINGS):
                middle = self._as_inputs(inside.entries + (outside.entries - inside.entries) / 2)
                if case := self._case(middle, state):
                    inside, outside = (
                        (case, outside) if self._leaves(case) == home else (inside, case)
                    )
            pairs += [inside, outside]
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
