"""Searches every path of a policy for observations that may meet a condition."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from treepolicy.analysis.arithmetic import FLOAT64, Arithmetic, last_failing
from treepolicy.analysis.claims import Vocabulary
from treepolicy.analysis.domain import Case, Domain, Segment
from treepolicy.analysis.linear_programs import Solver
from treepolicy.analysis.regions import Region
from treepolicy.graph import ClassLeaves, Floats, TreePolicy
from treepolicy.graph.arrays import Terms
from treepolicy.graph.rules.conditions import ALWAYS, Condition, Joined, Question, questions_of

# Rounding errors grow with the values. A proof must outlast them at least this far.
MIN_PROOF_RANGE = 1e9
# One in float32 often does not, and from here on its range is still worth telling.
_MIN_TOLD_RANGE = 1e3
# Many steps need no linear program, and must end too.
_STEPS_PER_PROGRAM = 50


class OutOfBudgetError(Exception):
    """The search has used all its linear programs or steps."""


class PathSearch:
    """`policy` has the numbers of `arithmetic`. No sum that was relied on overflows in float32
    for values up to ±`overflow_reach`.
    """

    def __init__(
        self, policy: TreePolicy, vocabulary: Vocabulary, arithmetic: Arithmetic, *, budget: int
    ) -> None:
        self.solver = Solver(MIN_PROOF_RANGE if arithmetic is FLOAT64 else _MIN_TOLD_RANGE)
        self.overflow_reach = math.inf
        self._policy, self._graph, self._vocabulary = policy, policy.graph, vocabulary
        self._arithmetic, self._budget, self._steps = arithmetic, budget, 0

    def candidates(
        self, condition: Condition, is_hit: Callable[[Floats], bool]
    ) -> Iterator[Floats]:
        """Inputs from each region that is not proved to miss the condition.

        If there are none, no observation within the bounds meets it. One that fails `is_hit`
        comes from a region too thin to decide.
        """
        vocabulary, read = self._vocabulary, set()
        if vocabulary.mentions_action(condition):
            read = set(np.flatnonzero(self._graph.magnitudes.any(axis=0)).tolist())
        domain = Domain(
            self._policy.schema, vocabulary.raw, questions_of(condition), read, self._arithmetic
        )
        stack: list[dict[int, Segment]] = [{}]
        while stack:
            tied = stack.pop()
            found = self._in_case(condition, domain.case(tied), is_hit)
            if len(tied) == len(domain.loose):
                yield from found
            elif (first := next(found, None)) is not None:
                if is_hit(first):
                    yield first
                column, segments = domain.loose[len(tied)]
                stack += [tied | {column: segment} for segment in reversed(segments)]

    def _in_case(
        self, condition: Condition, case: Case, is_hit: Callable[[Floats], bool]
    ) -> Iterator[Floats]:
        vocabulary, parts = self._vocabulary, _conjuncts(condition)
        early = Joined("and", tuple(p for p in parts if not vocabulary.mentions_action(p)))
        late = Joined("and", tuple(p for p in parts if vocabulary.mentions_action(p)))
        at_leaf = cache(partial(self._translate, late, case))
        for start in self._meeting(case.region, self._translate(early, case, 0)):
            for region in self._through_graph(start, at_leaf) if late.parts else [start]:
                yield from self._whole_points(region, case, is_hit)

    def _through_graph(
        self, start: Region, at_leaf: Callable[[int], Condition]
    ) -> Iterator[Region]:
        # From the leaves up, strike out the nodes from which no path can meet the condition.
        # Trying each shared node once, on its own, can save trying every path that leads to it.
        graph = self._graph
        live = [False] * graph.n_splits + [
            any(self._meeting(start, at_leaf(leaf))) for leaf in range(graph.n_leaves)
        ]
        for split in reversed(range(graph.n_splits)):
            live[split] = any(live[child] for child in graph.children[split])
            if graph.n_parents[split] > 1:
                live[split] = any(self._walk(split, start, live, at_leaf))
        return self._walk(0, start, live, at_leaf)

    def _walk(
        self, root: int, start: Region, live: list[bool], at_leaf: Callable[[int], Condition]
    ) -> Iterator[Region]:
        graph = self._graph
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
            elif isinstance(first := pending[0], Question):
                if part := self._where(region, first.terms, first.threshold, first.holds):
                    stack.append((part, pending[1:]))
            elif first.joiner == "and":
                stack.append((region, first.parts + pending[1:]))
            else:
                stack += [(region, (option, *pending[1:])) for option in reversed(first.parts)]

    def _whole_points(
        self, start: Region, case: Case, is_hit: Callable[[Floats], bool]
    ) -> Iterator[Floats]:
        """Branch and bound: on flags, categories and integers, until the point is a real one."""
        stack: list[Region | None] = [start]
        while stack:
            if not (region := self._narrow(stack.pop())):
                continue
            whole = region.binary | region.whole
            undecided = [column for column in whole if region.point[column] % 1]
            if not undecided and not is_hit(case.inputs(region)):
                read = (column for terms in region.sums for column, _ in terms)
                undecided = [c for c in read if c in whole and region.box[c][0] < region.box[c][1]]
            if undecided:
                column = min(undecided)
                cut = min(math.floor(region.point[column]), region.box[column][1] - 1) + 0.5
                # The side nearer to zero goes first, or the search could walk off for ever.
                sides = (True, False) if column in region.whole and cut > 0 else (False, True)
                stack += [region.where(((column, 1.0),), cut, above) for above in sides]
            else:
                yield case.inputs(region)

    def _translate(self, condition: Condition, case: Case, leaf: int) -> Condition:
        """The condition on the region's columns, given that this leaf decides the action."""
        if isinstance(condition, Joined):
            parts = tuple(self._translate(part, case, leaf) for part in condition.parts)
            return Joined(condition.joiner, parts)
        if not self._vocabulary.mentions_action(condition):
            return case.asking(condition)
        weights = {c - self._vocabulary.first_action: weight for c, weight in condition.terms}
        leaves, actions = self._graph.leaves, self._policy.schema.actions
        if isinstance(leaves, ClassLeaves):
            is_above = weights.get(leaves.output(leaf, ()), 0.0) > condition.threshold
            return ALWAYS if is_above == condition.holds else ALWAYS.negated()

        # The output rule and the cast are monotonic, so a bound on the action bounds the sum.
        ((output, weight),) = weights.items()
        terms, bias = leaves.equations[leaf][output]

        near = self._arithmetic.nearest

        def is_past(total: float) -> bool:
            action = self._arithmetic.action(actions, output, near(near(total) + bias))
            return (near(weight * action) > condition.threshold) == (weight > 0)

        return Question(terms, last_failing(is_past), condition.holds == (weight > 0))

    def _where(self, region: Region, terms: Terms, threshold: float, holds: bool) -> Region | None:
        """A region takes sums to be finite. One term that overflows still compares as it should."""
        room = self._arithmetic.greatest / 2
        if self._arithmetic is not FLOAT64 and (len(terms) > 1 or abs(threshold) == 2 * room):
            sizes = ((abs(w), max(map(abs, region.box[column]))) for column, w in terms)
            if sum(weight * size for weight, size in sizes) > room:
                reach = room / sum(abs(weight) for _, weight in terms)
                self.overflow_reach = min(self.overflow_reach, reach)
        return region.where(terms, threshold, holds)

    def _narrow(self, region: Region | None) -> Region | None:
        self._step()
        if region and self.solver.n_programs >= self._budget and not region.holds_point:
            raise OutOfBudgetError
        return self.solver.narrow(region)

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _STEPS_PER_PROGRAM * (self._budget + self._graph.n_nodes):
            raise OutOfBudgetError


def _conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, Question) or condition.joiner == "or":
        return [condition]
    return [conjunct for part in condition.parts for conjunct in _conjuncts(part)]
