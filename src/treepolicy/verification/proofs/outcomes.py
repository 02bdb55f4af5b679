"""What a condition on the action asks of the observation, once a leaf decides."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from treepolicy.language.conditions import ALWAYS, Condition, Inequality, Joined
from treepolicy.policy import Graph, ProductGraph, TreePolicy
from treepolicy.policy.arrays import Terms, terms_of
from treepolicy.policy.leaves import full_order
from treepolicy.verification.proofs.arithmetic import MIN_PROOF_RANGE, last_failing
from treepolicy.verification.proofs.claims import Vocabulary, mapped
from treepolicy.verification.proofs.domain import Case
from treepolicy.verification.proofs.moving_bounds import Excess

# A moving bound on an action that passes through tanh is judged in this many slices of its range.
_TANH_SLICES = 64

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
            terms = map(terms_of, graph.leaf_weights[leaf])
            return self._given(
                condition, list(zip(terms, graph.leaf_biases[leaf].tolist(), strict=True))
            )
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
        vocabulary = self._vocabulary
        taken = [
            float(equations[vocabulary.output_at(c).index][1] == vocabulary.action_columns[c].place)
            for c, _ in question.terms
        ]
        terms = tuple(enumerate(weight for _, weight in question.terms))
        is_above = self._arithmetic.total(terms, taken) > question.threshold
        return ALWAYS if is_above == question.holds else ALWAYS.negated()

    def _of_number(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        """The output rule and the cast are monotonic, so a bound on the action bounds the sum."""
        ((column, weight),) = question.terms
        output, near = self._vocabulary.output_at(column), self._arithmetic.nearest

        def is_past(total: float) -> bool:
            action = self._arithmetic.action(output, near(near(total) + bias))
            return (near(weight * action) > question.threshold) == (weight > 0)

        return Inequality(terms, last_failing(is_past), question.holds == (weight > 0))

    def _of_moving_bound(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        arithmetic, box = self._arithmetic, self._case.region.box
        excess = Excess.of(question, self._vocabulary, self._case.places)
        output, sign = excess.output, math.copysign(1, excess.weight)
        if not terms:
            return self._with_action(question, arithmetic.action(output, bias))
        # From the end of the action's range that is least in excess, to the other.
        best, worst = (arithmetic.action(output, side * math.inf) for side in (-sign, sign))
        if output.rule == "tanh":
            column, cuts = (
                question.terms[-1][0],
                np.linspace(best, worst, _TANH_SLICES + 1).tolist(),
            )
            slices = (
                (
                    self._with_action(question, end),
                    self._of_number(
                        Inequality(((column, -sign),), -sign * start, False), terms, bias
                    ),
                )
                for start, end in itertools.pairwise(map(arithmetic.nearest, cuts))
            )
            return Joined("or", tuple(Joined("and", parts) for parts in slices))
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
            return ALWAYS if (weight * action > 0) == question.holds else ALWAYS.negated()
        last = near(weight * action)
        threshold = last_failing(lambda total: near(near(total) + last) > question.threshold)
        return self._case.asking(Inequality(tuple(observed), threshold, question.holds))
