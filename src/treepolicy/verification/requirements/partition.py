"""Cuts the observations into pieces, in each of which the claims allow the same actions."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.policy import Schema
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.equivalence import every_input
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.regions import Region
from treepolicy.verification.requirements.action_cells import Repair, cells_of, mask_of
from treepolicy.verification.requirements.constants import constant_policy
from treepolicy.verification.requirements.observation_tests import Test, tests_of

MAX_PIECES = 4_096


class Zone(NamedTuple):
    """The cells of actions that are allowed somewhere, and the claims that rule out the others.

    Under a mask, `nested` has what each claim allows, from the least to the most.
    """

    allowed: int
    claims: tuple[int, ...]
    nested: tuple[int, ...] = ()

    def rank(self, cell: int) -> int:
        """How many of those rule it out."""
        return sum(not allowed >> cell & 1 for allowed in self.nested)


class Piece(NamedTuple):
    region: Region
    zone: Zone


class Partition:
    """`tests` are the claims' questions about the observation, on the columns of `schema`.

    Declared bounds are not relied on, so guards work beyond them too. Nor is what ties a signal to
    the features; `whole` has that, and only excuses claims that would contradict each other.
    """

    def __init__(self, claims: Sequence[Claim], schema: Schema, whole: Schema) -> None:
        self.claims, self.schema, self._whole = tuple(claims), schema, whole
        vocabulary = Vocabulary(schema)
        self._rules = [claim.rule for claim in claims]
        asked = [questions_of(rule) for rule in self._rules]

        on_action = {
            q: q._replace(terms=tuple((c - vocabulary.first_action, w) for c, w in q.terms))
            for q in itertools.chain(*asked)
            if vocabulary.mentions_action(q)
        }
        self.cells = cells_of(schema.actions, list(on_action.values()))
        self._meeting = {q: self.cells.meeting(shifted) for q, shifted in on_action.items()}
        tests = [tests_of(claim, vocabulary) for claim in claims]
        self._test_of = {question: test for own in tests for question, test in own.items()}
        self.tests = list(dict.fromkeys(self._test_of.values()))
        self.tests_of_claims = [set(own.values()) for own in tests]
        self._solver = Solver()
        self.pieces = list(self._cut())
        self.zones = list(dict.fromkeys(piece.zone for piece in self.pieces))
        self.sides = [self._sides(test) for test in self.tests]
        self._repairs: dict[tuple[int, int], Repair | None] = {}

    def repair(self, cell: int, zone: Zone) -> Repair | None:
        if (key := (cell, zone.allowed)) not in self._repairs:
            self._repairs[key] = self.cells.repair(*key)
        return self._repairs[key]

    def labelled(self, label: Callable[[Zone], Hashable]) -> list[Hashable]:
        labels = {zone: label(zone) for zone in self.zones}
        return [labels[piece.zone] for piece in self.pieces]

    def names(self, claims: Sequence[int]) -> str:
        return "\n".join(dict.fromkeys(self.claims[index].name for index in claims))

    def _sides(self, test: Test) -> tuple[int, int]:
        """The pieces in which the test may fail, and those in which it may hold."""
        no, yes = (
            mask_of(i for i, piece in enumerate(self.pieces) if piece.region.where(*test, holds))
            for holds in (False, True)
        )
        return no, yes

    def _cut(self) -> Iterator[Piece]:
        stack: list[tuple[Region, dict[Test, bool]]] = [(every_input(self.schema), {})]
        for count in itertools.count():
            if not stack:
                return
            if count > 2 * MAX_PIECES:
                raise UnsupportedError(
                    f"The claims cut the observations into more than {MAX_PIECES:,} cases, which "
                    "is too many to guard. Leave some to `treepolicy check`."
                )
            region, answers = stack.pop()
            states = [self._state(rule, answers) for rule in self._rules]
            allowed_by = [state[1] for state in states]
            maybe = reduce(and_, allowed_by, self.cells.everything)
            # Under a mask each claim counts, even where the others already leave one action.
            undecided = (
                test
                for sure, own, test in states
                if test and (own if self.schema.masked else maybe) & ~sure
            )
            if not maybe:
                self._refuse_contradiction(answers, allowed_by)
            elif (test := next(undecided, None)) is not None:
                for holds in (False, True):
                    if part := self._solver.narrow(region.where(*test, holds)):
                        stack.append((part, answers | {test: holds}))
            elif self.schema.masked:
                yield Piece(region, self._nested_zone(answers, allowed_by, maybe))
            else:
                yield Piece(region, Zone(maybe, self._needed(allowed_by, maybe)))

    def _state(self, rule: Condition, answers: dict[Test, bool]) -> tuple[int, int, Test | None]:
        """The cells that surely meet it, those that may, and the next test that would tell."""
        everything = self.cells.everything
        if isinstance(rule, Question):
            if rule in self._meeting:
                return self._meeting[rule], self._meeting[rule], None
            if (test := self._test_of[rule]) not in answers:
                return 0, everything, test
            met = everything if answers[test] == rule.holds else 0
            return met, met, None
        states = [self._state(part, answers) for part in rule.parts]
        join, start = (and_, everything) if rule.joiner == "and" else (or_, 0)
        surely, maybe = (reduce(join, (state[end] for state in states), start) for end in (0, 1))
        open_tests = (test for _, _, test in states if test and surely != maybe)
        return surely, maybe, next(open_tests, None)

    def _needed(self, allowed_by: list[int], allowed: int) -> tuple[int, ...]:
        """As few claims as together allow just this, the earlier ones for preference."""
        needed = list(range(len(allowed_by)))
        for claim in reversed(range(len(allowed_by))):
            others = (allowed_by[other] for other in needed if other != claim)
            if reduce(and_, others, self.cells.everything) == allowed:
                needed.remove(claim)
        return tuple(needed)

    def _nested_zone(self, answers: dict[Test, bool], allowed_by: list[int], allowed: int) -> Zone:
        """One order of preference serves several claims only if what they allow is nested."""
        limiting = [i for i, own in enumerate(allowed_by) if own != self.cells.everything]
        for one, other in itertools.combinations(limiting, 2):
            is_nested = allowed_by[one] & allowed_by[other] in (allowed_by[one], allowed_by[other])
            if not is_nested and (place := self._place(answers)):
                raise UnsupportedError(
                    f"Under a mask, these claims cannot both be kept {place}: it could allow just "
                    f"two actions, of which each claim forbids another.{self._listed([one, other])}"
                    "\nNarrow their conditions, and give the overlap one claim of its own."
                )
        nested = sorted({allowed_by[claim] for claim in limiting}, key=int.bit_count)
        return Zone(allowed, tuple(limiting), tuple(nested))

    def _refuse_contradiction(self, answers: dict[Test, bool], allowed_by: list[int]) -> None:
        if not (place := self._place(answers)):
            return
        claims = self._needed(allowed_by, 0)
        problem = "This claim leaves no action"
        if len(claims) > 1:
            problem = "These claims contradict each other: they leave no action"
        remedy = "Narrow a 'when', or allow another action."
        if any(getattr(head, "dtype", None) == "float32" for head in self.schema.actions.heads):
            remedy += " Actions are float32, so one can equal 0.3f, but never 0.3."
        raise InputError(f"{problem} {place}.{self._listed(claims)}\n{remedy}")

    def _place(self, answers: dict[Test, bool]) -> str:
        """Where the tests have these answers, in words; empty if that is nowhere within bounds."""
        as_asked = {test: question for question, test in self._test_of.items()}
        here = Joined("and", tuple(as_asked[t]._replace(holds=h) for t, h in answers.items()))
        verdict = prove(
            constant_policy(self._whole), Claim("", here, ALWAYS.negated(), self._whole)
        )
        if verdict.is_kept:
            return ""
        if (example := verdict.counterexample) is None:
            return "within rounding error of their boundaries"
        return f"at {example.given}" + " (which may be unreachable)" * example.may_be_unreachable

    def _listed(self, claims: Iterable[int]) -> str:
        return "".join(f"\n    {self.claims[index].text}" for index in claims)
