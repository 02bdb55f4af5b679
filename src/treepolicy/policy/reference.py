"""One step of a policy, faults included: the slow definition that every export must equal.

The library takes it whenever an observation is not an ordinary one.
"""

import math
import pkgutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language.arithmetic import Function
from treepolicy.language.expression import Expression, number
from treepolicy.policy.arithmetic import FLOAT64, Arithmetic
from treepolicy.policy.arrays import Floats, Ints
from treepolicy.policy.faults import Checks, Status, column_expressions
from treepolicy.policy.signals.program import refuse_non_finite

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy


class FaultRules(NamedTuple):
    """What acts in a faulty step: the fallback behind the guards of the healthy claims.

    `columns` are what `policy` reads, and may ask whether a check is "healthy". Without a fallback
    it acts only where `applies` holds.
    """

    policy: "TreePolicy"
    columns: list[Expression]
    applies: Expression | None


class Outcome(NamedTuple):
    """`action` is a row of the environment's values, and `state` the memory after the step.

    `faulty_input` is an entry of the observation, and `x` the row that the rules read.
    """

    status: Status
    action: list[float]
    state: list[float]
    faulty_input: int | None
    x: list[float]


class Reference:
    """Its memory is that of `policy.schema.program`, so give it a policy as it is `played`."""

    def __init__(
        self, policy: "TreePolicy", arithmetic: Arithmetic = FLOAT64, n_sensors: int | None = None
    ) -> None:
        self._source, self._arithmetic, self.policy = policy, arithmetic, arithmetic.rounded(policy)
        self._schema, self.checks = self.policy.schema, Checks(self.policy, n_sensors=n_sensors)
        self._program = arithmetic.program(self._schema.program)

    def __getstate__(self) -> dict[str, Any]:
        """Without the functions, which cannot be pickled."""
        return {k: v for k, v in vars(self).items() if k not in ("_fault_rules", "_columns")}

    def step(
        self,
        entries: Sequence[float] | Floats,
        state: Sequence[float],
        mask: Any = None,
        *,
        taken: Sequence[float] | None = None,
    ) -> Outcome:
        """Raises InputError where a program refuses. `taken` is remembered as the action."""
        arithmetic, checks, run = self._arithmetic, self.checks, self._program.on_numbers
        given = arithmetic.numbers(entries)
        status, faulty = checks.verdict(given)
        is_healthy = [given[each.entry] in each for each in checks.healthy]
        inputs = [given[r.entry] if is_healthy[r.entry] else r.stand_in for r in checks.healthy]
        if self._schema.digits:
            inputs = self._schema.decode(np.array([inputs]))[0].tolist()

        places = run.add_values([*inputs, *state])
        values, x = places[run.first_value :], self._columns(places)
        is_healthy += map(math.isfinite, values)

        can_act = all(is_healthy[check] for check in checks.of_rules)
        action = arithmetic.row_at(self.policy, x, mask) if can_act else None
        if action is None:
            action = self._in_a_fault(places + is_healthy, mask)
            if action is None and faulty is not None and status != Status.OUT_OF_BOUNDS:
                raise self._schema.undecoded.features[faulty].refusal(given[faulty])
            if action is None:
                refuse_non_finite(self._program.values, values)
                raise InputError("The observation is so large that the action overflows.")
            status = Status.FALLBACK

        updated = run.next_state(places + arithmetic.numbers(action if taken is None else taken))
        state = [
            new if math.isfinite(new) and all(is_healthy[check] for check in needed) else old
            for old, new, needed in zip(state, updated, checks.of_slots, strict=True)
        ]
        return Outcome(status, action, state, faulty, x)

    def replay(
        self, entries: Floats, actions: Any, lengths: Ints, masks: Any = None
    ) -> Iterator[Outcome]:
        """Each step of recorded episodes of these `lengths`. It remembers the `actions` taken."""
        starts = set((np.cumsum(lengths) - lengths).tolist())
        rows = np.reshape(self._schema.actions.as_rows(actions), (len(entries), -1))
        for step, (given, taken) in enumerate(zip(entries.tolist(), rows.tolist(), strict=True)):
            if step in starts:
                state = [0.0] * self._program.n_state
            outcome = self.step(given, state, None if masks is None else masks[step], taken=taken)
            state = outcome.state
            yield outcome

    def _in_a_fault(self, places: list[float], mask: Any) -> list[float] | None:
        if self._fault_rules is None:
            return None
        policy, compute = self._fault_rules
        applies, *x = compute(places)
        return self._arithmetic.row_at(policy, x, mask) if applies else None

    @cached_property
    def _fault_rules(self) -> tuple["TreePolicy", Function] | None:
        if self.policy.fallback is None and not self._source.provenance.requirements:
            return None
        # Guards are made a layer above. Deriving them here means that they are never out of date.
        derive = pkgutil.resolve_name("treepolicy.verification.guards.fault_guards:fault_rules")
        if (rules := derive(self._source, self.checks)) is None:
            return None
        trees = [rules.applies or number(1), *rules.columns]
        return self._arithmetic.rounded(rules.policy), self._program.on_numbers.function(trees)

    @cached_property
    def _columns(self) -> Function:
        return self._program.on_numbers.function(column_expressions(self._schema))
