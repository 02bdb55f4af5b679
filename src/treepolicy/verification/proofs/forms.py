"""Between one graph for all heads and a graph for each, with the notes on their rules."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treepolicy.policy import Graph, TreePolicy
from treepolicy.policy.notes import joined
from treepolicy.policy.product import graphs_of, separated, shared, smaller_form


def by_head(policy: TreePolicy) -> tuple[TreePolicy, ...]:
    """A policy for each head."""
    actions: Any = policy.schema.actions
    if len(actions.heads) == 1:
        return (policy,)
    return _with_graph(policy, separated(policy.graph, actions)).subpolicies


def from_heads(heads: Sequence[TreePolicy], like: TreePolicy) -> TreePolicy:
    """With the rules and notes of these, one for each head or one for all, in place of its own."""
    whole = heads[0] if len(heads) == 1 else TreePolicy.of_subpolicies(heads, like.schema)
    return replace(like, graph=whole.graph, notes=whole.notes)


def in_one_graph(policy: TreePolicy) -> TreePolicy:
    return _with_graph(policy, shared(policy.graph))


def in_smaller_form(policy: TreePolicy) -> TreePolicy:
    return _with_graph(policy, smaller_form(policy.graph, policy.schema.actions))


def _with_graph(policy: TreePolicy, graph: Graph) -> TreePolicy:
    """A split takes the notes of those that asked the same. Leaves lose theirs."""
    if graph is policy.graph:
        return policy
    by_question: dict[object, str] = {}
    for node, question in _questions(policy.graph).items():
        by_question[question] = joined(by_question.get(question, ""), policy.notes.get(node, ""))
    notes = {n: note for n, q in _questions(graph).items() if (note := by_question.get(q))}
    return replace(policy, graph=graph, notes=notes)


def _questions(graph: Graph) -> dict[int, object]:
    """What each split asks, by the number that its note has."""
    questions: dict[int, object] = {}
    first = 0
    for one in graphs_of(graph):
        questions |= {node: split[:2] for node, split in enumerate(one.splits, first)}
        first += one.n_nodes
    return questions
