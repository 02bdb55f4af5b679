"""Cuts the observations into pieces, in each of which the claims allow the same actions."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from treepolicy.analysis.claims import Claim, Vocabulary
from treepolicy.analysis.equivalence import every_input
from treepolicy.analysis.linear_programs import Solver
from treepolicy.analysis.proving import prove
from treepolicy.analysis.regions import Region
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.graph import Feature, Schema
from treepolicy.graph.arrays import Terms
from treepolicy.graph.rules.conditions import ALWAYS, Condition, Joined, Question, questions_of
from treepolicy.requirements.action_cells import Repair, cells_of, mask_of
from treepolicy.requirements.constants import constant_policy

MAX_PIECES = 4_096

Test = tuple[Terms, float]


class Zone(NamedTuple):
    """The cells of actions that are allowed somewhere, and the claims that rule out the others."""

    allowed: int
    claims: tuple[int, ...]


class Piece(NamedTuple):
    region: Region
    zone: Zone


class Partition:
    """`tests` are the claims' questions about the observation, on the columns of `schema`.

    That is the given schema, less any clamp that would hide from a guard what its claim reads.
    Declared bounds are not relied on, so guards work beyond them too.
    """

    def __init__(self, claims: Sequence[Claim], schema: Schema) -> None:
        self.claims = tuple(claims)
        self._vocabulary = vocabulary = Vocabulary(schema)
        self._rules = [Joined("or", (claim.when.negated(), claim.then)) for claim in claims]
        asked = [questions_of(rule) for rule in self._rules]

        on_action = {
            q: q._replace(terms=tuple((c - vocabulary.first_action, w) for c, w in q.terms))
            for q in itertools.chain(*asked)
            if vocabulary.mentions_action(q)
        }
        self.cells = cells_of(schema.actions, list(on_action.values()))
        self._meeting = {q: self.cells.meeting(shifted) for q, shifted in on_action.items()}
        self._test_of = {
            q: self._test(q, claim, schema)
            for claim, questions in zip(claims, asked, strict=True)
            for q in questions
            if q not in on_action
        }
        self.tests = list(dict.fromkeys(self._test_of.values()))
        self.tests_of_claims = [
            {self._test_of[q] for q in questions if q not in on_action} for questions in asked
        ]
        self.schema = _unclamped(schema, self.tests)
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

    def _test(self, question: Question, claim: Claim, schema: Schema) -> Test:
        places = {(c.source, c.equals): index for index, c in enumerate(schema.columns)}
        read = [(self._vocabulary.raw.columns[column], w) for column, w in question.terms]
        for column, _ in read:
            if (column.source, column.equals) not in places:
                raise UnsupportedError(
                    f"The claim '{claim.name}' reads '{column.feature.name}', which is excluded, "
                    "so no guard can read it. Include the feature, or change the claim."
                )
        return tuple((places[c.source, c.equals], w) for c, w in read), question.threshold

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
            surely, maybe = (
                reduce(and_, (state[end] for state in states), self.cells.everything)
                for end in (0, 1)
            )
            if not maybe:
                self._refuse_if_reached(answers, [state[1] for state in states])
            elif surely == maybe:
                yield Piece(region, Zone(maybe, self._needed([s[1] for s in states], maybe)))
            else:
                test = next(test for sure, _, test in states if test and maybe & ~sure)
                for holds in (False, True):
                    if part := self._solver.narrow(region.where(*test, holds)):
                        stack.append((part, answers | {test: holds}))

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

    def _refuse_if_reached(self, answers: dict[Test, bool], allowed_by: list[int]) -> None:
        as_asked = {test: question for question, test in self._test_of.items()}
        here = Joined("and", tuple(as_asked[t]._replace(holds=h) for t, h in answers.items()))
        verdict = prove(constant_policy(self._vocabulary.raw), Claim("", here, ALWAYS.negated()))
        if verdict.is_kept:
            return
        claims = [self.claims[index] for index in self._needed(allowed_by, 0)]
        problem = "This claim leaves no action"
        if len(claims) > 1:
            problem = "These claims contradict each other: they leave no action"
        example = verdict.counterexample
        place = f"at {example.given}" if example else "within rounding error of their boundaries"
        listed = "".join(f"\n    {claim.text}" for claim in claims)
        remedy = "Narrow a 'when', or allow another action."
        if getattr(self.schema.actions, "dtype", None) == "float32":
            remedy += " Actions are float32, so one can equal 0.3f, but never 0.3."
        raise InputError(f"{problem} {place}.{listed}\n{remedy}")


def _unclamped(schema: Schema, tests: Sequence[Test]) -> Schema:
    def hides(feature: Feature, test: Test) -> bool:
        ((_, weight), *others), threshold = test
        low, high = feature.clamp or (-math.inf, math.inf)
        return bool(others) or (weight * low > threshold) == (weight * high > threshold)

    read = ((schema.columns[column], test) for test in tests for column, _ in test[0])
    hidden = {c.source for c, test in read if c.feature.clamp and hides(c.feature, test)}
    features = (replace(f, clamp=None) if i in hidden else f for i, f in enumerate(schema.features))
    return replace(schema, features=tuple(features)) if hidden else schema
