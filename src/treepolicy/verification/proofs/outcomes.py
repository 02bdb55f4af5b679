"""What a condition on the action asks of the observation, once a leaf decides."""

import itertools
from collections.abc import Sequence

from treepolicy.language.conditions import ALWAYS, Condition, Joined, Question
from treepolicy.policy import ClassLeaves, ContinuousActions, Graph, ProductGraph
from treepolicy.policy.arrays import Terms
from treepolicy.policy.leaves import full_order
from treepolicy.verification.proofs.arithmetic import last_failing
from treepolicy.verification.proofs.claims import Vocabulary, mapped
from treepolicy.verification.proofs.domain import Case

Equations = Sequence[tuple[Terms, float]]


def deciding(graph: Graph, heads: set[int], vocabulary: Vocabulary) -> Graph:
    """A graph that decides these heads as `graph` does. The others' own graphs are left out."""
    if not isinstance(graph, ProductGraph):
        return graph
    graphs = (
        own if head in heads else own.replace(root=own.n_splits)
        for head, own in enumerate(graph.graphs)
    )
    return ProductGraph(graphs, vocabulary.schema.actions)


class Outcomes:
    """Each answer is a condition on the columns of the case's region."""

    def __init__(self, graph: Graph, vocabulary: Vocabulary, case: Case) -> None:
        self._graph, self._vocabulary, self._case = graph, vocabulary, case
        self._actions = vocabulary.schema.actions

    def possible(self, condition: Condition, leaf: int) -> Condition:
        """Where an action of this leaf meets the condition. A mask can force any action."""
        if not self._vocabulary.schema.masked:
            return self._given(condition, self._equations(leaf))
        classes = range(len(self._actions.names))
        return Joined("or", tuple(self._given(condition, [((), k)]) for k in classes))

    def preferred(self, condition: Condition, leaf: int) -> Condition:
        """Where the leaf's first action meets it, or one that comes before one that does not."""
        leaves = self._graph.leaves
        if not (self._vocabulary.schema.masked and isinstance(leaves, ClassLeaves)):
            return self._given(condition, self._equations(leaf))
        order = [[((), k)] for k in full_order(leaves.preferences[leaf], len(self._actions.names))]
        inversions = (
            Joined("and", (self._given(condition, one), self._given(condition.negated(), after)))
            for one, after in itertools.pairwise(order)
        )
        return Joined("or", (self._given(condition, order[0]), *inversions))

    def _equations(self, leaf: int) -> Equations:
        """A class stands as a constant, as it does among several heads."""
        leaves = self._graph.leaves
        if isinstance(leaves, ClassLeaves):
            return [((), leaves.output(leaf, ()))]
        return leaves.equations[leaf]

    def _given(self, condition: Condition, equations: Equations) -> Condition:
        def translated(question: Question) -> Condition:
            if not self._vocabulary.mentions_action(question):
                return self._case.asking(question)
            if self._vocabulary.is_about_choices(question):
                return self._of_choices(question, equations)
            return self._of_number(question, equations)

        return mapped(condition, translated)

    def _of_choices(self, question: Question, equations: Equations) -> Condition:
        places = (self._vocabulary.action_columns[column] for column, _ in question.terms)
        taken = [float(equations[self._actions.slices[h].start][1] == k) for h, k in places]
        terms = tuple(enumerate(weight for _, weight in question.terms))
        is_above = self._case.region.arithmetic.total(terms, taken) > question.threshold
        return ALWAYS if is_above == question.holds else ALWAYS.negated()

    def _of_number(self, question: Question, equations: Equations) -> Condition:
        """The output rule and the cast are monotonic, so a bound on the action bounds the sum."""
        ((column, weight),) = question.terms
        index, place = self._vocabulary.action_columns[column]
        head = self._actions.heads[index]
        assert isinstance(head, ContinuousActions)
        terms, bias = equations[self._actions.slices[index].start + place]
        arithmetic = self._case.region.arithmetic
        near = arithmetic.nearest

        def is_past(total: float) -> bool:
            action = arithmetic.action(head, place, near(near(total) + bias))
            return (near(weight * action) > question.threshold) == (weight > 0)

        return Question(terms, last_failing(is_past), question.holds == (weight > 0))
