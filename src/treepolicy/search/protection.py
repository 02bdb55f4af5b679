"""The branches of a person's own rules that the search leaves alone, and what else it changed."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from treepolicy.policy import NO, YES, Floats, Graph, TreePolicy
from treepolicy.policy.editing import merge_duplicates, skip_repeated_questions, with_unit_leads
from treepolicy.policy.printing import NodeFormatter
from treepolicy.search.grafting import grafted


class Protection:
    """A branch with a comment, or one that no state of `x` reaches, may be there for safety. It
    stays, with every test on the way to it. The search has the `free` rules for all other states.
    """

    def __init__(self, given: TreePolicy, x: Floats) -> None:
        self._given, self._open, free = given, [], []
        for part in given.subpolicies:
            graph, edges = part.graph, _protected_edges(part.graph, part.notes, x)
            kept = {node for edge in edges for node in _below(graph, graph.children[edge])}
            kept |= {n for n in range(graph.n_splits) if _below(graph, n) & {e[0] for e in edges}}
            kept |= {0} & part.notes.keys()
            self._open.append([node for node in range(graph.n_nodes) if node not in kept])
            others = {
                s: int(graph.children[s, 1 - side])
                for s, side in edges
                if (s, 1 - side) not in edges
            }
            free.append(graph.redirect(others))
        self.free = given.with_graphs(free)
        self.leaves_nothing = not any(self._open)
        self.keeps_anything = sum(map(len, self._open)) < sum(g.n_nodes for g in given.graphs)

    def complete(self, free: TreePolicy) -> TreePolicy:
        if free.schema is not self._given.schema:  # It may have more signals.
            self._given = self._given.with_schema(free.schema)
        triples = zip(self._given.graphs, self._open, free.graphs, strict=True)
        return free.with_graphs([skip_repeated_questions(grafted(*triple)) for triple in triples])

    def with_comments(self, complete: TreePolicy) -> TreePolicy:
        """Each on the node that says what its own did."""
        said = dict(enumerate(_contents(self._given)))
        comments = {said[node]: note for node, note in self._given.notes.items()}
        complete = complete.with_graphs(map(merge_duplicates, complete.graphs))
        notes = {n: comments[own] for n, own in enumerate(_contents(complete)) if own in comments}
        return dataclasses.replace(complete, notes=notes)


def _protected_edges(graph: Graph, notes: Mapping[int, str], x: Floats) -> set[tuple[int, int]]:
    visits, edges = graph.edge_visits(x[np.isfinite(x).all(axis=1)]), set()
    for split, children in enumerate(graph.children.tolist()):
        note, sizes = notes.get(split), [graph.replace(root=child).n_terms for child in children]
        for side, child in enumerate(children):
            # The graph does not say which side was the body. It is `yes`, or else the shorter.
            goes_on = child < graph.n_splits and notes.get(child) == note
            is_body = bool(note) and not goes_on and (side == YES or sizes[NO] <= sizes[YES])
            if is_body or not visits[split, side] or (child >= graph.n_splits and child in notes):
                edges.add((split, side))
    return edges


def _below(graph: Graph, node: int) -> set[int]:
    """With itself."""
    return set(graph.replace(root=int(node)).origins.tolist())


def _contents(policy: TreePolicy) -> Iterator[object]:
    for index, graph in enumerate(policy.graphs):
        yield from ((index, *split[:2]) for split in graph.splits)
        for weights, biases in zip(graph.leaf_weights, graph.leaf_biases, strict=True):
            yield index, weights.tobytes(), biases.tobytes()


def changed_tests(given: TreePolicy, result: TreePolicy) -> Iterator[str]:
    """A sentence for each test of the given rules that the result does not make as it was."""
    after = list(_tests(result))
    asked = {text for _, *sides in after for text in sides}
    for names, text, _ in dict.fromkeys(_tests(given)):
        if text not in asked:
            moved = [other for its_names, other, _ in after if its_names == names]
            yield f"Moved: {text} is now {moved[0]}." if moved else f"Removed: {text}."


def _tests(policy: TreePolicy) -> Iterator[tuple[frozenset[str], str, str]]:
    """What each split reads, and its two sides, in a form that does not depend on its scale."""
    for part in policy.subpolicies:
        graph, names = with_unit_leads(part.graph), np.array(part.schema.column_names)
        question = NodeFormatter(part.with_graph(graph)).question
        for split, weights in enumerate(graph.weights):
            yield frozenset(names[weights != 0]), question(split), question(split, holds=False)
