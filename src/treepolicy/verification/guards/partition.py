"""Cuts the observations into zones, in each of which the claims allow the same actions.

All claims together would cut them into ever more pieces. So they are asked a few at a time, in
blocks, and each block hands on only the actions that are still allowed. That grows linearly.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, reduce
from operator import and_, or_
from typing import Any, NamedTuple

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.conditions import ALWAYS, Condition, Inequality, Joined, inequalities_of
from treepolicy.policy import Schema
from treepolicy.verification.guards.action_cells import Cells, mask_of, members
from treepolicy.verification.guards.diagrams import (
    MOST_TESTS_TO_REORDER,
    UNREACHED,
    Diagram,
    NotedBuilder,
    Pieces,
    Test,
    separate,
)
from treepolicy.verification.proofs.arithmetic import type_of
from treepolicy.verification.proofs.claims import Claim, Vocabulary, mapped
from treepolicy.verification.proofs.equivalence import every_input
from treepolicy.verification.proofs.proving import constant_policy, prove
from treepolicy.verification.proofs.regions import Region

MAX_PIECES = 4_096
_TESTS_IN_A_BLOCK = 5


class Zone(NamedTuple):
    """The cells of actions that are allowed somewhere.

    Under a mask, `nested` has what each claim allows. Where there is one block, `claims` are those
    that rule out the other cells, so that zones with other reasons can get other constants.
    `is_forced` says that one block alone leaves a single action, which a guard on top can take.
    """

    allowed: int
    nested: frozenset[int] = frozenset()
    claims: tuple[str, ...] = ()
    is_forced: bool = False

    def rank(self, cell: int) -> int:
        """How many of the nested sets rule it out."""
        return sum(not allowed >> cell & 1 for allowed in self.nested)

    def within(self, other: "Zone") -> "Zone":
        """One order of preference serves several claims only if what they allow is nested."""
        allowed, nested = self.allowed & other.allowed, self.nested | other.nested
        is_nested = all(a & b in (a, b) for a, b in itertools.combinations(nested, 2))
        is_forced = self.is_forced or other.is_forced
        return Zone(allowed, nested, (), is_forced) if allowed and is_nested else _CONFLICT


_CONFLICT = Zone(0)


class Partition:
    """`tests` has each question about the observation, as a split on the columns of `schema`.

    Declared bounds are not relied on, so guards work beyond them too. Nor is what ties a signal to
    the features. Both only excuse claims that would contradict each other.
    """

    def __init__(self, claims: Sequence[Claim], schema: Schema) -> None:
        self.claims, self.schema = tuple(claims), schema
        vocabulary = Vocabulary(schema)
        asked = [(claim, q) for claim in claims for q in inequalities_of(claim.rule)]
        on_action = {
            q: q._replace(terms=tuple((c - vocabulary.first_action, w) for c, w in q.terms))
            for _, q in asked
            if vocabulary.mentions_action(q)
        }
        self.cells = Cells(schema.actions, list(on_action.values()))
        self.meeting = {q: self.cells.meeting(shifted) for q, shifted in on_action.items()}
        self.tests = {q: vocabulary.as_split(q, claim) for claim, q in asked if q not in on_action}
        self._blocks = [_Block(self, own) for own in self._in_blocks()]
        self.is_one_block = len(self._blocks) == 1
        self._everything = Zone(self.cells.everything)
        self._limiters = {self._everything: set[str]()}
        for block in self._blocks:
            before, self._limiters = self._limiters, {}
            for (zone, names), piece in itertools.product(before.items(), block.zones):
                self._limiters.setdefault(self._met(zone, piece), set()).update(names, piece.claims)
        self.zones = [zone for zone in self._limiters if zone.allowed]

    def diagram(self, label: Callable[[Zone], Hashable]) -> Diagram:
        """A graph that leads to the label of each zone. None says that no guard acts there."""
        builder = NotedBuilder(len(self.schema.columns))
        label_of = {zone: label(zone) for zone in self.zones}
        labels = list(dict.fromkeys([None, *label_of.values()]))
        leaves: dict[Hashable, Any] = {one: builder.class_leaf(k) for k, one in enumerate(labels)}
        for one in labels[1:]:
            names = (self._limiters[zone] for zone in self.zones if label_of[zone] == one)
            builder.notes[leaves[one]] = "\n".join(sorted(set().union(*names)))
        leaves[UNREACHED] = UNREACHED

        @cache
        def onward(depth: int, zone: Zone) -> Any:
            if not zone.allowed:
                return UNREACHED
            if depth == len(self._blocks):
                return leaves[label_of.get(zone)]
            targets = (onward(depth + 1, self._met(zone, one)) for one in self._blocks[depth].zones)
            return splits(depth, tuple(targets), onward(depth + 1, zone))

        @cache  # Zones that lead to the same labels share their splits.
        def splits(depth: int, targets: tuple[Any, ...], unguarded: Any) -> Any:
            return self._blocks[depth].leading_to(builder, targets, unguarded)

        root = onward(0, self._everything)
        return builder.diagram(leaves[None] if root == UNREACHED else root, labels)

    def refuse_conflicts(self, whole: Schema) -> None:
        """Those that some observation within the bounds of `whole` can meet."""
        if _CONFLICT not in self._limiters:
            return
        if conflict := _least_conflict(self.claims, self._leaving_nothing, whole):
            place, claims = conflict
            problem = "This claim leaves no action"
            if len(claims) > 1:
                problem = "These claims contradict each other: they leave no action"
            remedy = "Narrow a 'when', or allow another action."
            if "float32" in map(type_of, whole.actions.outputs):
                remedy += " Actions are float32, so one can equal 0.3f, but never 0.3."
            raise InputError(f"{problem} {place}.{listed(claims)}\n{remedy}")
        if whole.masked and (conflict := _least_conflict(self.claims, self._crossing, whole)):
            raise UnsupportedError(
                f"Under a mask, these claims cannot both be kept {conflict[0]}: it could allow "
                f"just two actions, of which each claim forbids another.{listed(conflict[1])}"
                "\nNarrow their conditions, and give the overlap one claim of its own."
            )

    def tests_of(self, claims: Sequence[Claim]) -> list[Test]:
        asked = (q for claim in claims for q in inequalities_of(claim.rule) if q in self.tests)
        return list(dict.fromkeys(map(self.tests.__getitem__, asked)))

    def _in_blocks(self) -> list[list[Claim]]:
        if len(set(self.tests.values())) <= MOST_TESTS_TO_REORDER:
            return [list(self.claims)]
        blocks = [[self.claims[0]]]
        for claim in self.claims[1:]:
            if len(self.tests_of([*blocks[-1], claim])) > _TESTS_IN_A_BLOCK:
                blocks.append([])
            blocks[-1].append(claim)
        return blocks

    def _met(self, zone: Zone, piece: Zone) -> Zone:
        met = zone.within(piece)
        return piece if met.allowed and self.is_one_block else met

    def _allowing(self, claim: Claim, cell: int) -> Condition:
        def given(question: Inequality) -> Condition:
            if question not in self.meeting:
                return question
            return ALWAYS if self.meeting[question] >> cell & 1 else ALWAYS.negated()

        return mapped(claim.rule, given)

    def _leaving_nothing(self, claims: Sequence[Claim]) -> Condition:
        cells = members(self.cells.everything)
        allowed = (Joined("and", tuple(self._allowing(one, c) for one in claims)) for c in cells)
        return Joined("or", tuple(dict.fromkeys(allowed))).negated()

    def _crossing(self, claims: Sequence[Claim]) -> Condition:
        def preferring(a: int, b: int) -> Condition:
            pairs = ((self._allowing(one, a), self._allowing(one, b).negated()) for one in claims)
            return Joined("or", tuple(Joined("and", pair) for pair in pairs))

        pairs = itertools.combinations(members(self.cells.everything), 2)
        both = (Joined("and", (preferring(a, b), preferring(b, a))) for a, b in pairs)
        return Joined("or", tuple(dict.fromkeys(both)))


class _Block:
    """A few claims, and the zone of each piece into which their tests cut the observations."""

    def __init__(self, partition: Partition, claims: Sequence[Claim]) -> None:
        self._partition, self._claims = partition, claims
        self._everything = partition.cells.everything
        regions, self.zones = zip(*self._cut(), strict=True)

        def side(test: Test, holds: bool) -> int:
            return mask_of(i for i, region in enumerate(regions) if region.where(*test, holds))

        tests = partition.tests_of(claims)
        self._pieces = Pieces(
            len(partition.schema.columns),
            {test: (side(test, False), side(test, True)) for test in tests},
            {
                t: {claim.name for claim in claims if t in partition.tests_of([claim])}
                for t in tests
            },
            [list(zone.claims) for zone in self.zones],
        )
        self._diagrams: dict[tuple[Hashable, ...], Diagram] = {}

    def leading_to(self, builder: NotedBuilder, targets: Sequence[Any], unguarded: Any) -> Any:
        """The handle of splits that take each piece to its target."""
        if set(targets) == {UNREACHED}:
            return UNREACHED
        special = {unguarded: None, UNREACHED: UNREACHED}
        pattern = tuple(special.get(target, targets.index(target)) for target in targets)
        if pattern not in self._diagrams:
            self._diagrams[pattern] = separate(self._pieces, pattern)
        graph, labels, notes = self._diagrams[pattern]
        return builder.copy(graph, notes, [targets[pattern.index(label)] for label in labels])

    def _cut(self) -> Iterator[tuple[Region, Zone]]:
        schema, rules = self._partition.schema, [claim.rule for claim in self._claims]
        stack: list[tuple[Region, dict[Test, bool]]] = [(every_input(schema), {})]
        for _ in range(2 * MAX_PIECES):
            if not stack:
                return
            region, answers = stack.pop()
            states = [self._state(rule, answers) for rule in rules]
            allowed_by = [state[1] for state in states]
            maybe = reduce(and_, allowed_by, self._everything)
            # Under a mask each claim counts, even where the others already leave one action.
            undecided = (
                test for sure, own, test in states if (own if schema.masked else maybe) & ~sure
            )
            if (test := next(undecided, None)) is None:
                yield region, self._zone(allowed_by, maybe)
            else:
                sides = ((region.where(*test, holds), holds) for holds in (False, True))
                stack += [(part, answers | {test: holds}) for part, holds in sides if part]
        raise UnsupportedError(
            f"This claim has more than {MAX_PIECES:,} cases, which is too many to guard."
            f"{listed(self._claims)}\nWrite it as several."
        )

    def _state(self, rule: Condition, answers: dict[Test, bool]) -> tuple[int, int, Test | None]:
        """The cells that surely meet it, those that may, and the next test that would tell."""
        everything, meeting = self._everything, self._partition.meeting
        if isinstance(rule, Inequality):
            if rule in meeting:
                return meeting[rule], meeting[rule], None
            if (test := self._partition.tests[rule]) not in answers:
                return 0, everything, test
            met = everything if answers[test] == rule.holds else 0
            return met, met, None
        states = [self._state(part, answers) for part in rule.parts]
        join, start = (and_, everything) if rule.joiner == "and" else (or_, 0)
        surely, maybe = (reduce(join, (state[end] for state in states), start) for end in (0, 1))
        open_tests = (test for _, _, test in states if test and surely != maybe)
        return surely, maybe, next(open_tests, None)

    def _zone(self, allowed_by: list[int], allowed: int) -> Zone:
        """With as few claims as together allow just this, the earlier ones for preference."""
        needed = [claim for claim, own in enumerate(allowed_by) if own != self._everything]
        nested = frozenset(allowed_by[claim] for claim in needed if self._partition.schema.masked)
        for claim in [] if nested else needed[::-1]:
            others = (allowed_by[other] for other in needed if other != claim)
            if reduce(and_, others, self._everything) == allowed:
                needed.remove(claim)
        names, partition = tuple(self._claims[claim].name for claim in needed), self._partition
        is_forced = not partition.schema.masked and partition.cells.only(allowed) is not None
        return Zone(allowed, nested, names, is_forced)


def _least_conflict(
    claims: Sequence[Claim], conflict_of: Callable[[Sequence[Claim]], Condition], whole: Schema
) -> tuple[str, Sequence[Claim]] | None:
    """Where within the bounds the claims conflict, in words, and as few of them as do."""

    def place_of(some: Sequence[Claim]) -> str:
        absent = Claim("", ALWAYS, conflict_of(some).negated(), whole)
        verdict = prove(constant_policy(whole), absent)
        if (example := verdict.counterexample) is None:
            return "" if verdict.is_kept else "within rounding error of their boundaries"
        return f"at {example.given}" + " (which may be unreachable)" * example.may_be_unreachable

    if not (place := place_of(claims)):
        return None
    for claim in claims[::-1]:
        if elsewhere := place_of(others := [other for other in claims if other is not claim]):
            place, claims = elsewhere, others
    return place, claims


def listed(claims: Sequence[Claim]) -> str:
    return "".join(f"\n    {text}" for text in dict.fromkeys(claim.text for claim in claims))
