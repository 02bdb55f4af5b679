"""Proposes smaller graphs: the removals that change the fewest actions come first."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treepolicy.policy import Floats, Graph, Ints, TreePolicy
from treepolicy.policy.editing import drop_unvisited, merge_duplicates
from treepolicy.search.coefficients import coefs_of, owners, with_coefs
from treepolicy.search.episodes import States
from treepolicy.search.grafting import with_graph_at
from treepolicy.search.imitation import Imitation, columns_of, sparser_coefs
from treepolicy.verification.proofs.forms import by_head, from_heads

# What each node adds to a graph's size, from its number of terms and whether it is a split.
Price = Callable[[Ints, Ints], Ints]

_SHARE_OF_A_STEP = 0.1
_NODES_PLAYED, _CONSTANT_LEAVES_PLAYED, _TERMS_REFITTED = 4, 2, 3


def whole_size(terms: Ints, is_split: Ints) -> Ints:
    return terms + is_split


def terms_only(terms: Ints, is_split: Ints) -> Ints:
    return terms


def splits_only(terms: Ints, is_split: Ints) -> Ints:
    return is_split


def terms_beyond(limit: int) -> Price:
    return lambda terms, is_split: is_split * np.maximum(terms - limit, 0)


def size_of(graph: Graph, price: Price = whole_size) -> int:
    return int(price(*_node_terms(graph)).sum())


class Removal(NamedTuple):
    """Gives equation `place` the numbers `coef`, or sends node `place`'s states to `target`."""

    loss_per_unit: float
    saves: int
    place: int
    coef: Floats | None = None
    target: int = 0


def smaller_imitations(policy: TreePolicy, states: States, n_terms: int) -> Iterator[TreePolicy]:
    """Where heads share their splits, a split may matter to only some of them."""
    is_shared = len(policy.graphs) < len(policy.schema.actions.heads)
    for form in [policy, from_heads(by_head(policy), policy)] if is_shared else [policy]:
        for index, (actions, graph) in enumerate(form.heads):
            imitation = Imitation(graph, actions, states)
            for smaller in _best_removals(imitation, n_terms):
                yield with_graph_at(form, index, imitation.in_raw_units(smaller))


def _best_removals(imitation: Imitation, n_terms: int) -> list[Graph]:
    """Those that imitation ranks first: a split dropped or two leaves merged, a term dropped with
    all else refitted, a leaf made constant, and as many of these as save `n_terms`.
    """
    start, ranked = imitation.start, removals(imitation, imitation.start, whole_size)
    nodes = [one for one in ranked if one.coef is None][:_NODES_PLAYED]
    terms = [one for one in ranked if one.coef is not None][:_TERMS_REFITTED]
    graphs = [_remove(imitation, start, [one]) for one in (*nodes, *terms)]
    graphs += _constant_leaves(imitation, start)
    if n_terms > 1:
        graphs += [*pruning_path(imitation, start, down_to=max(size_of(start) - n_terms, 0))][-1:]
    return graphs


def pruning_path(
    imitation: Imitation,
    graph: Graph,
    price: Price = whole_size,
    down_to: int = 0,
    *,
    keeps_nodes: bool = False,
) -> Iterator[Graph]:
    """Ever smaller graphs, each about a tenth less than the last and refitted."""
    visited = drop_unvisited(graph, imitation.x)
    if size_of(visited, price) < size_of(graph, price):
        yield (graph := visited)
    while (size := size_of(graph, price)) > down_to:
        wanted = min(math.ceil(_SHARE_OF_A_STEP * size), size - down_to)
        ranked = removals(imitation, graph, price)
        chosen = _cheapest([r for r in ranked if r.coef is not None or not keeps_nodes], wanted)
        if not chosen:
            return
        graph = _remove(imitation, graph, chosen)
        yield graph


def _constant_leaves(imitation: Imitation, graph: Graph) -> list[Graph]:
    """With one leaf made constant: those that lose least by each term."""
    nodes, rows = owners(graph), graph.rows_at_nodes(imitation.x)
    loss, found = imitation.losses(graph)[0].sum(), []
    for node in range(graph.n_splits, graph.n_nodes if graph.n_splits else 0):
        coefs, own = coefs_of(graph), nodes == node
        if (saves := np.count_nonzero(coefs[own, :-1])) > 1 and len(rows[node]):
            coefs[own, -1] += coefs[own, :-1] @ imitation.x[rows[node]].mean(axis=0)
            coefs[own, :-1] = 0
            constant = with_coefs(graph, coefs)
            found.append(((imitation.losses(constant)[0].sum() - loss) / saves, node, constant))
    return [imitation.refit(constant) for *_, constant in sorted(found)[:_CONSTANT_LEAVES_PLAYED]]


def _remove(imitation: Imitation, graph: Graph, chosen: Sequence[Removal]) -> Graph:
    coefs = coefs_of(graph)
    for removal in chosen:
        if removal.coef is not None:
            coefs[removal.place] = removal.coef
    targets = {removal.place: removal.target for removal in chosen if removal.coef is None}
    smaller = merge_duplicates(with_coefs(graph, coefs).redirect(targets))
    return drop_unvisited(imitation.refit(smaller), imitation.x)


def removals(imitation: Imitation, graph: Graph, price: Price) -> list[Removal]:
    """Every removal that lowers the price, by the loss that it adds for each unit that it saves."""
    table, rows = imitation.losses(graph), graph.rows_at_nodes(imitation.x)
    found = [
        *_node_removals(graph, table, rows, price),
        *_term_removals(imitation, graph, table, rows, price),
    ]
    return sorted(found, key=lambda removal: (removal.loss_per_unit, -removal.saves))


def _node_removals(
    graph: Graph, table: Floats, rows: list[Ints], price: Price
) -> Iterator[Removal]:
    """A node gives way to a child, or to the later node that serves its states best."""
    prices, children = price(*_node_terms(graph)), graph.children.tolist()
    for node in range(graph.n_nodes - 1):
        added = table[node:, rows[node]].sum(axis=1) - table[node, rows[node]].sum()
        own_children = children[node] if node < graph.n_splits else []
        for target in sorted({*own_children, node + 1 + int(added[1:].argmin())}):
            saves = int(prices.sum() - prices[_reached(children, node, target)].sum())
            if saves > 0:
                yield Removal(added[target - node] / saves, saves, node, target=target)


def _term_removals(
    imitation: Imitation, graph: Graph, table: Floats, rows: list[Ints], price: Price
) -> Iterator[Removal]:
    terms, is_split = _node_terms(graph)
    is_worthwhile = price(terms, is_split) > price(terms - 1, is_split)
    for place, (coef, node) in enumerate(zip(coefs_of(graph), owners(graph), strict=True)):
        columns = columns_of(coef)
        if not is_worthwhile[node] or len(columns) - 1 <= is_split[node]:
            continue  # A split's last term goes with the split.
        if is_split[node]:
            fit = imitation.split_fit(columns, rows[node], table[graph.children[node]])
        else:
            fit = imitation.equation_fit(columns, rows[node], place - graph.n_splits)
        if len(fit.design) == 0:
            continue  # Nothing depends on this node, so it can go whole.
        options = sparser_coefs(fit, coef[columns])
        added = fit.losses(options) - fit.losses(coef[columns])
        for option, loss in zip(options, added, strict=True):
            sparser = np.zeros_like(coef)
            sparser[columns] = option
            saves = len(columns) - len(columns_of(sparser))
            yield Removal(loss / saves, saves, place, sparser)


def _cheapest(ranked: list[Removal], wanted: int) -> list[Removal]:
    """One removal a place, from the cheaper half of the places, until enough is saved."""
    best_at: dict[tuple[int, bool], Removal] = {}
    for removal in ranked:
        best_at.setdefault((removal.place, removal.coef is None), removal)
    chosen = []
    for removal in list(best_at.values())[: math.ceil(len(best_at) / 2)]:
        if wanted > 0:
            chosen.append(removal)
            wanted -= removal.saves
    return chosen


def _node_terms(graph: Graph) -> tuple[Ints, Ints]:
    counts = np.count_nonzero(coefs_of(graph)[:, :-1], axis=1)
    terms = np.bincount(owners(graph), counts, minlength=graph.n_nodes).astype(np.int64)
    return terms, (np.arange(graph.n_nodes) < graph.n_splits).astype(np.int64)


def _reached(children: list[list[int]], node: int, target: int) -> list[int]:
    """The nodes that are left when every edge into `node` leads to `target`."""
    reached = {0}
    for split, pair in enumerate(children):
        if split in reached:
            reached.update([target] if split == node else pair)
    return list((reached | {target}) - {node})
