"""Moves that add to a policy. Pruning afterwards makes a swap of them."""

from collections.abc import Iterator

import numpy as np

from treepolicy.policy import ClassLeaves, Floats, Graph, Leaves, LinearLeaves, TreePolicy
from treepolicy.search.coefficients import all_coefs, number_heads, scales_of, with_all_coefs
from treepolicy.search.rounding import WORKING_PRECISION, rounded
from treepolicy.search.sizes import is_available
from treepolicy.search.state import SearchState
from treepolicy.search.states import reach

_TERMS_ADDED = 0.25  # As a share of those that it has, and at least two.
_FIRST_SHARE = 1e-3  # Of its sum's spread: a new term changes nothing until it is tuned.
_SPLITS_PLAYED = 11
_QUANTILES = (0.05, 0.15, 0.3)


def with_more_terms(search: SearchState, policy: TreePolicy, x: Floats) -> TreePolicy | None:
    """`x` holds states that the policy visits."""
    rng = search.episodes.rng
    coefs, scales = all_coefs(policy), scales_of(policy, x)
    is_open = (coefs[:, :-1] == 0) & _usable_columns(search, x)
    room = np.full(len(coefs), coefs.shape[1])
    for equation, scale in enumerate(scales):
        if scale.is_split and search.settings.max_terms_per_split is not None:
            room[equation] = search.settings.max_terms_per_split - len(scale.columns)
        elif not scale.is_split and scale.is_fixed:
            room[equation] = 0
    deviations, wanted, added = reach(x), max(_TERMS_ADDED * policy.n_terms, 2), 0
    for equation, column in rng.permutation(np.argwhere(is_open)):
        if room[equation] > 0 and added < wanted:
            coefs[equation, column] = _FIRST_SHARE * scales[equation].size / deviations[column]
            room[equation], added = room[equation] - 1, added + 1
    return with_all_coefs(policy, coefs) if added else None


def with_another_split(search: SearchState, policy: TreePolicy, x: Floats) -> TreePolicy | None:
    """A test of one feature that sends part of a leaf's states to a constant, if one pays."""
    if policy.n_splits >= search.sizes.free_splits(policy):
        return None
    episodes = search.episodes
    proposals = _split_proposals(policy, x, _usable_columns(search, x), episodes.rng)
    larger = [rounded(one, x, WORKING_PRECISION) for one in proposals]
    best = episodes.best_of([policy, *larger], search.round_steps / 2) if larger else policy
    return None if best == policy else best


def _usable_columns(search: SearchState, x: Floats) -> np.ndarray:
    schema = search.given.schema
    available = [is_available(column, schema, search.task.schema) for column in range(x.shape[1])]
    return np.asarray(available & (np.ptp(x, axis=0) > 0))


def _split_proposals(
    policy: TreePolicy, x: Floats, usable: np.ndarray, rng: np.random.Generator
) -> Iterator[TreePolicy]:
    """At random, and half of them on flags, which often mark another phase of a task."""
    is_flag = usable & np.isin(x, (0, 1)).all(axis=0)
    for draw in range(_SPLITS_PLAYED if usable.any() else 0):
        index = int(rng.integers(len(policy.graphs)))
        part = policy.subpolicies[index]
        graph, row = part.graph, rng.integers(len(x))
        column = rng.choice(np.flatnonzero(is_flag if draw % 2 and is_flag.any() else usable))
        node = 0 if draw % 4 == 1 else graph.n_splits + graph.leaf_of(x[row].tolist())
        values = x[graph.rows_at_nodes(x)[node], column]
        if is_flag[column]:
            sign = 1 if values.mean() < 0.5 else -1  # The rarer value gets the constant.
            threshold = sign / 2
        else:
            sign = rng.choice([-1, 1])
            threshold = np.quantile(sign * values, 1 - rng.choice(_QUANTILES))
        weights = sign * np.eye(graph.n_columns)[column]
        graphs = [*policy.graphs]
        graphs[index] = _inserted(graph, node, weights, threshold, _with_a_constant(part, rng))
        yield policy.with_graphs(graphs)


def _with_a_constant(policy: TreePolicy, rng: np.random.Generator) -> Leaves:
    """The leaves and one more: a class, or each number at a bound or in the middle."""
    leaves, actions = policy.graph.leaves, policy.schema.actions
    if isinstance(leaves, ClassLeaves):
        return ClassLeaves.ranked([*leaves.preferences, [int(rng.integers(len(actions.names)))]])
    biases = leaves.biases[rng.integers(len(leaves))].copy()
    for output, number in enumerate(number_heads(actions)):
        if number is not None and number.is_bounded:
            share = rng.choice([0, 0.5, 0.5, 0.5, 1])
            action = number.bounds[0] + share * (number.bounds[1] - number.bounds[0])
            biases[output] = number.before_rule(action)[0]
    weights = np.concatenate([leaves.weights, np.zeros_like(leaves.weights[:1])])
    return LinearLeaves(weights, np.vstack([leaves.biases, biases]))


def _inserted(graph: Graph, node: int, weights: Floats, threshold: float, leaves: Leaves) -> Graph:
    """A new split before `node`, whose `yes` side is the last of `leaves`."""
    children = np.where(graph.children == node, 0, graph.children + 1)
    return Graph(
        np.vstack([weights, graph.weights]),
        np.append(threshold, graph.thresholds),
        np.vstack([(node + 1, graph.n_nodes + 1), children]),
        leaves,
        root=1 if node else 0,
    )
