"""One step down in size. Cheap estimates propose removals, and real episodes choose among them."""

import math
from collections.abc import Hashable, Iterator, Set
from dataclasses import dataclass

import numpy as np

from treepolicy.policy import TreePolicy
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.imitation import Imitation
from treepolicy.search.removals import constant_leaves, pruning_path, removals, remove, whole_size
from treepolicy.search.rounding import WORKING_PRECISION, rounded
from treepolicy.search.state import SearchState
from treepolicy.search.states import States
from treepolicy.verification.proofs.forms import by_head, from_heads

_MIN_TERMS_PLAYED, _MAX_TERMS_PLAYED = 8, 20
_NODES_PLAYED, _CONSTANT_LEAVES_PLAYED, _TERMS_REFITTED = 4, 2, 4
# Of the return. Any removal is taken to cost this much, and the later in its ranking the more.
_PRIOR_LOSS = 0.002


@dataclass(frozen=True)
class SmallerPolicy:
    """What a move gives. `term` is the place that it sets to zero, if it does no more."""

    name: Hashable
    policy: TreePolicy
    rank: float
    term: int | None = None


def pruned(
    search: SearchState, current: PolicyDistribution, n_terms: int, failed: Set[Hashable]
) -> tuple[PolicyDistribution, set[Hashable]] | None:
    """About `n_terms` fewer, by moves that have not `failed`, and their names. None if none is."""
    states = search.visit(current.policy)
    size = _size(current.policy)
    moves = list(_term_moves(current, n_terms, failed))
    # Those keep what tuning has learned of the covariance, so they are preferred where it tunes.
    counts = {"node": _NODES_PLAYED, "term": 0 if moves and search.can_tune else _TERMS_REFITTED}
    for form in _forms(current.policy):
        moves += _structure_moves(form, search.with_failures(states), n_terms, counts, failed)
    moves = list({move.policy: move for move in moves[::-1] if _size(move.policy) < size}.values())
    if not moves:
        return None
    ranked = _ranked(search, current.policy, moves)
    if (first := ranked[0]).term is None:
        step = current.gaussian.step
        return PolicyDistribution.around(first.policy, states.x, step), {first.name}
    names: set[Hashable] = set()
    for move in ranked:
        if len(names) < n_terms and move.term in current.weakest_terms():
            current = current.without_term(move.term)
            names.add(move.name)
    return current, names


def _forms(policy: TreePolicy) -> list[TreePolicy]:
    """Where heads share their splits, a split may matter to only some of them."""
    if len(policy.schema.actions.heads) == len(policy.graphs):
        return [policy]
    return [policy, from_heads(by_head(policy), policy)]


def _size(policy: TreePolicy) -> float:
    return policy.n_terms + policy.n_splits / 2


def _ranked(
    search: SearchState, policy: TreePolicy, moves: list[SmallerPolicy]
) -> list[SmallerPolicy]:
    """By the return that each loses for a term that it saves. The better half plays again."""
    if search.spare <= 0:
        return sorted(
            moves, key=lambda move: (1 + move.rank) / (_size(policy) - _size(move.policy))
        )
    episodes, count = search.episodes, math.ceil(search.episodes.n_screening / 24)
    losses: dict[Hashable, list[float]] = {move.name: [] for move in moves}

    def cost(move: SmallerPolicy) -> float:
        prior = _PRIOR_LOSS * search.scale * (1 + move.rank)
        loss = max(float(np.mean(losses[move.name])), 0) + prior
        return loss / (_size(policy) - _size(move.policy))

    left_out: list[SmallerPolicy] = []
    for _ in range(2):
        policies = [policy, *(move.policy for move in moves)]
        returns = episodes.returns(policies, episodes.fresh_seeds(count))
        # The policy itself may be unlucky, so the good ones among all set the level.
        level = np.maximum(returns[0], np.quantile(returns, 0.7, axis=0))
        for move, own in zip(moves, returns[1:], strict=True):
            losses[move.name].append(float(np.mean(level - own)))
        moves, half = sorted(moves, key=cost), math.ceil(len(moves) / 2)
        moves, left_out = moves[:half], moves[half:] + left_out
    return moves + left_out


def _term_moves(
    current: PolicyDistribution, n_terms: int, failed: Set[Hashable]
) -> Iterator[SmallerPolicy]:
    count = min(max(2 * n_terms, _MIN_TERMS_PLAYED), _MAX_TERMS_PLAYED)
    places = [place for place in current.weakest_terms() if place not in failed]
    for rank, place in enumerate(places[:count]):
        policy = current.space.policy_at(current.gaussian.given_zero(place).mean)
        yield SmallerPolicy(place, policy, 2 * rank / count, place)


def _structure_moves(
    policy: TreePolicy, states: States, n_terms: int, counts: dict[str, int], failed: Set[Hashable]
) -> Iterator[SmallerPolicy]:
    """Those that imitation ranks first: a split dropped or two leaves merged, a leaf made constant,
    a term dropped with all else refitted, and as many of these as save `n_terms`.
    """
    for index, part in enumerate(policy.subpolicies):
        owner = index, len(policy.graphs)
        imitation = Imitation(part, states)
        start, ranked = imitation.start, removals(imitation, imitation.start, whole_size)
        graphs = {}
        for kind, count in counts.items():
            group = [one for one in ranked if (one.coef is None) == (kind == "node")]
            named = {(owner, kind, number): one for number, one in enumerate(group)}
            for rank, name in enumerate([name for name in named if name not in failed][:count]):
                graphs[name] = remove(imitation, start, [named[name]]), 1 + rank
        for leaf, graph in constant_leaves(imitation, start, _CONSTANT_LEAVES_PLAYED):
            graphs[owner, "constant", leaf] = graph, 2
        if n_terms > 1:
            size = max(start.n_terms + start.n_splits - n_terms, 0)
            path = [start, *pruning_path(imitation, start, down_to=size)]
            graphs[owner, "path", n_terms] = path[-1], 2 * n_terms
        for name, (graph, rank) in graphs.items():
            if name not in failed:
                changed = [*policy.graphs]
                changed[index] = imitation.in_raw_units(graph)
                smaller = rounded(policy.with_graphs(changed), states.x, WORKING_PRECISION)
                yield SmallerPolicy(name, smaller, rank)
