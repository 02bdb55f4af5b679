"""Between one graph for all heads and a graph for each, with the notes on their rules."""

from collections.abc import Sequence
from dataclasses import replace

from treepolicy.policy import ActionPart, Graph, MultiActions, Schema, TreePolicy, constant_graph
from treepolicy.policy.notes import joined
from treepolicy.policy.product import graphs_of, separated, shared, smaller_form


def constant_policy(schema: Schema, outputs: Sequence[float] | None = None) -> TreePolicy:
    """One that always takes one action. `outputs` are the leaf's, with a class for a choice."""
    return TreePolicy(constant_graph(schema.actions, len(schema.columns), outputs), schema)


def by_head(policy: TreePolicy) -> tuple[TreePolicy, ...]:
    """A policy for each head."""
    if len((actions := policy.schema.actions).heads) == 1:
        return (policy,)
    return _with_graph(policy, separated(policy.graph, actions)).subpolicies


def from_heads(heads: Sequence[TreePolicy], like: TreePolicy) -> TreePolicy:
    """With the rules and notes of these, one for each head or one for all, in place of its own."""
    whole = heads[0]
    if whole.schema.actions.is_composite != like.schema.actions.is_composite:
        whole = TreePolicy.of_subpolicies(heads, like.schema)
    return replace(like, graph=whole.graph, notes=whole.notes)


def by_groups(policy: TreePolicy, groups: list[list[int]]) -> list[TreePolicy]:
    """For each group of heads, a policy with one graph."""
    if groups == [list(range(len(policy.schema.actions.heads)))]:
        return [_with_graph(policy, shared(policy.graph))]
    parts = by_head(policy)
    return [_together([parts[head] for head in group]) for group in groups]


def from_groups(parts: list[TreePolicy], groups: list[list[int]], like: TreePolicy) -> TreePolicy:
    """The way back. The other heads keep their rules."""
    if groups == [list(range(len(like.schema.actions.heads)))]:
        return from_heads(parts, like)
    heads = dict(enumerate(by_head(like)))
    for group, part in zip(groups, parts, strict=True):
        heads.update(zip(group, by_head(part), strict=True))
    return from_heads(list(heads.values()), like)


def in_smaller_form(policy: TreePolicy) -> TreePolicy:
    return _with_graph(policy, smaller_form(policy.graph, policy.schema.actions))


def _together(parts: list[TreePolicy]) -> TreePolicy:
    if len(parts) == 1:
        return parts[0]
    heads = tuple(part.schema.actions.heads[0] for part in parts)
    spaces = tuple(ActionPart("discrete" if head.choices else "box") for head in heads)
    schema = replace(parts[0].schema, actions=MultiActions(heads, "tuple", spaces))
    whole = TreePolicy.of_subpolicies(parts, schema)
    return _with_graph(whole, shared(whole.graph))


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
