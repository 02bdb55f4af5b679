"""Smaller students of a policy, down to one linear rule, fitted to it by DAgger."""

import math

import numpy as np

from treepolicy.policy import Graph, LinearLeaves, TreePolicy
from treepolicy.search.coefficients import coefs_of, with_coefs
from treepolicy.search.imitation import Imitation
from treepolicy.search.removals import (
    pruning_path,
    splits_only,
    terms_beyond,
    terms_only,
    without_columns,
)
from treepolicy.search.sizes import excluded_columns
from treepolicy.search.state import SearchState
from treepolicy.search.states import States

_ROUNDS = 7
_EPISODES_A_ROUND = 4
_REFITS = 3
_RIDGE = 3e-3  # Large weights that cancel each other imitate well, and do not survive tuning.
_MAX_DENSE_TERMS = 300
_SPARE_LOSS, _SPARE_SHARE = 1.15, 0.01  # Times the loss with all terms, and of the states.
_TINY = 1e-6  # A term that is there to be fitted.


def student_of(
    search: SearchState, states: States, n_splits: int, n_terms: float = math.inf
) -> tuple[TreePolicy, States]:
    """With at most this many splits in each graph, in the shape that the settings allow. With
    `n_terms`, any node may read any feature that the given policy reads.

    The states are those of its best round, to which the given policy's are added.
    """
    given, episodes, rounds = search.given, search.episodes, []
    count = max(_EPISODES_A_ROUND, episodes.n_screening // 8)
    graphs: list[Graph] = []
    for done in range(_ROUNDS):
        imitations = [Imitation(part, states, ridge=_RIDGE) for part in given.subpolicies]
        if done:
            graphs = [
                one.refit(one.refit(one.in_standard_units(graph)))
                for one, graph in zip(imitations, graphs, strict=True)
            ]
        else:
            graphs = [_first_graph(search, one, n_splits, n_terms) for one in imitations]
        graphs = [one.in_raw_units(graph) for one, graph in zip(imitations, graphs, strict=True)]
        student = given.with_graphs(graphs)
        returns, visited = episodes.visit(student, count)
        visited = visited.take(episodes.constraints.free_rows(visited.x))
        states = States.join([states, visited.sample(len(states) // (done + 2), episodes.rng)])
        rounds.append((returns.mean(), done, student))
        if search.spare <= 0 or search.goal.is_perfect(returns):
            break
    return max(rounds)[2], states


def _first_graph(search: SearchState, imitation: Imitation, n_splits: int, n_terms: float) -> Graph:
    graph = without_columns(imitation, excluded_columns(search.given, search.task.schema))
    is_read = np.asarray(coefs_of(graph)[:, :-1].any(axis=0))
    if n_splits == 0 and isinstance(graph.leaves, LinearLeaves):
        graph = graph.redirect({0: graph.n_nodes - 1})
    graph = [graph, *pruning_path(imitation, graph, splits_only, n_splits)][-1]
    if n_terms < math.inf and len(coefs_of(graph)) * is_read.sum() <= _MAX_DENSE_TERMS:
        graph = _dense(imitation, graph, is_read)
    if (longest := search.settings.max_terms_per_split) is not None:
        graph = [graph, *pruning_path(imitation, graph, terms_beyond(longest))][-1]
    if n_terms < math.inf:
        share = max(int(n_terms) // len(search.given.graphs), 1)
        graph = [graph, *pruning_path(imitation, graph, terms_only, share, keeps_nodes=True)][-1]
        if graph.n_splits:
            graph = _without_spare_terms(imitation, graph)
    return graph


def _without_spare_terms(imitation: Imitation, graph: Graph) -> Graph:
    """Fewer numbers are tuned faster, and splits need few."""
    allowed = _SPARE_LOSS * imitation.losses(graph)[0].sum() + _SPARE_SHARE * len(imitation.x)
    for sparser in pruning_path(imitation, graph, terms_only, keeps_nodes=True):
        if imitation.losses(sparser)[0].sum() > allowed:
            break
        graph = sparser
    return graph


def _dense(imitation: Imitation, graph: Graph, is_read: np.ndarray) -> Graph:
    """The leaves begin in the middle of their range, since a saturated one would not move."""
    coefs = coefs_of(graph)
    numbers = [None] * graph.n_splits + imitation.numbers * graph.n_leaves
    for place, (coef, number) in enumerate(zip(coefs, numbers, strict=False)):
        if number is not None:
            coef[:] = 0.0
            coef[-1] = np.mean(number.bounds) if number.is_bounded and number.rule == "clip" else 0
        if number is not None or place < graph.n_splits:
            coef[:-1][is_read & (coef[:-1] == 0)] = _TINY
    graph = with_coefs(graph, coefs)
    for _ in range(_REFITS):
        graph = imitation.refit(graph)
    return graph
