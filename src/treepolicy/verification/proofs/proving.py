"""Decides a claim for every observation within the bounds, by a search of the policy's paths."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.language.conditions import (
    ALWAYS,
    Condition,
    Inequality,
    Joined,
    inequalities_of,
    mapped,
    truth,
)
from treepolicy.language.literals import format_name
from treepolicy.policy import Feature, Floats, Graph, ProductGraph, Schema, Signal, TreePolicy
from treepolicy.policy.arithmetic import EVERYTHING, FLOAT64, MIN_PROOF_RANGE, Arithmetic
from treepolicy.policy.arrays import Terms
from treepolicy.policy.scopes import claimed_conditions
from treepolicy.policy.single_precision import arithmetic_of
from treepolicy.verification.proofs.cases import Case, Segment, is_clamped, segments
from treepolicy.verification.proofs.claims import Claim, Vocabulary, with_claimed_signals
from treepolicy.verification.proofs.definitions import halving, needed_in, open_question, tightened
from treepolicy.verification.proofs.faulty_steps import at_each_fault
from treepolicy.verification.proofs.forms import constant_policy
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.regions import Region
from treepolicy.verification.proofs.signals import Signals
from treepolicy.verification.proofs.verdicts import Counterexample, Status, Verdict
from treepolicy.verification.proofs.witnesses import Witnesses, is_plain

DEFAULT_BUDGET = 10_000

# Many steps need no linear program, and must end too.
_STEPS_PER_PROGRAM = 50
# The operands of products are halved this often on the way to one point, and this often in all.
_HALVINGS_IN_A_ROW = 16
_HALVINGS = 400
# After this many counterexamples that may be unreachable, the search for a surer one ends.
_MOST_UNSURE = 12
_ON_A_BOUNDARY = "It lies within rounding error of a boundary; a little margin may mend the claim."
_TOO_THIN = "The claim fails or holds only within rounding error. Leave it a little margin."
_ASSUMED = "A proof lets a memory, and what is not linear, take any value within its range."
_MASKED = "That is under every mask that allows some action which keeps the claim."


def prove(
    policy: TreePolicy, claim: Claim, *, budget: int = DEFAULT_BUDGET, numbers: str = "float64"
) -> Verdict:
    """`budget` is the most linear programs to solve. `numbers` names the policy's arithmetic."""
    arithmetic = arithmetic_of(numbers)
    if (schema := with_claimed_signals(_as_declared(_as_seen(policy)), [claim])) != policy.schema:
        policy = policy.with_schema(schema)
    search = PathSearch(arithmetic.rounded(policy), arithmetic, budget=budget)
    claim, vocabulary = claim.on(schema).rounded(arithmetic), search.vocabulary
    violation = claim.rule.negated()
    example, why_undecided = _refuted(search, search.witnesses(violation))

    def verdict(status: Status, *notes: str) -> Verdict:
        note = " ".join(filter(None, notes))
        return Verdict(claim.text, status, example, note, search.solver.n_programs)

    if example is not None:
        note = "" if is_plain(example) else _ON_A_BOUNDARY
        return verdict("counterexample", _ASSUMED if example.may_be_unreachable else note)
    if why_undecided:
        return verdict("undecided", why_undecided)

    # The claim holds either way, so running out of budget here is no fault.
    status: Status = "proved"
    reach, note = search.reach, _reach_note(search)
    meets_when = search.witnesses(_for_some_action(claim.when, vocabulary))
    with contextlib.suppress(OutOfBudgetError):
        if next(search.candidates(meets_when), None) is None:
            status, reach, note = "vacuous", search.reach, _reach_note(search)
    if reach < MIN_PROOF_RANGE:
        return verdict("undecided", note, "Declare narrower bounds.")
    if status != "proved" or not vocabulary.mentions_action(violation):
        return verdict(status, note)
    doubt = _on_faulty_steps(policy, claim, partial(prove, budget=budget, numbers=numbers))
    return doubt or verdict(status, _MASKED if schema.masked else "", note)


def refuse_vacuous(claims: Iterable[Claim], policy: TreePolicy | None = None) -> None:
    """Such a claim would pass every gate, and protect nothing."""
    for claim in claims:
        verdict = prove(policy or constant_policy(claim.schema), replace(claim, then=ALWAYS))
        if verdict.status == "vacuous":
            raise InputError(
                "No observation within the declared bounds meets the condition of this claim, so "
                f"it says nothing:\n    {claim.text}\nCheck its numbers and units, or the bounds."
            )


def _on_faulty_steps(
    policy: TreePolicy, claim: Claim, decide: Callable[[TreePolicy, Claim], Verdict]
) -> Verdict | None:
    """None if it holds there too. The fallback acts, behind the guards of the recorded claims."""
    recorded, row, actions = policy.provenance.requirements, policy.fallback, policy.schema.actions
    if claim.text in recorded:
        return None
    is_guarded = bool(claimed_conditions(policy.schema, recorded))
    if row is None and not is_guarded:
        return None
    actions = actions.with_heads([h.with_rule("clip") if h.curve else h for h in actions.heads])
    outputs = None if row is None else actions.leaf_row(row).tolist()
    for asked in at_each_fault(policy, claim):
        fallback = constant_policy(replace(asked.schema, actions=actions), outputs)
        verdict = decide(fallback, replace(asked, then=ALWAYS.negated()) if is_guarded else asked)
        if is_guarded and (example := verdict.counterexample):
            note = f"No rule acts at {example.given}. Require the claim, so that a guard keeps it."
            return replace(verdict, status="undecided", counterexample=None, note=note)
        if verdict.status in ("counterexample", "undecided"):
            return verdict
    return None


def _as_seen(policy: TreePolicy) -> Schema:
    """Bounds that its episodes have left are not relied on."""
    schema, seen = policy.schema, policy.provenance.outside_bounds

    def widened(feature: Feature) -> Feature:
        ends = (*feature.bounds, *seen[feature.name])
        return replace(feature, low=min(ends), high=max(ends))

    features = tuple(
        widened(f) if f.name in seen and not f.digit_of else f for f in schema.features
    )
    return replace(schema, features=features) if seen else schema


def _as_declared(schema: Schema) -> Schema:
    """A stored policy may have guessed that a number is a flag or a category. No proof does."""
    if not any(feature.inferred for feature in schema.features):
        return schema
    equalities = [
        Signal(column.name, f"{format_name(column.feature.name)} == {column.equals}")
        for column in schema.columns
        if column.feature.inferred and column.equals is not None
    ]
    numbers = schema.renamed(
        features=(
            replace(f, kind="number", categories=(), start=0, inferred=False) if f.inferred else f
            for f in schema.features
        )
    )
    return numbers.with_signals([*numbers.signals, *equalities])


def _for_some_action(condition: Condition, vocabulary: Vocabulary) -> Condition:
    """Whether it can hold must not depend on the policy, whose guards may see that it does not."""
    box = [EVERYTHING] * vocabulary.first_action
    for output in map(vocabulary.output_at, vocabulary.action_columns):
        box.append((0.0, 1.0) if output.choices else (output.low, output.high))

    def possible(question: Inequality) -> Condition:
        if not vocabulary.mentions_action(question):
            return question
        end = FLOAT64.extent(question.terms, box)[question.holds]
        return truth((end > question.threshold) == question.holds)

    return mapped(condition, possible)


class OutOfBudgetError(Exception):
    """The search has used all its linear programs or steps."""


class PathSearch:
    """`policy` has the numbers of the arithmetic."""

    def __init__(self, policy: TreePolicy, arithmetic: Arithmetic, *, budget: int) -> None:
        self._policy, self._arithmetic = policy, arithmetic
        self._signals = signals = Signals(policy.schema, arithmetic)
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

    def candidates(self, is_hit: Witnesses) -> Iterator[Floats]:
        """A point of each region that is not proved to miss the witnesses' condition.

        If there are none, no observation within the bounds meets it. One that fails `is_hit`
        comes from a region too thin to decide, or has a product that its operands do not give.
        """
        vocabulary, columns = self.vocabulary, self._signals.columns
        heads = vocabulary.heads_in(is_hit.condition)
        graph, read = self._deciding(heads), set().union(*vocabulary.schema.operands.values())
        if heads:
            read.update(columns[column].source for column in np.flatnonzero(graph.read_columns))
        clamped = [c for c, own in enumerate(columns) if own.source in read and is_clamped(own)]
        sums = (q.terms for q in inequalities_of(is_hit.condition) if len(q.terms) > 1)
        in_sums = {column for terms in sums for column, _ in terms}
        loose = [c for c in clamped if c in in_sums or columns[c].feature.kind != "number"]
        stack: list[dict[int, Segment]] = [{}]
        while stack:
            tied = stack.pop()
            found = self._in_case(graph, Case(vocabulary, self._signals, clamped, tied), is_hit)
            if len(tied) == len(loose):
                yield from found
            elif (first := next(found, None)) is not None:
                if is_hit(first):
                    yield first
                choices = segments(columns[index := loose[len(tied)]], self._arithmetic)
                stack += [tied | {index: segment} for segment in reversed(choices)]

    def _deciding(self, heads: set[int]) -> Graph:
        """Decides these heads as the policy does, on the claim's columns.

        The others' own graphs are left out.
        """
        policy, places = self._policy, self.vocabulary.raw_columns
        sources = np.full(self.vocabulary.first_action, -1)
        sources[places] = range(len(places))
        graphs = [graph.with_columns(sources) for graph in policy.graphs]
        if not policy.is_separate:
            return graphs[0]
        for head in set(range(len(graphs))) - heads:
            graphs[head] = graphs[head].replace(root=graphs[head].n_splits)
        return ProductGraph(graphs, policy.schema.actions)

    def _in_case(self, graph: Graph, case: Case, is_hit: Witnesses) -> Iterator[Floats]:
        vocabulary, parts = self.vocabulary, _conjuncts(is_hit.condition)
        early = Joined("and", tuple(p for p in parts if not vocabulary.mentions_action(p)))
        late = Joined("and", tuple(p for p in parts if vocabulary.mentions_action(p)))
        at_leaf = cache(partial(case.at_leaf, graph, late))
        for start in self._meeting(case.region, mapped(early, case.asking)):
            for region in self._through_graph(graph, start, at_leaf) if late.parts else [start]:
                yield from self._points(region, case, is_hit)
        self.solver.least_reach = min(self.solver.least_reach, case.reach)

    def _through_graph(
        self, graph: Graph, start: Region, at_leaf: Callable[[int], Condition]
    ) -> Iterator[Region]:
        def walk(root: int) -> Iterator[Region]:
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
                live[split] = any(walk(split))
        return walk(0)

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

    def _points(self, start: Region, case: Case, is_hit: Witnesses) -> Iterator[Floats]:
        """Branch and bound until the point is a real one: on flags, categories and integers, on
        the pieces of signals, and last on the operands of products.
        """
        definitions = needed_in(start, case.region, self._signals.definitions)
        stack: list[tuple[Region | None, int]] = [(start, 0)]
        while stack:
            region, halvings = stack.pop()
            if not (region := self._narrow(tightened(region, definitions))):
                continue
            question = _on_a_fraction(region)
            if not question and not is_hit(candidate := case.candidate(region)):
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


def _refuted(search: PathSearch, breaks_claim: Witnesses) -> tuple[Counterexample | None, str]:
    """The best counterexample, and why the claim is undecided if there is none."""
    examples: list[Counterexample] = []
    why_undecided = ""
    try:
        for candidate in search.candidates(breaks_claim):
            if (example := breaks_claim.example(candidate)) is None:
                why_undecided = _TOO_THIN
                continue
            if is_plain(example) and not example.may_be_unreachable:
                return example, ""
            examples.append(example)
            if sum(one.may_be_unreachable for one in examples) >= _MOST_UNSURE:
                break
    except OutOfBudgetError:
        why_undecided = (
            f"The budget of {search.budget:,} ran out. Raise --budget, or narrow the condition."
        )
    best = min(examples, key=lambda one: (one.may_be_unreachable, not is_plain(one)), default=None)
    return best, why_undecided


def _reach_note(search: PathSearch) -> str:
    if math.isinf(search.reach):
        return ""
    limit = format_number(10.0 ** math.floor(math.log10(search.reach)))
    is_rounding = search.reach == search.solver.least_reach
    cause = "rounding may decide" if is_rounding else "a sum may overflow"
    return f"This holds for values up to ±{limit}; beyond, {cause}."
