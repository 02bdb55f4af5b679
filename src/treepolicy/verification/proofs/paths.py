"""Searches every path of a policy for observations that may meet a condition."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from treepolicy.language.conditions import Condition, Inequality, Joined, inequalities_of, mapped
from treepolicy.policy import Graph, TreePolicy
from treepolicy.policy.arithmetic import FLOAT64, Arithmetic
from treepolicy.policy.arrays import Terms
from treepolicy.verification.proofs.claims import Vocabulary
from treepolicy.verification.proofs.definitions import halving, open_question, tightened
from treepolicy.verification.proofs.domain import Case, Domain, Segment
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.outcomes import Outcomes, deciding
from treepolicy.verification.proofs.regions import Region
from treepolicy.verification.proofs.signals import Candidate, SignalRelations, SignalValues
from treepolicy.verification.proofs.witnesses import Witnesses

# Many steps need no linear program, and must end too.
_STEPS_PER_PROGRAM = 50
# The operands of products are halved this often on the way to one point, and this often in all.
_HALVINGS_IN_A_ROW = 16
_HALVINGS = 400


class OutOfBudgetError(Exception):
    """The search has used all its linear programs or steps."""


class PathSearch:
    """`policy` has the numbers of the arithmetic."""

    def __init__(self, policy: TreePolicy, arithmetic: Arithmetic, *, budget: int) -> None:
        self._policy, self._arithmetic = policy, arithmetic
        self._signals = signals = SignalValues(policy.schema, arithmetic)
        self.vocabulary, self.solver = Vocabulary(policy.schema), Solver(arithmetic.reach)
        self.budget, self._halvings_left = budget, _HALVINGS
        self._steps_left = _STEPS_PER_PROGRAM * (budget + sum(g.n_nodes for g in policy.graphs))
        self._overflow_reach = math.inf if arithmetic is FLOAT64 else signals.overflow_reach()

    @property
    def reach(self) -> float:
        """What was ruled out so far is ruled out for values up to this size."""
        return min(self.solver.least_reach, self._overflow_reach)

    def witnesses(self, condition: Condition) -> Witnesses:
        return Witnesses(self._policy, self.vocabulary.raw, self._signals, condition)

    def candidates(self, is_hit: Witnesses) -> Iterator[Candidate]:
        """A point of each region that is not proved to miss the witnesses' condition.

        If there are none, no observation within the bounds meets it. One that fails `is_hit`
        comes from a region too thin to decide, or has a product that its operands do not give.
        """
        vocabulary, condition = self.vocabulary, is_hit.condition
        heads = vocabulary.heads_in(condition)
        graph = deciding(self._policy, heads)
        read = self._signals.columns_read
        if heads:
            read = read.union(np.flatnonzero(graph.magnitudes.any(axis=0)).tolist())
        questions = inequalities_of(condition)
        domain = Domain(self._signals.flat, vocabulary.raw, questions, read, self._arithmetic)
        stack: list[dict[int, Segment]] = [{}]
        while stack:
            tied = stack.pop()
            found = self._in_case(graph, domain.case(tied), is_hit)
            if len(tied) == len(domain.loose):
                yield from found
            elif (first := next(found, None)) is not None:
                if is_hit(first):
                    yield first
                column, segments = domain.loose[len(tied)]
                stack += [tied | {column: segment} for segment in reversed(segments)]

    def _in_case(self, graph: Graph, case: Case, is_hit: Witnesses) -> Iterator[Candidate]:
        vocabulary, parts = self.vocabulary, _conjuncts(is_hit.condition)
        early = Joined("and", tuple(p for p in parts if not vocabulary.mentions_action(p)))
        late = Joined("and", tuple(p for p in parts if vocabulary.mentions_action(p)))
        outcomes = Outcomes(graph, vocabulary, case)
        relations = SignalRelations(self._signals, case)
        at_leaf = cache(lambda leaf: outcomes.at_leaf(late, leaf))
        for start in self._meeting(relations.region, mapped(early, case.asking)):
            for region in self._through_graph(graph, start, at_leaf) if late.parts else [start]:
                yield from self._points(region, relations, is_hit)
        self.solver.least_reach = min(self.solver.least_reach, outcomes.reach)

    def _through_graph(
        self, graph: Graph, start: Region, at_leaf: Callable[[int], Condition]
    ) -> Iterator[Region]:
        # From the leaves up, strike out the nodes from which no path can meet the condition.
        live = [False] * graph.n_splits + [
            any(self._meeting(start, at_leaf(leaf))) for leaf in range(graph.n_leaves)
        ]
        for split, (terms, threshold, no, yes) in reversed(list(enumerate(graph.splits))):
            sides = ((no, False), (yes, True))
            live[split] = any(live[c] and self._where(start, terms, threshold, h) for c, h in sides)
        # Trying each shared node once, on its own, can save trying every path that leads to it.
        for split in reversed(range(graph.n_splits if live[0] else 0)):
            live[split] = live[split] and any(live[child] for child in graph.children[split])
            if graph.n_parents[split] > 1:
                live[split] = any(self._walk(graph, split, start, live, at_leaf))
        return self._walk(graph, 0, start, live, at_leaf)

    def _walk(
        self,
        graph: Graph,
        root: int,
        start: Region,
        live: list[bool],
        at_leaf: Callable[[int], Condition],
    ) -> Iterator[Region]:
        stack: list[tuple[int, Region | None]] = [(root, start)]
        while stack:
            node, region = stack.pop()
            if region is None or not live[node]:
                continue
            if node >= graph.n_splits:
                parts = self._meeting(region, at_leaf(node - graph.n_splits))
                yield from filter(None, map(self._narrow, parts))
            elif region := self._narrow(region):
                terms, threshold, no, yes = graph.splits[node]
                sides = [(no, self._where(region, terms, threshold, False))]
                sides += [(yes, self._where(region, terms, threshold, True))]
                # The side that holds the known point needs no program, so it goes first.
                stack += sorted(sides, key=lambda side: bool(side[1] and side[1].holds_point))

    def _meeting(self, region: Region, condition: Condition) -> Iterator[Region]:
        """Regions that together are the part of `region` that meets the condition."""
        stack: list[tuple[Region, tuple[Condition, ...]]] = [(region, (condition,))]
        while stack:
            self._step()
            region, pending = stack.pop()
            if not pending:
                yield region
            elif isinstance(first := pending[0], Inequality):
                if part := self._where(region, first.terms, first.threshold, first.holds):
                    stack.append((part, pending[1:]))
            elif first.joiner == "and":
                stack.append((region, first.parts + pending[1:]))
            elif region.answer(first) is True:
                stack.append((region, pending[1:]))
            else:
                stack += [(region, (option, *pending[1:])) for option in reversed(first.parts)]

    def _points(
        self, start: Region, relations: SignalRelations, is_hit: Witnesses
    ) -> Iterator[Candidate]:
        """Branch and bound until the point is a real one: on flags, categories and integers, on
        the pieces of signals, and last on the operands of products.
        """
        definitions = relations.needed_in(start)
        stack: list[tuple[Region | None, int]] = [(start, 0)]
        while stack:
            region, halvings = stack.pop()
            if not (region := self._narrow(tightened(region, definitions))):
                continue
            question = _on_a_fraction(region)
            if not question and not is_hit(candidate := relations.candidate(region)):
                question = open_question(region, definitions)
                may_halve = not question and self._halvings_left and halvings < _HALVINGS_IN_A_ROW
                if may_halve and (question := halving(region, definitions, halvings)):
                    halvings, self._halvings_left = halvings + 1, self._halvings_left - 1
                question = question or _on_a_whole_number(region)
            if question:
                sides = (not question.holds, question.holds)
                stack += [(self._where(region, *question[:2], side), halvings) for side in sides]
            else:
                yield candidate

    def _where(self, region: Region, terms: Terms, threshold: float, holds: bool) -> Region | None:
        """A region takes sums to be finite. One term that overflows still compares as it should."""
        room = self._arithmetic.greatest / 2
        if self._arithmetic is not FLOAT64 and (len(terms) > 1 or abs(threshold) == 2 * room):
            sizes = ((abs(w), max(map(abs, region.box[column]))) for column, w in terms)
            if sum(weight * size for weight, size in sizes) > room:
                reach = room / sum(abs(weight) for _, weight in terms)
                self._overflow_reach = min(self._overflow_reach, reach)
        return region.where(terms, threshold, holds)

    def _narrow(self, region: Region | None) -> Region | None:
        self._step()
        if region and self.solver.n_programs >= self.budget and not region.holds_point:
            raise OutOfBudgetError
        return self.solver.narrow(region)

    def _step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise OutOfBudgetError


def _on_a_fraction(region: Region) -> Inequality | None:
    return _parting(region, [c for c in region.binary | region.whole if region.point[c] % 1])


def _on_a_whole_number(region: Region) -> Inequality | None:
    whole, read = region.binary | region.whole, (c for terms in region.sums for c, _ in terms)
    return _parting(region, [c for c in read if c in whole and region.box[c][0] < region.box[c][1]])


def _parting(region: Region, columns: list[int]) -> Inequality | None:
    """Between two whole numbers of the first column. It holds on the side to try first."""
    if not columns:
        return None
    column = min(columns)
    cut = min(math.floor(region.point[column]), region.box[column][1] - 1) + 0.5
    # The side nearer to zero goes first, or the search could walk off for ever.
    return Inequality(((column, 1.0),), cut, not (column in region.whole and cut > 0))


def _conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, Inequality) or condition.joiner == "or":
        return [condition]
    return [conjunct for part in condition.parts for conjunct in _conjuncts(part)]
