"""Rewrites of a graph that every learner needs. Each returns a new graph."""

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.policy.arrays import Floats, Ints, terms_of
from treepolicy.policy.graph import NO, YES, Graph, Node, graph_of, split_node, splits_leading_to
from treepolicy.policy.schema import Schema


def with_unit_leads(graph: Graph) -> Graph:
    """Scale each split so that its first weight is 1 or -1."""
    first = (graph.weights != 0).argmax(axis=1)
    lead = np.abs(graph.weights[np.arange(graph.n_splits), first])
    return graph.replace(weights=graph.weights / lead[:, None], thresholds=graph.thresholds / lead)


def to_raw_units(graph: Graph, mean: Floats, scale: Floats) -> Graph:
    """From a graph on `(x - mean) / scale` to the same rules on `x`, with unit leads."""
    return with_unit_leads(_substitute(graph, 1 / scale, -mean / scale))


def to_standard_units(graph: Graph, mean: Floats, scale: Floats) -> Graph:
    """From a graph on `x` to the same rules on `(x - mean) / scale`, with splits of length 1."""
    graph = _substitute(graph, scale, mean)
    length = np.linalg.norm(graph.weights, axis=1)
    return graph.replace(
        weights=graph.weights / length[:, None], thresholds=graph.thresholds / length
    )


def steepened(graph: Graph, factor: float) -> Graph:
    """The same decisions, with each split's sum and threshold this many times as large."""
    return graph.replace(weights=factor * graph.weights, thresholds=factor * graph.thresholds)


def _substitute(graph: Graph, factor: Floats, offset: Floats) -> Graph:
    """Put `factor * x + offset` wherever the graph reads `x`."""
    weights, biases = graph.leaf_weights, graph.leaf_biases
    return graph.replace(
        weights=graph.weights * factor,
        thresholds=graph.thresholds - graph.weights @ offset,
        leaves=graph.leaves.with_coefficients(weights * factor, biases + weights @ offset),
    )


def with_scaled_outputs(graph: Graph, factor: Floats, offset: Floats) -> Graph:
    """Its leaves give `factor * y + offset` where they gave `y`. For classes, pass 1 and 0."""
    weights, biases = graph.leaf_weights * factor[:, None], graph.leaf_biases * factor + offset
    return graph.with_leaf_coefficients(weights, biases)


def with_plain_flags(graph: Graph, schema: Schema) -> Graph:
    """Rewrite each split that asks about one flag or category alone as `column > 0.5`."""
    weights, thresholds, children = map(np.array, (graph.weights, graph.thresholds, graph.children))
    for split, (terms, threshold, no, yes) in enumerate(graph.splits):
        column, weight = terms[0]
        if len(terms) == 1 and schema.columns[column].is_binary:
            when_set, when_clear = weight > threshold, threshold < 0
            if when_set != when_clear:
                weights[split, column], thresholds[split] = 1.0, 0.5
                children[split] = (no, yes) if when_set else (yes, no)
    return graph.replace(weights=weights, thresholds=thresholds, children=children)


def merge_duplicates(graph: Graph) -> Graph:
    """Share equal leaves and subgraphs, and bypass splits whose sides are equal. Exact."""
    same_as = list(range(graph.n_nodes))
    first_with: dict[object, int] = {}
    for leaf in range(graph.n_leaves):
        content = graph.leaf_content(leaf)
        same_as[graph.n_splits + leaf] = first_with.setdefault(content, graph.n_splits + leaf)
    for split in reversed(range(graph.n_splits)):
        terms, threshold, no, yes = graph.splits[split]
        no, yes = same_as[no], same_as[yes]
        question = (terms, threshold, no, yes)
        same_as[split] = no if no == yes else first_with.setdefault(question, split)
    return graph.redirect(dict(enumerate(same_as)))


def skip_repeated_questions(graph: Graph) -> Graph:
    """Lead each edge past the splits that every path to it has already answered. Exact."""
    children = np.array(graph.children)
    answers: dict[int, dict[object, int]] = {0: {}}
    for split in range(graph.n_splits):
        if (before := answers.pop(split, None)) is None:
            continue
        for side in (NO, YES):
            known, child = before | {graph.splits[split][:2]: side}, int(children[split, side])
            while child < graph.n_splits and graph.splits[child][:2] in known:
                child = int(graph.children[child, known[graph.splits[child][:2]]])
            children[split, side] = child
            if child < graph.n_splits:
                answers[child] = dict(answers.get(child, known).items() & known.items())
    return graph.replace(children=children)


def drop_unvisited(graph: Graph, x: Floats) -> Graph:
    """Bypass every split that sends all the rows of `x` one way."""
    return drop_unused_edges(graph, graph.edge_visits(x))


def drop_unused_edges(graph: Graph, visits: Ints) -> Graph:
    """The same, from how often each split's (no, yes) edges were taken."""
    one_way = np.flatnonzero(visits.min(axis=1) == 0)
    taken = graph.children[one_way, visits[one_way].argmax(axis=1)]
    return graph.redirect(dict(zip(one_way.tolist(), taken.tolist(), strict=True)))


def unfold(graph: Graph, *, max_splits: int) -> Graph:
    """The tree that acts as `graph` does, with a copy of each shared node for each path to it."""
    sizes = [0] * graph.n_nodes
    for split in reversed(range(graph.n_splits)):
        sizes[split] = 1 + sum(sizes[child] for child in graph.children[split])
    if sizes[0] > max_splits:
        raise UnsupportedError(
            f"As a tree, with its shared nodes copied, this policy has {sizes[0]:,} splits; "
            f"the limit is {max_splits:,}. Simplify it first."
        )
    nodes = [0]
    for node in nodes:  # Grows as it goes: a breadth-first walk.
        nodes += graph.splits[node][2:] if node < graph.n_splits else ()
    is_split = (copies := np.array(nodes)) < graph.n_splits
    numbers = np.where(is_split, is_split.cumsum(), sizes[0] + (~is_split).cumsum()) - 1
    splits, leaves = copies[is_split], graph.leaves.take(copies[~is_split] - graph.n_splits)
    return Graph(graph.weights[splits], graph.thresholds[splits], numbers[1:], leaves)


def argmax_graph(values: Graph) -> Graph:
    """From leaves that give a value for each action to the action with the highest.

    A leaf of `A` linear values becomes `A(A-1)/2` comparisons. A tie keeps the first.
    """
    ends = map(_tournament, values.leaf_weights, values.leaf_biases)
    return graph_of(splits_leading_to(values, ends), values.n_columns)[0]


def _tournament(weights: Floats, biases: Floats) -> Node:
    # following[a] is what remains to be asked if action `a` leads after the current challenger.
    following = [Node(classes=[action]) for action in range(len(biases))]
    for challenger in reversed(range(1, len(biases))):
        following = [
            split_node(
                terms_of(weights[challenger] - weights[leader]),
                biases[leader] - biases[challenger],
                yes=following[challenger],
                no=following[leader],
            )
            for leader in range(challenger)
        ]
    return following[0]
