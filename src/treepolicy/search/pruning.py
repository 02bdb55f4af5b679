"""One step down in size. Cheap estimates propose removals, and real episodes choose among them."""

from collections.abc import Iterable, Iterator

import numpy as np

from treepolicy.policy import TreePolicy
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes, States
from treepolicy.search.grafting import with_graph_at
from treepolicy.search.imitation import Imitation
from treepolicy.search.removals import constant_leaves, pruning_path, removals, remove, whole_size
from treepolicy.verification.proofs.forms import by_head, from_heads

_MIN_TERMS_PLAYED, _MAX_TERMS_PLAYED = 8, 20
_NODES_PLAYED, _CONSTANT_LEAVES_PLAYED, _TERMS_REFITTED = 4, 2, 3
_MOST_STATES = 3_000


def pruned(
    current: PolicyDistribution,
    states: States,
    episodes: SearchEpisodes,
    others: Iterable[TreePolicy],
    *,
    n_terms: int,
    steps: float,
    price: float,
    skipped: int = 0,
    least_saved: float = 0,
) -> PolicyDistribution | None:
    """About `n_terms` fewer, or one of the `others`. A term saved is worth `price` of return.

    The best `skipped` removals have been tried before, and one that saves less than `least_saved`
    is a last resort. None if nothing can go.
    """
    policy, states = current.unrounded, states.sample(_MOST_STATES, episodes.rng)
    # The covariance makes up for these, and goes on to the smaller policy.
    places = current.weakest_terms()[: np.clip(2 * n_terms, _MIN_TERMS_PLAYED, _MAX_TERMS_PLAYED)]
    smaller = [current.without_term(place).unrounded for place in places]
    imitations = (one for form in _forms(policy) for one in _imitations(form, states, n_terms))
    found = [one for one in (*imitations, *others) if _size(one) < _size(policy)]
    enough = [one for one in found if _size(policy) - _size(one) >= least_saved]
    smaller += enough if enough or smaller else found
    if not smaller:
        return None
    saved = np.array([_size(policy) - _size(one) for one in smaller])
    if steps > 0:
        ranked = [place for place, _ in episodes.race(policy, smaller, steps, -price * saved)]
    else:  # The last of those that save just enough is imitation's own path.
        ranked = np.argsort(
            np.abs(saved - n_terms) + n_terms * (saved < n_terms), kind="stable"
        ).tolist()
    ranked = ranked[skipped % len(ranked) :]
    if ranked[0] >= len(places):
        return PolicyDistribution.around(smaller[ranked[0]], states.x, current.step)
    for place in [places[one] for one in ranked if one < len(places)][:n_terms]:
        if place in current.weakest_terms():
            current = current.without_term(place)
    return current


def _forms(policy: TreePolicy) -> list[TreePolicy]:
    """Where heads share their splits, a split may matter to only some of them."""
    if len(policy.schema.actions.heads) == len(policy.graphs):
        return [policy]
    return [policy, from_heads(by_head(policy), policy)]


def _size(policy: TreePolicy) -> float:
    return policy.n_terms + policy.n_splits / 2


def _imitations(policy: TreePolicy, states: States, n_terms: int) -> Iterator[TreePolicy]:
    """Those that imitation ranks first: a split dropped or two leaves merged, a term dropped with
    all else refitted, a leaf made constant, and as many of these as save `n_terms`.
    """
    for index, (actions, graph) in enumerate(policy.heads):
        imitation = Imitation(graph, actions, states)
        start, ranked = imitation.start, removals(imitation, imitation.start, whole_size)
        nodes = [one for one in ranked if one.coef is None][:_NODES_PLAYED]
        terms = [one for one in ranked if one.coef is not None][:_TERMS_REFITTED]
        graphs = [remove(imitation, start, [one]) for one in (*nodes, *terms)]
        graphs += constant_leaves(imitation, start, _CONSTANT_LEAVES_PLAYED)
        if n_terms > 1:
            size = max(start.n_terms + start.n_splits - n_terms, 0)
            graphs += [*pruning_path(imitation, start, down_to=size)][-1:]
        for smaller in graphs:
            yield with_graph_at(policy, index, imitation.in_raw_units(smaller))
