"""One step of a policy, faults included: the slow definition that every export must equal.

The library takes it whenever an observation is not an ordinary one.
"""

import math
import pkgutil
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language.arithmetic import ON_NUMBERS, as_function
from treepolicy.language.expression import Expression
from treepolicy.policy.arrays import Floats
from treepolicy.policy.faults import Checks, Range, Status, column_expression
from treepolicy.policy.signals.program import refuse_non_finite

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy

Function = Callable[[Sequence[float]], float]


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

    def __init__(self, policy: "TreePolicy", *, n_sensors: int | None = None) -> None:
        self._source, self.policy = policy, self._as_run(policy)
        self._schema, self.checks = self.policy.schema, Checks(self.policy, n_sensors=n_sensors)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the functions, whose closures cannot be pickled."""
        return type(self), (self._source,)

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """For each entry, the bounds outside which the status is not OK."""
        low, high = np.repeat([[-np.inf], [np.inf]], self.checks.n_entries, axis=1)
        for each, _ in self.checks.statuses:
            low[each.entry], high[each.entry] = each.low, each.high
        return low, high

    def step(
        self,
        entries: Sequence[float] | Floats,
        state: Sequence[float],
        mask: Any = None,
        *,
        taken: Sequence[float] | None = None,
    ) -> Outcome:
        """Raises InputError where a program refuses. `taken` is remembered as the action."""
        given, checks = self._numbers(entries), self.checks
        failed = ((r, status) for r, status in checks.statuses if given[r.entry] not in r)
        faulty, status = next(failed, (None, Status.OK))
        is_healthy = [given[each.entry] in each for each in checks.healthy]
        inputs = [given[r.entry] if is_healthy[r.entry] else r.stand_in for r in checks.healthy]
        if self._schema.digits:
            inputs = self._schema.decode(np.array([inputs]))[0].tolist()

        places = [*inputs, *state]
        for compute in self._values:
            places.append(compute(places))
        values = places[len(inputs) + len(state) :]
        is_healthy += map(math.isfinite, values)
        places += is_healthy
        x = [column(places) for column in self._columns]

        can_act = all(is_healthy[check] for check in checks.of_rules)
        action = self._decide(self.policy, x, mask) if can_act else None
        if action is None:
            action = self._in_a_fault(places, mask)
            if action is None and faulty and status != Status.OUT_OF_BOUNDS:
                raise self._refusal(faulty, given[faulty.entry])
            if action is None:
                refuse_non_finite(self._schema.program.values, values)
                raise InputError("The observation is so large that the action overflows.")
            status = Status.FALLBACK

        places += self._numbers(action if taken is None else taken)
        updates = zip(state, (compute(places) for compute in self._updates), strict=True)
        state = [
            new if math.isfinite(new) and all(is_healthy[check] for check in needed) else old
            for (old, new), needed in zip(updates, checks.of_slots, strict=True)
        ]
        return Outcome(status, action, state, faulty.entry if faulty else None, x)

    def _in_a_fault(self, places: list[float], mask: Any) -> list[float] | None:
        if self._fault_rules is None:
            return None
        policy, columns, applies = self._fault_rules
        if applies is not None and not applies(places):
            return None
        return self._decide(policy, [column(places) for column in columns], mask)

    def _refusal(self, faulty: Range, value: float) -> InputError:
        name = self._schema.undecoded.features[faulty.entry].name
        wanted = f"a whole number from {faulty.low:.0f} to {faulty.high:.0f}"
        return InputError(
            f"The observation's '{name}' is {value:g}; "
            f"it must be {wanted if faulty.is_whole else 'finite'}."
        )

    @cached_property
    def _fault_rules(self) -> tuple["TreePolicy", list[Function], Function | None] | None:
        if self.policy.fallback is None and not self._source.provenance.requirements:
            return None
        # Guards are made a layer above. Deriving them here means that they are never out of date.
        derive = pkgutil.resolve_name("treepolicy.verification.guards.fault_guards:fault_rules")
        if (rules := derive(self._source, self.checks)) is None:
            return None
        applies = rules.applies and self._function(rules.applies)
        return self._as_run(rules.policy), list(map(self._function, rules.columns)), applies

    @cached_property
    def _values(self) -> list[Function]:
        return [self._function(tree) for _, tree in self._schema.program.values]

    @cached_property
    def _updates(self) -> list[Function]:
        return [self._function(tree) for _, tree in self._schema.program.updates]

    @cached_property
    def _columns(self) -> list[Function]:
        schema = self._schema
        return [self._function(column_expression(schema, c)) for c in range(len(schema.columns))]

    @cached_property
    def _starts(self) -> dict[str, int]:
        """Where each kind of place begins in the one list that a step builds up."""
        program = self._schema.program
        starts = {"input": 0, "state": program.n_inputs}
        starts["value"] = starts["state"] + program.n_state
        starts["healthy"] = starts["value"] + len(program.values)
        starts["action"] = starts["healthy"] + self.checks.n_entries + len(program.values)
        return starts

    # The arithmetic, which single precision replaces

    def _as_run(self, policy: "TreePolicy") -> "TreePolicy":
        return policy

    def _numbers(self, values: Sequence[float] | Floats) -> list[float]:
        return list(map(float, values))

    def _function(self, tree: Expression) -> Function:
        return as_function(tree, ON_NUMBERS, self._starts)

    def _decide(self, policy: "TreePolicy", x: list[float], mask: Any) -> list[float] | None:
        """None if the action is not finite."""
        if np.isnan(policy.graph.output(x)).any():  # It would not survive a cast to integers.
            return None
        with np.errstate(over="ignore"):
            row = np.ravel(policy.schema.actions.as_rows(policy.decide(x, mask)))
        return list(row.tolist()) if np.isfinite(row).all() else None
