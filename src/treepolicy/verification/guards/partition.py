"""Cuts the observations into zones, in each of which the claims allow the same actions.

All claims together would cut them into ever more pieces. So they are asked a few at a time, in
blocks, and each block hands on only the actions that are still allowed. That grows linearly.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import and_
from typing import NamedTuple

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.conditions import ALWAYS, Condition, Joined, inequalities_of, mapped, truth
from treepolicy.policy.graph import Node, split_node
from treepolicy.verification.guards.action_cells import Cells, mask_of, members
from treepolicy.verification.guards.diagrams import Diagram, DiagramBuilder, Test
from treepolicy.verification.proofs.claims import Claim, Vocabulary, listed
from treepolicy.verification.proofs.cleaning import every_input
from treepolicy.verification.proofs.forms import constant_policy
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.regions import Region

MAX_PIECES = 4_096
# The label of a zone that never arrives, and so may go anywhere.
UNREACHED = "unreached"
# With more tests than this, they are asked in blocks, and in the order in which they were written.
_MOST_TESTS_TO_REORDER, _TESTS_IN_A_BLOCK = 8, 5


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


_CONFLICT = Zone(0)


class Partition:
    """For claims on these `heads`. `tests` has each question about the observation, as a split.

    Declared bounds are not relied on, so guards work beyond them too. Nor is what ties a signal to
    the features. Both only excuse claims that would contradict each other.
    """

    def __init__(self, vocabulary: Vocabulary, heads: list[int], claims: Sequence[Claim]) -> None:
        self.schema, self.heads, self._claims = vocabulary.schema, heads, claims
        asked = {q: claim for claim in claims for q in inequalities_of(claim.rule)}
        on_action = [q for q in asked if vocabulary.mentions_action(q)]
        self.cells = Cells(vocabulary, heads, on_action)
        self._meeting = {q: self.cells.meeting(q) for q in on_action}
        self.tests = {q: vocabulary.as_split(q, asked[q]) for q in asked if q not in self._meeting}
        self._blocks = [_Block(self, own) for own in self._in_blocks()]
        self.is_one_block = len(self._blocks) == 1
        self._everything = Zone(self.cells.everything)
        # For each zone, the claims that rule out an action there.
        self._limiters = {self._everything: set[str]()}
        for block in self._blocks:
            before, self._limiters = self._limiters, {}
            for (zone, names), piece in itertools.product(before.items(), block.zones):
                self._limiters.setdefault(self._met(zone, piece), set()).update(names, piece.claims)
        self.zones = [zone for zone in self._limiters if zone.allowed]

    def diagram(self, label: Callable[[Zone], Hashable]) -> Diagram:
        """A graph that leads to the label of each zone. None says that no guard acts there."""
        builder = DiagramBuilder(len(self.schema.columns))
        labels = {zone: label(zone) for zone in self.zones}
        leaves: dict[Hashable, Node | None] = {None: builder.leaf(None), UNREACHED: None}
        for one in dict.fromkeys(own for own in labels.values() if own not in leaves):
            names = {name for z in labels if labels[z] == one for name in self._limiters[z]}
            leaves[one] = builder.leaf(one, "\n".join(sorted(names)))

        @cache
        def onward(depth: int, zone: Zone) -> Node | None:
            if depth == len(self._blocks) or not zone.allowed:
                return leaves[labels.get(zone)] if zone.allowed else None
            targets = (onward(depth + 1, self._met(zone, one)) for one in self._blocks[depth].zones)
            return splits(depth, tuple(targets), onward(depth + 1, zone))

        @cache  # Zones that lead to the same labels share their splits.
        def splits(
            depth: int, targets: tuple[Node | None, ...], unguarded: Node | None
        ) -> Node | None:
            return self._blocks[depth].leading_to(targets, unguarded)

        root = onward(0, self._everything)
        return builder.diagram(builder.leaf(None) if root is None else root)

    def refuse_conflicts(self) -> None:
        """Those that some observation within the bounds can meet."""
        if _CONFLICT not in self._limiters:
            return
        if conflict := self._least_conflict(self._leaving_nothing):
            place, claims = conflict
            problem = "This claim leaves no action"
            if len(claims) > 1:
                problem = "These claims contradict each other: they leave no action"
            remedy = "Narrow a 'when', or allow another action."
            if any(head.dtype == "float32" for head in self.schema.actions.heads):
                remedy += " Actions are float32, so one can equal 0.3f, but never 0.3."
            raise InputError(f"{problem} {place}.{listed(claims)}\n{remedy}")
        if self.schema.masked and (conflict := self._least_conflict(self._crossing)):
            raise UnsupportedError(
                f"Under a mask, these claims cannot both be kept {conflict[0]}: it could allow "
                f"just two actions, of which each claim forbids another.{listed(conflict[1])}"
                "\nNarrow their conditions, and give the overlap one claim of its own."
            )

    def tests_in(self, rules: Iterable[Condition]) -> list[Test]:
        asked = (q for rule in rules for q in inequalities_of(rule) if q in self.tests)
        return list(dict.fromkeys(map(self.tests.__getitem__, asked)))

    def _in_blocks(self) -> list[list[Claim]]:
        if len(set(self.tests.values())) <= _MOST_TESTS_TO_REORDER:
            return [list(self._claims)]
        blocks = [[self._claims[0]]]
        for claim in self._claims[1:]:
            if len(self.tests_in(one.rule for one in [*blocks[-1], claim])) > _TESTS_IN_A_BLOCK:
                blocks.append([])
            blocks[-1].append(claim)
        return blocks

    def _met(self, zone: Zone, piece: Zone) -> Zone:
        """One order of preference serves several claims only if what they allow is nested."""
        allowed, nested = zone.allowed & piece.allowed, zone.nested | piece.nested
        if not allowed or any(a & b not in (a, b) for a, b in itertools.combinations(nested, 2)):
            return _CONFLICT
        is_forced = zone.is_forced or piece.is_forced
        return piece if self.is_one_block else Zone(allowed, nested, (), is_forced)

    def _least_conflict(
        self, conflict_of: Callable[[Sequence[Claim]], Condition]
    ) -> tuple[str, Sequence[Claim]] | None:
        """Where within the bounds the claims conflict, in words, and as few of them as do."""

        def place_of(some: Sequence[Claim]) -> str:
            absent = Claim("", ALWAYS, conflict_of(some).negated(), self.schema)
            verdict = prove(constant_policy(self.schema), absent)
            if (example := verdict.counterexample) is None:
                return "" if verdict.is_kept else "within rounding error of their boundaries"
            doubt = " (which may be unreachable)" if example.may_be_unreachable else ""
            return f"at {example.given}{doubt}"

        if not (place := place_of(claims := self._claims)):
            return None
        for claim in claims[::-1]:
            if elsewhere := place_of(others := [other for other in claims if other is not claim]):
                place, claims = elsewhere, others
        return place, claims

    def _allowing(self, claim: Claim, cell: int) -> Condition:
        met = self._meeting
        return mapped(claim.rule, lambda q: truth(met[q] >> cell & 1) if q in met else q)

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


class _Option(NamedTuple):
    """A way to separate some pieces. `splits` holds each split from its `root` on."""

    root: Node
    splits: frozenset[Node] = frozenset()


class _Block:
    """A few claims, and the zone of each piece into which their tests cut the observations.

    A set of pieces is a bit mask.
    """

    def __init__(self, partition: Partition, claims: Sequence[Claim]) -> None:
        self._partition, self._claims = partition, claims
        regions, self.zones = zip(*self._cut(), strict=True)
        # For each test the pieces in which it may fail, and those in which it may hold.
        self._sides = {
            test: [
                mask_of(piece for piece, region in enumerate(regions) if region.where(*test, holds))
                for holds in (False, True)
            ]
            for test in partition.tests_in(claim.rule for claim in claims)
        }
        self._diagrams: dict[Hashable, Diagram] = {}

    def leading_to(self, targets: Sequence[Node | None], unguarded: Node | None) -> Node | None:
        """Splits that take each piece to its target. None is never reached."""
        pieces = {t: mask_of(i for i, own in enumerate(targets) if own == t) for t in set(targets)}
        ends = {pieces[target]: target for target in targets if target is not None}
        if not ends:
            return None
        key = tuple(ends), 0 if unguarded is None else pieces.get(unguarded, 0)
        if key not in self._diagrams:
            self._diagrams[key] = self._separating(*key)
        return self._diagrams[key].copy(ends.__getitem__)

    def _cut(self) -> Iterator[tuple[Region, Zone]]:
        """Asks tests until each claim speaks only of the action."""
        partition = self._partition
        stack = [(every_input(partition.schema), [claim.rule for claim in self._claims])]
        for _ in range(2 * MAX_PIECES):
            if not stack:
                return
            region, rules = stack.pop()
            if not (tests := partition.tests_in(rules)):
                yield region, self._zone(list(map(partition.cells.meeting, rules)))
                continue
            for holds in (False, True):
                if part := region.where(*tests[0], holds):
                    stack.append((part, [self._given(rule, tests[0], holds) for rule in rules]))
        raise UnsupportedError(
            f"This claim has more than {MAX_PIECES:,} cases, which is too many to guard."
            f"{listed(self._claims)}\nWrite it as several."
        )

    def _given(self, rule: Condition, test: Test, holds: bool) -> Condition:
        tests = self._partition.tests
        return mapped(rule, lambda q: truth(q.holds == holds) if tests.get(q) == test else q)

    def _zone(self, allowed_by: list[int]) -> Zone:
        """With as few claims as together allow just this, the earlier ones for preference."""
        cells, is_masked = self._partition.cells, self._partition.schema.masked
        allowed = reduce(and_, allowed_by)
        needed = [claim for claim, own in enumerate(allowed_by) if own != cells.everything]
        nested = frozenset(allowed_by[claim] for claim in needed if is_masked)
        for claim in [] if is_masked else needed[::-1]:
            others = (allowed_by[other] for other in needed if other != claim)
            if reduce(and_, others, cells.everything) == allowed:
                needed.remove(claim)
        names = tuple(self._claims[claim].name for claim in needed)
        return Zone(allowed, nested, names, not is_masked and cells.only(allowed) is not None)

    def _separating(self, groups: Sequence[int], unguarded: int) -> Diagram:
        """The splits with the fewest terms that lead to these sets of pieces."""
        builder = DiagramBuilder(len(self._partition.schema.columns))

        @cache  # Equal splits are one, and count once.
        def split(test: Test, no: _Option, yes: _Option) -> _Option:
            if no == yes:
                return no
            root = split_node(*test, no.root, yes.root)
            return _Option(root, no.splits | yes.splits | {root})

        @cache
        def smallest(left: int) -> _Option:
            if group := next((group for group in groups if not left & ~group), None):
                return _Option(builder.leaf(group))
            useful = [
                (test, left & no, left & yes)
                for test, (no, yes) in self._sides.items()
                if left & ~no and left & ~yes
            ]
            tried = useful if len(self._sides) <= _MOST_TESTS_TO_REORDER else useful[:1]
            options = [split(test, smallest(no), smallest(yes)) for test, no, yes in tried]
            return min(options, key=lambda option: sum(len(one.terms) for one in option.splits))

        graph, labels, _ = builder.diagram(smallest(sum(groups)).root)
        arriving, notes = [sum(groups)] + [0] * graph.n_nodes, {}
        for node, (terms, threshold, *children) in enumerate(graph.splits):
            sides = [arriving[node] & side for side in self._sides[terms, threshold]]
            for child, side in zip(children, sides, strict=True):
                arriving[child] |= side
            notes[node] = self._purpose((terms, threshold), sides, unguarded)
        return Diagram(graph, labels, notes)

    def _purpose(self, test: Test, sides: list[int], unguarded: int) -> str:
        """The claims that a test is for. A side on which the guards always act says that best."""

        def limiters(some: Iterable[int]) -> set[str]:
            pieces = (piece for side in some for piece in members(side & ~unguarded))
            return {name for piece in pieces for name in self.zones[piece].claims}

        acting = limiters(side for side in sides if not side & unguarded) or limiters(sides)
        asking = {one.name for one in self._claims if test in self._partition.tests_in([one.rule])}
        return "\n".join(sorted(acting & asking or limiters(sides)))
