"""What every program must do, whatever its language: a policy, its arithmetic and its faults."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from treepolicy.exporters.code.tracking import tracking_updates
from treepolicy.language.expression import Expression, apply
from treepolicy.language.parameters import Parameter
from treepolicy.policy import Feature, Floats, TreePolicy
from treepolicy.policy import single_precision as single
from treepolicy.policy.faults import Checks, Status, column_expression, folded
from treepolicy.policy.parsing import with_settings
from treepolicy.policy.reference import FaultRules, Outcome, Reference

MEANINGS = {
    Status.OK: "The rules chose the action.",
    Status.NOT_FINITE: "An input is NaN or infinite. There is no action.",
    Status.BAD_CATEGORY: "An input is not one of its categories. There is no action.",
    Status.OVERFLOW: "An action or a signal overflows, or has no value. There is no action.",
    Status.FALLBACK: "An input is faulty. The fallback or a guard chose the action.",
    Status.EMPTY_MASK: "The mask allows no action.",
    Status.OUT_OF_BOUNDS: "The rules chose the action, for an input outside its bounds.",
    Status.MANUAL: "The action is the operator's.",
}


class ProgramOptions(TypedDict, total=False):
    numbers: str | None
    settings: bool
    manual: bool
    built_in: Sequence[str]


class Deployment:
    """It exists only if the policy's claims are proved for the program.

    `source` is the policy, and `observed` the schema of the numbers that its caller passes.
    `policy` is what runs: each of `settings` is a further input to it, and it has no signal that
    nothing reads. In float32 it is rounded. `built_in` names the wrappers that `source` holds.
    """

    def __init__(
        self,
        source: TreePolicy,
        *,
        numbers: str | None = None,
        settings: bool = False,
        manual: bool = False,
        built_in: Sequence[str] = (),
    ) -> None:
        self.numbers = numbers or "float64"
        self._arithmetic = single.arithmetic_of(self.numbers)
        self.is_single, self.number = self.numbers == "float32", self._arithmetic.real
        self.source = policy = source
        self.observed, self.manual, self.built_in = source.schema.undecoded, manual, built_in
        self.settings: list[Parameter] = []
        if settings:
            policy, self.settings = with_settings(policy)

        policy, rules = self._proved(policy)
        self._reference = Reference(
            self._with_portable_heads(policy), self._arithmetic, len(self.observed.features)
        )
        self.policy, self.checks = self._reference.policy, self._reference.checks
        self.schema, self.outputs = self.policy.schema, self.policy.schema.actions.outputs
        if rules is not None:
            portable = self._with_portable_heads(rules.policy)
            rules = rules._replace(policy=self._arithmetic.rounded(portable))
        self.fault_rules = rules

        self.updates = [tree for _, tree in self.schema.program.updates]
        if manual:
            healthy = (Expression("healthy", index=check) for check in sorted(self.checks.of_rules))
            can_track = folded("and", [Expression("manual"), *healthy])
            for slot, tracked in tracking_updates(self.policy).items():
                self.updates[slot] = apply("select", can_track, tracked, self.updates[slot])

    def _proved(self, policy: TreePolicy) -> tuple[TreePolicy, FaultRules | None]:
        from treepolicy.verification.guards.fault_guards import fault_rules, prove_claims

        over = " for all values of the settings" if self.settings else ""
        prove_claims(policy, numbers=self.numbers, over=over)
        policy = policy.played
        checks = Checks(policy, n_sensors=len(self.observed.features))
        rules = fault_rules(policy, checks, proved_in=self.numbers)
        return policy if rules else policy.with_provenance(requirements=()).played, rules

    def _with_portable_heads(self, policy: TreePolicy) -> TreePolicy:
        """A cast to integers must not overflow, and targets have no float16."""

        def portable(head: Any) -> Any:
            if head.is_whole and not head.choices:
                return self._arithmetic.with_type_limits(head)
            is_half = not head.choices and head.dtype == "float16"
            return dataclasses.replace(head, dtype="float32") if is_half else head

        actions = policy.schema.actions
        actions = actions.with_heads(list(map(portable, actions.heads)))
        schema = dataclasses.replace(policy.schema, actions=actions)
        return dataclasses.replace(policy, schema=schema)

    @property
    def statuses(self) -> dict[Status, str]:
        """Those that a program declares, with their meanings."""
        unused = {
            Status.FALLBACK: self.fault_rules is None,
            Status.EMPTY_MASK: not self.schema.masked,
            Status.OUT_OF_BOUNDS: self.policy.fallback is not None,
            Status.MANUAL: not self.manual,
        }
        return {status: text for status, text in MEANINGS.items() if not unused.get(status)}

    @property
    def guarded(self) -> list[Expression]:
        """What the guards of a faulty step read."""
        if (rules := self.fault_rules) is None:
            return []
        read = [rules.columns[column] for column in rules.policy.read_columns.nonzero()[0]]
        return [*read, rules.applies] if rules.applies else read

    @property
    def needed_values(self) -> list[int]:
        """The places of the program's values that anything reads."""
        columns = self.policy.read_columns.nonzero()[0].tolist()
        read = (column_expression(self.schema, c) for c in columns)
        checks = (check - self.checks.n_entries for check in self.checks.of(self.guarded))
        checked = (Expression("value", index=place) for place in checks if place >= 0)
        trees, needed = [*read, *checked, *self.guarded, *self.updates], set[int]()
        while trees:
            found = {node.index for node in trees.pop().walk() if node.op == "value"} - needed
            trees += [self.schema.program.values[place][1] for place in found]
            needed |= found
        return sorted(needed)

    @property
    def has_inexact_signals(self) -> bool:
        """Libraries round these functions differently."""
        program = self.schema.program
        trees = (tree for _, tree in program.values + program.updates)
        return any(node.op in ("atan2", "tanh") for tree in trees for node in tree.walk())

    @property
    def mask_places(self) -> list[int]:
        """Where each class stands in a mask, which has the order of the environment's values."""
        places: list[int] = np.argsort(np.argsort(list(self.outputs[0].choices.values()))).tolist()
        return places

    def dtype_of(self, index: int) -> str:
        """The type in which an output leaves the program."""
        dtype = self.outputs[index].head.dtype
        return self.numbers if dtype == "float64" else dtype

    def step(self, entries: Floats, state: list[float], mask: Any = None) -> Outcome:
        """With the default settings. What a program refuses raises InputError."""
        defaults = [setting.value for setting in self.settings]
        return self._reference.step([*entries.tolist(), *defaults], state, mask)

    def leaves(self, x: list[float]) -> tuple[int, ...]:
        """The leaf that each graph reaches."""
        return tuple(self._arithmetic.leaf_of(graph, x) for graph in self.policy.graphs)


def observed_type(policy: TreePolicy) -> str:
    """float32, unless that would change the environment's observations."""

    def is_wide(feature: Feature) -> bool:
        ends = () if feature.kind == "number" else feature.bounds
        is_large = any(single.MAX_WHOLE < abs(end) < np.inf for end in ends)
        return is_large or feature.dtype == "float64"

    return "float64" if any(map(is_wide, policy.schema.features)) else "float32"
