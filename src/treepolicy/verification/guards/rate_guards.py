"""Guards for moving bounds, such as the rate `abs(valve - previous(valve)) <= 10`.

Each leaf gets a split on its own sum, beyond which the bound itself becomes the action. The guards
of fixed bounds go on afterwards. Where both leave an interval, that ends within the two.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context, Decimal
from functools import cache
from typing import NamedTuple

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.language.conditions import ALWAYS, Condition, Inequality, Joined, inequalities_of
from treepolicy.policy import Floats, Schema, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.editing import merge_duplicates
from treepolicy.policy.notes import carried
from treepolicy.verification.guards.diagrams import NotedBuilder, Test
from treepolicy.verification.proofs.arithmetic import FLOAT32, FLOAT64
from treepolicy.verification.proofs.claims import Claim, Vocabulary, holds, mapped
from treepolicy.verification.proofs.forms import by_head, from_heads
from treepolicy.verification.proofs.moving_bounds import Excess
from treepolicy.verification.proofs.regions import value_range

Equation = tuple[Terms, float]


class _Bounds(NamedTuple):
    """On the columns of the schema. None of `excesses` may occur, `unless` this holds."""

    name: str
    unless: Condition
    excesses: list[Excess]


class RateGuards:
    """False if no claim has a moving bound. `fixed_claims` say all that the claims say besides."""

    def __init__(self, claims: Sequence[Claim], schema: Schema) -> None:
        self._vocabulary = Vocabulary(schema)
        self._box = [value_range(column.feature) for column in schema.columns]
        self._by_head: dict[int, list[_Bounds]] = {}
        self.fixed_claims: list[Claim] = []
        for claim in claims:
            for unless, part in self._parts(claim.rule, ALWAYS.negated(), claim):
                if isinstance(part, Inequality) and self._moves(part):
                    self._add(claim, unless, part)
                else:
                    self.fixed_claims.append(replace(claim, when=unless.negated(), then=part))

    def __bool__(self) -> bool:
        return bool(self._by_head)

    def without_tanh(self, policy: TreePolicy) -> TreePolicy:
        """No split can follow a bound through tanh, so its tangent at 0 stands in, clipped."""
        heads = list(policy.schema.actions.heads)
        if not (curved := [index for index in self._by_head if heads[index].rule == "tanh"]):
            return policy
        parts = list(by_head(policy))
        for index in curved:
            (low, high), graph = heads[index].bounds, parts[index].graph
            half, heads[index] = (high - low) / 2, heads[index].with_rule("clip")
            weights, biases = (
                graph.leaf_weights * half[:, None],
                low + half * (1 + graph.leaf_biases),
            )
            parts[index] = replace(
                parts[index], graph=graph.with_leaf_coefficients(weights, biases)
            )
        schema = replace(policy.schema, actions=policy.schema.actions.with_heads(heads))
        return from_heads(parts, replace(policy, schema=schema))

    def apply(self, policy: TreePolicy) -> TreePolicy:
        if not self:
            return policy
        parts = enumerate(by_head(policy))
        return from_heads(
            [self._guarded(one, self._by_head.get(i, [])) for i, one in parts], policy
        )

    def strip(self, policy: TreePolicy) -> TreePolicy:
        """Without the very splits that `apply` gives its leaves."""
        if not self:
            return policy
        parts = list(by_head(policy))
        for index, bounds in self._by_head.items():
            graph = parts[index].graph
            tests = {
                self._test(excess, equations[excess.output.place])
                for one in bounds
                for excess in one.excesses
                for equations in graph.leaves.equations
            }
            bare = graph.redirect({n: s[2] for n, s in enumerate(graph.splits) if s[:2] in tests})
            merged = merge_duplicates(bare)
            notes = carried(carried(parts[index].notes, bare), merged)
            parts[index] = replace(parts[index], graph=merged, notes=notes)
        return from_heads(parts, policy)

    def override(self, x: Sequence[float], row: Floats) -> None:
        """Moves a row of the environment's action within the bounds."""
        for bounds in self._by_head.values():
            for _, unless, excesses in bounds:
                for excess in [] if holds(unless, x, FLOAT64) else excesses:
                    terms, bias = self._on_bound(excess)
                    output, bound = excess.output, FLOAT64.total(terms, x) + bias
                    if excess.weight * (row[output.index] - bound) > 0:
                        bound = min(max(bound, output.low), output.high)
                        row[output.index] = np.rint(bound) if output.is_whole else bound

    def _moves(self, condition: Condition) -> bool:
        return any(map(self._vocabulary.is_moving_bound, inequalities_of(condition)))

    def _parts(
        self, condition: Condition, unless: Condition, claim: Claim
    ) -> Iterator[tuple[Condition, Condition]]:
        """Each moving bound on its own, and the rest, with where they need not hold."""
        if isinstance(condition, Inequality) or not self._moves(condition):
            yield unless, condition
        elif condition.joiner == "and":
            for part in condition.parts:
                yield from self._parts(part, unless, claim)
        else:
            acting, *more = filter(self._vocabulary.mentions_action, condition.parts)
            if more:
                raise UnsupportedError(
                    f"No guard can keep '{claim.name}': it leaves a choice between a moving bound "
                    "and something else about the action. Let its 'when' read no action."
                )
            others = (part for part in condition.parts if part is not acting)
            yield from self._parts(acting, Joined("or", (unless, *others)), claim)

    def _add(self, claim: Claim, unless: Condition, question: Inequality) -> None:
        vocabulary = self._vocabulary
        places = {
            column: vocabulary.rule_column(column, claim) for column, _ in question.terms[:-1]
        }
        excess = Excess.of(question.negated(), vocabulary, places)
        if not np.isfinite([excess.output.low, excess.output.high]).all():
            raise UnsupportedError(
                f"To guard '{claim.name}', '{excess.output.name}' needs a lower and an upper bound."
            )
        unless = mapped(unless, lambda q: Inequality(*vocabulary.as_split(q, claim), q.holds))
        (head,) = vocabulary.heads_in(question)
        bounds = self._by_head.setdefault(head, [])
        if not bounds or bounds[-1][:2] != (claim.name, unless):
            bounds.append(_Bounds(claim.name, unless, []))
        bounds[-1].excesses.append(excess)

    def _guarded(self, policy: TreePolicy, bounds: list[_Bounds]) -> TreePolicy:
        if not bounds:
            return policy
        graph, builder = policy.graph, NotedBuilder(policy.graph.n_columns)

        def asking(condition: Condition, no: int, yes: int, note: str) -> int:
            if isinstance(condition, Inequality):
                return builder.test(
                    condition[:2], *((no, yes) if condition.holds else (yes, no)), note
                )
            is_and = condition.joiner == "and"
            node = yes if is_and else no
            for part in reversed(condition.parts):
                node = asking(part, no, node, note) if is_and else asking(part, node, yes, note)
            return node

        @cache
        def from_bounds(equations: tuple[Equation, ...], first: int) -> int:
            if first == len(bounds):
                sums, biases = zip(*equations, strict=True)
                return builder.linear_leaf(list(map(builder.row, sums)), biases)
            name, unless, _ = bounds[first]
            return asking(
                unless, limited(equations, first, 0), from_bounds(equations, first + 1), name
            )

        @cache
        def limited(equations: tuple[Equation, ...], first: int, done: int) -> int:
            name, _, excesses = bounds[first]
            if done == len(excesses):
                return from_bounds(equations, first + 1)
            excess, place = excesses[done], excesses[done].output.place
            moved = (*equations[:place], self._on_bound(excess), *equations[place + 1 :])
            no, yes = (limited(one, first, done + 1) for one in (equations, moved))
            return builder.test(self._test(excess, equations[place]), no, yes, name)

        leaves = list(map(tuple, graph.leaves.equations))
        for node, equations in enumerate(leaves, graph.n_splits):
            builder.notes[from_bounds(equations, len(bounds))] = policy.notes.get(node, "")
        root = builder.copy(graph, policy.notes, [from_bounds(one, 0) for one in leaves])
        guarded, notes = builder.noted_graph(root)
        return replace(policy, graph=guarded, notes=notes)

    def _test(self, excess: Excess, equation: Equation) -> Test:
        """It holds where this sum would be in excess, or nearly."""
        terms, bias = equation
        threshold = self._with_margin(excess, equation) - excess.weight * bias
        return excess.terms_with(terms), float(f"{threshold:.14g}")

    def _on_bound(self, excess: Excess) -> Equation:
        terms = tuple((column, -weight / excess.weight) for column, weight in excess.terms)
        threshold = self._with_margin(excess, (terms, excess.threshold / excess.weight))
        return terms, threshold / excess.weight + 0.0

    def _with_margin(self, excess: Excess, equation: Equation) -> float:
        """The claim's number, less a margin of one digit that serves in float32 too."""
        sure = min(excess.sure_threshold(*equation, self._box, one) for one in (FLOAT64, FLOAT32))
        margin = Context(1, ROUND_CEILING).create_decimal(1.5 * max(excess.threshold - sure, 0))
        return float(Decimal(repr(excess.threshold)) - margin)
