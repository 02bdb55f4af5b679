"""Which inputs can be faulty, and what a fault spoils. The library and every export share this.

A *check* is something that can fail in a step. Check `k` is entry `k` of the observation. After
the entries come the program's values, which fail when they are not finite.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from treepolicy.language.expression import Expression, apply, chained, number
from treepolicy.policy.schema import Schema

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy

_MAY_FAIL = ("+", "-", "*", "/", "sqrt")


class Status(IntEnum):
    OK = 0
    NOT_FINITE = 1
    BAD_CATEGORY = 2
    OVERFLOW = 3
    FALLBACK = 4
    EMPTY_MASK = 5
    OUT_OF_BOUNDS = 6
    MANUAL = 7


class HealthyRange(NamedTuple):
    """The finite values that an entry of the observation should have."""

    entry: int
    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, float)
        is_within = self.low <= value <= self.high and math.isfinite(value)
        return is_within and (not self.is_whole or value.is_integer())

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    @property
    def stand_in(self) -> float:
        """Takes a faulty value's place, so that the arithmetic of the step stays defined."""
        return float(min(max(0, self.low), self.high))


class Checks:
    """Entries from `n_sensors` on are settings, and never fail.

    `of_rules` and each of `of_slots` hold the checks that those depend on. A healthy entry is in
    its range of `healthy`. `statuses` lists what a step tests; the first to fail counts.
    """

    def __init__(self, policy: "TreePolicy", *, n_sensors: int | None = None) -> None:
        schema, has_fallback = policy.schema, policy.fallback is not None
        self._schema, self.n_entries = schema, len(schema.entries)
        self._n_sensors = self.n_entries if n_sensors is None else n_sensors
        self._follow_program()
        columns = policy.read_columns.nonzero()[0].tolist()
        self.of_rules = self.of(column_expression(schema, column) for column in columns)

        categories = dict(schema.undecoded.categories)
        declared = [
            HealthyRange(entry, *f.tested_bounds, entry in categories)
            for entry, f in enumerate(schema.undecoded.features)
        ]
        is_kept = [r.is_whole or (has_fallback and r.entry < self._n_sensors) for r in declared]
        self.healthy = [r if is_kept[r.entry] else HealthyRange(r.entry) for r in declared]
        read = [declared[entry] for entry in sorted(self.of_rules) if entry < self.n_entries]
        self.statuses = [(each, Status.FALLBACK) for each in read]
        if not has_fallback:
            self.statuses = [
                *((HealthyRange(each.entry), Status.NOT_FINITE) for each in read),
                *((each, Status.BAD_CATEGORY) for each in read if each.is_whole),
                *((r, Status.OUT_OF_BOUNDS) for r in read if r.is_bounded and not r.is_whole),
            ]

    def verdict(self, entries: Sequence[float]) -> tuple[Status, int | None]:
        """The status that these entries give a step, and the entry that is to blame."""
        failed = ((status, r.entry) for r, status in self.statuses if entries[r.entry] not in r)
        return next(failed, (Status.OK, None))

    def of(self, trees: Iterable[Expression]) -> frozenset[int]:
        """The checks that these expressions of the program depend on, through memory too."""
        checks: set[int] = set()
        for node in (node for tree in trees for node in tree.walk()):
            if node.op == "input" and self._schema.entry_of[node.index] < self._n_sensors:
                checks.add(self._schema.entry_of[node.index])
            elif node.op == "healthy":
                checks.add(node.index)
            elif node.op in ("value", "state"):
                checks |= (self._of_values if node.op == "value" else self.of_slots)[node.index]
        return frozenset(checks)

    def _follow_program(self) -> None:
        program = self._schema.program
        self._of_values = [frozenset[int]()] * len(program.values)
        self.of_slots = [frozenset[int]()] * program.n_state
        before = None
        while before != self.of_slots:  # Values read slots, and slots read values.
            before = list(self.of_slots)
            for place, (_, tree) in enumerate(program.values):
                own = {self.n_entries + place} if may_fail(tree) else set()
                self._of_values[place] = self.of([tree]) | own
            for slot in reversed(range(program.n_state)):  # So a long delay needs only one pass.
                self.of_slots[slot] = self.of([program.updates[slot][1]])
        # A slot that says "started" must wait for the first healthy step of those that read it.
        for (_, tree), checks in zip(program.values, self._of_values, strict=True):
            for node in tree.walk():
                if node.op == "state" and program.updates[node.index][1].op == "number":
                    self.of_slots[node.index] |= checks


def may_fail(tree: Expression) -> bool:
    """Whether finite operands can give a result that is not."""
    return any(node.op in _MAY_FAIL for node in tree.walk())


def column_expression(schema: Schema, column: int) -> Expression:
    """A column of `x`, from the inputs and the values of the schema's program."""
    _, feature, source, equals = schema.columns[column]
    if source >= len(schema.features):
        return Expression("value", index=schema.program.signals[source - len(schema.features)])
    value = Expression("input", index=source)
    if equals is not None:
        return apply("==", value, number(equals))
    return apply("clip", value, *map(number, feature.clamp)) if feature.clamp else value


def column_expressions(schema: Schema) -> list[Expression]:
    return [column_expression(schema, column) for column in range(len(schema.columns))]


def folded(op: str, operands: Sequence[Expression], empty: float = 0) -> Expression:
    """Joined from left to right."""
    return chained(op, operands) if operands else number(empty)


def weighted_sum(terms: Iterable[tuple[int, float]], columns: Sequence[Expression]) -> Expression:
    products = [columns[c] if w == 1 else apply("*", number(w), columns[c]) for c, w in terms]
    return folded("+", products)
