"""Guards for moving bounds, such as the rate `abs(valve - previous(valve)) <= 10`.

Each leaf gets a split on its own sum, beyond which the bound itself becomes the action. The guards
of fixed bounds go on afterwards. Where both leave an interval, that ends within the two.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context, Decimal
from functools import cache, partial
from typing import NamedTuple

from treepolicy.errors import UnsupportedError
from treepolicy.language.conditions import (
    Condition,
    Inequality,
    Joined,
    branched,
    inequalities_of,
    mapped,
    truth,
)
from treepolicy.policy import TreePolicy
from treepolicy.policy.arithmetic import FLOAT64
from treepolicy.policy.editing import merge_duplicates, with_scaled_outputs
from treepolicy.policy.graph import Node, split_node
from treepolicy.policy.notes import carried
from treepolicy.policy.single_precision import FLOAT32
from treepolicy.verification.guards.diagrams import Equation, Leaf, RuleBuilder, Test
from treepolicy.verification.proofs.cases import Excess
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.forms import by_head, from_heads
from treepolicy.verification.proofs.regions import value_range


class _Bounds(NamedTuple):
    """On the columns of the schema. None of `excesses` may occur, `unless` this holds."""

    name: str
    unless: Condition
    excesses: list[Excess]


class RateGuards:
    """False if no claim has a moving bound. `fixed_claims` say all that the claims say besides."""

    def __init__(self, claims: Sequence[Claim], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._box = [value_range(column.feature) for column in vocabulary.schema.columns]
        self._by_head: dict[int, list[_Bounds]] = {}
        self.fixed_claims: list[Claim] = []
        for claim in claims:
            self._sort(claim, claim.rule, truth(False))

    def __bool__(self) -> bool:
        return bool(self._by_head)

    def without_curves(self, policy: TreePolicy) -> TreePolicy:
        """No split can follow a bound through tanh, so its tangent at 0 stands in, clipped."""
        heads = list(policy.schema.actions.heads)
        if not (curved := [index for index in self._by_head if heads[index].curve]):
            return policy
        parts = list(by_head(policy))
        for index in curved:
            if (rule := heads[index].rule) != "tanh":
                raise UnsupportedError(f"No guard keeps a moving bound through the rule '{rule}'.")
            (centre, half), heads[index] = heads[index].unit_scales, heads[index].with_rule("clip")
            tangent = with_scaled_outputs(parts[index].graph, half, centre)
            parts[index] = replace(parts[index], graph=tangent)
        schema = replace(policy.schema, actions=policy.schema.actions.with_heads(heads))
        return from_heads(parts, replace(policy, schema=schema))

    def apply(self, policy: TreePolicy) -> TreePolicy:
        return self._changed(policy, self._guarded)

    def strip(self, policy: TreePolicy) -> TreePolicy:
        """Without the very splits that `apply` gives its leaves."""
        return self._changed(policy, self._bare)

    def _sort(self, claim: Claim, part: Condition, unless: Condition) -> None:
        """Takes each moving bound on its own, and the rest, with where they need not hold."""
        vocabulary = self._vocabulary
        if not any(map(vocabulary.is_moving_bound, inequalities_of(part))):
            self.fixed_claims.append(replace(claim, when=unless.negated(), then=part))
        elif isinstance(part, Inequality):
            self._add(claim, part, unless)
        elif part.joiner == "and":
            for one in part.parts:
                self._sort(claim, one, unless)
        else:
            acting, *more = filter(vocabulary.mentions_action, part.parts)
            if more:
                raise UnsupportedError(
                    f"No guard can keep '{claim.name}': it leaves a choice between a moving bound "
                    "and something else about the action. Let its 'when' read no action."
                )
            others = (one for one in part.parts if one is not acting)
            self._sort(claim, acting, Joined("or", (unless, *others)))

    def _add(self, claim: Claim, question: Inequality, unless: Condition) -> None:
        vocabulary = self._vocabulary
        place_of = partial(vocabulary.rule_column, claim=claim)
        excess = Excess(question.negated(), vocabulary, place_of)
        if math.isinf(excess.output.high - excess.output.low):
            raise UnsupportedError(
                f"To guard '{claim.name}', '{excess.output.name}' needs a lower and an upper bound."
            )
        unless = mapped(unless, lambda q: Inequality(*vocabulary.as_split(q, claim), q.holds))
        (head,) = vocabulary.heads_in(question)
        bounds = self._by_head.setdefault(head, [])
        if not bounds or bounds[-1][:2] != (claim.name, unless):
            bounds.append(_Bounds(claim.name, unless, []))
        bounds[-1].excesses.append(excess)

    def _changed(
        self, policy: TreePolicy, change: Callable[[TreePolicy, list[_Bounds]], TreePolicy]
    ) -> TreePolicy:
        if not self:
            return policy
        parts = list(by_head(policy))
        for index, bounds in self._by_head.items():
            parts[index] = change(parts[index], bounds)
        return from_heads(parts, policy)

    def _guarded(self, policy: TreePolicy, bounds: list[_Bounds]) -> TreePolicy:
        builder = RuleBuilder(policy)

        @cache
        def within(leaf: Leaf, first: int = 0) -> Node:
            """Within the bounds from the `first` on."""
            if first == len(bounds):
                return builder.leaf(leaf)
            name, unless, _ = bounds[first]
            no, yes = limited(leaf, first, 0), within(leaf, first + 1)
            return branched(unless, no, yes, partial(split_node, note=name))

        @cache
        def limited(leaf: Leaf, first: int, done: int) -> Node:
            name, _, excesses = bounds[first]
            if done == len(excesses):
                return within(leaf, first + 1)
            excess, place = excesses[done], excesses[done].output.place
            moved = (*leaf[:place], self._on_bound(excess), *leaf[place + 1 :])
            no, yes = (limited(one, first, done + 1) for one in (leaf, moved))
            return split_node(*self._test(excess, leaf[place]), no, yes, name)

        return builder.policy(builder.own_rules(within))

    def _bare(self, policy: TreePolicy, bounds: list[_Bounds]) -> TreePolicy:
        graph, excesses = policy.graph, (excess for one in bounds for excess in one.excesses)
        leaves = graph.leaves.equations
        tests = {self._test(one, leaf[one.output.place]) for one in excesses for leaf in leaves}
        bare = graph.redirect({n: s[2] for n, s in enumerate(graph.splits) if s[:2] in tests})
        merged = merge_duplicates(bare)
        return replace(policy, graph=merged, notes=carried(carried(policy.notes, bare), merged))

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
