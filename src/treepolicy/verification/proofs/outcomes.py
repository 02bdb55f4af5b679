"""What a condition on the action asks of the observation, once a leaf decides.

A *moving bound* on an action moves with the observation, as in `valve - previous(valve) <= 10`.
A leaf's sum, its cast and the claim's own sum are each rounded. So such a bound is shown on the sum
of the two, with a slack that covers every rounding, and a guard leaves a margin for that slack.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from treepolicy.language.conditions import Condition, Inequality, Joined, mapped, truth
from treepolicy.policy import Graph, Output, ProductGraph, TreePolicy
from treepolicy.policy.arithmetic import (
    MIN_PROOF_RANGE,
    Arithmetic,
    Interval,
    last_failing,
)
from treepolicy.policy.arrays import Terms
from treepolicy.policy.leaves import full_order
from treepolicy.verification.proofs.claims import Vocabulary
from treepolicy.verification.proofs.domain import Case

# A moving bound on an action that passes through tanh is judged in slices, between these cuts.
_TANH_CUTS = 65

Equations = Sequence[tuple[Terms, float]]


def deciding(policy: TreePolicy, heads: set[int]) -> Graph:
    """A graph that decides these heads as the policy does. The others' own graphs are left out."""
    if not policy.is_separate:
        return policy.graph
    graphs = (
        own if head in heads else own.replace(root=own.n_splits)
        for head, own in enumerate(policy.graphs)
    )
    return ProductGraph(graphs, policy.schema.actions)


class Excess(NamedTuple):
    """`terms + weight * action` is above `threshold`, or if it is not strict, at least that.

    `is_whole` says that both parts are whole numbers, and `is_previous` that `terms` read nothing
    but an earlier value of this action.
    """

    output: Output
    terms: Terms
    weight: float
    threshold: float
    is_strict: bool
    is_whole: bool
    is_previous: bool

    @classmethod
    def of(
        cls, question: Inequality, vocabulary: Vocabulary, place: Callable[[int], int]
    ) -> "Excess":
        """`place` gives the column to read for each of the claim's, but for the action's."""
        sign = 1.0 if question.holds else -1.0
        *observed, (column, weight) = ((c, sign * w) for c, w in question.terms)
        output, columns = vocabulary.output_at(column), vocabulary.raw.columns
        is_whole = output.is_whole and weight % 1 == 0
        return cls(
            output,
            tuple(sorted((place(c), w) for c, w in observed)),
            weight,
            sign * question.threshold,
            question.holds,
            is_whole
            and all(w % 1 == 0 and columns[c].feature.kind != "number" for c, w in observed),
            [vocabulary.is_previous(c, output) for c, _ in observed] == [True],
        )

    def terms_with(self, leaf_terms: Terms) -> Terms:
        """With a leaf's sum in place of the action."""
        weights = defaultdict(float, self.terms)
        for column, weight in leaf_terms:
            weights[column] += self.weight * weight
        return tuple(sorted((column, weight) for column, weight in weights.items() if weight))

    def sure_threshold(
        self, leaf_terms: Terms, bias: float, box: Sequence[Interval], arithmetic: Arithmetic
    ) -> float:
        """Where the leaf's action is not clipped and is in excess, its sum is above this.

        That holds for values up to `arithmetic.reach`, where the box is wider.
        """
        if self.is_previous and self.is_strict and not (bias or self.terms_with(leaf_terms)):
            return self.threshold  # The action is repeated, and nothing is rounded.

        def size(terms: Terms) -> float:
            return sum(abs(w) * arithmetic.size_of(box[column]) for column, w in terms)

        output, threshold = self.output, self.threshold
        leaf_size = size(leaf_terms) + abs(bias)
        cast = 0.5
        if not output.is_whole:
            held = math.inf if output.rule == "identity" else max(abs(output.low), abs(output.high))
            info = np.finfo(output.head.dtype)
            cast = float(info.eps) * min(leaf_size, held) + float(info.smallest_subnormal)
        if self.is_whole:
            threshold = math.floor(threshold) + 1 if self.is_strict else math.ceil(threshold)
        total = size(self.terms) + abs(self.weight) * leaf_size + abs(threshold)
        rounding = (len(self.terms) + len(leaf_terms) + 4) * (
            arithmetic.epsilon * total + arithmetic.underflow * (1 + abs(self.weight))
        )
        return threshold - rounding - abs(self.weight) * cast


class Outcomes:
    """Each answer is a condition on the columns of the case's region, for values up to `reach`.

    It is exact, except that for a moving bound it holds a little more widely than it need.
    """

    def __init__(self, graph: Graph, vocabulary: Vocabulary, case: Case) -> None:
        self._graph, self._vocabulary, self._case = graph, vocabulary, case
        self._arithmetic, self.reach = case.region.arithmetic, math.inf

    def at_leaf(self, condition: Condition, leaf: int) -> Condition:
        """Where the leaf's action meets it, or under a mask one preferred to one that fails."""
        graph, schema = self._graph, self._vocabulary.schema
        if not schema.masked:
            answers = graph.answers(leaf, schema.actions)
            return self._given(condition, [(answer.terms, answer.bias) for answer in answers])
        classes = full_order(graph.leaves.preferences[leaf], len(schema.actions.names))
        order = [[((), k)] for k in classes]
        inversions = (
            Joined("and", (self._given(condition, one), self._given(condition.negated(), after)))
            for one, after in itertools.pairwise(order)
        )
        return Joined("or", (self._given(condition, order[0]), *inversions))

    def _given(self, condition: Condition, equations: Equations) -> Condition:
        vocabulary = self._vocabulary

        def translated(question: Inequality) -> Condition:
            if not vocabulary.mentions_action(question):
                return self._case.asking(question)
            if vocabulary.is_about_choices(question):
                return self._of_choices(question, equations)
            terms, bias = equations[vocabulary.output_at(question.terms[-1][0]).index]
            translate = self._of_moving_bound if len(question.terms) > 1 else self._of_number
            return translate(question, terms, bias)

        return mapped(condition, translated)

    def _of_choices(self, question: Inequality, equations: Equations) -> Condition:
        asked = ((c, self._vocabulary.action_columns[c]) for c, _ in question.terms)
        taken = {c: float(equations[own.output.index][1] == own.place) for c, own in asked}
        is_above = self._arithmetic.total(question.terms, taken) > question.threshold
        return truth(is_above == question.holds)

    def _of_number(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        ((column, weight),) = question.terms
        last = self._arithmetic.last_sum_before(question, self._vocabulary.output_at(column), bias)
        return Inequality(terms, last, question.holds == (weight > 0))

    def _of_moving_bound(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        arithmetic, box = self._arithmetic, self._case.region.box
        excess = Excess.of(question, self._vocabulary, self._case.places.__getitem__)
        output, sign = excess.output, math.copysign(1, excess.weight)
        if not terms:
            return self._with_action(question, arithmetic.action(output, bias))
        # From the end of the action's range that is least in excess, to the other.
        best, worst = (arithmetic.action(output, side * math.inf) for side in (-sign, sign))
        if output.rule == "tanh":
            cuts = [arithmetic.nearest(float(cut)) for cut in np.linspace(best, worst, _TANH_CUTS)]

            def in_slice(start: float, end: float) -> Condition:
                from_start = Inequality(((question.terms[-1][0], -sign),), -sign * start, False)
                parts = self._with_action(question, end), self._of_number(from_start, terms, bias)
                return Joined("and", parts)

            return Joined("or", tuple(map(in_slice, cuts, cuts[1:])))
        if any(max(map(abs, box[c])) > MIN_PROOF_RANGE for c, _ in terms + excess.terms):
            self.reach = arithmetic.reach
        threshold = excess.sure_threshold(terms, bias, box, arithmetic) - excess.weight * bias
        unclipped = Inequality(excess.terms_with(terms), threshold)
        within = Joined("and", (unclipped, self._with_action(question, worst)))
        return Joined("or", (self._with_action(question, best), within))

    def _with_action(self, question: Inequality, action: float) -> Condition:
        """The action is the last term of the claim's sum, so this is exact."""
        (*observed, (_, weight)), near = question.terms, self._arithmetic.nearest
        if math.isinf(action):
            return truth((weight * action > 0) == question.holds)
        last = near(weight * action)
        threshold = last_failing(lambda total: near(near(total) + last) > question.threshold)
        return self._case.asking(Inequality(tuple(observed), threshold, question.holds))
